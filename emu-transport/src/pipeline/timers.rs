//! The QPs' timers. An ACK timer fires only once the peer has had its chance to answer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use emu_core::diagnosis::Cause;
use emu_core::qp::Timer;
use emu_core::types::{Qpn, Time};

use super::engine::{Engine, Slot};
use super::explain::lines;
use super::schedule::{Half, Standing};
use crate::link::Fate;
use crate::range_of;

/// How long a timer waits for a peer's device that has read our packet and is behind with its
/// responses, as a NIC would not be. It is bounded because a device can be busy for ever, while
/// our packet may really be lost.
const MAX_RESPONSE_LAG: Duration = Duration::from_secs(1);
/// After this long, a QP that waits for a stopped process says so.
const STOPPED_PEER_NOTICE: Duration = Duration::from_secs(3);
/// The batches read before a timer fires. This empties any socket that is not being flooded.
const DRAIN_LIMIT: usize = 4096;

#[derive(Default)]
pub(super) struct QpTimer {
    /// The time of the QP's live entry in the heap.
    entered: Option<Time>,
    /// The deadline that the last postponement set, and when such excuses began.
    excused: Option<(Time, Time)>,
    /// Set if that postponement was for a stopped peer.
    stop: Option<Stop>,
}

/// A wait for a stopped process.
#[derive(Clone, Copy)]
pub(super) struct Stop {
    since: Time,
    mentioned: bool,
}

impl Stop {
    pub fn since(since: Time) -> Self {
        Self { since, mentioned: false }
    }

    /// Returns true once, when the wait has lasted long enough to speak of.
    pub fn needs_mention(&mut self, now: Time) -> bool {
        now - self.since >= STOPPED_PEER_NOTICE && !std::mem::replace(&mut self.mentioned, true)
    }
}

/// Entries are left in place when a timer stops or moves later, so that the steady path, where
/// that happens with every ACK, never touches the heap.
#[derive(Default)]
pub(super) struct Timers {
    heap: BinaryHeap<Reverse<(Time, usize)>>,
    overdue: Vec<usize>,
}

impl Timers {
    fn next(&self) -> Option<Time> {
        self.heap.peek().map(|Reverse((time, _))| *time)
    }

    /// Makes sure that the QP is looked at no later than its deadline.
    pub fn follow(&mut self, index: usize, slot: &mut Slot) {
        if let Some(deadline) = slot.qp.timer().map(Timer::deadline)
            && slot.timer.entered.is_none_or(|entered| deadline < entered)
        {
            slot.timer.entered = Some(deadline);
            self.heap.push(Reverse((deadline, index)));
        }
    }
}

impl Engine {
    /// When to look at the timers next. On a virtual clock this is exact, since an idle wake-up
    /// would move the time.
    pub(super) fn next_timer(&mut self) -> Option<Time> {
        while let Some(&Reverse((time, index))) =
            self.timers.heap.peek().filter(|_| !self.egress.link.has_thread())
        {
            let slot = self.slots.get(index).filter(|slot| slot.timer.entered == Some(time));
            if slot.as_ref().is_some_and(|slot| slot.qp.timer().map(Timer::deadline) == Some(time))
            {
                break;
            }
            self.timers.heap.pop();
            if let Some(slot) = slot {
                slot.timer.entered = None;
                self.timers.follow(index, slot);
            }
        }
        self.timers.next()
    }

