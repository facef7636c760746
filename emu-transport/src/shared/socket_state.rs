//! What a host's processes share about one socket: its credits, its counters and who reads it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crossbeam_utils::CachePadded;
use emu_core::counter::Counter;
use emu_core::types::{Gid, Qpn};
use emu_core::wire::{IpHeader, UDP_HEADER_LEN};

use super::deferred_ack::DeferredAck;
use super::flag::SharedFlag;
use super::ranges::{RANGE_BITS, RANGES};
use crate::os::cluster;
use crate::os::futex::Futex;
use crate::os::mapping::Atomics;
use crate::ring::frame_queue::FrameQueue;

/// Names the socket of one range of QP numbers on one of the host's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SocketId(pub u32);

impl SocketId {
    /// No socket has this.
    pub const NONE: Self = Self(u32::MAX);

    /// `port` counts the ports of all the host's devices, from 0.
    pub const fn new(port: usize, range: u32) -> Self {
        Self(port as u32 * RANGES + range)
    }

    /// The host's own socket on the same port.
    pub const fn host(self) -> Self {
        Self(self.0 - self.0 % RANGES)
    }
}

/// The state of one socket.
#[repr(C)]
pub(crate) struct SocketState {
    /// The kernel memory of all that senders have ever charged to it.
    pub charged: CachePadded<AtomicU64>,
    /// How much of that has been read and answered.
    pub credited: CachePadded<AtomicU64>,
    /// The frames that come through shared memory in place of the socket.
    pub frames: FrameQueue,
    /// On a device's first port: wakes the thread that reads those, on every port.
    pub bell: CachePadded<Futex>,
    /// The process that reads it, or 0 if it is not leased.
    pub reader: AtomicU32,
    /// In a cluster, the number of the reader's node.
    pub node: AtomicU8,
    /// The reader's device has been unplugged, so it reads no more.
    pub is_unplugged: SharedFlag,
    /// The reader has responses that it has not yet been able to send.
    pub owing: SharedFlag,
    /// A fault rule has stopped its pipeline.
    pub stalled: SharedFlag,
    /// On a device's first port: the responder resources that its pipeline's QPs have.
    pub resources: AtomicU32,
    /// When a sender last probed it.
    pub probed: AtomicU64,
    /// For the host's own socket: how many ranges the port has opened.
    pub ranges: AtomicU32,
    /// What its reader has charged to another socket and not yet sent: that socket's number
    /// in the high half, and the amount in the low.
    pub unsent: CachePadded<AtomicU64>,
    pub deferred_ack: CachePadded<DeferredAck>,
    /// Only the socket's current reader writes these.
    counters: [AtomicU64; Counter::ALL.len()],
    /// Its port's address, by which another host's process finds it.
    address: [AtomicU64; 2],
    /// A bit for each QP of its range that has too many packets waiting for receives.
    paused_qps: CachePadded<[AtomicU64; (1 << RANGE_BITS) / 64]>,
}

#[allow(unsafe_code, reason = "it lives in shared memory")]
// SAFETY: every field is made of atomic integers.
unsafe impl Atomics for SocketState {}

impl SocketState {
    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters[counter as usize].load(Relaxed)
    }

    /// Its reader, by a number that holds on every node.
    pub fn process(&self) -> u32 {
        cluster::qualify(self.node.load(Relaxed), self.reader.load(Acquire))
    }

    /// A number that changes whenever its reader takes packets.
    pub fn progress(&self) -> u64 {
        self.credited.load(Acquire).wrapping_add(self.frames.consumed().into())
    }

    /// Whether a process has it.
    #[inline]
    pub fn is_leased(&self) -> bool {
        self.reader.load(Acquire) != 0
    }

    /// Whether a process has it, and no fault rule has stalled that one's pipeline.
    pub fn has_reader(&self) -> bool {
        !self.is_unplugged.load(Acquire) && self.is_leased() && !self.stalled.load(Relaxed)
    }

    /// Whether its reader has read packets that it has yet to answer.
    pub fn is_backlogged(&self) -> bool {
        self.owing.load(Acquire) || self.deferred_ack.exists()
    }

    pub fn credit(&self, amount: u64) {
        self.credited.fetch_add(amount, AcqRel);
    }

    /// Forgets what is outstanding, or what was credited too often.
    pub fn balance(&self) {
        self.credited.store(self.charged.load(Acquire), Relaxed);
    }

    pub fn add(&self, counter: Counter, amount: u64) {
        let cell = &self.counters[counter as usize];
        cell.store(cell.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    /// `lane` is the pipeline's, or none for the host.
    #[inline]
    pub fn count_sent(&self, lane: Option<usize>, multicast: bool, packets: u64, length: usize) {
        self.add(Counter::PacketsSent, packets);
        self.add(if multicast { Counter::MulticastSent } else { Counter::UnicastSent }, packets);
        self.add(Counter::BytesSent, packets * length as u64);
        lane.inspect(|&lane| self.add([Counter::Udma0Sent, Counter::Udma1Sent][lane], packets));
    }

    #[inline]
    pub fn count_received(&self, lane: Option<usize>, ip: &IpHeader, packets: u64) {
        let multicast = ip.destination.is_multicast();
        self.add(Counter::PacketsReceived, packets);
        self.add(
            if multicast { Counter::MulticastReceived } else { Counter::UnicastReceived },
            packets,
        );
        self.add(
            Counter::BytesReceived,
            packets * (u64::from(ip.payload_length) - UDP_HEADER_LEN as u64),
        );
        lane.inspect(|&lane| {
            self.add([Counter::Udma0Received, Counter::Udma1Received][lane], packets)
        });
    }

    pub fn set_address(&self, address: Gid) {
        for (word, bytes) in self.address.iter().zip(address.0.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
    }

    pub fn address(&self) -> Gid {
        Gid(std::array::from_fn(|at| self.address[at / 8].load(Relaxed).to_ne_bytes()[at % 8]))
    }

    fn pause_bit(&self, qpn: Qpn) -> (&AtomicU64, u64) {
        (&self.paused_qps[qpn.get() as usize / 64 % self.paused_qps.len()], 1 << (qpn.get() % 64))
    }

    /// Tells the host's UC and UD senders to wait before they send more to a QP, or to go on.
    pub fn pause_senders(&self, qpn: Qpn, paused: bool) {
        let (word, bit) = self.pause_bit(qpn);
        if paused {
            word.fetch_or(bit, Relaxed)
        } else {
            word.fetch_and(!bit, Relaxed)
        };
    }

    #[inline]
    pub fn pauses_senders(&self, qpn: Qpn) -> bool {
        let (word, bit) = self.pause_bit(qpn);
        word.load(Relaxed) & bit != 0
    }

    /// Forgets its reader.
    pub fn vacate(&self) {
        for word in self.paused_qps.iter().filter(|word| word.load(Relaxed) != 0) {
            word.store(0, Relaxed);
        }
        self.is_unplugged.store(false, Release);
        self.reader.store(0, Release);
        self.owing.store(false, Release);
        self.stalled.store(false, Release);
        self.resources.store(0, Release);
    }

    /// Records the kernel's count of the datagrams that did not fit. Returns whether it rose.
    pub fn record_overflows(&self, total: u64) -> bool {
        self.counters[Counter::Overflows as usize].fetch_max(total, Relaxed) < total
    }
}
