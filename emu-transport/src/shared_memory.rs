//! The memory that a host shares with its processes: its state, and each socket's credits and counters.
//!
//! It holds only atomic integers, and no value in it can make a reader misbehave.

#![allow(unsafe_code, reason = "it maps shared memory")]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam_utils::CachePadded;
use emu_core::counter::{Counter, Counters};
use emu_core::mad::Meters;
use emu_core::port::Port;
use emu_core::reason::Note;
use emu_core::types::{Gid, Qpn};
use emu_core::wire::IpHeader;
use rustix::fs::MemfdFlags;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::host_state::HostState;
use crate::link::UDP_LEN;
use crate::shared_flag::SharedFlag;
use crate::udp::deferred_ack::DeferredAck;
use crate::{RANGE_BITS, RANGES, lane_of};

const RIGHTS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Names the socket of one range of QP numbers on one of the host's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SocketId(pub u32);

impl SocketId {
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
    /// The kernel memory of all that the host's processes have ever sent to it.
    pub charged: CachePadded<AtomicU64>,
    /// How much of that has been read and answered.
    pub credited: CachePadded<AtomicU64>,
    /// The process that reads it, or 0 if it is not leased.
    pub reader: AtomicU32,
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

impl SocketState {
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
        self.add(Counter::BytesReceived, packets * (u64::from(ip.payload_length) - UDP_LEN as u64));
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

/// The mapping, and how many socket states follow the host's state in it.
pub(crate) struct SharedMemory(NonNull<HostState>, usize);

const fn size_for(socket_states: usize) -> usize {
    size_of::<HostState>() + socket_states * size_of::<SocketState>()
}

// SAFETY: the mapping holds only atomics, and belongs to no thread.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// The name of its memfd.
    pub const FILE_NAME: &str = "rdma-emu-shared";

    /// A new mapping, and the file through which other processes map it.
    pub fn create(ports: usize) -> io::Result<(Self, OwnedFd)> {
        let file = rustix::fs::memfd_create(Self::FILE_NAME, MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&file, size_for(ports * RANGES as usize) as u64)?;
        Ok((Self::map(&file)?, file))
    }

    pub fn map(file: impl AsFd) -> io::Result<Self> {
        let size = rustix::fs::fstat(&file)?.st_size as usize;
        // SAFETY: the kernel picks an address that nothing else uses.
        Self::over(
            unsafe { mm::mmap(ptr::null_mut(), size, RIGHTS, MapFlags::SHARED, file, 0) }?,
            size,
        )
    }

    /// A mapping that no other process sees.
    pub fn private(ports: usize) -> io::Result<Self> {
        let size = size_for(ports * RANGES as usize);
        // SAFETY: the kernel picks an address that nothing else uses.
        Self::over(
            unsafe { mm::mmap_anonymous(ptr::null_mut(), size, RIGHTS, MapFlags::PRIVATE) }?,
            size,
        )
    }

    fn over(mapping: *mut std::ffi::c_void, size: usize) -> io::Result<Self> {
        let start = NonNull::new(mapping.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let socket_states =
            size.checked_sub(size_of::<HostState>()).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self(start, socket_states / size_of::<SocketState>()))
    }

    #[inline]
    pub fn host_state(&self) -> &HostState {
        // SAFETY: the mapping lives as long as `self`, and starts as zeros, which are valid.
        unsafe { self.0.as_ref() }
    }

    pub fn get(&self, id: SocketId) -> Option<&SocketState> {
        const { assert!(size_of::<HostState>().is_multiple_of(align_of::<SocketState>())) };
        // SAFETY: as for the host's state, which the socket states follow.
        unsafe { NonNull::slice_from_raw_parts(self.0.add(1).cast(), self.1).as_ref() }
            .get(id.0 as usize)
    }

    /// Those of a port's ranges that have been opened.
    fn socket_states(&self, port: usize) -> impl Iterator<Item = &SocketState> {
        let ranges = self[SocketId::new(port, 0)].ranges.load(Acquire).min(RANGES);
        (0..ranges).map(move |range| &self[SocketId::new(port, range)])
    }

    /// What a counter would stand at if it had never been cleared.
    fn total(&self, port: usize, counter: Counter) -> u64 {
        self.socket_states(port)
            .map(|socket_state| socket_state.counters[counter as usize].load(Relaxed))
            .fold(0, u64::wrapping_add)
    }

    /// The sums over these ports.
    pub fn counters(&self, ports: std::ops::Range<usize>) -> Counters {
        let since_cleared = |port: usize, counter| {
            let cleared = self.host_state().ports[port].cleared[counter as usize].load(Acquire);
            self.total(port, counter).saturating_sub(cleared)
        };
        Counters::from_fn(|counter| {
            ports.clone().map(|port| since_cleared(port, counter)).fold(0, u64::wrapping_add)
        })
    }
}

impl Meters for SharedMemory {
    fn read(&self, port: usize) -> Counters {
        self.counters(port..port + 1)
    }

    fn clear(&self, port: usize, counter: Counter) {
        self.host_state().ports[port].cleared[counter as usize]
            .store(self.total(port, counter), Release);
    }
}

impl std::ops::Index<SocketId> for SharedMemory {
    type Output = SocketState;

    fn index(&self, id: SocketId) -> &SocketState {
        self.get(id).expect("the shared memory has every range of every port")
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference to it outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), size_for(self.1)) };
    }
}

/// The states of one pipeline's sockets: the same range on each port of its device.
#[derive(Clone)]
pub(crate) struct SocketStates {
    pub shared_memory: Arc<SharedMemory>,
    /// The host's number for the device's port 1.
    pub first_port: usize,
    pub range: u32,
}

impl SocketStates {
    /// `port` counts from 1. A QP in RESET has port 0, and is counted on the first.
    pub fn on(&self, port: u8) -> &SocketState {
        &self.shared_memory
            [SocketId::new(self.first_port + usize::from(port.max(1)) - 1, self.range)]
    }

    pub fn lane(&self) -> usize {
        lane_of(self.range)
    }

    /// The socket that a QP's packets go to, if its address is one of the host's `ports`.
    pub fn of_peer(
        &self,
        ports: &[Port],
        address: Gid,
        range: u32,
    ) -> Option<(SocketId, &SocketState)> {
        let id = SocketId::new(ports.iter().position(|port| port.address == address)?, range);
        Some((id, self.shared_memory.get(id)?))
    }

    /// The responder resources of the whole device.
    pub fn resources(&self) -> u32 {
        self.shared_memory
            .socket_states(self.first_port)
            .map(|socket_state| socket_state.resources.load(SeqCst))
            .fold(0, u32::saturating_add)
    }

    pub fn note(&self, port: u8, note: Note) {
        self.on(port).add(note.counter(), 1);
    }
}
