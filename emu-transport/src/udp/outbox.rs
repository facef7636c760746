//! Gathering packets into segmented sends.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::AsFd;

use emu_core::wire::icrc::{self, Flow};

use super::sys::{self, Envelope};
use crate::link::{MAX_SEGMENTS, Target};
use crate::range_of;

/// The largest UDP payload on IPv4.
const MAX_DATAGRAM: usize = 65_507;

/// Packets for one socket at one address, all of one length but for a shorter last one.
/// The kernel steers a segmented send whole, and gives its segment k the IPv4 ID k.
pub(super) struct Outbox {
    buffer: Vec<u8>,
    /// That of the first packet.
    target: Option<Target>,
    flow: Flow,
    envelope: Envelope,
    /// The bytes and packets that are committed.
    length: usize,
    packets: u16,
    /// The length of the packet that was started last.
    started: usize,
    /// The bytes that have gone out one packet at a time.
    sent: usize,
    segmenting: bool,
}

/// Packets that the kernel would not send, and will not.
pub(super) struct Undeliverable {
    pub packets: usize,
}

impl Outbox {
    pub fn new(segmenting: bool) -> Self {
        let nowhere = Envelope::NONE;
        Self {
            buffer: vec![0; MAX_DATAGRAM],
            target: None,
            flow: Flow { source: nowhere.peer, destination: nowhere.peer.ip() },
            envelope: nowhere,
            length: 0,
            packets: 0,
            started: 0,
            sent: 0,
            segmenting,
        }
    }

    /// The port that the committed packets leave from, if there are any.
    pub fn port(&self) -> Option<u8> {
        self.target.filter(|_| self.packets > 0).map(|target| target.port)
    }

    /// Whether a packet can join the committed ones.
    pub fn accepts(&self, target: &Target, length: usize) -> bool {
        let key = |t: &Target| (t.port, t.address, range_of(t.qpn), t.traffic_class, t.hop_limit);
        self.packets == 0
            || self.segmenting
                && self.packets < MAX_SEGMENTS
                && self.length + length <= MAX_DATAGRAM
                && length <= self.envelope.segment
                && self.length == usize::from(self.packets) * self.envelope.segment
                && self.target.as_ref().map(key) == Some(key(target))
    }

    pub fn start(
        &mut self,
        target: &Target,
        (source, peer): (SocketAddr, SocketAddr),
        length: usize,
    ) -> &mut [u8] {
        if self.packets == 0 {
            let Target { traffic_class, hop_limit, .. } = *target;
            self.target = Some(*target);
            self.flow = Flow { source, destination: target.address };
            self.envelope = Envelope { peer, traffic_class, hop_limit, segment: length };
        }
        self.started = length;
        &mut self.buffer[self.length..][..length]
    }

    pub fn commit(&mut self) {
        icrc::seal(&self.flow, self.packets, &mut self.buffer[self.length..][..self.started]);
        (self.length, self.packets) = (self.length + self.started, self.packets + 1);
    }

    /// Empties the outbox, unless the socket is full: then it returns `None`, and keeps the rest.
    pub fn send(&mut self, socket: impl AsFd) -> Option<Result<(), Undeliverable>> {
        let mut result = Ok(());
        if self.segmenting && self.packets > 1 {
            result =
                sys::send(&socket, &self.envelope, &[IoSlice::new(&self.buffer[..self.length])]);
            // The interface cannot checksum segments.
            self.segmenting = !matches!(code(&result), Some(libc::EIO | libc::EINVAL));
        }
        if !self.segmenting || self.packets == 1 {
            result = self.send_singly(&socket);
        }
        if matches!(code(&result), Some(libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM)) {
            return None;
        }
        let packets = (self.length - self.sent).div_ceil(self.envelope.segment);
        (self.length, self.packets, self.sent) = (0, 0, 0);
        Some(result.map_err(|_| Undeliverable { packets }))
    }

    fn send_singly(&mut self, socket: impl AsFd) -> io::Result<()> {
        for packet in self.buffer[self.sent..self.length].chunks_mut(self.envelope.segment) {
            if self.sent > 0 {
                icrc::seal(&self.flow, 0, packet);
            }
            sys::send(&socket, &Envelope { segment: 0, ..self.envelope }, &[IoSlice::new(packet)])?;
            self.sent += packet.len();
        }
        Ok(())
    }
}

fn code(result: &io::Result<()>) -> Option<i32> {
    result.as_ref().err().and_then(io::Error::raw_os_error)
}
