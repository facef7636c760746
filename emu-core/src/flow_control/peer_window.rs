//! One congestion window over all the QPs that send to a peer.
//!
//! It grows by a packet for each window that is acknowledged, and halves on loss, as TCP's does (RFC 5681).
//! A QP that finds it full waits its turn, with no timer running, so a crowd of QPs spends no retries.

use std::time::Duration;

use crate::types::Time;

/// The window shrinks no further, so that a lost packet is usually followed by one that draws a NAK.
const MIN_WINDOW: u32 = 8;
/// So many QPs may always have a packet out. One that is never answered then blocks no other.
const MIN_SENDERS: u32 = 2;
/// A peer that has answered no QP for this many ACK timeouts after a loss may be dead.
const SILENT_TIMEOUTS: u32 = 3;

/// What a requester has on its way, and has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flight {
    /// The packets that are sent and not acknowledged. A READ counts as its responses.
    pub packets: u32,
    /// All that have been acknowledged.
    pub acknowledged: u64,
    /// How often it has gone back for a loss.
    pub losses: u32,
}

/// The window for one peer.
#[derive(Debug)]
pub struct PeerWindow {
    /// The most that the peer has room for.
    capacity: u32,
    size: u32,
    in_flight: u32,
    /// How many QPs have packets in flight.
    senders: u32,
    /// Acknowledged packets that have not yet made it grow.
    growth: u32,
    /// The packets that were in flight when it last shrank, and still are. Their losses are the same one.
    recovery: u32,
    /// The time of the first loss since the peer last acknowledged anything.
    silent_since: Option<Time>,
    /// No QP waits for room, so that each can run out of retries in its usual time.
    seems_dead: bool,
}

impl PeerWindow {
    /// A window that starts at what the peer has room for.
    pub fn new(capacity: u32) -> Self {
        Self {
            capacity,
            size: capacity,
            in_flight: 0,
            senders: 0,
            growth: 0,
            recovery: 0,
            silent_since: None,
            seems_dead: false,
        }
    }

    /// How many packets a QP with this flight may have in all. With none, it must wait its turn.
    pub fn allowance(&self, flight: Flight) -> Option<u32> {
        let allowance = flight.packets.saturating_add(self.size.saturating_sub(self.in_flight));
        (allowance > 0 || self.senders < MIN_SENDERS || self.seems_dead).then_some(allowance.max(1))
    }

    /// Takes note of what one QP has done since its flight was `before`.
    pub fn update(&mut self, before: Flight, after: Flight, now: Time, ack_timeout: Duration) {
        let acknowledged = after.acknowledged.saturating_sub(before.acknowledged);
        if acknowledged > 0 {
            (self.silent_since, self.seems_dead) = (None, false);
            self.growth = self.growth.saturating_add(acknowledged.min(self.size.into()) as u32);
            if self.growth >= self.size {
                (self.growth, self.size) = (0, self.capacity.min(self.size + 1));
            }
        }
        if after.losses > before.losses {
            let silence = now - *self.silent_since.get_or_insert(now);
            self.seems_dead |= !ack_timeout.is_zero() && silence >= ack_timeout * SILENT_TIMEOUTS;
            if self.recovery == 0 {
                (self.size, self.recovery) =
                    ((self.size / 2).max(MIN_WINDOW).min(self.capacity), self.in_flight);
            }
        }
        self.recovery = self.recovery.saturating_sub(before.packets.saturating_sub(after.packets));
        debug_assert!(self.in_flight >= before.packets);
        self.in_flight = self.in_flight.wrapping_sub(before.packets).wrapping_add(after.packets);
        self.senders = self.senders + u32::from(after.packets > 0) - u32::from(before.packets > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(67);
    const IDLE: Flight = Flight { packets: 0, acknowledged: 0, losses: 0 };

    fn sending(packets: u32) -> Flight {
        Flight { packets, ..IDLE }
    }

    fn full(flights: &[u32]) -> PeerWindow {
        let mut window = PeerWindow::new(flights.iter().sum());
        for &packets in flights {
            window.update(IDLE, sending(packets), Time(0), TIMEOUT);
        }
        window
    }

    #[test]
    fn a_full_window_holds_every_qp_but_a_second() {
        assert_eq!(full(&[64]).allowance(IDLE), Some(1));
        let window = full(&[40, 24]);
        assert_eq!((window.allowance(IDLE), window.allowance(sending(24))), (None, Some(24)));
    }

    #[test]
    fn the_losses_of_one_round_halve_it_once_and_acknowledgements_regrow_it() {
        let mut window = full(&[16; 4]);
        for _ in 0..4 {
            window.update(sending(16), Flight { losses: 1, ..IDLE }, Time(0), TIMEOUT);
        }
        assert_eq!(window.allowance(IDLE), Some(32));
        for expected in (33..=64).chain([64]) {
            window.update(IDLE, Flight { acknowledged: 64, ..IDLE }, Time(0), TIMEOUT);
            assert_eq!(window.allowance(IDLE), Some(expected));
        }
    }

    #[test]
    fn a_peer_that_stays_silent_holds_no_qp_until_it_answers() {
        let mut window = full(&[8, 8]);
        for timeouts in 1..=4 {
            assert_eq!(window.allowance(IDLE), None);
            window.update(
                IDLE,
                Flight { losses: 1, ..IDLE },
                Time(0) + TIMEOUT * timeouts,
                TIMEOUT,
            );
        }
        assert_eq!(window.allowance(IDLE), Some(1));
        window.update(IDLE, Flight { acknowledged: 1, ..IDLE }, Time(0), TIMEOUT);
        assert_eq!(window.allowance(IDLE), None);
    }
}
