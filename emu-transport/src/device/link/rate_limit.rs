//! A wrapper that holds a link to its ports' line rates, which all the processes of a host share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::port::Port;
use emu_core::qp::excuses::Fate;
use emu_core::types::{Gid, Time};

use super::{Arrival, Bottleneck, CreditMark, Fill, Hold, Receive, Refused, Target, Transmit};
use crate::device::runtime::Runtime;
use crate::shared::view::Snapshot;
use crate::shared::{SocketState, SocketStates};

/// A pipeline sends for this long on the wire before it books that time with the others.
const BATCH: Duration = Duration::from_micros(20);
/// It waits once the port is this far behind, until half of that is left.
const MAX_PORT_BACKLOG: Duration = Duration::from_micros(100);
/// How much of a late wake-up it may make up for.
const CATCH_UP: Duration = Duration::from_millis(4);

pub(crate) struct RateLimit<L> {
    inner: L,
    runtime: Arc<dyn Runtime>,
    socket_states: SocketStates,
    /// One for each of the device's ports.
    lines: Vec<Line>,
    /// The packet that was started last has this length, and leaves by the port with this index.
    started_length: usize,
    started_port: usize,
    /// When a port that has refused a packet will have room.
    room_at: Option<Time>,
}

impl<L> RateLimit<L> {
    pub fn new(
        inner: L,
        runtime: Arc<dyn Runtime>,
        socket_states: SocketStates,
        ports: usize,
    ) -> Self {
        let lines = (0..ports).map(|_| Line::new()).collect();
        Self {
            inner,
            runtime,
            socket_states,
            lines,
            started_length: 0,
            started_port: 0,
            room_at: None,
        }
    }

    /// Counts packets like the one that was started last against their port's rate.
    #[inline]
    fn occupy_line(&mut self, packets: usize) {
        let ((port, length), SocketStates { shared_memory, first_port, .. }) =
            ((self.started_port, self.started_length), &self.socket_states);
        let busy_until = &shared_memory.host_state().ports[first_port + port].busy_until;
        self.lines[port].take(packets * length, busy_until, || self.runtime.now());
    }
}

impl<L: Transmit> Transmit for RateLimit<L> {
    fn start(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Refused> {
        (self.started_port, self.started_length) = (usize::from(target.port) - 1, length);
        let line = &mut self.lines[self.started_port];
        if !urgent && !line.is_clear(|| self.runtime.now()) {
            self.room_at = self.room_at.into_iter().chain(line.clear_at).min();
            return Err(Refused::Full(Bottleneck::Wire(target.port)));
        }
        self.inner.start(target, length, urgent)
    }

    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        self.occupy_line(1);
        self.inner.commit(damage)
    }

    fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        let mut packets = 0;
        let credit_mark = self.inner.repeat(most, &mut |packet| {
            let filled = fill(packet);
            packets += usize::from(filled);
            filled
        });
        self.occupy_line(packets);
        credit_mark
    }

    fn deadline(&mut self) -> Option<Time> {
        self.room_at.take().into_iter().chain(self.inner.deadline()).min()
    }

    fn follow(&mut self, snapshot: &Snapshot) {
        for (line, port) in
            self.lines.iter_mut().zip(&snapshot.ports[self.socket_states.first_port..])
        {
            line.rate = port.rate();
        }
        self.inner.follow(snapshot);
    }

    forward!(started, flush, hold_ack, peers, fate);
}

impl<L: Receive> Receive for RateLimit<L> {
    forward!(fetch, peek, consume, credit, set_interrupts);
}

/// One pipeline's share of one port.
struct Line {
    /// In bits a second.
    rate: u64,
    unbooked_bits: u64,
    /// When the wait ends, while there is one.
    clear_at: Option<Time>,
    /// When the last wait ended.
    cleared: Option<Time>,
}

impl Line {
    fn new() -> Self {
        Self { rate: Port::DEFAULT_RATE, unbooked_bits: 0, clear_at: None, cleared: None }
    }

    /// Whether a packet may leave.
    #[inline]
    fn is_clear(&mut self, now: impl FnOnce() -> Time) -> bool {
        self.cleared = self.clear_at.take_if(|time| *time <= now()).or(self.cleared);
        self.clear_at.is_none()
    }

    /// Counts bytes that are being sent. `busy_until` is the port's.
    #[inline]
    fn take(&mut self, bytes: usize, busy_until: &AtomicU64, now: impl FnOnce() -> Time) {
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
