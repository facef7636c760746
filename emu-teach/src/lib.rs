//! Shows what the RoCEv2 transport did, and why.
//!
//! A [`Scenario`] runs on the real engine, in the simulator or against a real peer, and a capture
//! is read. Each gives a [`Story`], for a terminal or a browser.
//!
//! ```
//! use emu_teach::{Lesson, Style, Telling};
//!
//! let run = Lesson::named("lost-packet")?.scenario(&[])?.run(Telling::default())?;
//! assert!(run.passed());
//! assert!(run.story().text(&Style::default()).contains("NAK Sequence"));
//! # Ok::<(), emu_teach::Error>(())
//! ```
//!
//! This crate is internal to rdma-emu and changes with it. The scenario format does not.

#![forbid(unsafe_code)]

mod capture;
mod chronicle;
mod error;
mod experiment;
pub mod judge;
mod lessons;
mod network;
mod outcome;
mod packet;
mod play;
mod run;
mod scenario;
mod serve;
mod story;
mod units;

pub use capture::Viewing;
pub use chronicle::Chronicle;
pub use emu_core::types::parse_duration;
pub use error::{Error, Result};
pub use experiment::Experiment;
pub use lessons::Lesson;
pub use outcome::Results;
pub use packet::packet_name;
pub use run::{Run, Telling};
pub use scenario::{Scenario, Source, Suggestion, Sweep};
pub use serve::{Target, Timeouts};
pub use story::{Happening, Side, Story, Style, escape, page, printable};
pub use units::{counted, parse_number, span};
