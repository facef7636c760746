//! The start of the shared memory: what the host tells all its processes, and what they share by port.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};

use crossbeam_utils::CachePadded;
use emu_core::counter::Counter;

use crate::os::mapping::Atomics;
use crate::shared::credit_terms::CreditTerms;
use crate::shared::drop_reasons::DropReasons;
use crate::shared::flag::SharedFlag;
use crate::shared::journal::Journal;
use crate::shared::segments::SegmentTable;

/// The most ports that a host can have.
pub const MAX_PORTS: usize = 128;
/// Pages that a snapshot does not reach cost nothing.
const ROOM: usize = 1 << 20;

/// What the processes of a host share about one port.
#[repr(C)]
pub(crate) struct SharedPort {
    /// Until when it is sending what it has been given.
    pub busy_until: CachePadded<AtomicU64>,
    /// On a device's first port: counts QPs, which take the pipelines in turn.
    pub placements: AtomicU32,
    /// What each counter stood at when it was last cleared.
    pub cleared: [AtomicU64; Counter::ALL.len()],
}

#[repr(C)]
struct SnapshotBuffer {
    length: AtomicUsize,
    bytes: [AtomicU8; ROOM],
}

/// The host writes one buffer while processes read the other, so a stopped host blocks no reader.
#[repr(C)]
pub(crate) struct HostState {
    version: CachePadded<AtomicU64>,
    /// Some fault rule acts on calls or on posts.
    pub has_verb_faults: CachePadded<SharedFlag>,
    /// When a fault rule last harmed a packet.
    pub harmed: AtomicU64,
    /// How many mistakes the checks have reported.
    pub findings: AtomicU64,
    /// How often a process has opened a device.
    pub openings: AtomicU64,
    /// The last number that was given to a context, a PD, a CQ, a region or an SRQ.
    pub last_resource: AtomicU32,
    pub credit_terms: CachePadded<CreditTerms>,
    pub segments: CachePadded<SegmentTable>,
    pub drop_reasons: DropReasons,
    pub ports: [SharedPort; MAX_PORTS],
    buffers: [SnapshotBuffer; 2],
    pub journal: Journal,
}

#[allow(unsafe_code, reason = "it lives in shared memory")]
// SAFETY: every field is made of atomic integers.
unsafe impl Atomics for HostState {}

impl HostState {
    /// How many snapshots have been published.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// Only the host may call this. Returns false if the snapshot is too long.
    pub fn publish(&self, snapshot: &[u8]) -> bool {
        if snapshot.len() > ROOM {
            return false;
        }
        let version = self.version() + 1;
        let buffer = &self.buffers[version as usize % 2];
        // A reader that sees any of these bytes then sees that its version has passed.
        fence(Release);
        buffer.bytes.iter().zip(snapshot).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        buffer.length.store(snapshot.len(), Relaxed);
        self.version.store(version, Release);
        true
    }

    /// The latest snapshot, and its version.
    pub fn read(&self) -> (u64, Vec<u8>) {
        loop {
            let version = self.version();
            let buffer = &self.buffers[version as usize % 2];
            let cells = buffer.bytes.iter().take(buffer.length.load(Relaxed));
            let snapshot = cells.map(|cell| cell.load(Relaxed)).collect();
            fence(Acquire);
            if self.version() == version {
                return (version, snapshot);
            }
        }
    }
}
