//! Reading a socket in batches, and cutting coalesced datagrams back into packets.
//!
//! A packet that reaches the wrong socket is relayed to the right one with a trailer, which
//! keeps what its IP and UDP headers said. The BTH stays in front, so steering still works.

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;

use emu_core::types::Gid;
use emu_core::wire::IpHeader;
use emu_core::wire::icrc::Flow;
use zerocopy::big_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::flow_control::cost;
use super::probe::Probe;
use super::reader::{BATCH, Reader};
use super::sys::{self, Envelope};
use crate::device::link::{Arrival, Origin};

const MARK: [u8; 2] = *b"RL";

/// What the IP and UDP headers of a relayed packet said. No packet's length is a multiple of 4 with
/// this added.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Trailer {
    source: [u8; 16],
    source_port: U16,
    traffic_class: u8,
    hop_limit: u8,
    mark: [u8; 2],
}

/// One datagram that has been read.
#[derive(Clone, Copy)]
pub(crate) struct Datagram {
    pub origin: Origin,
    pub relayed: bool,
    pub probe: Option<Probe>,
    length: usize,
    /// The length of each packet in it but the last.
    segment: usize,
}

impl Datagram {
    /// What its packets are charged.
    pub fn cost(&self) -> u64 {
        let whole = self.length.saturating_sub(1) / self.segment.max(1);
        whole as u64 * cost(self.segment) + cost(self.length - whole * self.segment)
    }
}

pub(crate) struct Inbox {
    /// The port that the socket belongs to, counted from 1, and its address.
    port: (u8, IpAddr),
    reader: Box<Reader>,
    datagrams: Vec<Datagram>,
    /// The next packet is this segment of this datagram.
    next_segment: usize,
    next_datagram: usize,
    /// The addressing of the last datagram, which the next is likely to share.
    last: Option<(Envelope, Origin)>,
}

impl Inbox {
    pub fn new(port: u8, address: IpAddr) -> Self {
        Self {
            port: (port, address),
            reader: Reader::new(),
            datagrams: Vec::with_capacity(BATCH),
            next_segment: 0,
            next_datagram: 0,
            last: None,
        }
    }

    /// Replaces the contents. Returns whether the socket may have more.
    pub fn fill(&mut self, socket: impl AsFd) -> bool {
        // After an empty read one datagram is likeliest, and asking for more costs a failed read.
        let most = if self.datagrams.is_empty() { 1 } else { BATCH };
        self.datagrams.clear();
        (self.next_datagram, self.next_segment) = (0, 0);
        for (envelope, bytes) in self.reader.receive(socket, most) {
            let (segment, envelope) = (envelope.segment, Envelope { segment: 0, ..envelope });
            self.last.take_if(|(last, _)| *last != envelope);
            let (_, direct) = self.last.get_or_insert_with(|| {
                let flow = Flow { source: envelope.peer, destination: self.port.1 };
                (
                    envelope,
                    Origin::new(self.port.0, flow, envelope.traffic_class, envelope.hop_limit),
                )
            });
            let original = unwrap_relayed(direct, bytes);
            let length = bytes.len() - original.map_or(0, |_| size_of::<Trailer>());
            let (origin, relayed) = (original.unwrap_or(*direct), original.is_some());
            self.datagrams.push(Datagram {
                origin,
                relayed,
                probe: Probe::decode(&bytes[..length]),
                length,
                segment: if segment == 0 { length } else { segment },
            });
        }
        self.datagrams.len() == most
    }

    /// Those of the last read.
    pub fn datagrams(&self) -> &[Datagram] {
        &self.datagrams
    }

    /// That of the next packet.
    pub fn datagram(&self) -> Option<&Datagram> {
        self.datagrams.get(self.next_datagram)
    }

    pub fn peek(&self) -> Option<Arrival<'_>> {
        let Datagram { origin, length, segment, .. } = self.datagram()?;
        let start = self.next_segment * segment;
        let rest = &self.reader.buffer(self.next_datagram)[start..*length];
        let (bytes, followers) = rest.split_at(rest.len().min(*segment));
        Some(Arrival { origin, id: self.next_segment as u16, bytes, followers })
    }

    /// Moves past the next packet, and so many of its followers.
    pub fn advance(&mut self, followers: usize) {
        let (datagram, segment) = (self.next_datagram, self.next_segment + followers);
        let more = self
            .datagram()
            .is_some_and(|datagram| (segment + 1) * datagram.segment < datagram.length);
        (self.next_datagram, self.next_segment) =
            if more { (datagram, segment + 1) } else { (datagram + 1, 0) };
    }
}

/// Passes a packet on to another socket of the same port.
pub(crate) fn relay(
    socket: impl AsFd,
    arrival: &Arrival<'_>,
    to: SocketAddr,
) -> std::io::Result<()> {
    let Origin { flow, ip: IpHeader { traffic_class, hop_limit, .. }, .. } = *arrival.origin;
    let (source, source_port) = (Gid::from(flow.source.ip()).0, flow.source.port().into());
    let trailer = Trailer { source, source_port, traffic_class, hop_limit, mark: MARK };
    sys::send(socket, &Envelope::to(to), &[arrival.bytes, trailer.as_bytes()].map(IoSlice::new))
}

fn unwrap_relayed(direct: &Origin, bytes: &[u8]) -> Option<Origin> {
    let (packet, trailer) = Trailer::read_from_suffix(bytes).ok()?;
    let (Flow { source, destination }, Trailer { traffic_class, hop_limit, .. }) =
        (direct.flow, trailer);
    if !packet.len().is_multiple_of(4) || trailer.mark != MARK || source.ip() != destination {
        return None;
    }
    let source = SocketAddr::new(Gid(trailer.source).ip(), trailer.source_port.get());
    let flow = Flow { source, destination };
    Some(Origin::new(direct.port, flow, traffic_class, hop_limit))
}
