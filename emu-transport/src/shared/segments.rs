//! Who owns each segment of the host's packet memory.
//!
//! That memory is one sparse file, in which only the segments that have carried packets take any room.
//! A sender takes segments as its traffic grows, and the host frees them once it has gone.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::SocketId;

/// The bytes of a segment.
pub(crate) const SEGMENT: usize = 32 << 10;
/// The most segments that a host has.
pub(crate) const SEGMENTS: usize = 1 << 17;

/// Names one lease of a pipeline, as the owner of segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Owner(pub u32);

impl Owner {
    /// Its sender has given it up, and it may still hold frames.
    pub const GONE: Self = Self(1);
    /// The host itself.
    pub const HOST: Self = Self(2);
}

#[repr(C)]
pub(crate) struct SegmentTable {
    /// No segment from here on has ever been taken.
    used: AtomicU32,
    /// The owner in the high half, and in the low the socket that its frames are for. A free one has 0.
    entries: [AtomicU64; SEGMENTS],
}

impl SegmentTable {
    /// Takes the first free segment in a range.
    pub fn take(&self, owner: Owner, mut among: std::ops::Range<u32>) -> Option<u32> {
        among.find(|&index| {
            let entry = &self.entries[index as usize];
            entry.load(Relaxed) == 0 && {
                self.used.fetch_max(index + 1, AcqRel);
                entry
                    .compare_exchange(
                        0,
                        u64::from(owner.0) << 32 | u64::from(SocketId::NONE.0),
                        AcqRel,
                        Relaxed,
                    )
                    .is_ok()
            }
        })
    }

    /// Only its owner may call this, or the host once that has gone.
    #[inline]
    pub fn set(&self, index: u32, owner: Owner, receiver: SocketId) {
        self.entries[index as usize]
            .store(u64::from(owner.0) << 32 | u64::from(receiver.0), Release);
    }

    pub fn free(&self, index: u32) {
        self.entries[index as usize].store(0, Release);
    }

    /// Each segment that has an owner, with that and its receiver.
    pub fn taken(&self) -> impl Iterator<Item = (u32, Owner, SocketId)> {
        let entries = (0..self.used.load(Acquire)).zip(&self.entries);
        let entries = entries.map(|(index, entry)| (index, entry.load(Acquire)));
        entries
            .filter(|&(_, entry)| entry != 0)
            .map(|(index, entry)| (index, Owner((entry >> 32) as u32), SocketId(entry as u32)))
    }
}
