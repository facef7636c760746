//! The QPs' timers. An ACK timer fires only once the peer has had its chance to answer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use emu_core::qp::Timer;
use emu_core::types::Time;

use super::engine::{Engine, Slot};
use super::schedule::{Half, Standing};
use crate::link::Fate;

/// How long a timer waits for a peer that is busy with other responses. It is bounded because
/// a peer can be busy for ever, while our packet may really be lost.
const BACKLOG_GRACE: Duration = Duration::from_secs(1);
/// The batches read before a timer fires. This empties any socket that is not being flooded.
const DRAIN_LIMIT: usize = 4096;

#[derive(Default)]
pub(super) struct QpTimer {
    /// The time of the QP's live entry in the heap.
    entered: Option<Time>,
    /// The deadline that the last postponement set, and when such excuses began.
    excused: Option<(Time, Time)>,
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
        let now = self.shell.now;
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
            if let Some(slot) = self.slots.get(index).filter(|_| self.ingress.holding) {
                slot.qp.postpone(now);
            }
            self.fire(index);
        }
        self.timers.overdue.clear();
    }

    fn fire(&mut self, index: usize) {
        let Some(slot) = self.slots.get(index) else { return };
        let (qp, mut nic) = slot.open(&mut self.shell);
        qp.expire(&mut nic);
        self.schedule.wake(slot, Half::Respond);
        self.schedule.wake(slot, Half::Request);
        self.touched(index);
    }

    /// Restarts an ACK timer if the silence has a known and passing cause.
    fn excuse(&mut self, index: usize, deadline: Time) -> bool {
        let (Some(slot), now) = (self.slots.get(index), self.shell.now) else { return false };
        let since =
            slot.timer.excused.filter(|(set, _)| *set == deadline).map_or(now, |(_, since)| since);
        let since =
            match slot.receipt.map_or(Fate::Settled, |receipt| self.egress.link.fate(receipt)) {
                Fate::Unread => now,
                _ if slot.standing[Half::Request as usize] == Standing::Paused => now,
                Fate::Backlogged if now - since < BACKLOG_GRACE => since,
                _ => return false,
            };
        slot.qp.postpone(now);
        slot.timer.excused = slot.qp.timer().map(|timer| (timer.deadline(), since));
        true
    }
}
