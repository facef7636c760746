//! The device as one QP sees it: the core's [`Nic`].

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;

use emu_core::counter::Counter;
use emu_core::device::Device;
use emu_core::memory::PdId;
use emu_core::nic::Nic;
use emu_core::qp::{QpEvent, XrcDomainId};
use emu_core::reason::{Failure, Note, Retry};
use emu_core::types::{Qpn, Time};
use emu_core::work::{Completion, ReceiveWqe, SendWqe};

use super::dma::Dma;
use super::drop_reasons::{QpDebugState, RNR_NOTICE};
use crate::device::checks::Auditor;
use crate::device::queues::{ReceiveSlot, SrqId, WorkQueues, XrcSrq};
use crate::device::trace::{Act, Tracer};
use crate::shared::{SocketState, SocketStates};

/// Something for the program, held back until the packets that go with it have left.
pub(super) enum Staged {
    /// `ended` counts the QP's sends up to this one.
    Send {
        completion: Completion,
        ended: u64,
        record: Option<NonZeroU32>,
    },
    Receive {
        completion: Completion,
        solicited: bool,
        /// The SRQ whose CQ it goes to, on XRC.
        srq: Option<Arc<XrcSrq>>,
        receive_slot: Option<ReceiveSlot>,
    },
    Event(QpEvent),
    SrqLimit(SrqId),
}

impl Staged {
    pub fn completion(&mut self) -> Option<&mut Completion> {
        match self {
            Self::Send { completion, .. } | Self::Receive { completion, .. } => Some(completion),
            Self::Event(_) | Self::SrqLimit(_) => None,
        }
    }

    pub fn is_flush(&self) -> bool {
        matches!(self, Self::Send { completion, .. } | Self::Receive { completion, .. } if completion.failure == Some(Failure::Flushed))
    }
}

/// A context's XRC SRQs, by number.
pub(crate) type XrcSrqs = HashMap<u32, Arc<XrcSrq>>;

/// The part that all QPs of a pipeline share.
pub(super) struct SharedQpContext {
    pub now: Time,
    pub device: Device,
    pub dma: Dma,
    pub srqs: XrcSrqs,
    pub socket_states: SocketStates,
    pub tracer: Tracer,
    /// Sends that succeeded. They are published first, to restore the order in which a NIC's packets
    /// would have come: an ACK that our peer held travels behind its reply.
    pub successes: VecDeque<(Qpn, Staged)>,
    pub staged: VecDeque<(Qpn, Staged)>,
    /// A drop or refusal by the last call into a QP, whose reason is yet to be recorded.
    pub incident: Option<Note>,
    /// The packet at hand came before the receives that are posted now.
    pub receives_hidden: bool,
    pub auditor: Option<Arc<Auditor>>,
}

impl SharedQpContext {
    pub fn new(
        now: Time,
        device: Device,
        dma: Dma,
        srqs: XrcSrqs,
        socket_states: SocketStates,
        auditor: Option<Arc<Auditor>>,
        tracer: Tracer,
    ) -> Self {
        Self {
            now,
            device,
            dma,
            srqs,
            socket_states,
            tracer,
            successes: VecDeque::new(),
            staged: VecDeque::new(),
            incident: None,
            receives_hidden: false,
            auditor,
        }
    }

    /// The states of the pipeline's sockets: one on each port.
    pub fn own_sockets(&self) -> impl Iterator<Item = &SocketState> {
        (1..=self.device.ports().len() as u8).map(|port| self.socket_states.on(port))
    }
}

/// Counts of one QP's send WQEs.
#[derive(Clone, Copy, Default)]
pub(super) struct SendCounts {
    /// Those that the device has taken from the send queue.
    pub taken: u64,
    /// Those that have succeeded, failed or been flushed.
    pub ended: u64,
}

pub(super) struct QpContext<'a> {
    pub shared: &'a mut SharedQpContext,
    pub queues: &'a WorkQueues,
    pub sends: &'a mut SendCounts,
    /// On XRC: the SRQ whose receive it holds or is about to take.
    pub srq: &'a mut Option<u32>,
    pub receive_slot: &'a mut Option<ReceiveSlot>,
    pub debug_state: &'a mut QpDebugState,
    pub qpn: Qpn,
    pub port: u8,
    pub has_srq: bool,
}

impl QpContext<'_> {
    fn xrc_srq(&self) -> Option<&Arc<XrcSrq>> {
        self.shared.srqs.get(self.srq.as_ref()?)
    }

    /// Tells the auditor that the oldest send has ended. Returns the record that its completion is to close.
    fn end_record(&mut self, completion: Option<&Completion>) -> Option<NonZeroU32> {
        let auditor = self.shared.auditor.as_ref()?;
        let (_, record) =
            self.debug_state.send_records.pop_front_if(|(count, _)| *count == self.sends.ended)?;
        match completion.map(|completion| completion.failure) {
            None => auditor.close(record),
            Some(Some(_)) => auditor.cancel(record),
            Some(None) => {
                auditor.end(record);
                return Some(record);
            }
        }
        None
    }
}

