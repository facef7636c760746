//! Which of a device's ranges of QP numbers to lease next.

use std::collections::VecDeque;
use std::io;

use rustix::io::Errno;

use crate::os::refusal::refusal;
use crate::shared::ranges::PIPELINES;
use crate::shared::ranges::RANGES;
use crate::shared::ranges::lane_of;

/// How many of a pipeline's ranges rest before one is reused. Reuse lets a stale packet reach a new
/// QP, but each range that is opened costs the host a socket for the rest of its life.
const RESTING: usize = 32;

/// Range 0 is the host's, and the last is left out because it holds the multicast QP number.
#[derive(Debug, Default)]
pub(crate) struct Ranges {
    opened: u32,
    /// By pipeline: those that were opened on the way to the other pipeline's.
    fresh: [VecDeque<u32>; PIPELINES],
    resting: [VecDeque<u32>; PIPELINES],
}

impl Ranges {
    /// Why there is no range, when all of a pipeline's are leased.
    pub fn exhausted() -> io::Error {
        let most = (RANGES as usize - 2) / PIPELINES;
        let reason = format!(
            "each of a device's {PIPELINES} pipelines serves at most {most} contexts, over all processes: close one, or use another device"
        );
        refusal(Errno::NOMEM, reason)
    }

    /// Gives a new range if `open` can make one ready, or else the one that has rested longest.
    /// Ranges are opened in order.
    pub fn lease<E>(
        &mut self,
        lane: usize,
        mut failure: E,
        mut open: impl FnMut(u32) -> Result<(), E>,
    ) -> Result<u32, E> {
        while self.fresh[lane].is_empty()
            && self.resting[lane].len() < RESTING
            && self.opened < RANGES - 2
        {
            if let Err(error) = open(self.opened + 1) {
                failure = error;
                break;
            }
            self.opened += 1;
            self.fresh[lane_of(self.opened)].push_back(self.opened);
        }
        self.fresh[lane].pop_front().or_else(|| self.resting[lane].pop_front()).ok_or(failure)
    }

    pub fn release(&mut self, range: u32) {
        self.resting[lane_of(range)].push_back(range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_rests_before_it_is_reused() {
        let mut ranges = Ranges::default();
        let mut lease_briefly = || {
            let range = ranges.lease(1, (), |_| Ok(())).unwrap();
            ranges.release(range);
            range
        };
        let leased: Vec<_> = (0..34).map(|_| lease_briefly()).collect();
        assert_eq!(leased, (1..64).step_by(2).chain([1, 3]).collect::<Vec<_>>());
    }

    #[test]
    fn each_pipeline_gets_its_half_of_the_ranges() {
        let mut ranges = Ranges::default();
        for (lane, first) in [(0, 2), (1, 1)] {
            let leased: Vec<_> =
                std::iter::from_fn(|| ranges.lease(lane, (), |_| Ok(())).ok()).collect();
            assert_eq!(leased, (first..RANGES - 1).step_by(2).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_resting_range_serves_when_none_can_be_opened() {
        let mut ranges = Ranges::default();
        let range = ranges.lease(1, "full", |_| Ok(())).unwrap();
        assert_eq!(ranges.lease(1, "full", |_| Err("no socket")), Err("no socket"));
        ranges.release(range);
        assert_eq!(ranges.lease(1, "full", |_| Err("no socket")), Ok(range));
    }
}
