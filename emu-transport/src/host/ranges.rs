//! Which of a device's ranges of QP numbers to lease next.

use std::collections::VecDeque;

use crate::RANGES;

/// How many ranges rest before one is reused. Reuse lets a stale packet reach a new QP, but each
/// range that is opened costs the host a socket for the rest of its life.
const RESTING: usize = 64;

/// Range 0 is the host's, and the last is left out because it holds the multicast QP number.
#[derive(Debug, Default)]
pub(crate) struct Ranges {
    opened: u32,
    resting: VecDeque<u32>,
}

impl Ranges {
    /// Gives a new range if `open` can make one ready, or else the one that has rested longest.
    pub fn lease<E>(
        &mut self,
        exhausted: E,
        open: impl FnOnce(u32) -> Result<(), E>,
    ) -> Result<u32, E> {
        let next = self.opened + 1;
        let opened = if next < RANGES - 1 && self.resting.len() < RESTING {
            open(next)
        } else {
            Err(exhausted)
        };
        match opened {
            Ok(()) => {
                self.opened = next;
                Ok(next)
            }
            Err(error) => self.resting.pop_front().ok_or(error),
        }
    }

    pub fn release(&mut self, range: u32) {
        self.resting.push_back(range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_leases_cycle_through_a_bounded_set_of_ranges() {
        let mut ranges = Ranges::default();
        for turn in 0..1000 {
            let range = ranges.lease((), |_| Ok(())).unwrap();
            assert_eq!(range, turn % RESTING as u32 + 1);
            ranges.release(range);
        }
    }

    #[test]
    fn a_resting_range_serves_when_no_new_one_can_be_had() {
        let mut ranges = Ranges::default();
        let all: Vec<_> = std::iter::from_fn(|| ranges.lease((), |_| Ok(())).ok()).collect();
        assert_eq!(all, (1..=1022).collect::<Vec<_>>());
        ranges.release(7);
        assert_eq!(ranges.lease((), |_| Ok(())), Ok(7));
    }
}
