//! What a process tells of itself when its host asks: its objects, and what it waits for.

use emu_core::cm::CmStatus;
use emu_core::qp::{OldestRequest, QpAttr};
use emu_core::reason::Retry;
use emu_core::types::{Lkey, Qpn, Rkey};
use emu_core::wire::Service;
use serde::{Deserialize, Serialize};

use crate::os::fork::{Generation, Lock};

/// A QP of some process of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QpStatus {
    /// The process that has it.
    pub process: u32,
    /// The index of its device.
    pub device: usize,
    /// The pipeline that serves it.
    pub pipeline: u8,
    /// Its number.
    pub qpn: Qpn,
    /// Its transport service.
    pub service: Service,
    /// Its attributes, with the PSNs that it has reached.
    pub attr: QpAttr,
    /// The sends that are posted and have not ended.
    pub sends: u64,
    /// The receives that are posted, to it or to its SRQ.
    pub receives: u64,
    /// The send that the others wait for.
    pub oldest: Option<OldestRequest>,
    /// Why that send's next packet was last sent again, if it has been.
    pub retry: Option<Retry>,
    /// The numbers of the objects that it rests on.
    pub parts: QpParts,
}

/// The [numbers](Resource::number) of a QP's objects. An XRC QP that receives has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpParts {
    /// Its protection domain.
    pub pd: Option<u32>,
    /// Where its sends complete, and where its receives do.
    pub cqs: [Option<u32>; 2],
    /// Its shared receive queue.
    pub srq: Option<u32>,
}

/// What a completion queue holds, and who waits for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CqStatus {
    /// How many completions it has room for.
    pub capacity: u32,
    /// How many are unpolled.
    pub completions: usize,
    /// A number that changes when one is polled.
    pub progress: usize,
    /// Whether it is armed.
    pub armed: bool,
    /// Whether a thread sleeps on its channel.
    pub awaited: bool,
    /// Whether it holds completions that no event will announce.
    pub stranded: bool,
}

/// What kind of object a [`Resource`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ResourceKind {
    /// An open device.
    Context,
    /// A protection domain.
    Pd,
    /// A completion queue.
    Cq(CqStatus),
    /// A memory region.
    Mr {
        /// The number of its domain.
        pd: Option<u32>,
        /// Its length in bytes.
        length: u64,
        /// Its key for local requests.
        lkey: Lkey,
        /// Its key for peers.
        rkey: Rkey,
    },
    /// A shared receive queue.
    Srq {
        /// The number of its domain.
        pd: Option<u32>,
        /// For XRC, the number of its CQ.
        cq: Option<u32>,
    },
}

/// An object of some process of a host, other than a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resource {
    /// The process that has it.
    pub process: u32,
    /// The index of its device.
    pub device: usize,
    /// The number of its context.
    pub context: u32,
    /// Its number, which no other object of the host has.
    pub number: u32,
    /// What it is.
    pub kind: ResourceKind,
}

/// Events that a program has taken, and has not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unacknowledged {
    /// How many one context has.
    Events(u64),
    /// The explanation of a call that blocks until some are acknowledged.
    BlockedCall(String),
}

/// A process that has a device open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProcessStatus {
    /// Its ID.
    pub process: u32,
    /// Whether one of its threads sleeps on an rdma_cm channel.
    pub awaits_cm_event: bool,
    /// The events that it owes an acknowledgement.
    pub unacknowledged: Vec<Unacknowledged>,
}

/// One part of a context's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Item {
    /// A QP.
    Qp(Box<QpStatus>),
    /// Any other object.
    Resource(Resource),
    /// Its process.
    Process(ProcessStatus),
}

/// The objects of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survey {
    /// The QPs of the processes that answered, by device and number.
    pub qps: Vec<QpStatus>,
    /// Their other objects, by number.
    pub resources: Vec<Resource>,
    /// Those processes, by ID.
    pub processes: Vec<ProcessStatus>,
    /// The rdma_cm identifiers of all processes.
    pub identifiers: Vec<CmStatus>,
    /// The processes that did not answer, such as stopped ones.
    pub silent: Vec<u32>,
}

impl Survey {
    pub(crate) fn new(items: impl IntoIterator<Item = Item>, mut silent: Vec<u32>) -> Self {
        silent.sort_unstable();
        silent.dedup();
        let mut survey = Self { silent, ..Self::default() };
        for item in items {
            match item {
                Item::Qp(qp) => survey.qps.push(*qp),
                Item::Resource(resource) => survey.resources.push(resource),
                Item::Process(process) => survey.processes.push(process),
            }
        }
        survey.qps.sort_by_key(|qp| (qp.device, qp.qpn.get()));
        survey.resources.sort_by_key(|resource| resource.number);
        survey.processes.sort_by_key(|status| status.process);
        // Each of a process's contexts has described it.
        survey.processes.dedup_by_key(|status| status.process);
        survey
    }
}

/// Counts some unacknowledged events. It gives nothing once there can be no more.
pub type UnacknowledgedSource = Box<dyn Fn() -> Option<Unacknowledged> + Send>;

static SOURCES: Lock<Vec<(Generation, UnacknowledgedSource)>> = Lock::new(Vec::new());

/// Has surveys of this process ask one more source.
pub fn add_unacknowledged(source: UnacknowledgedSource) {
    let mut sources = SOURCES.lock();
    // Looking only when the list would grow keeps a program with many contexts linear.
    if sources.len() == sources.capacity() {
        sources.retain(|(generation, source)| !generation.is_inherited() && source().is_some());
    }
    sources.push((Generation::current(), source));
}

pub(super) fn unacknowledged() -> Vec<Unacknowledged> {
    let mut found = Vec::new();
    SOURCES.lock().retain(|(generation, source)| {
        !generation.is_inherited() && source().map(|count| found.push(count)).is_some()
    });
    found.retain(|count| *count != Unacknowledged::Events(0));
    found
}
