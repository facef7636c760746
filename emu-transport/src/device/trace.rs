//! A trace of the engine's decisions, in the order that it makes them. Only a simulation keeps one.

use std::sync::Arc;

use emu_core::device::Device;
use emu_core::qp::{QpEvent, Vitals};
use emu_core::reason::{Dropped, Note};
use emu_core::types::{Gid, Qpn, Time};
use emu_core::wire::Header;
use emu_core::work::Completion;

use crate::device::pcap::Recorder;

/// Something that a QP did, or that happened to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Act {
    /// A packet reached it. The acts that follow are its doing.
    Arrived(Header),
    /// A packet with this much payload could not leave the port.
    Unsent(Header, usize, Dropped),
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
