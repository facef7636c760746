//! The conformance suite. The test plays the peer, on a link with no delay, so each time is exact.
//!
//! `docs/conformance.md` lists every test here with its rule and source.

mod acks;
mod atomics;
mod bench;
mod congestion;
mod credits;
mod draining;
mod migration;
mod partitions;
mod placement;
mod protection;
mod queues;
mod reads;
mod refusals;
mod regions;
mod retries;
mod rnr;
mod segmentation;
mod sequence;
mod sharing;
mod states;
mod unreliable;
mod windows;
mod xrc;
