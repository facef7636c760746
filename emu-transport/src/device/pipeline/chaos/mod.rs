//! The lateness and disorder that the specification allows, and that `--chaos` brings about.
//!
//! Long delays grow rarer as a queue gets busier. So a short test meets many, and a long run stays quick.

mod arming;
mod completions;
mod doorbells;
mod relaxed_ordering;

use emu_core::chance::happens;

pub(crate) use arming::{arming_delay, await_landing};
pub(super) use completions::{HeldCompletions, Pace};
pub(super) use doorbells::LateDoorbells;
pub(super) use relaxed_ordering::DelayedStores;

/// Whether the `count`th of something, from 0, meets a long delay: one in two at first.
fn is_long(random: u64, count: u64) -> bool {
    happens(random, 4.0 / (8.0 + count as f64))
}
