//! The wait by which chaos lets a completion land just before an arming.

use std::sync::Arc;
use std::time::Duration;

use emu_core::chance::mix;

use super::completions::LONG;
use super::is_long;
use crate::device::pipeline::Pipeline;
use crate::device::runtime::Runtime;

const NAP: Duration = Duration::from_micros(200);
/// A pipeline that never gets a turn ends the wait after naps that add up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// How long the `count`th arming of a context waits for a completion to land, if it does.
pub(crate) fn arming_delay(seed: u64, count: u64) -> Option<Duration> {
    is_long(mix([seed, u64::MAX, count]), count).then_some(LONG[0] + LONG[1])
}

/// Runs the pipelines until `has_landed`, or until they have had `most` to do it in.
///
/// A nap counts only once every pipeline has begun another turn. Otherwise a thread that lost its
/// core would use the time up while the device stood still, and the seed would not repeat.
#[cold]
pub(crate) fn await_landing(
    runtime: &dyn Runtime,
    pipelines: &[Arc<Pipeline>],
    most: Duration,
    has_landed: impl Fn() -> bool,
) {
    let turns = || pipelines.iter().map(|pipeline| pipeline.turns());
    let (mut left, mut counted, mut waited) = (most, turns().collect::<Vec<_>>(), Duration::ZERO);
    while waited < LONGEST_WAIT {
        pipelines.iter().for_each(|pipeline| pipeline.take_turn());
        if left.is_zero() || has_landed() {
            return;
        }
        let start = runtime.now();
        runtime.pause(start + NAP);
        let napped = (runtime.now() - start).min(NAP);
        waited += napped;
        if turns().zip(&counted).all(|(now, before)| now != *before) {
            (left, counted) = (left.saturating_sub(napped), turns().collect());
        }
    }
}
