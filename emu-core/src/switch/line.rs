//! The time that a transmitter takes.

use std::time::Duration;

use crate::types::Time;

/// Sends one frame at a time. The clock counts nanoseconds, and a frame seldom takes a whole number of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    /// The first tick at which it is free.
    pub free_at: Time,
    /// How many picoseconds before that tick it really is.
    early: u64,
}

impl Line {
    /// Starts to send bytes at a rate in bits a second, once it is free. A rate of 0 takes no time.
    /// Returns when the last bit has left.
    pub fn send(&mut self, now: Time, bytes: u32, rate: u64) -> Time {
        if now > self.free_at {
            *self = Self { free_at: now, early: 0 };
        }
        let needed =
            (u64::from(bytes) * 8).saturating_mul(1_000_000_000_000).checked_div(rate).unwrap_or(0);
        let ticks = needed.saturating_sub(self.early).div_ceil(1000);
        self.early = ticks * 1000 + self.early - needed;
        self.free_at = self.free_at + Duration::from_nanos(ticks);
        self.free_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_that_follow_each_other_lose_nothing_to_rounding() {
        let mut line = Line::default();
        for _ in 0..1000 {
            line.send(line.free_at, 82, 400_000_000_000);
        }
        assert_eq!(line.free_at, Time(1640));
    }
}
