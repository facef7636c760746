//! A pipeline's QPs, by the low bits of their numbers.

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;

use emu_core::qp::excuses::Excuses;
use emu_core::qp::{QpState, QueuePair, Timer};
use emu_core::types::{Qpn, Time};

use super::drop_reasons::QpDebugState;
use super::late_receives::LateState;
use super::peer_windows::WindowShare;
use super::qp_context::{QpContext, SendCounts, SharedQpContext};
use super::qps::Standing;
use crate::device::checks::{Auditor, Owner};
use crate::device::link::CreditMark;
use crate::device::queues::{ReceiveSlot, WorkQueues};
use crate::shared::ranges::{RANGE_BITS, index_of};

/// A QP, and what its pipeline keeps about it.
pub(super) struct Slot {
    pub qp: QueuePair,
    pub queues: Arc<WorkQueues>,
    pub sends: SendCounts,
    /// On XRC: the SRQ that its last request named.
    srq: Option<u32>,
    /// The slot of the receive that it holds.
    receive_slot: Option<ReceiveSlot>,
    /// By [`Half`](super::qps::Half).
    pub standing: [Standing; 2],
    /// The time of its live entry among the pipeline's deadlines.
    pub timer_entry: Option<Time>,
    pub excuses: Excuses,
    /// For its last request packet.
    pub credit_mark: Option<CreditMark>,
    pub window_share: Option<WindowShare>,
    /// It has unfinished sends, and is counted among the pipeline's senders.
    pub sending: bool,
    pub late: LateState,
    /// How many QPs its context had made before it.
    pub ordinal: u64,
    pub debug_state: QpDebugState,
}

impl Slot {
    pub fn new(qp: QueuePair, queues: Arc<WorkQueues>, ordinal: u64) -> Self {
        Self {
            qp,
            queues,
            sends: SendCounts::default(),
            srq: None,
            receive_slot: None,
            standing: Default::default(),
            timer_entry: None,
            excuses: Excuses::default(),
            credit_mark: None,
            window_share: None,
            sending: false,
            late: LateState::default(),
            ordinal,
            debug_state: QpDebugState::default(),
        }
    }

    #[inline]
    pub fn qpn(&self) -> Qpn {
        self.qp.setup().qpn
    }

    /// Its place in the table.
    #[inline]
    pub fn index(&self) -> usize {
        index_of(self.qpn())
    }

    /// The QP, and the device as that QP sees it.
    #[inline]
    pub fn open<'a>(
        &'a mut self,
        shared: &'a mut SharedQpContext,
    ) -> (&'a mut QueuePair, QpContext<'a>) {
        let context = QpContext {
            qpn: self.qpn(),
            port: self.qp.port(),
            has_srq: self.qp.setup().srq_pd.is_some(),
            shared,
            queues: &self.queues,
            sends: &mut self.sends,
            srq: &mut self.srq,
            receive_slot: &mut self.receive_slot,
            debug_state: &mut self.debug_state,
        };
        (&mut self.qp, context)
    }

    /// Whether it has requests that have never left, for no fault of the peer's.
    pub fn has_unsent_requests(&self) -> bool {
        let vitals = self.qp.vitals();
        vitals.state == QpState::Rts
            && (vitals.retries.spent, vitals.rnr_retries.spent) == (0, 0)
            && !matches!(vitals.timer, Some(Timer::Rnr(_)))
            && (self.queues.send.len() > 0 || self.qp.has_unsent_packets())
    }

    /// Takes its completions out of their CQs, as the libraries of most devices do when a QP is reset
    /// or destroyed.
    pub fn purge_completions(&self, lane: usize) {
        if self.qp.setup().quirks.purges_completions {
            self.queues.send_cq.purge(lane, self.qpn());
            self.queues.receive_cq.purge(lane, self.qpn());
        }
    }

    /// Drops the auditor's records of its work, which has been discarded.
    pub fn forget_records(&self, auditor: Option<&Auditor>) {
        let Some(auditor) = auditor else { return };
        auditor.forget(Owner::Qp(self.qpn()));
        if let Some(record) = self.debug_state.receive_record {
            auditor.cancel(record);
        }
    }

    /// Empties the queues without completions, as a move to RESET does.
    pub fn discard_work(&mut self) {
        let (mut send, mut receive) = Default::default();
        while self.queues.send.take(&mut send) {
            self.sends.taken += 1;
        }
        self.sends.ended = self.sends.taken;
        self.queues.send.released.fetch_max(self.sends.taken, AcqRel);
        self.receive_slot = None;
        if self.qp.setup().srq_pd.is_none() {
            while self.queues.receive.take(&mut receive).is_some() {}
        }
    }
}

pub(super) struct QpTable {
    slots: Vec<Option<Box<Slot>>>,
    /// Where the search for a free index starts, so that QP numbers are reused late.
    next_index: usize,
}

impl QpTable {
    pub fn new() -> Self {
        Self { slots: Vec::new(), next_index: 1 }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&Slot> {
        self.slots.get(index)?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut Slot> {
        self.slots.get_mut(index)?.as_deref_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter_map(Option::as_deref)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.slots.iter_mut().filter_map(Option::as_deref_mut)
    }

    /// Whether some QP has had this index.
    pub fn has_used(&self, index: usize) -> bool {
        (1..self.slots.len()).contains(&index)
    }

    /// Adds the QP that `make` gives for a free number of this range, unless all are taken.
    pub fn insert(&mut self, range: u32, make: impl FnOnce(Qpn) -> Slot) -> Option<Qpn> {
        let size = 1 << RANGE_BITS;
        let mut candidates = (self.next_index..self.next_index + size).map(|index| index % size);
        let index = candidates.find(|&index| self.get(index).is_none())?;
        self.next_index = index + 1;
        if self.slots.len() <= index {
            self.slots.resize_with(index + 1, || None);
        }
        let slot =
            self.slots[index].insert(Box::new(make(Qpn::new(range << RANGE_BITS | index as u32))));
        debug_assert_eq!(slot.index(), index);
        Some(slot.qpn())
    }

    pub fn remove(&mut self, index: usize) -> Option<Box<Slot>> {
        self.slots.get_mut(index)?.take()
    }
}
