//! A port's line rate, which all the processes of a host share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::port::Port;
use emu_core::types::Time;

/// A pipeline sends for this long on the wire before it books that time with the others.
const BATCH: Duration = Duration::from_micros(20);
/// It waits once the port is this far behind, until half of that is left.
const MAX_PORT_BACKLOG: Duration = Duration::from_micros(100);
/// How much of a late wake-up it may make up for.
const CATCH_UP: Duration = Duration::from_millis(4);

/// One pipeline's share of one port.
pub(super) struct Line {
    /// In bits a second.
    pub rate: u64,
    unbooked_bits: u64,
    /// When the wait ends, while there is one.
    pub clear_at: Option<Time>,
    /// When the last wait ended.
    cleared: Option<Time>,
}

impl Line {
    pub fn new() -> Self {
        Self { rate: Port::DEFAULT_RATE, unbooked_bits: 0, clear_at: None, cleared: None }
    }

    /// Whether a packet may leave.
    #[inline]
    pub fn is_clear(&mut self, now: impl FnOnce() -> Time) -> bool {
        self.cleared = self.clear_at.take_if(|time| *time <= now()).or(self.cleared);
        self.clear_at.is_none()
    }

    /// Counts bytes that are being sent. `busy_until` is the port's.
    #[inline]
    pub fn take(&mut self, bytes: usize, busy_until: &AtomicU64, now: impl FnOnce() -> Time) {
        self.unbooked_bits += 8 * bytes as u64;
        if self.unbooked_bits * 1_000_000 >= self.rate * BATCH.as_micros() as u64 {
            self.book(busy_until, now());
        }
    }

    fn book(&mut self, busy_until: &AtomicU64, now: Time) {
        let nanos = std::mem::take(&mut self.unbooked_bits) * 1_000_000_000 / self.rate;
        // An idle port saves no time up. One that was kept waiting is owed the time since.
        let earliest = self.cleared.filter(|&time| now - time < CATCH_UP).unwrap_or(now);
        busy_until.fetch_max(earliest.0, Relaxed);
        let end = busy_until.fetch_add(nanos, Relaxed) + nanos;
        if Time(end) - now > MAX_PORT_BACKLOG {
            self.clear_at = Some(Time(end - MAX_PORT_BACKLOG.as_nanos() as u64 / 2));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes that `senders` pipelines send in a second, if each wakes this late.
    fn sent_in_a_second(rate: u64, senders: usize, late: Duration) -> u64 {
        let mut lines: Vec<_> = (0..senders).map(|_| Line { rate, ..Line::new() }).collect();
        let (port, mut now, mut sent) = (AtomicU64::new(0), Time(1 << 40), 0);
        while now - Time(1 << 40) < Duration::from_secs(1) {
            for line in &mut lines {
                while line.is_clear(|| now) {
                    line.take(4112, &port, || now);
                    sent += 4112;
                }
            }
            now = lines.iter().filter_map(|line| line.clear_at).min().unwrap() + late;
        }
        sent
    }

    #[test]
    fn senders_share_the_rate_however_late_they_wake() {
        for (senders, late) in [(1, 0), (3, 0), (1, 70), (2, 2000)] {
            let sent = sent_in_a_second(8_000_000_000, senders, Duration::from_micros(late));
            assert!(sent.abs_diff(1_000_000_000) < 3_000_000, "{senders}, {late}: {sent}");
        }
    }
}
