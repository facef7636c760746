//! Resending and giving up, at the times that Linux has.

use std::time::Duration;

use super::{CmState, Entry, EventKind, Id, Manager};
use crate::types::Time;

/// 4.1 s: how long a peer may take to answer.
pub(super) const RESPONSE_TIMEOUT: u8 = 20;
/// 66 s: how long an MRA asks for.
pub(super) const SERVICE_TIMEOUT: u8 = 24;
pub(super) const MAX_RETRIES: u8 = 15;
/// How long after the DREQ of a destroyed identifier to ask whether its peer's host overflowed.
const OVERFLOW_CHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub(super) struct Timer {
    deadline: Time,
    interval: Duration,
    retries: u8,
}

/// A code means 4.096 µs times 2 to its power, which Linux rounds to a power of two of milliseconds.
pub(super) fn duration(code: u8) -> Duration {
    Duration::from_millis(1 << code.min(31).saturating_sub(8))
}

impl Manager {
    fn start_timer(&mut self, id: Id, interval: Duration, retries: u8) {
        self.replace_timer(id, Some(Timer { deadline: self.now + interval, interval, retries }));
    }

    fn replace_timer(&mut self, id: Id, timer: Option<Timer>) {
        if let Some(before) = std::mem::replace(&mut self.entry(id).timer, timer) {
            self.timers.remove(&(before.deadline, id));
        }
        self.timers.extend(timer.map(|timer| (timer.deadline, id)));
    }

    pub(super) fn wake_after(&mut self, id: Id, pause: Duration) {
        self.start_timer(id, pause, 0);
    }

    /// Moves to a state, and stops resending.
    pub(super) fn enter(&mut self, id: Id, state: CmState) {
        use CmState::*;
        self.entry(id).about.state = state;
        self.replace_timer(id, None);
        if matches!(state, Timewait | RejectSent | RejectReceived | Unreachable | Answered) {
            self.forget_peer(id);
        }
        if let (Timewait, Some(terms)) = (state, self.entry(id).about.terms) {
            self.wake_after(id, duration(terms.ack_timeout));
        }
    }

    /// Has the message that was sent last resent until it is answered.
    pub(super) fn await_answer(&mut self, id: Id) {
        let Entry { response_time, max_retries, .. } = *self.entry(id);
        self.start_timer(id, response_time * self.timeout_scale, max_retries);
    }

    /// Waits longer before the next retry, as the first MRA for a message asks.
    pub(super) fn extend_wait(&mut self, id: Id, service_timeout: u8) {
        let entry = self.entry(id);
        if std::mem::replace(&mut entry.had_mra, true) {
            return;
        }
        let round_trip = entry.about.route.map_or(0, |route| route.packet_lifetime + 1);
        let (wait, timer) = (duration(service_timeout) + duration(round_trip), entry.timer);
        let deadline = self.now + wait * self.timeout_scale;
        self.replace_timer(id, timer.map(|timer| Timer { deadline, ..timer }));
    }

    /// Forgets a destroyed identifier. Linux sends its DREQ only once, but a NIC always has the time
    /// to take it, which a host on a busy machine may not. So that entry stays for a moment.
    pub(super) fn retire(&mut self, id: Id) {
        self.forget_peer(id);
        match self.entry(id).about.state {
            CmState::DisconnectSent => self.start_timer(id, OVERFLOW_CHECK, MAX_RETRIES),
            _ => self.forget(id),
        }
    }

    pub(super) fn forget(&mut self, id: Id) {
        self.replace_timer(id, None);
        self.strangers.remove(&id);
        if let Some(entry) = self.entries.remove(&id) {
            self.by_channel.remove(&(entry.channel, id));
        }
    }

    /// Whether the peer's host has lost packets to a full socket since this identifier last asked.
    fn peer_has_overflowed(&mut self, id: Id) -> bool {
        let Some(route) = self.entry(id).about.route else { return false };
        let overflows = self.machine.overflows(self.now, route.address.ip());
        overflows > std::mem::replace(&mut self.entry(id).peer_overflows, overflows)
    }

    /// When [`Manager::expire`] next has something to do.
    pub fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|timer| timer.0)
    }

    /// Acts on the timers whose time has come.
    pub fn expire(&mut self, now: Time) {
        self.now = now;
        while let Some(&(_, id)) = self.timers.first().filter(|(deadline, _)| *deadline <= now) {
            let Entry { timer, sent, destroyed, about, .. } = *self.entry(id);
            let Timer { interval, retries, .. } = timer.expect("only running timers are listed");
            match (about.state, sent) {
                _ if destroyed && (retries == 0 || !self.peer_has_overflowed(id)) => {
                    self.forget(id)
                }
                (CmState::AddressQuery, _) => self.repeat_look_up(id, interval),
                (_, Some(message)) if retries > 0 => {
                    self.transmit(id, message);
                    self.start_timer(id, interval, retries - 1);
                }
                (CmState::Timewait, _) => {
                    self.enter(id, CmState::Disconnected);
                    self.raise(id, EventKind::TimewaitExit, None);
                }
                (CmState::DisconnectSent, _) => {
                    self.enter(id, CmState::Timewait);
                    self.raise(id, EventKind::Disconnected(false), None);
                }
                _ => {
                    self.enter(id, CmState::Unreachable);
                    self.raise(id, EventKind::Unreachable, None);
                }
            }
        }
    }

    /// Destroys every identifier, because the host is ending.
    pub fn wind_down(&mut self, now: Time) {
        self.now = now;
        for id in self.entries.keys().copied().collect::<Vec<_>>() {
            self.destroy(id);
        }
    }
}
