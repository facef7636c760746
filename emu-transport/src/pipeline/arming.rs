//! The wait by which chaos lets a completion land just before an arming.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::thread::nanosleep;
use rustix::time::Timespec;

use super::{ARRIVED, CALLER_TURNS, Pipeline};

const NAP: Duration = Duration::from_micros(200);
/// A pipeline that never gets a turn ends the wait after this many naps, which take a second or more.
const MOST_NAPS: u32 = 5000;

/// Runs the pipelines until `has_landed`, or until they have had `most` to do it in.
///
/// A nap counts only once every pipeline has begun another turn. On the clock, a thread that lost
/// its core would use the time up while the device stood still, and the seed would not repeat.
#[cold]
pub(crate) fn await_landing(
    pipelines: &[Arc<Pipeline>],
    most: Duration,
    has_landed: impl Fn() -> bool,
) {
    let turns = || pipelines.iter().map(|pipeline| pipeline.signals.turns.load(Relaxed));
    let (mut left, mut counted) = (most, turns().collect::<Vec<_>>());
    for _ in 0..MOST_NAPS {
        pipelines.iter().for_each(|pipeline| pipeline.run(ARRIVED, CALLER_TURNS));
        if left.is_zero() || has_landed() {
            return;
        }
        let napped = nap();
        if turns().zip(&counted).all(|(now, before)| now != *before) {
            (left, counted) = (left.saturating_sub(napped), turns().collect());
        }
    }
}

/// Returns how much of it was slept, as a signal may cut it short.
fn nap() -> Duration {
    let start = Instant::now();
    // Unlike the C library's sleep, this is no cancellation point.
    let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: NAP.subsec_nanos().into() });
    start.elapsed().min(NAP)
}
