//! A packet on its way through a simulated network.

use emu_core::chance::mix;
use emu_core::switch::{Frame, NodeId};
use emu_core::types::{Gid, Time};
use emu_core::wire::icrc::Flow;
use emu_core::wire::{IpHeader, UDP_HEADER_LEN};

use crate::device::link::{Delivery, Origin};

/// Ethernet's header and check sequence.
const ETHERNET_LEN: usize = 18;
/// The preamble before a frame, and the gap after it.
pub(super) const FRAMING_LEN: u32 = 20;
/// No header of the transport reaches past this.
const HEADERS_LEN: usize = 64;
static ZEROS: [u8; 4096 + HEADERS_LEN] = [0; _];

/// The bytes of the Ethernet frame around a UDP payload.
pub(super) fn frame_length(flow: &Flow, payload: usize) -> u32 {
    (ETHERNET_LEN + if flow.destination.is_ipv4() { 20 } else { 40 } + UDP_HEADER_LEN + payload)
        as u32
}

pub(super) struct Packet {
    pub flow: Flow,
    pub traffic_class: u8,
    pub hop_limit: u8,
    /// Between two pipelines on a switched network, only a packet that has been damaged has an ICRC.
    pub has_icrc: bool,
    /// Its UDP payload, but for zeros at the end. So a bulk flow takes little memory in a queue.
    bytes: Box<[u8]>,
    length: usize,
    frame_length: u32,
    /// On a switched network, the host that has its address, and what ECMP hashes.
    pub route: Option<(NodeId, u64)>,
    /// Its place among the records of the capture, for a switch to amend.
    pub record: Option<usize>,
}

impl Packet {
    pub fn new(flow: Flow, traffic_class: u8, hop_limit: u8, bytes: &[u8]) -> Box<Self> {
        let is_blank = bytes.get(HEADERS_LEN..).is_some_and(|rest| ZEROS.starts_with(rest));
        Box::new(Self {
            flow,
            traffic_class,
            hop_limit,
            has_icrc: true,
            bytes: if is_blank { &bytes[..HEADERS_LEN] } else { bytes }.into(),
            length: bytes.len(),
            frame_length: frame_length(&flow, bytes.len()),
            route: None,
            record: None,
        })
    }

    pub fn of(delivery: &Delivery) -> Box<Self> {
        Self::new(delivery.flow, delivery.traffic_class, delivery.hop_limit, &delivery.bytes)
    }

    /// The start of its UDP payload, with all its headers.
    pub fn start(&self) -> &[u8] {
        &self.bytes
    }

    /// The length of its UDP payload.
    pub fn payload_length(&self) -> usize {
        self.length
    }

    pub fn flow_hash(&self) -> u64 {
        let low = |address| u128::from_be_bytes(Gid::from(address).0) as u64;
        mix([
            low(self.flow.source.ip()),
            low(self.flow.destination),
            self.flow.source.port().into(),
        ])
    }

    /// Writes out its UDP payload, and gives the rest for the local port with this number.
    pub fn unpack(&self, port: u8, bytes: &mut Vec<u8>) -> Origin {
        bytes.clear();
        bytes.extend_from_slice(&self.bytes);
        bytes.extend_from_slice(&ZEROS[..self.length - self.bytes.len()]);
        Origin {
            has_icrc: self.has_icrc,
            ..Origin::new(port, self.flow, self.traffic_class, self.hop_limit)
        }
    }

    pub fn delivery(&self, time: Time) -> Delivery {
        let (Self { flow, traffic_class, hop_limit, .. }, mut bytes) = (self, Vec::new());
        self.unpack(1, &mut bytes);
        Delivery { time, flow: *flow, traffic_class: *traffic_class, hop_limit: *hop_limit, bytes }
    }
}

impl Frame for Box<Packet> {
    fn length(&self) -> u32 {
        self.frame_length
    }

    fn traffic_class(&self) -> u8 {
        self.traffic_class
    }

    fn mark(&mut self) {
        self.traffic_class |= IpHeader::CONGESTION;
    }
}
