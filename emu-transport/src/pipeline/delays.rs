//! Legal lateness: doorbells that are answered late, so that buffers are read late, and under chaos
//! completions that are shown late.
//!
//! Long delays grow rarer as a queue gets busier. So a short test meets many, and a long run stays quick.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use emu_core::chance::{happens, mix};
use emu_core::debugging::Check;
use emu_core::types::{Qpn, Time};

use super::engine::{Engine, Slot};
use super::schedule::Half;
use super::shell::Staged;
use crate::view::HostInfo;

/// How late the first doorbell is answered, and how late every one is at least.
const DOORBELL: (Duration, Duration) = (Duration::from_millis(1), Duration::from_micros(20));
/// The longest delay of a send's completion and of a receive's. A long one is at least half of this.
const LONG: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(4)];
/// The most that any other is delayed by.
const SHORT: Duration = Duration::from_micros(20);
/// How many of a QP's receives may pass one of its sends. Programs such as rping count on a send
/// queue of 16 to outlast any lag, and on hardware it does.
const OVERTAKERS: usize = 12;
/// The least time between two completions.
const GAP: Duration = Duration::from_micros(2);

/// Whether the `count`th of something, from 0, meets a long delay: one in two at first.
fn is_long(random: u64, count: u64) -> bool {
    happens(random, 4.0 / (8.0 + count as f64))
}

/// How long the `count`th arming of a context waits for a completion to land, if it does.
pub(crate) fn arming_delay(seed: u64, count: u64) -> Option<Duration> {
    is_long(mix([seed, u64::MAX, count]), count).then_some(LONG[0] + LONG[1])
}

/// What chaos keeps about a QP.
#[derive(Default)]
pub(super) struct Pace {
    /// For its sends and for its receives: how many completions there have been, and when the last is due.
    queues: [(u64, Time); 2],
    /// At each of its last receives: when its last send was due.
    sends_due: [Time; OVERTAKERS],
}

#[derive(Default)]
pub(super) struct Delays {
    /// It is there under chaos.
    pub seed: Option<u64>,
    doorbells: VecDeque<(Time, usize)>,
    rung: u32,
    /// By the time to show them, and then in order of arrival.
    held: BTreeMap<(Time, u64), (Qpn, Staged)>,
    serial: u64,
    not_before: Time,
}

impl Delays {
    /// There are none unless the host asks for them.
    pub fn new(host: &HostInfo) -> Option<Box<Self>> {
        let seed = host.debugging.chaos.then_some(host.seed);
        (seed.is_some() || host.debugging.checks(Check::BufferReuse))
            .then(|| Box::new(Self { seed, ..Self::default() }))
    }

    pub fn ring(&mut self, index: usize, now: Time) {
        self.rung = self.rung.saturating_add(1);
        self.doorbells
            .push_back((now + (DOORBELL.0 / (1 + self.rung / 16)).max(DOORBELL.1), index));
    }

    /// Holds a completion, behind the others of its queue.
    pub fn hold(&mut self, seed: u64, slot: &mut Slot, staged: Staged, now: Time) {
        let queue = usize::from(matches!(staged, Staged::Receive { .. }));
        let Pace { queues, sends_due } = &mut slot.notebook.pace;
        if let (1, [(_, send_due), (count, due)]) = (queue, &mut *queues) {
            *due = (*due)
                .max(std::mem::replace(&mut sends_due[*count as usize % OVERTAKERS], *send_due));
        }
        let (count, due) = &mut queues[queue];
        let random = mix([seed, slot.ordinal, queue as u64, *count]);
        let share = |most: Duration| most * (random % 1024) as u32 / 1024;
        let delay = if is_long(random, *count) {
            LONG[queue] - share(LONG[queue] / 2)
        } else {
            share(SHORT)
        };
        (*count, *due, self.serial) = (*count + 1, (*due).max(now + delay), self.serial + 1);
        self.held.insert((*due, self.serial), (slot.qp.setup().qpn, staged));
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    fn next_due(&self) -> Option<Time> {
        self.held.first_key_value().map(|((time, _), _)| self.not_before.max(*time))
    }

    /// The next completion, if its time has come. With no time given, it has.
    pub fn release(&mut self, now: Option<Time>) -> Option<(Qpn, Staged)> {
        if let Some(now) = now {
            self.next_due().filter(|&due| due <= now)?;
            self.not_before = now + GAP;
        }
        self.held.pop_first().map(|(_, held)| held)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.next_due().into_iter().chain(self.doorbells.front().map(|(time, _)| *time)).min()
    }
}

impl Engine {
    /// Wakes the QPs whose doorbells have rung, or are due by `until` if they are answered late.
    pub(super) fn answer_doorbells(&mut self, until: Time) {
        let mut wake = |index| {
            self.slots
                .get(index)
                .into_iter()
                .for_each(|slot| self.schedule.wake(slot, Half::Request))
        };
        let Some(delays) = &mut self.delays else { return self.signals.doorbells.answer(wake) };
        self.signals.doorbells.answer(|index| delays.ring(index, self.shell.now));
        while let Some((_, index)) = delays.doorbells.pop_front_if(|(time, _)| *time <= until) {
            wake(index);
        }
    }

    /// Does now what was left for later, as a QP is about to change or the process to end.
    pub(super) fn hurry(&mut self) {
        if self.delays.is_some() && !self.is_stalled() {
            self.read_clock();
            self.answer_doorbells(Time(u64::MAX));
            self.transmit(Half::Request);
        }
        self.publish();
        self.release_held(None);
    }
}