    pub(super) fn expire_timers(&mut self) {
        let now = self.qp_context.now;
        while self.timers.next().is_some_and(|time| time <= now)
            && let Some(Reverse((time, index))) = self.timers.heap.pop()
        {
            let Some(slot) = self.slots.get(index).filter(|slot| slot.timer.entered == Some(time))
            else {
                continue;
            };
            slot.timer.entered = None;
            match slot.qp.timer().filter(|timer| timer.deadline() <= now) {
                Some(Timer::Ack(deadline)) if self.excuse(index, deadline) => self.touched(index),
                Some(Timer::Ack(_)) => self.timers.overdue.push(index),
                Some(Timer::Rnr(_)) => self.end_rnr_wait(index),
                Some(_) => self.fire(index),
                None => self.touched(index),
            }
        }
        if self.timers.overdue.is_empty() {
            return;
        }
        // The peer was asked first, so whatever it had sent by then is in our socket now.
        for _ in 0..DRAIN_LIMIT {
            self.receive();
            if !self.ingress.wants_turn() {
                break;
            }
        }
        for turn in 0..self.timers.overdue.len() {
            let index = self.timers.overdue[turn];
            self.note_first_timeout(index);
            self.fire(index);
        }
        self.timers.overdue.clear();
    }

    fn end_rnr_wait(&mut self, index: usize) {
        // The peer has taken none of the sends, so no reply can have freed their buffers.
        if let Some((auditor, slot)) = self.qp_context.auditor.as_ref().zip(self.slots.peek(index))
        {
            slot.debug_state.send_records.iter().for_each(|&(_, record)| auditor.start(record));
        }
        self.fire(index);
    }

    fn fire(&mut self, index: usize) {
        let Some(slot) = self.slots.get(index) else { return };
        let (qp, mut nic) = slot.open(&mut self.qp_context);
        qp.expire(&mut nic);
        self.schedule.wake(slot, Half::Respond);
        self.schedule.wake(slot, Half::Request);
        self.touched(index);
    }

    /// Restarts an ACK timer if the silence has a known and passing cause.
    fn excuse(&mut self, index: usize, deadline: Time) -> bool {
        let (Some(slot), now) = (self.slots.get(index), self.qp_context.now) else { return false };
        let last = slot.timer.excused.filter(|(set, _)| *set == deadline);
        let since = last.map_or(now, |(_, since)| since);
        let (card, last_stop) = (slot.qp.card(), slot.timer.stop.take().filter(|_| last.is_some()));
        let stopped = self.egress.link.stopped_peer(card.peer, range_of(card.dest_qpn));
        let mut mention = None;
        if let Some(pid) = stopped {
            let timeout = slot.qp.setup().ack_timeout(slot.qp.attr().timeout);
            let began = Time(deadline.0.saturating_sub(timeout.as_nanos() as u64));
            let stop = slot.timer.stop.insert(last_stop.unwrap_or(Stop::since(began)));
            mention = stop.needs_mention(now).then_some(pid);
        }
        let since =
            match slot.receipt.map_or(Fate::Settled, |receipt| self.egress.link.fate(receipt)) {
                // A peer that has just been continued gets a whole timeout in which to answer.
                _ if stopped.is_some() || last_stop.is_some() => now,
                Fate::Unread => now,
                _ if slot.standing[Half::Request as usize] == Standing::Paused => now,
                Fate::Backlogged if now - since < MAX_RESPONSE_LAG => since,
                _ => return false,
            };
        slot.qp.postpone(now);
        slot.timer.excused = slot.qp.timer().map(|timer| (timer.deadline(), since));
        mention.inspect(|&pid| self.explain_stopped_peer(card.qpn, pid));
        true
    }

    /// Speaks of a QP that has long been paused, if that is for a stopped process and no ACK timer
    /// will say so.
    pub(super) fn explain_pause(&mut self, index: usize) {
        if let Some(slot) = self.slots.peek(index).filter(|slot| slot.qp.timer().is_none())
            && let card = slot.qp.card()
            && let Some(pid) = self.egress.link.stopped_peer(card.peer, range_of(card.dest_qpn))
        {
            self.explain_stopped_peer(card.qpn, pid);
        }
    }

    fn explain_stopped_peer(&self, qpn: Qpn, pid: u32) {
        self.follower.view.explain(|| {
            let (name, why) = (self.follower.name(qpn), lines(Cause::PeerStopped.into()));
            format!("{name}: a request has waited {STOPPED_PEER_NOTICE:?} for process {pid}{why}")
        });
    }
}
