//! One congestion window over all the QPs that send to a peer.
//!
//! It grows by a packet for each window that is acknowledged, and halves on loss, as TCP's does (RFC 5681).
//! A QP that finds it full waits its turn, with no timer running, so a crowd of QPs spends no retries.
//!
//! A peer's QP may be gone while its others live. So a QP that has had no answer for a few round trips is
//! silent: it holds no room, and may have one packet out whatever the window is. A QP that is alone has
//! no one to make room for, and keeps the window.

use std::time::Duration;

use crate::types::Time;

/// The window shrinks no further, so that a lost packet is usually followed by one that draws a NAK.
const MIN_WINDOW: u32 = 8;
/// A peer that has answered no QP for this many ACK timeouts after a loss may be dead.
const SILENT_TIMEOUTS: u32 = 3;
/// An epoch lasts for two round trips, and at least this long. It is also the first guess at a round trip.
const MIN_EPOCH: Duration = Duration::from_millis(10);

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

/// One QP's part in a window.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// As the window last counted it.
    flight: Flight,
    /// The epoch and the time from which it has waited for an answer, if it does.
    waiting: Option<(u64, Time)>,
    /// The epoch of its last answer.
    answered: Option<u64>,
    /// It has gone back for a loss while it was silent. Only an answer shows that the path was to blame.
    has_doubtful_loss: bool,
}

impl Share {
    /// The QP's flight, as the window last counted it.
    pub fn flight(&self) -> Flight {
        self.flight
    }
}

/// The window for one peer.
#[derive(Debug)]
pub struct PeerWindow {
    /// The most that the peer has room for.
    capacity: u32,
    size: u32,
    /// How many QPs have a share.
    qps: u32,
    /// The packets of the QPs that began to wait in an even epoch, and in an odd one. Only this epoch
    /// and the last are kept, so QPs fall silent with no timer of their own.
    in_flight: [u32; 2],
    epoch: u64,
    epoch_began: Time,
    round_trip: Duration,
    /// The epoch in which some QP last fell silent.
    last_silencing: Option<u64>,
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
    pub fn new(capacity: u32, now: Time) -> Self {
        Self {
            capacity,
            size: capacity,
            qps: 0,
            in_flight: [0; 2],
            epoch: 0,
            epoch_began: now,
            round_trip: MIN_EPOCH,
            last_silencing: None,
            growth: 0,
            recovery: 0,
            silent_since: None,
            seems_dead: false,
        }
    }

    /// Takes in a QP with this history, of which nothing is counted yet.
    pub fn join(&mut self, flight: Flight) -> Share {
        self.qps += 1;
        Share {
            flight: Flight { packets: 0, ..flight },
            waiting: None,
            answered: None,
            has_doubtful_loss: false,
        }
    }

    /// Gives back a QP's room.
    pub fn leave(&mut self, mut share: Share, now: Time) {
        let empty = Flight { packets: 0, ..share.flight };
        self.update(&mut share, empty, now, Duration::ZERO);
        self.qps -= 1;
    }

    fn in_flight(&self) -> u32 {
        self.in_flight[0] + self.in_flight[1]
    }

    fn epoch_length(&self) -> Duration {
        MIN_EPOCH.max(2 * self.round_trip)
    }

    /// Starts at most one epoch, since the sender may itself have had no core to read its answers.
    fn advance(&mut self, now: Time) {
        if now - self.epoch_began >= self.epoch_length() {
            (self.epoch, self.epoch_began) = (self.epoch + 1, now);
            if std::mem::take(&mut self.in_flight[self.epoch as usize % 2]) > 0 {
                self.last_silencing = Some(self.epoch);
                self.recovery = self.recovery.min(self.in_flight());
            }
        }
    }

    fn is_recent(&self, epoch: u64) -> bool {
        self.epoch - epoch < 2
    }

    fn is_silent(&self, share: &Share) -> bool {
        share.waiting.is_some_and(|(epoch, _)| !self.is_recent(epoch))
    }

    /// Where a QP's packets are counted, unless it is silent or idle.
    fn count_of(&mut self, share: &Share) -> Option<&mut u32> {
        let (epoch, _) = share.waiting.filter(|&(epoch, _)| self.is_recent(epoch))?;
        Some(&mut self.in_flight[epoch as usize % 2])
    }

    /// How many packets a QP may have in flight in all. With none, it must wait its turn.
    pub fn allowance(&mut self, share: &Share, now: Time) -> Option<u32> {
        self.advance(now);
        let allowance =
            share.flight.packets.saturating_add(self.size.saturating_sub(self.in_flight()));
        // While QPs are falling silent, each shows with one packet that it is answered. Many then fit at once.
        let lately = |epoch: Option<u64>| epoch.is_some_and(|epoch| self.epoch - epoch < 3);
        let is_suspect = lately(self.last_silencing) && !lately(share.answered);
        match allowance {
            _ if self.qps == 1 => Some(self.size),
            _ if self.is_silent(share) => Some(1),
            0 => self.seems_dead.then_some(1),
            _ if is_suspect => Some(1),
            allowance => Some(allowance),
        }
    }

