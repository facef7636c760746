//! A trace of the engine's decisions, in the order that it makes them. A simulation keeps one,
//! and so does a run that is to be drawn.

use std::sync::Arc;
use std::time::Duration;

use emu_core::device::Device;
use emu_core::qp::{QpEvent, QueuePair, Vitals};
use emu_core::reason::{Dropped, Note};
use emu_core::types::{Gid, Mtu, Qpn, Time};
use emu_core::wire::{Header, Service};
use emu_core::work::{Completion, CompletionKind};
use serde::{Deserialize, Serialize};

use crate::device::pcap::Recorder;
use crate::device::queues::SrqId;
use crate::shared::ranges::range_of;

/// A work request, as its program posted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Post {
    /// The program's name for it.
    pub wr_id: u64,
    /// What it asks for.
    pub kind: CompletionKind,
    /// The length of its buffers.
    pub bytes: u64,
    /// Whether it completes even when it succeeds.
    pub signaled: bool,
    /// The port and the QP that a datagram is for.
    pub destination: Option<(Gid, Qpn)>,
    /// The SRQ that it went to. It then belongs to no one QP.
    pub srq: Option<SrqId>,
}

/// The attributes of a QP that an account of its packets needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    /// The port and the QP that it is connected to.
    pub peer: Option<(Gid, Qpn)>,
    /// Its path MTU.
    pub mtu: Mtu,
    /// How long its ACK timer runs.
    pub ack_timeout: Duration,
    /// The code of the wait that its RNR NAKs ask for.
    pub min_rnr_timer: u8,
}

impl Attributes {
    pub(crate) fn of(qp: &QueuePair) -> Self {
        let attr = qp.attr();
        let is_connected = qp.state().takes_packets() && qp.setup().service != Service::Ud;
        let peer = is_connected.then(|| (qp.peer(), attr.dest_qpn));
        Self {
            peer,
            mtu: attr.path_mtu,
            ack_timeout: qp.ack_timeout(),
            min_rnr_timer: attr.min_rnr_timer,
        }
    }
}

/// Whether two QP numbers of a device belong to one pipeline.
pub fn share_a_pipeline(one: Qpn, other: Qpn) -> bool {
    range_of(one) == range_of(other)
}

/// Headers pass between processes as they do on the wire.
mod wire_form {
    use emu_core::wire::{Header, Packet};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(header: &Header, out: S) -> Result<S::Ok, S::Error> {
        Packet { header: *header, payload: &[] }.to_vec().serialize(out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Header, D::Error> {
        let bytes = Vec::deserialize(input)?;
        Packet::parse(&bytes).map(|packet| packet.header).map_err(de::Error::custom)
    }
}

/// Something that a QP did, or that happened to it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Act {
    /// It was made. If it has an SRQ, that holds this many receives.
    Created(Service, Option<(SrqId, u32)>),
    /// Its program changed it, and it now has these attributes.
    Modified(Attributes),
    /// Its program posted a request. A simulation leaves this out.
    Posted(Post),
    /// Its program destroyed it.
    Destroyed,
    /// The host took back its pipeline, with every QP that [shares it](share_a_pipeline).
    Released,
    /// A packet reached it. The acts that follow are its doing.
    Arrived(#[serde(with = "wire_form")] Header),
    /// A packet with this much payload could not leave the port.
    Unsent(#[serde(with = "wire_form")] Header, usize, Dropped),
    /// It took a step of the protocol.
    Noted(Note),
    /// A work request ended.
    Completed(Completion),
    /// It raised an event.
    Raised(QpEvent),
    /// This is its state after a call into it, which may have changed nothing.
    Settled(Vitals),
}

/// One entry of a trace.
#[derive(Clone, Debug)]
pub enum Entry {
    /// A packet was put on the wire, or lost on its way there.
    Packet {
        /// When it leaves, which a delay puts in the future.
        time: Time,
        /// The faults that touched it, or nothing.
        comment: String,
        /// From its Ethernet header on.
        frame: Vec<u8>,
    },
    /// An act of a QP.
    Qp {
        /// When.
        time: Time,
        /// The address of its device's first port.
        device: Gid,
        /// Its number.
        qpn: Qpn,
        /// What.
        act: Act,
    },
}

/// A pipeline's way into the trace, if there is one.
#[derive(Clone, Default)]
pub(crate) struct Tracer(Option<(Arc<dyn Recorder>, Gid)>);

impl Tracer {
    pub fn new(recorder: Option<Arc<dyn Recorder>>, device: &Device) -> Self {
        let recorder = recorder.filter(|recorder| recorder.is_tracing());
        Self(recorder.map(|recorder| (recorder, device.ports()[0].address)))
    }

    #[inline]
    pub fn add(&self, qpn: Qpn, act: impl FnOnce() -> Act) {
        if let Some((recorder, device)) = &self.0 {
            recorder.trace(*device, qpn, act());
        }
    }
}
