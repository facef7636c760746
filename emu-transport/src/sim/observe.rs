//! Following a network from outside: its trace, and a raw port that stands for a real peer.

use std::net::IpAddr;

use emu_core::types::{Gid, Qpn, Time};

use super::packet::Packet;
use super::{Delivery, Event, Network};
use crate::device::link::Arrival;
use std::time::Duration;

use crate::device::pcap::{Record, Recorder, frame};
use crate::device::trace::{Act, Entry};
use crate::host::HostError;

impl Network {
    /// Traces the pipelines that are made from now on. The network must be capturing.
    pub fn start_trace(&self) {
        self.state.lock().trace.get_or_insert_default();
    }

    /// Takes the entries since the last call.
    pub fn take_trace(&self) -> Vec<Entry> {
        self.state.lock().trace.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// When the next event is due.
    pub fn next_event(&self) -> Option<Time> {
        self.state.lock().next_event().map(|(time, _)| time)
    }

    /// Whether a port or a raw port has this address, and so would answer ARP for it.
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.state.lock().stations.contains_key(&address)
    }

    /// As [`Network::add_raw_port`], at a given address.
    pub fn add_raw_port_at(&self, address: IpAddr) -> Result<(), HostError> {
        self.state.lock().claim(Some(address), self.config.delay).map(drop)
    }

    /// Adds a packet to the capture and the trace, and does not deliver it.
    pub fn record_raw(&self, packet: &Delivery, comment: String) {
        let record = || Record { time: packet.time - Time(0), comment, frame: packet.frame() };
        self.keep(record, (packet.flow.source.ip(), &packet.bytes));
    }

    /// Has a packet arrive at its time, and does not record it.
    pub fn deliver_raw(&self, packet: Delivery) {
        let mut state = self.state.lock();
        let time = packet.time.max(state.fabric.now);
        state.schedule(time, Event::Arrive(Packet::of(&packet)));
    }

    /// How many packets the capture has had no room for.
    pub fn uncaptured(&self) -> u64 {
        self.state.lock().fabric.records.omitted
    }
}

impl Network {
    /// Keeps the record of a UDP payload from an address, if there is room.
    fn keep(&self, record: impl FnOnce() -> Record, (source, bytes): (IpAddr, &[u8])) {
        let state = &mut *self.state.lock();
        let Some(place) = state.fabric.records.add(record) else { return };
        if state.fabric.is_switched() {
            state.fabric.records.offer(place, source, bytes);
        }
        if let Some(trace) = &mut state.trace {
            let Record { time, comment, frame } = state.fabric.records.all[place].clone();
            trace.push(Entry::Packet { time: Time(0) + time, comment, frame });
        }
    }
}

impl Recorder for Network {
    fn record(&self, packet: &Arrival<'_>, time: Duration, comment: &str) {
        let record = || Record { time, comment: comment.into(), frame: frame(packet) };
        self.keep(record, (packet.origin.flow.source.ip(), packet.bytes));
    }

    fn covers_sender(&self, _: Gid) -> bool {
        true
    }

    fn is_tracing(&self) -> bool {
        self.state.lock().trace.is_some()
    }

    fn trace(&self, device: Gid, qpn: Qpn, act: Act) {
        let mut state = self.state.lock();
        let time = state.fabric.now;
        if let Some(trace) = &mut state.trace {
            trace.push(Entry::Qp { time, device, qpn, act });
        }
    }
}
