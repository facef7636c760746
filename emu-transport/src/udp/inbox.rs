//! Reading a socket in batches, and cutting coalesced datagrams back into packets.
//!
//! A packet that reaches the wrong socket is relayed to the right one with a trailer, which
//! keeps what its IP and UDP headers said. The BTH stays in front, so steering still works.

use std::io::IoSlice;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;

use emu_core::types::Gid;
use emu_core::wire::icrc::Flow;

use super::sys::{self, BATCH, DATAGRAM, Envelope};
use crate::link::Arrival;

/// A GID, a UDP port, the traffic class, the hop limit and [`MARK`]. No packet's length is a
/// multiple of 4 with this added.
const TRAILER: usize = 22;
const MARK: [u8; 2] = *b"RL";

pub(crate) struct Inbox {
    /// The port that the socket belongs to, counted from 1, and its address.
    port: (u8, IpAddr),
    buffers: Box<[[u8; DATAGRAM]; BATCH]>,
    datagrams: [(Envelope, usize); BATCH],
    count: usize,
    /// The datagram, and the segment in it, of the next packet.
    next: (usize, usize),
}

/// How a packet came to this socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// The kernel chose the socket for it.
    Direct,
    /// It was coalesced behind another packet, and went where that one did.
    Merged,
    Relayed,
}

impl Inbox {
    pub fn new(port: u8, address: IpAddr) -> Self {
        // Zeroed pages cost nothing until a datagram reaches them.
        #[allow(unsafe_code, reason = "an array this large must not pass over the stack")]
        // SAFETY: zeros are valid bytes.
        let buffers = unsafe { Box::new_zeroed().assume_init() };
        Self {
            port: (port, address),
            buffers,
            datagrams: [(Envelope::NONE, 0); BATCH],
            count: 0,
            next: (0, 0),
        }
    }

    /// Replaces the contents. Returns whether the socket may have more.
    pub fn fill(&mut self, socket: impl AsFd) -> bool {
        self.count = sys::receive(socket, &mut self.buffers, &mut self.datagrams);
        self.next = (0, 0);
        self.count == BATCH
    }

    pub fn is_empty(&self) -> bool {
        self.next.0 == self.count
    }

    pub fn peek(&self) -> Option<(Arrival<'_>, Route)> {
        let (datagram, segment) = self.next;
        let (envelope, length) = self.datagrams[..self.count].get(datagram)?;
        let rest = &self.buffers[datagram][segment * envelope.segment..*length];
        let arrival = Arrival {
            port: self.port.0,
            flow: Flow { source: envelope.peer, destination: self.port.1 },
            traffic_class: envelope.traffic_class,
            hop_limit: envelope.hop_limit,
            id: segment as u16,
            bytes: rest.get(..envelope.segment).filter(|bytes| !bytes.is_empty()).unwrap_or(rest),
        };
        Some(match unwrap_relayed(&arrival) {
            Some(original) => (original, Route::Relayed),
            None => (arrival, if segment == 0 { Route::Direct } else { Route::Merged }),
        })
    }

    pub fn advance(&mut self) {
        let ((datagram, segment), (envelope, length)) = (self.next, &self.datagrams[self.next.0]);
        let more = envelope.segment != 0 && (segment + 1) * envelope.segment < *length;
        self.next = if more { (datagram, segment + 1) } else { (datagram + 1, 0) };
    }
}

/// Passes a packet on to another socket of the same port.
pub(crate) fn relay(
    socket: impl AsFd,
    arrival: &Arrival<'_>,
    to: SocketAddr,
) -> std::io::Result<()> {
    let mut trailer = [0; TRAILER];
    trailer[..16].copy_from_slice(&Gid::from(arrival.flow.source.ip()).0);
    let [high, low] = arrival.flow.source.port().to_be_bytes();
    trailer[16..].copy_from_slice(&[
        high,
        low,
        arrival.traffic_class,
        arrival.hop_limit,
        MARK[0],
        MARK[1],
    ]);
    sys::send(socket, &Envelope::to(to), &[IoSlice::new(arrival.bytes), IoSlice::new(&trailer)])
}

fn unwrap_relayed<'a>(arrival: &Arrival<'a>) -> Option<Arrival<'a>> {
    let (bytes, trailer) = arrival.bytes.split_last_chunk::<TRAILER>()?;
    let [gid @ .., high, low, traffic_class, hop_limit, mark0, mark1] = *trailer;
    let Flow { source, destination } = arrival.flow;
    if !bytes.len().is_multiple_of(4) || [mark0, mark1] != MARK || source.ip() != destination {
        return None;
    }
    let source = SocketAddr::new(Gid(gid).ip(), u16::from_be_bytes([high, low]));
    Some(Arrival {
        flow: Flow { source, destination },
        traffic_class,
        hop_limit,
        id: 0,
        bytes,
        ..*arrival
    })
}
