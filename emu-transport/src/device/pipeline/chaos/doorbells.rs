//! Doorbells that are answered late, so that send buffers are read late. The `buffer-reuse` check
//! uses this too.

use std::collections::VecDeque;
use std::time::Duration;

use emu_core::types::Time;

/// How late the first doorbell is answered.
const FIRST_DELAY: Duration = Duration::from_millis(1);
/// How late every one is at least.
const LEAST_DELAY: Duration = Duration::from_micros(20);

#[derive(Default)]
pub(crate) struct LateDoorbells {
    /// When each is to be answered, and its QP's index.
    waiting: VecDeque<(Time, usize)>,
    rung: u32,
}

impl LateDoorbells {
    pub fn ring(&mut self, index: usize, now: Time) {
        self.rung = self.rung.saturating_add(1);
        self.waiting
            .push_back((now + (FIRST_DELAY / (1 + self.rung / 16)).max(LEAST_DELAY), index));
    }

    /// The next QP whose doorbell is to be answered by `until`.
    pub fn next_due(&mut self, until: Time) -> Option<usize> {
        self.waiting.pop_front_if(|(time, _)| *time <= until).map(|(_, index)| index)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.waiting.front().map(|(time, _)| *time)
    }
}
