//! A conformance suite for any RoCEv2 implementation.
//!
//! A [`Rule`] is written once, against two handles: a wire on which it plays the peer, and a device
//! that takes verbs-level orders. `cargo test` gives it the simulator, and [`Suite`] gives it a UDP
//! socket and an agent.
//!
//! This crate is internal to rdma-emu and changes with it. The ids of the rules do not.

#![forbid(unsafe_code)]

mod agent;
mod bench;
mod probe;
mod report;
mod rig;
mod rules;
mod selection;
mod suite;
#[cfg(test)]
mod tests;
mod verdict;

pub use report::Report;
pub use rules::Rule;
pub use selection::{Known, select};
pub use suite::{Settings, Suite};
pub use verdict::{Judgement, Verdict};
