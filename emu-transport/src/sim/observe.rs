//! Following a network from outside: its trace, and a raw port that stands for a real peer.

use std::collections::VecDeque;
use std::net::IpAddr;

use emu_core::types::{Gid, Qpn, Time};

use super::{Delivery, Event, Network, Station};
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
        self.state.lock().events.first_key_value().map(|((time, _), _)| *time)
    }

    /// Whether a port or a raw port has this address, and so would answer ARP for it.
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.state.lock().stations.contains_key(&address)
    }

    /// As [`Network::add_raw_port`], at a given address.
    pub fn add_raw_port_at(&self, address: IpAddr) -> Result<(), HostError> {
        self.state.lock().claim(Some(address), Station::Raw(VecDeque::new())).map(drop)
    }

    /// Adds a packet to the capture and the trace, and does not deliver it.
    pub fn record_raw(&self, packet: &Delivery, comment: String) {
        self.keep(Record { time: packet.time - Time(0), comment, frame: packet.frame() });
    }

    /// Has a packet arrive at its time, and does not record it.
    pub fn deliver_raw(&self, packet: Delivery) {
        let mut state = self.state.lock();
        let time = packet.time.max(state.now);
        state.schedule(time, Event::Arrive(packet));
    }
}

impl Network {
    pub(super) fn keep(&self, record: Record) {
        let mut state = self.state.lock();
        if let Some(trace) = &mut state.trace {
            let Record { time, comment, frame } = record.clone();
            trace.push(Entry::Packet { time: Time(0) + time, comment, frame });
        }
        state.records.push(record);
    }
}

impl Recorder for Network {
    fn record(&self, packet: &Arrival<'_>, time: Duration, comment: &str) {
        self.keep(Record { time, comment: comment.into(), frame: frame(packet) });
    }

    fn covers_sender(&self, _: Gid) -> bool {
        true
    }

    fn is_tracing(&self) -> bool {
        self.state.lock().trace.is_some()
    }

    fn trace(&self, device: Gid, qpn: Qpn, act: Act) {
        let mut state = self.state.lock();
        let time = state.now;
        if let Some(trace) = &mut state.trace {
            trace.push(Entry::Qp { time, device, qpn, act });
        }
    }
}
