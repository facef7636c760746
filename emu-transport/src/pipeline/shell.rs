//! The device as one QP sees it: the core's [`Nic`].

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;

use emu_core::device::Device;
use emu_core::memory::PdId;
use emu_core::nic::Nic;
use emu_core::qp::{QpEvent, XrcDomainId};
use emu_core::reason::{Failure, Note, Retry};
use emu_core::types::{Qpn, Time};
use emu_core::work::{Completion, ReceiveWqe, SendWqe};

use super::dma::Dma;
use super::witness::{Notebook, RNR_PATIENCE};
use crate::ledger::Accounts;
use crate::queues::{ReceiveSlot, SrqId, WorkQueues, XrcSrq};
use crate::sanitizer::Auditor;
use crate::trace::{Act, Tracer};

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
pub(super) struct Shell {
    pub now: Time,
    pub device: Device,
    pub dma: Dma,
    pub srqs: XrcSrqs,
    pub accounts: Accounts,
    pub tracer: Tracer,
    /// Sends that succeeded. They are published first, to restore the order in which a NIC's packets
    /// would have come: an ACK that our peer held travels behind its reply.
    pub successes: VecDeque<(Qpn, Staged)>,
    pub staged: VecDeque<(Qpn, Staged)>,
    /// A note of the last call into a QP that is yet to be witnessed.
    pub incident: Option<Note>,
    /// The packet at hand came before the receives that are posted now.
    pub receives_hidden: bool,
    pub auditor: Option<Arc<Auditor>>,
}

impl Shell {
    pub fn new(
        now: Time,
        device: Device,
        dma: Dma,
        srqs: XrcSrqs,
        accounts: Accounts,
        auditor: Option<Arc<Auditor>>,
        tracer: Tracer,
    ) -> Self {
        Self {
            now,
            device,
            dma,
            srqs,
            accounts,
            tracer,
            successes: VecDeque::new(),
            staged: VecDeque::new(),
            incident: None,
            receives_hidden: false,
            auditor,
        }
    }
}

pub(super) struct QpShell<'a> {
    pub shell: &'a mut Shell,
    pub queues: &'a WorkQueues,
    /// How many sends have been taken, and how many have ended.
    pub sends: &'a mut (u64, u64),
    /// On XRC: the SRQ whose receive it holds or is about to take.
    pub srq: &'a mut Option<u32>,
    pub receive_slot: &'a mut Option<ReceiveSlot>,
    pub notebook: &'a mut Notebook,
    pub qpn: Qpn,
    pub port: u8,
    pub has_srq: bool,
}

impl QpShell<'_> {
    fn xrc_srq(&self) -> Option<&Arc<XrcSrq>> {
        self.shell.srqs.get(self.srq.as_ref()?)
    }

    /// Tells the auditor that the oldest send has ended. Returns the record that its completion is to close.
    fn end_record(&mut self, completion: Option<&Completion>) -> Option<NonZeroU32> {
        let auditor = self.shell.auditor.as_ref()?;
        let (_, record) =
            self.notebook.send_records.pop_front_if(|(count, _)| *count == self.sends.1)?;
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

impl Nic for QpShell<'_> {
    type Memory = Dma;

    fn now(&self) -> Time {
        self.shell.now
    }

    fn device(&self) -> &Device {
        &self.shell.device
    }

    fn memory(&mut self) -> &mut Dma {
        &mut self.shell.dma
    }

    fn has_send(&self) -> bool {
        self.queues.send.len() > 0
    }

    fn take_send(&mut self, wqe: &mut SendWqe) -> bool {
        let taken = self.queues.send.take(wqe);
        self.sends.0 += u64::from(taken);
        if taken && let Some(record) = wqe.header.marks.record {
            self.notebook.send_records.push_back((self.sends.0, record));
            if let Some(auditor) = &self.shell.auditor {
                auditor.start(record);
            }
        }
        taken
    }

    fn select_srq(&mut self, domain: XrcDomainId, number: u32) -> Option<PdId> {
        let pd = self.shell.srqs.get(&number).filter(|srq| srq.domain == domain)?.pd;
        *self.srq = Some(number);
        Some(pd)
    }

    fn take_receive(&mut self, wqe: &mut ReceiveWqe) -> bool {
        let queue = self.xrc_srq().map_or(&self.queues.receive, |srq| &srq.queue);
        let slot = if self.shell.receives_hidden { None } else { queue.take(wqe) };
        let taken = slot.is_some();
        if taken && queue.trips_limit() {
            self.shell.staged.push_back((self.qpn, Staged::SrqLimit(queue.id())));
        }
        // Such a device copies a receive out of an SRQ as it takes it.
        let is_copied = self.has_srq && self.shell.device.traits.quirks.frees_slots_unpolled;
        *self.receive_slot = slot.filter(|_| !is_copied);
        self.notebook.receive_record = wqe.marks.record.filter(|_| taken);
        taken
    }

    fn posted_receives(&self) -> u32 {
        self.queues.receive.len() as u32
    }

    #[inline]
    fn complete_send(&mut self, completion: Option<Completion>) {
        self.sends.1 += 1;
        if self.shell.device.traits.quirks.frees_slots_unpolled {
            self.queues.send.released.fetch_max(self.sends.1, AcqRel);
        }
        let record = self.end_record(completion.as_ref());
        if let Some(mut completion) = completion {
            completion.timestamp = self.shell.now - Time(0);
            self.shell.tracer.add(self.qpn, || Act::Completed(completion));
            let queue = if completion.failure.is_none() {
                &mut self.shell.successes
            } else {
                &mut self.shell.staged
            };
            queue.push_back((self.qpn, Staged::Send { completion, ended: self.sends.1, record }));
        }
    }

    fn complete_receive(&mut self, mut completion: Completion, solicited: bool) {
        completion.timestamp = self.shell.now - Time(0);
        if let Some(auditor) = &self.shell.auditor {
            auditor.heard_from_peer();
            self.notebook.receive_record.inspect(|&record| auditor.cancel(record));
        }
        self.shell.tracer.add(self.qpn, || Act::Completed(completion));
        let srq = self.xrc_srq().cloned();
        let receive_slot = self
            .receive_slot
            .take()
            .filter(|_| !self.shell.device.traits.quirks.frees_slots_unpolled);
        // The receive of an SRQ that has been destroyed has nowhere to complete.
        if srq.is_some() == self.srq.is_some() {
            self.shell.staged.push_back((
                self.qpn,
                Staged::Receive { completion, solicited, srq, receive_slot },
            ));
        }
    }

    fn raise(&mut self, event: QpEvent) {
        self.shell.tracer.add(self.qpn, || Act::Raised(event));
        self.shell.staged.push_back((self.qpn, Staged::Event(event)));
    }

    fn note(&mut self, note: Note) {
        self.shell.tracer.add(self.qpn, || Act::Noted(note));
        self.shell.accounts.note(self.port, note);
        match note {
            Note::Retry(cause, psn) => {
                let (now, same) =
                    (self.shell.now, self.notebook.retrying.filter(|(last, _)| *last == psn));
                let (_, since) = *self.notebook.retrying.insert(same.unwrap_or((psn, now)));
                self.shell.incident =
                    (cause == Retry::Rnr && now - since >= RNR_PATIENCE).then_some(note);
            }
            Note::Dropped(_) | Note::Refused(_) | Note::Gap(_) | Note::Duplicate(_) => {
                self.shell.incident = Some(note)
            }
            _ => {}
        }
    }
}
