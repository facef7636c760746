//! Completions that are shown late.

use std::collections::BTreeMap;
use std::time::Duration;

use emu_core::chance::mix;
use emu_core::types::{Qpn, Time};

use super::is_long;
use crate::device::pipeline::qp_context::Staged;
use crate::device::pipeline::qp_table::{QpTable, Slot};
use crate::shared::ranges::index_of;

/// The longest delay of a send's completion and of a receive's. A long one is at least half of this.
pub(super) const LONG: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(4)];
/// The most that any other is delayed by.
const SHORT: Duration = Duration::from_micros(20);
/// How many of a QP's long delays last for as long as the program goes on sending. Such a program
/// then fills its send queue, however deep that is, with sends whose completions it has not polled.
const STRETCHED_DELAYS: u32 = 3;
/// Such a delay ends once no send has ended for a while. That grows by this much with each send that
/// is held, up to a limit, so that a process which loses its core for a moment does not end it.
const STRETCH_PER_SEND: Duration = Duration::from_micros(200);
const MAX_STRETCH: Duration = Duration::from_millis(100);
/// The least time between two completions.
const GAP: Duration = Duration::from_micros(2);

/// What chaos keeps about a QP.
#[derive(Default)]
pub(in crate::device::pipeline) struct Pace {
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
pub(in crate::device::pipeline) struct HeldCompletions {
    seed: u64,
    /// By the time to show them, and then in order of arrival.
    held: BTreeMap<(Time, u64), (Qpn, Staged)>,
    /// By the QP's index.
    stretched: BTreeMap<usize, Stretched>,
    serial: u64,
    not_before: Time,
}

impl HeldCompletions {
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Holds a completion, behind the others of its queue.
    pub fn hold(&mut self, slot: &mut Slot, staged: Staged, now: Time) {
        let queue = usize::from(matches!(staged, Staged::Receive { .. }));
        let (qpn, pace) = (slot.qpn(), &mut slot.debug_state.pace);
        pace.held += 1;
        let (count, due) = &mut pace.queues[queue];
        let random = mix([self.seed, slot.ordinal, queue as u64, *count]);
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
    fn end_stretches(&mut self, now: Option<Time>, table: &mut QpTable) {
        self.stretched.retain(|&index, stretched| {
            let Some(slot) = table.get_mut(index) else { return false };
            match now {
                Some(now) if now < stretched.next_look => return true,
                Some(now) if slot.sends.ended != stretched.last => {
                    stretched.last = slot.sends.ended;
                    let sends = u32::try_from(stretched.last - stretched.first).unwrap_or(u32::MAX);
                    stretched.next_look =
                        now + (LONG[0] + STRETCH_PER_SEND * sends).min(MAX_STRETCH);
                    return true;
                }
                _ => {}
            }
            let due = &mut slot.debug_state.pace.queues[0].1;
            *due = (*due).max(stretched.next_look);
            for staged in stretched.completions.drain(..) {
                self.serial += 1;
                self.held.insert((stretched.next_look, self.serial), (slot.qpn(), staged));
            }
            false
        });
    }

    fn next_due(&self) -> Option<Time> {
        self.held.first_key_value().map(|((time, _), _)| self.not_before.max(*time))
    }

    /// The next completion, if its time has come. With no time given, it has.
    pub fn release(&mut self, now: Option<Time>, table: &mut QpTable) -> Option<(Qpn, Staged)> {
        self.end_stretches(now, table);
        if let Some(now) = now {
            self.next_due().filter(|&due| due <= now)?;
            self.not_before = now + GAP;
        }
        let (_, (qpn, staged)) = self.held.pop_first()?;
        if let Some(Slot { debug_state, .. }) = table.get_mut(index_of(qpn)) {
            debug_state.pace.held = debug_state.pace.held.saturating_sub(1);
        }
        Some((qpn, staged))
    }

    pub fn deadline(&self) -> Option<Time> {
        let looks = self.stretched.values().map(|stretched| stretched.next_look);
        looks.chain(self.next_due()).min()
    }
}