impl Nic for QpContext<'_> {
    type Memory = Dma;

    fn now(&self) -> Time {
        self.shared.now
    }

    fn device(&self) -> &Device {
        &self.shared.device
    }

    fn memory(&mut self) -> &mut Dma {
        &mut self.shared.dma
    }

    fn has_send(&self) -> bool {
        self.queues.send.len() > 0
    }

    fn take_send(&mut self, wqe: &mut SendWqe) -> bool {
        let taken = self.queues.send.take(wqe);
        self.sends.taken += u64::from(taken);
        if taken && let Some(record) = wqe.header.marks.record {
            self.debug_state.send_records.push_back((self.sends.taken, record));
            if let Some(auditor) = &self.shared.auditor {
                auditor.start(record);
            }
        }
        taken
    }

    fn select_srq(&mut self, domain: XrcDomainId, number: u32) -> Option<PdId> {
        let pd = self.shared.srqs.get(&number).filter(|srq| srq.domain == domain)?.pd;
        *self.srq = Some(number);
        Some(pd)
    }

    fn take_receive(&mut self, wqe: &mut ReceiveWqe) -> bool {
        let queue = self.xrc_srq().map_or(&self.queues.receive, |srq| &srq.queue);
        let slot = if self.shared.receives_hidden { None } else { queue.take(wqe) };
        let taken = slot.is_some();
        if taken && queue.take_limit_event() {
            self.shared.staged.push_back((self.qpn, Staged::SrqLimit(queue.id())));
        }
        // Such a device copies a receive out of an SRQ as it takes it.
        let is_copied = self.has_srq && self.shared.device.traits.quirks.frees_slots_unpolled;
        *self.receive_slot = slot.filter(|_| !is_copied);
        self.debug_state.receive_record = wqe.marks.record.filter(|_| taken);
        taken
    }

    fn posted_receives(&self) -> u32 {
        self.queues.receive.len() as u32
    }

    #[inline]
    fn complete_send(&mut self, completion: Option<Completion>) {
        debug_assert!(self.sends.ended < self.sends.taken, "a send ends only after it is taken");
        self.sends.ended += 1;
        if self.shared.device.traits.quirks.frees_slots_unpolled {
            self.queues.send.released.fetch_max(self.sends.ended, AcqRel);
        }
        let record = self.end_record(completion.as_ref());
        if let Some(mut completion) = completion {
            completion.timestamp = self.shared.now - Time(0);
            self.shared.tracer.add(self.qpn, || Act::Completed(completion));
            let queue = if completion.failure.is_none() {
                &mut self.shared.successes
            } else {
                &mut self.shared.staged
            };
            queue.push_back((
                self.qpn,
                Staged::Send { completion, ended: self.sends.ended, record },
            ));
        }
    }

    fn count_send(&mut self) {
        self.shared.socket_states.on(self.port).add(Counter::Sends, 1);
    }

    fn complete_receive(&mut self, mut completion: Completion, solicited: bool) {
        if completion.failure.is_none() {
            self.shared.socket_states.on(self.port).add(Counter::Receives, 1);
        }
        completion.timestamp = self.shared.now - Time(0);
        if let Some(auditor) = &self.shared.auditor {
            auditor.heard_from_peer();
            self.debug_state.receive_record.inspect(|&record| auditor.cancel(record));
        }
        self.shared.tracer.add(self.qpn, || Act::Completed(completion));
        let srq = self.xrc_srq().cloned();
        let receive_slot = self
            .receive_slot
            .take()
            .filter(|_| !self.shared.device.traits.quirks.frees_slots_unpolled);
        // The receive of an SRQ that has been destroyed has nowhere to complete.
        if srq.is_some() == self.srq.is_some() {
            self.shared.staged.push_back((
                self.qpn,
                Staged::Receive { completion, solicited, srq, receive_slot },
            ));
        }
    }

    fn raise(&mut self, event: QpEvent) {
        self.shared.tracer.add(self.qpn, || Act::Raised(event));
        self.shared.staged.push_back((self.qpn, Staged::Event(event)));
    }

    fn note(&mut self, note: Note) {
        self.shared.tracer.add(self.qpn, || Act::Noted(note));
        self.shared.socket_states.note(self.port, note);
        match note {
            Note::Retry(cause, psn) => {
                self.debug_state.last_retry = Some(cause);
                let (now, same) =
                    (self.shared.now, self.debug_state.retrying.filter(|(last, _)| *last == psn));
                let (_, since) = *self.debug_state.retrying.insert(same.unwrap_or((psn, now)));
                self.shared.incident =
                    (cause == Retry::Rnr && now - since >= RNR_NOTICE).then_some(note);
            }
            Note::Dropped(_) | Note::Refused(_) | Note::Gap(_) | Note::Duplicate(_) => {
                self.shared.incident = Some(note)
            }
            _ => {}
        }
    }
}
