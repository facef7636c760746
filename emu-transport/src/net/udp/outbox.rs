//! Gathering packets into segmented sends.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;

use emu_core::wire::icrc::{Prefix, Sealer};

use super::flow_control::Payee;
use super::sys::{self, Envelope};
use crate::device::link::{MAX_SEGMENTS, Target};

/// The largest UDP payload on IPv4.
const MAX_DATAGRAM: usize = 65_507;

/// ICRCs are taken once this many bytes wait. They are then still in the nearest cache, their
/// stores have landed, and the processor can overlap one packet's CRC with the next.
const UNSEALED: usize = 16 << 10;

/// All that follows from a packet's target. It is worked out once for a run of packets.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub target: Target,
    pub envelope: Envelope,
    pub sealer: Sealer,
    /// The receiving socket, if its host shares its credits.
    pub payee: Option<Payee>,
}

/// Programs' buffers start on a page, and a copy to just past the same offset in another page
/// stalls: the processor takes its loads to depend on its stores.
#[repr(C, align(4096))]
struct Buffer {
    _skew: [u8; 2048],
    bytes: [u8; MAX_DATAGRAM],
}

/// Packets for one socket at one address, all of one length but for a shorter last one.
/// The kernel steers a segmented send whole, and gives its segment k the IPv4 ID k.
pub(super) struct Outbox {
    buffer: Box<Buffer>,
    /// That of the packets in it, or of the last ones that were.
    route: Route,
    /// By IPv4 ID: the length of the last packet on this route that had it, and its prefix.
    prefixes: [(usize, Prefix); MAX_SEGMENTS as usize],
    /// The bytes and packets that are committed, and the length of the first.
    length: usize,
    packets: u16,
    segment: usize,
    /// The packets that have their ICRCs.
    sealed: u16,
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
    pub fn new(route: Route, segmenting: bool) -> Self {
        #[allow(unsafe_code, reason = "this must not pass over a program's stack")]
        // SAFETY: zeros are valid bytes.
        let buffer = unsafe { Box::new_zeroed().assume_init() };
        Self {
            buffer,
            route,
            prefixes: [Default::default(); _],
            length: 0,
            packets: 0,
            segment: 0,
            sealed: 0,
            started: 0,
            sent: 0,
            segmenting,
        }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn set_route(&mut self, route: Route) {
        debug_assert!(self.is_empty(), "a segmented send has one route");
        (self.route, self.prefixes) = (route, [Default::default(); _]);
    }

    pub fn is_empty(&self) -> bool {
        self.packets == 0
    }

    /// Whether a packet on the same route can join the committed ones.
    pub fn has_room(&self, length: usize) -> bool {
        self.packets == 0
            || self.segmenting
                && self.packets < MAX_SEGMENTS
                && self.length + length <= MAX_DATAGRAM
                && length <= self.segment
                && self.length == usize::from(self.packets) * self.segment
    }

    /// The length of the last packet, and how many more such can join.
    pub fn room_for_more(&self) -> (usize, u32) {
        let more = ((MAX_DATAGRAM - self.length) / self.started.max(1))
            .min((MAX_SEGMENTS - self.packets).into());
        (
            self.started,
            if self.packets > 0 && self.has_room(self.started) { more as u32 } else { 0 },
        )
    }

    pub fn start(&mut self, length: usize) -> &mut [u8] {
        debug_assert!(self.has_room(length));
        if self.packets == 0 {
            self.segment = length;
        }
        self.started = length;
        &mut self.buffer.bytes[self.length..][..length]
    }

    pub fn commit(&mut self) {
        (self.length, self.packets) = (self.length + self.started, self.packets + 1);
        if self.length - usize::from(self.sealed) * self.segment >= UNSEALED {
            self.seal();
        }
    }

    fn seal(&mut self) {
        for id in std::mem::replace(&mut self.sealed, self.packets)..self.packets {
            let start = usize::from(id) * self.segment;
            let packet = &mut self.buffer.bytes[start..self.length.min(start + self.segment)];
            let (length, prefix) = &mut self.prefixes[usize::from(id)];
            if *length != packet.len() {
                (*length, *prefix) = (packet.len(), self.route.sealer.prefix(id, packet.len()));
            }
            prefix.seal(packet);
        }
    }

    /// The packet that has been started, and not yet committed.
    pub fn started(&mut self) -> &mut [u8] {
        &mut self.buffer.bytes[self.length..][..self.started]
    }

    /// The packet that was committed last, with its ICRC.
    pub fn last_packet(&mut self) -> &mut [u8] {
        self.seal();
        &mut self.buffer.bytes[self.length - self.started..self.length]
    }

    /// Takes the packet back, if there is exactly one and it is of this length.
    pub fn take_only<const N: usize>(&mut self) -> Option<[u8; N]> {
        if (self.packets, self.length) != (1, N) {
            return None;
        }
        self.seal();
        (self.length, self.packets, self.sealed) = (0, 0, 0);
        self.buffer.bytes.first_chunk().copied()
    }

    /// Empties the outbox, unless the socket is full: then it returns `None`, and keeps the rest.
    pub fn send(&mut self, socket: impl AsFd) -> Option<Result<(), Undeliverable>> {
        self.seal();
        let mut result = Ok(());
        if self.segmenting && self.packets > 1 {
            let envelope = Envelope { segment: self.segment, ..self.route.envelope };
            result =
                sys::send(&socket, &envelope, &[IoSlice::new(&self.buffer.bytes[..self.length])]);
            // The interface cannot checksum segments.
            self.segmenting = !matches!(code(&result), Some(libc::EIO | libc::EINVAL));
        }
        if !self.segmenting || self.packets == 1 {
            result = self.send_singly(&socket);
        }
        if matches!(code(&result), Some(libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM)) {
            return None;
        }
        let packets = (self.length - self.sent).div_ceil(self.segment);
        (self.length, self.packets, self.sealed, self.sent) = (0, 0, 0, 0);
        Some(result.map_err(|_| Undeliverable { packets }))
    }

    fn send_singly(&mut self, socket: impl AsFd) -> io::Result<()> {
        for packet in self.buffer.bytes[self.sent..self.length].chunks_mut(self.segment) {
            if self.sent > 0 {
                self.route.sealer.seal(0, packet);
            }
            sys::send(&socket, &self.route.envelope, &[IoSlice::new(packet)])?;
            self.sent += packet.len();
        }
        Ok(())
    }
}

fn code(result: &io::Result<()>) -> Option<i32> {
    result.as_ref().err().and_then(io::Error::raw_os_error)
}
