//! Legal lateness: doorbells that are answered late, so that buffers are read late, and under chaos
//! completions that are shown late.
//!
//! Long delays grow rarer as a queue gets busier. So a short test meets many, and a long run stays quick.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use emu_core::chance::{happens, mix};
use emu_core::debugging::Check;
use emu_core::types::{Qpn, Time};

use super::engine::{Engine, Slot, Slots, index_of};
use super::qp_context::Staged;
use super::schedule::Half;
use crate::view::HostInfo;

/// How late the first doorbell is answered, and how late every one is at least.
const DOORBELL: (Duration, Duration) = (Duration::from_millis(1), Duration::from_micros(20));
/// The longest delay of a send's completion and of a receive's. A long one is at least half of this.
const LONG: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(4)];
/// The most that any other is delayed by.
const SHORT: Duration = Duration::from_micros(20);
/// How many of a QP's long delays last for as long as the program goes on sending. Such a program
/// then fills its send queue, however deep that is, with sends whose completions it has not polled.
const STRETCHED_DELAYS: u32 = 3;
/// Such a delay ends once no send has ended for a while. That grows by this much with each send that
/// is held, up to a limit, so that a process which loses its core for a moment does not end it.
const STRETCH: (Duration, Duration) = (Duration::from_micros(200), Duration::from_millis(100));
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
    /// How many of its completions are held.
    held: u32,
    stretched_delays: u32,
}

impl Pace {
    pub fn holds_completions(&self) -> bool {
        self.held > 0
    }
}

/// The send completions of a QP whose delay is being stretched.
struct Stretched {
    completions: Vec<Staged>,
    /// How many of the QP's sends had ended at the start, and at the last look.
    first: u64,
    last: u64,
    next_look: Time,
}

#[derive(Default)]
pub(super) struct Delays {
    /// It is there under chaos.
    pub seed: Option<u64>,
    doorbells: VecDeque<(Time, usize)>,
    rung: u32,
    /// By the time to show them, and then in order of arrival.
    held: BTreeMap<(Time, u64), (Qpn, Staged)>,
    /// By the QP's index.
    stretched: BTreeMap<usize, Stretched>,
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
        let (qpn, pace) = (slot.qp.setup().qpn, &mut slot.debug_state.pace);
        pace.held += 1;
        let (count, due) = &mut pace.queues[queue];
        let random = mix([seed, slot.ordinal, queue as u64, *count]);
        let share = |most: Duration| most * (random % 1024) as u32 / 1024;
        let long = is_long(random, *count);
        let delay = if long { LONG[queue] - share(LONG[queue] / 2) } else { share(SHORT) };
        (*count, *due) = (*count + 1, (*due).max(now + delay));
        match self.stretched.get_mut(&index_of(qpn)) {
            Some(stretched) if queue == 0 => stretched.completions.push(staged),
            None if queue == 0 && long && pace.stretched_delays < STRETCHED_DELAYS => {
                pace.stretched_delays += 1;
                let (completions, ended) = (vec![staged], slot.sends.ended);
                let stretched =
                    Stretched { completions, first: ended, last: ended, next_look: *due };
                self.stretched.insert(index_of(qpn), stretched);
            }
            _ => {
                self.serial += 1;
                self.held.insert((*due, self.serial), (qpn, staged));
            }
        }
    }

    /// Ends the stretched delays of the QPs that have stopped sending. With no time given, it ends all.
    fn end_stretches(&mut self, now: Option<Time>, slots: &mut Slots) {
        self.stretched.retain(|&index, stretched| {
            let Some(slot) = slots.get(index) else { return false };
            match now {
                Some(now) if now < stretched.next_look => return true,
                Some(now) if slot.sends.ended != stretched.last => {
                    stretched.last = slot.sends.ended;
                    let sends = u32::try_from(stretched.last - stretched.first).unwrap_or(u32::MAX);
                    stretched.next_look = now + (LONG[0] + STRETCH.0 * sends).min(STRETCH.1);
                    return true;
                }
                _ => {}
            }
            let due = &mut slot.debug_state.pace.queues[0].1;
            *due = (*due).max(stretched.next_look);
            for staged in stretched.completions.drain(..) {
                self.serial += 1;
                self.held.insert((stretched.next_look, self.serial), (slot.qp.setup().qpn, staged));
            }
            false
        });
    }

    fn next_due(&self) -> Option<Time> {
        self.held.first_key_value().map(|((time, _), _)| self.not_before.max(*time))
    }

    /// The next completion, if its time has come. With no time given, it has.
    pub fn release(&mut self, now: Option<Time>, slots: &mut Slots) -> Option<(Qpn, Staged)> {
        self.end_stretches(now, slots);
        if let Some(now) = now {
            self.next_due().filter(|&due| due <= now)?;
            self.not_before = now + GAP;
        }
        let (_, (qpn, staged)) = self.held.pop_first()?;
        if let Some(Slot { debug_state, .. }) = slots.get(index_of(qpn)) {
            debug_state.pace.held = debug_state.pace.held.saturating_sub(1);
        }
        Some((qpn, staged))
    }

    pub fn deadline(&self) -> Option<Time> {
        let looks = self.stretched.values().map(|stretched| stretched.next_look);
        looks.chain(self.next_due()).chain(self.doorbells.front().map(|(time, _)| *time)).min()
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
        self.signals.doorbells.answer(|index| delays.ring(index, self.qp_context.now));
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
        self.qp_context.dma.land_stores();
        self.publish();
        self.release_held(None);
    }
}