    /// Takes note of what one QP has done, to leave it with this flight.
    pub fn update(&mut self, share: &mut Share, after: Flight, now: Time, ack_timeout: Duration) {
        let (before, is_silent) = (share.flight, self.is_silent(share));
        let acknowledged = after.acknowledged.saturating_sub(before.acknowledged);
        let has_lost = after.losses > before.losses;
        if acknowledged > 0 {
            self.grow(acknowledged);
            if let Some((_, since)) = share.waiting.filter(|_| !share.has_doubtful_loss) {
                // A wait for a receive would pass for a very long round trip.
                self.round_trip =
                    (7 * self.round_trip + (now - since).min(4 * self.epoch_length())) / 8;
            }
        }
        if has_lost {
            let silence = now - *self.silent_since.get_or_insert(now);
            self.seems_dead |= !ack_timeout.is_zero() && silence >= ack_timeout * SILENT_TIMEOUTS;
            share.has_doubtful_loss |= is_silent;
        }
        let is_confirmed = acknowledged > 0 && std::mem::take(&mut share.has_doubtful_loss);
        if (has_lost && !is_silent || is_confirmed) && self.recovery == 0 {
            self.size = (self.size / 2).max(MIN_WINDOW).min(self.capacity);
            self.recovery = self.in_flight();
        }

        if let Some(count) = self.count_of(share) {
            *count -= before.packets;
            self.recovery =
                self.recovery.saturating_sub(before.packets.saturating_sub(after.packets));
        }
        if acknowledged > 0 {
            (share.waiting, share.answered) = (None, Some(self.epoch));
        }
        if after.packets > 0 && share.waiting.is_none() {
            share.waiting = Some((self.epoch, now));
        }
        share.flight = after;
        if let Some(count) = self.count_of(share) {
            *count += after.packets;
        }
    }

    fn grow(&mut self, acknowledged: u64) {
        (self.silent_since, self.seems_dead) = (None, false);
        self.growth = self.growth.saturating_add(acknowledged.min(self.size.into()) as u32);
        if self.growth >= self.size {
            (self.growth, self.size) = (0, self.capacity.min(self.size + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(67);
    const IDLE: Flight = Flight { packets: 0, acknowledged: 0, losses: 0 };
    const LOST: Flight = Flight { losses: 1, ..IDLE };

    fn at(milliseconds: u64) -> Time {
        Time(0) + Duration::from_millis(milliseconds)
    }

    /// A window that QPs of 16 packets fill.
    fn full<const N: usize>() -> (PeerWindow, [Share; N]) {
        let mut window = PeerWindow::new(16 * N as u32, at(0));
        let mut shares = [IDLE; N].map(|flight| window.join(flight));
        for share in &mut shares {
            window.update(share, Flight { packets: 16, ..IDLE }, at(0), TIMEOUT);
        }
        (window, shares)
    }

    #[test]
    fn the_losses_of_one_round_halve_it_once_and_acknowledgements_regrow_it() {
        let (mut window, mut shares) = full::<4>();
        let mut other = window.join(IDLE);
        assert_eq!(
            (window.allowance(&other, at(0)), window.allowance(&shares[0], at(0))),
            (None, Some(16))
        );
        shares.iter_mut().for_each(|share| window.update(share, LOST, at(0), TIMEOUT));
        assert_eq!(window.allowance(&other, at(0)), Some(32));
        for (round, expected) in (1..).zip((33..=64).chain([64])) {
            window.update(&mut other, Flight { acknowledged: 64 * round, ..IDLE }, at(0), TIMEOUT);
            assert_eq!(window.allowance(&other, at(0)), Some(expected));
        }
    }

    #[test]
    fn a_silent_qp_keeps_the_window_while_it_is_alone() {
        let (mut window, [silent]) = full();
        assert_eq!([20, 40].map(|time| window.allowance(&silent, at(time))), [Some(16); 2]);
        let other = window.join(IDLE);
        assert_eq!(window.allowance(&silent, at(40)), Some(1));
        window.leave(other, at(40));
        assert_eq!(window.allowance(&silent, at(40)), Some(16));
    }

    #[test]
    fn a_silent_qp_gives_up_its_room_and_its_losses_count_only_once_it_is_answered() {
        let (mut window, [mut silent, _]) = full();
        let mut other = window.join(IDLE);
        assert_eq!([20, 40].map(|time| window.allowance(&other, at(time))), [None, Some(1)]);
        window.update(&mut other, Flight { acknowledged: 1, ..IDLE }, at(41), TIMEOUT);
        window.update(&mut silent, LOST, at(42), TIMEOUT);
        assert_eq!(
            [&other, &silent].map(|share| window.allowance(share, at(42))),
            [Some(32), Some(1)]
        );
        window.update(&mut silent, Flight { acknowledged: 1, ..LOST }, at(43), TIMEOUT);
        assert_eq!(window.allowance(&other, at(43)), Some(16));
    }
}
