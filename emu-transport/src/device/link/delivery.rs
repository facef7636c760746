//! A packet that owns its bytes, for the simulator and for callers who carry packets themselves.

use std::io::{self, Write};

use emu_core::types::Time;
use emu_core::wire::icrc::Flow;

use super::{Arrival, Origin};
use crate::device::pcap::{Record, frame, write_pcapng};

/// A packet as a raw port receives it.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// When its last bit arrived.
    pub time: Time,
    /// Its addresses.
    pub flow: Flow,
    /// From its IP header.
    pub traffic_class: u8,
    /// From its IP header.
    pub hop_limit: u8,
    /// Its UDP payload.
    pub bytes: Vec<u8>,
}

impl Delivery {
    pub(crate) fn origin(&self, port: u8) -> Origin {
        let Self { flow, traffic_class, hop_limit, .. } = *self;
        Origin::new(port, flow, traffic_class, hop_limit)
    }

    /// Whether its ICRC holds for an IPv4 ID that its sender may have used.
    pub fn has_right_icrc(&self) -> bool {
        self.origin(1).verify(0, &self.bytes).is_some()
    }

    /// Its Ethernet frame, with the headers that a UDP socket hides put back.
    pub fn frame(&self) -> Vec<u8> {
        let origin = self.origin(1);
        frame(&Arrival::new(&origin, origin.verify(0, &self.bytes).unwrap_or(0), &self.bytes))
    }

    /// Writes packets as pcapng.
    pub fn write_capture<'a>(
        packets: impl Iterator<Item = &'a Self>,
        out: impl Write,
    ) -> io::Result<()> {
        let record = |packet: &Self| Record {
            time: packet.time - Time(0),
            comment: String::new(),
            frame: packet.frame(),
        };
        write_pcapng(out, packets.map(record).collect())
    }
}
