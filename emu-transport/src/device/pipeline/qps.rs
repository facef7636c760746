//! A pipeline's QPs as a whole: which have something to send, and when their timers are due.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use emu_core::qp::{QpEvent, QpState, QueuePair, Timer};
use emu_core::types::Time;
use emu_core::wire::{IpHeader, Kind, Packet};

use super::explain::{Report, Reporter};
use super::peer_windows::PeerWindows;
use super::qp_context::{QpContext, SharedQpContext, Staged};
use super::qp_table::{QpTable, Slot};
use crate::device::trace::Act;

/// The WRITE packets that one ACK may answer.
const MAX_COALESCED_WRITES: u32 = 64;

/// The two halves of a QP are scheduled apart, so that requests never hold up responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Half {
    Respond,
    Request,
}

/// Where one half of a QP is in the schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Standing {
    /// It has nothing to send.
    #[default]
    Idle,
    /// It is in the ready queue, or is being served.
    Ready,
    /// It is waiting for room on the link.
    Paused,
}

pub(super) struct Qps {
    pub table: QpTable,
    pub context: SharedQpContext,
    pub reporter: Reporter,
    pub windows: PeerWindows,
    /// By [`Half`].
    ready: [VecDeque<usize>; 2],
    /// An entry is left in place when its timer stops or moves later, so that the steady path, where
    /// that happens with every ACK, never touches the heap.
    deadlines: BinaryHeap<Reverse<(Time, usize)>>,
    /// How many QPs have unfinished sends.
    senders: u32,
    /// The WRITE packets since the last responses, unless anything else has come too.
    unanswered_writes: Option<u32>,
}

impl Qps {
    pub fn new(context: SharedQpContext, reporter: Reporter) -> Self {
        let (ready, deadlines, senders, unanswered_writes) = Default::default();
        Self {
            table: QpTable::new(),
            context,
            reporter,
            windows: PeerWindows::default(),
            ready,
            deadlines,
            senders,
            unanswered_writes,
        }
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.context.now
    }

    pub fn senders(&self) -> u32 {
        self.senders
    }

    pub fn remove(&mut self, index: usize) -> Option<Box<Slot>> {
        let mut slot = self.table.remove(index)?;
        self.windows.leave(&mut slot, self.context.now);
        self.senders -= u32::from(slot.sending);
        for queue in &mut self.ready {
            queue.retain(|&other| other != index);
        }
        Some(slot)
    }

    /// Forgets all scheduling, after a panic that may have left it half changed.
    pub fn clear_schedule(&mut self) {
        (self.ready, self.deadlines, self.unanswered_writes, self.windows) = Default::default();
        self.context.receives_hidden = false;
        for slot in self.table.iter_mut() {
            (slot.standing, slot.timer_entry, slot.late, slot.window_share) = Default::default();
        }
    }

