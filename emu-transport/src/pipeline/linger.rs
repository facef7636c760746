//! The wait by which chaos lets a completion land just before an arming.

use std::sync::Arc;
use std::time::Duration;

use rustix::thread::nanosleep;
use rustix::time::Timespec;

use super::Pipeline;

const NAP: Duration = Duration::from_micros(200);
/// A pipeline that never gets a turn ends the wait after this many naps, a second's worth.
const MOST_NAPS: u32 = 5000;

/// Runs the pipelines until `has_landed`, or until they have had `most` to do it in.
///
/// The time is counted in naps that follow a turn. On the clock, a thread that lost its core would
/// use it up while the device stood still, and the seed would not repeat.
#[cold]
pub fn linger(pipelines: &[&Arc<Pipeline>], most: Duration, has_landed: impl Fn() -> bool) {
    let mut left = most;
    for _ in 0..MOST_NAPS {
        if pipelines.is_empty() || left.is_zero() || has_landed() {
            return;
        }
        if pipelines.iter().fold(true, |all, pipeline| pipeline.try_turn() & all) {
            left = left.saturating_sub(NAP);
        }
        // Unlike the C library's sleep, this is no cancellation point.
        let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: NAP.subsec_nanos().into() });
    }
}
