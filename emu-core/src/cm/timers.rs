//! Resending, giving up, and forgetting.

use std::time::Duration;

use super::{EventKind, Id, Manager, State, rejection};
use crate::types::Time;

/// 0.54 s. Linux waits eight times as long, but a slow program is covered either way, by an MRA.
pub(super) const RESPONSE_TIMEOUT: u8 = 17;
/// 4.3 s, as in Linux: a SIDR_REQ has no MRA.
pub(super) const LOOKUP_TIMEOUT: u8 = 20;
/// 69 s: how long an MRA asks for.
pub(super) const SERVICE_TIMEOUT: u8 = 24;
pub(super) const MAX_RETRIES: u8 = 15;
/// How long a request waits for a server that is about to listen. perftest and qperf tell their clients
/// to connect first, and count on being quicker to listen than those are at resolving a route.
pub(super) const GRACE: Duration = Duration::from_millis(400);
/// How long a destroyed identifier still answers duplicates.
const MEMORY: Duration = Duration::from_secs(10);
/// The wait between DREQs once the host is ending.
const HASTE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub(super) struct Timer {
    deadline: Time,
    interval: Duration,
    retries: u8,
}

fn duration(code: u8) -> Duration {
    Duration::from_nanos(4096 << code)
}

impl Manager {
    fn set_timer(&mut self, id: Id, wait: Option<(Duration, u8)>) {
        self.replace_timer(
            id,
            wait.map(|(interval, retries)| Timer {
                deadline: self.now + interval,
                interval,
                retries,
            }),
        );
    }

    fn replace_timer(&mut self, id: Id, timer: Option<Timer>) {
        if let Some(before) = std::mem::replace(&mut self.entry(id).timer, timer) {
            self.timers.remove(&(before.deadline, id));
        }
        self.timers.extend(timer.map(|timer| (timer.deadline, id)));
    }

    /// Moves to a state, and stops resending.
    pub(super) fn enter(&mut self, id: Id, state: State) {
        let entry = self.entry(id);
        entry.state = state;
        let wait = match state {
            State::Timewait => entry.about.route.map(|route| duration(route.timeout)),
            State::Closed if entry.channel.is_none() => Some(MEMORY),
            _ => None,
        };
        self.set_timer(id, wait.map(|wait| (wait, 0)));
    }

    pub(super) fn await_answer(&mut self, id: Id, timeout: u8) {
        self.set_timer(id, Some((duration(timeout) * self.timeout_scale, MAX_RETRIES)));
    }

    /// Waits longer before the next retry, as an MRA asks.
    pub(super) fn be_patient(&mut self, id: Id, timeout: u8) {
        let (deadline, timer) =
            (self.now + duration(timeout) * self.timeout_scale, self.entry(id).timer);
        self.replace_timer(id, timer.map(|timer| Timer { deadline, ..timer }));
    }

    /// Forgets a destroyed identifier, or has its timer do so.
    pub(super) fn retire(&mut self, id: Id) {
        let entry = self.entry(id);
        match entry.state {
            _ if entry.timer.is_some() => {}
            State::Closed => self.enter(id, State::Closed),
            _ => self.forget(id),
        }
    }

    fn forget(&mut self, id: Id) {
        self.set_timer(id, None);
        self.strangers.remove(&id);
        let key = self
            .entries
            .remove(&id)
            .and_then(|entry| Some((entry.about.route?.address, entry.remote)));
        if let Some(key) = key.filter(|key| self.requests.get(key) == Some(&id)) {
            self.requests.remove(&key);
        }
    }

    /// When [`Manager::expire`] next has something to do.
    pub fn deadline(&self) -> Option<Time> {
        self.timers
            .first()
            .map(|timer| timer.0)
            .into_iter()
            .chain(self.parked.front().map(|parked| parked.0))
            .min()
    }

    /// Acts on the timers whose time has come.
    pub fn expire(&mut self, now: Time) {
        self.now = now;
        while let Some((until, arrival, message)) =
            self.parked.pop_front_if(|parked| parked.0 <= now)
        {
            self.dispatch(arrival, message, until);
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(deadline, _)| *deadline <= now) {
            let entry = self.entry(id);
            match (entry.timer, entry.sent, entry.state) {
                (Some(Timer { interval, retries: retries @ 1.., .. }), Some(message), _) => {
                    self.transmit(id, message);
                    self.set_timer(id, Some((interval, retries - 1)));
                }
                (.., State::Closed) => self.forget(id),
                (.., State::Timewait) => {
                    self.enter(id, State::Closed);
                    self.raise(id, EventKind::TimewaitExit, None);
                }
                (.., State::DisconnectSent) => {
                    self.enter(id, State::Timewait);
                    self.raise(id, EventKind::Disconnected(false), None);
                }
                _ => {
                    // This tells a peer that can hear us and not answer. UD has no such message.
                    let _ = self.reject(id, rejection::TIMEOUT, &[]);
                    self.enter(id, State::Closed);
                    self.raise(id, EventKind::Unreachable, None);
                }
            }
        }
    }

    /// Closes every channel, because the host is ending, and resends DREQs in haste.
    pub fn wind_down(&mut self, now: Time) {
        self.now = now;
        for id in self.entries.keys().copied().collect::<Vec<_>>() {
            self.destroy(id);
            if self.entries.get(&id).is_some_and(|entry| entry.state == State::DisconnectSent) {
                self.set_timer(id, Some((HASTE, MAX_RETRIES)));
            }
        }
    }

    /// Whether some peer has yet to answer a DREQ.
    pub fn is_disconnecting(&self) -> bool {
        self.entries.values().any(|entry| entry.state == State::DisconnectSent)
    }
}