    /// The means to explain something that has happened to a QP.
    pub fn report(&mut self, index: usize) -> Option<Report<'_>> {
        Some(self.reporter.about(self.table.get_mut(index)?, &self.context))
    }

    /// Calls into a QP, and catches up with what that has changed.
    pub fn call(&mut self, index: usize, call: impl FnOnce(&mut QueuePair, &mut QpContext<'_>)) {
        if let Some(slot) = self.table.get_mut(index) {
            let (qp, mut nic) = slot.open(&mut self.context);
            call(qp, &mut nic);
            self.touched(index);
        }
    }

    /// Catches up with whatever a call into a QP has changed.
    pub fn touched(&mut self, index: usize) {
        let Some(slot) = self.table.get_mut(index) else { return };
        self.context.tracer.add(slot.qpn(), || Act::Settled(slot.qp.vitals()));
        let sending = slot.qp.has_unfinished_sends();
        if sending != std::mem::replace(&mut slot.sending, sending) {
            self.senders = if sending { self.senders + 1 } else { self.senders - 1 };
        }
        enter_deadline(&mut self.deadlines, slot);
        self.windows.follow(slot, self.context.now);
        if slot.queues.show_state(slot.qp.state()) {
            // Pairs with the fence after posting a receive: the poster sees ERR and rings, or
            // this turn sees the receive and flushes it.
            fence(SeqCst);
            self.wake(index, Half::Request);
        }
    }

    /// Fails a QP for a cause outside the protocol. Returns false if it had failed already.
    pub fn fail_fatally(&mut self, index: usize) -> bool {
        let Some(slot) = self.table.get(index).filter(|slot| slot.qp.state() != QpState::Error)
        else {
            return false;
        };
        self.context.staged.push_back((slot.qpn(), Staged::Event(QpEvent::Fatal)));
        self.call(index, |qp, nic| qp.fail(nic));
        true
    }

    /// Puts one half of a QP in the ready queue, unless it is there or paused.
    #[inline]
    pub fn wake(&mut self, index: usize, half: Half) {
        if let Some(slot) = self.table.get_mut(index)
            && let standing @ Standing::Idle = &mut slot.standing[half as usize]
        {
            *standing = Standing::Ready;
            self.ready[half as usize].push_back(index);
        }
    }

    #[inline]
    pub fn any_ready(&self, half: Half) -> bool {
        !self.ready[half as usize].is_empty()
    }

    #[inline]
    pub fn next_ready(&mut self, half: Half) -> Option<usize> {
        let index = self.ready[half as usize].pop_front()?;
        debug_assert!(
            self.table
                .get(index)
                .is_some_and(|slot| slot.standing[half as usize] == Standing::Ready)
        );
        Some(index)
    }

    /// Hands a QP a packet that came to a port earlier.
    pub fn deliver(&mut self, index: usize, (port, ip): (u8, &IpHeader), packet: &Packet<'_>) {
        let Some(slot) = self.table.get_mut(index) else { return };
        let (qp, mut nic) = slot.open(&mut self.context);
        nic.shared.tracer.add(nic.qpn, || Act::Arrived(packet.header));
        qp.receive(ip, packet, &mut nic);
        self.took(index, packet.header.operation().kind(), 1);
        if let Some(note) = self.context.incident.take()
            && let Some(report) = self.report(index)
        {
            report.record_drop(note, (port, ip.source, &packet.header));
        }
        self.touched(index);
    }

    /// Schedules what a QP may have to send, now that it has had packets of one kind.
    #[inline]
    pub fn took(&mut self, index: usize, kind: Kind, packets: u32) {
        let owes_cnp = self.table.get(index).is_some_and(|slot| slot.qp.owes_cnp());
        self.wake(index, if kind.is_response() { Half::Request } else { Half::Respond });
        if owes_cnp {
            self.wake(index, Half::Respond);
        }
        let may_wait = kind == Kind::Write && !owes_cnp;
        self.unanswered_writes =
            self.unanswered_writes.filter(|_| may_wait).map(|writes| writes + packets);
    }

    /// Whether all that is owed is ACKs of WRITEs, which may wait for more WRITEs.
    pub fn can_coalesce_acks(&self) -> bool {
        self.unanswered_writes.is_some_and(|writes| (1..MAX_COALESCED_WRITES).contains(&writes))
    }

    /// Notes that the responders have had their turn.
    pub fn responded(&mut self) {
        self.unanswered_writes = Some(0);
    }

    /// The next QP whose timer may be due.
    #[inline]
    pub fn next_due(&mut self) -> Option<usize> {
        while let Some(&Reverse((time, index))) = self.deadlines.peek()
            && time <= self.context.now
        {
            self.deadlines.pop();
            if let Some(slot) = self.table.get_mut(index)
                && slot.timer_entry.take_if(|entry| *entry == time).is_some()
            {
                return Some(index);
            }
        }
        None
    }

    /// When to look at the timers next. If it may be `lazy`, it can be too early.
    #[inline]
    pub fn next_deadline(&mut self, lazy: bool) -> Option<Time> {
        loop {
            let &Reverse((time, index)) = self.deadlines.peek()?;
            if lazy {
                return Some(time);
            }
            let slot = self.table.get_mut(index).filter(|slot| slot.timer_entry == Some(time));
            if slot.as_ref().is_some_and(|slot| slot.qp.timer().map(Timer::deadline) == Some(time))
            {
                return Some(time);
            }
            self.deadlines.pop();
            if let Some(slot) = slot {
                slot.timer_entry = None;
                enter_deadline(&mut self.deadlines, slot);
            }
        }
    }
}

/// Makes sure that a QP is looked at no later than its timer's deadline.
#[inline]
fn enter_deadline(deadlines: &mut BinaryHeap<Reverse<(Time, usize)>>, slot: &mut Slot) {
    if let Some(deadline) = slot.qp.timer().map(Timer::deadline)
        && slot.timer_entry.is_none_or(|entry| deadline < entry)
    {
        slot.timer_entry = Some(deadline);
        deadlines.push(Reverse((deadline, slot.index())));
    }
}
