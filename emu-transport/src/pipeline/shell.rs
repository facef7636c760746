//! The device as one QP sees it: the core's [`Nic`].

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use emu_core::device::Device;
use emu_core::memory::{PdId, RegionTable};
use emu_core::nic::Nic;
use emu_core::qp::{QpEvent, XrcDomainId};
use emu_core::reason::Note;
use emu_core::types::{Qpn, Time};
use emu_core::work::{Completion, ReceiveWqe, SendWqe};

use super::dma::Dma;
use crate::ledger::Accounts;
use crate::queues::{SrqId, WorkQueues, XrcSrq};

/// Something for the program, held back until the packets that go with it have left.
pub(super) enum Staged {
    /// `ended` counts the QP's sends up to this one.
    Send {
        completion: Completion,
        ended: u64,
    },
    Receive {
        completion: Completion,
        solicited: bool,
        /// The SRQ whose CQ it goes to, on XRC.
        srq: Option<Arc<XrcSrq>>,
    },
    Event(QpEvent),
    SrqLimit(SrqId),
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
    /// Sends that succeeded. They are published first, since an ACK may travel behind the reply
    /// to the message that it acknowledges, and programs are used to seeing it before.
    pub successes: VecDeque<(Qpn, Staged)>,
    pub staged: VecDeque<(Qpn, Staged)>,
}

impl Shell {
    pub fn new(
        now: Time,
        device: Device,
        regions: RegionTable,
        srqs: XrcSrqs,
        accounts: Accounts,
    ) -> Self {
        Self {
            now,
            device,
            dma: Dma { regions },
            srqs,
            accounts,
            successes: VecDeque::new(),
            staged: VecDeque::new(),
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
    pub qpn: Qpn,
    pub port: u8,
}

impl QpShell<'_> {
    fn xrc_srq(&self) -> Option<&Arc<XrcSrq>> {
        self.shell.srqs.get(self.srq.as_ref()?)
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

    fn take_send(&mut self, wqe: &mut SendWqe) -> bool {
        let taken = self.queues.send.take(wqe);
        self.sends.0 += u64::from(taken);
        taken
    }

    fn select_srq(&mut self, domain: XrcDomainId, number: u32) -> Option<PdId> {
        let pd = self.shell.srqs.get(&number).filter(|srq| srq.domain == domain)?.pd;
        *self.srq = Some(number);
        Some(pd)
    }

    fn take_receive(&mut self, wqe: &mut ReceiveWqe) -> bool {
        let queue = self.xrc_srq().map_or(&self.queues.receive, |srq| &srq.queue);
        let taken = queue.take(wqe);
        if taken && queue.trips_limit() {
            self.shell.staged.push_back((self.qpn, Staged::SrqLimit(queue.id())));
        }
        taken
    }

    fn posted_receives(&self) -> u32 {
        self.queues.receive.len() as u32
    }

    fn complete_send(&mut self, completion: Option<Completion>) {
        self.sends.1 += 1;
        if let Some(mut completion) = completion {
            completion.timestamp = self.shell.now - Time(0);
            let queue = if completion.failure.is_none() {
                &mut self.shell.successes
            } else {
                &mut self.shell.staged
            };
            queue.push_back((self.qpn, Staged::Send { completion, ended: self.sends.1 }));
        }
    }

    fn complete_receive(&mut self, mut completion: Completion, solicited: bool) {
        completion.timestamp = self.shell.now - Time(0);
        let srq = self.xrc_srq().cloned();
        // The receive of an SRQ that has been destroyed has nowhere to complete.
        if srq.is_some() == self.srq.is_some() {
            self.shell.staged.push_back((self.qpn, Staged::Receive { completion, solicited, srq }));
        }
    }

    fn raise(&mut self, event: QpEvent) {
        self.shell.staged.push_back((self.qpn, Staged::Event(event)));
    }

    fn note(&mut self, note: Note) {
        self.shell.accounts.note(self.port, note);
    }
}
