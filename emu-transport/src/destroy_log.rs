//! The QPs and regions that forked children have destroyed.
//!
//! On Linux a child shares its parent's objects, so its exit handlers can destroy them under the
//! parent. Here the child has copies. It records what it destroys in memory that the two share,
//! and the parent's pipelines read that at each turn.

#![allow(unsafe_code, reason = "it maps shared memory")]

use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use emu_core::types::{Lkey, Qpn};
use rustix::mm::{self, MapFlags, ProtFlags};

/// Later entries are dropped. By then the parent has lost enough to notice.
const CAPACITY: usize = 512;

/// An entry is 0 until it is written, and then never changes.
type Entries = [AtomicU64; CAPACITY];

/// An object that a child has destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destroyed {
    /// The QP with this number.
    Qp(Qpn),
    /// The region with this key.
    Region(Lkey),
}

impl Destroyed {
    const QP: u64 = 1 << 32;
    const REGION: u64 = 2 << 32;

    fn encode(self) -> u64 {
        match self {
            Self::Qp(qpn) => Self::QP | u64::from(qpn.get()),
            Self::Region(Lkey(key)) => Self::REGION | u64::from(key),
        }
    }

    fn decode(entry: u64) -> Option<Self> {
        match entry & !u64::from(u32::MAX) {
            Self::QP => Some(Self::Qp(Qpn::new(entry as u32))),
            Self::REGION => Some(Self::Region(Lkey(entry as u32))),
            _ => None,
        }
    }
}

/// The log for the objects that one process has made in one context.
pub struct DestroyLog(NonNull<Entries>);

// SAFETY: the entries are atomics, and the mapping belongs to no thread.
unsafe impl Send for DestroyLog {}
// SAFETY: as above.
unsafe impl Sync for DestroyLog {}

impl DestroyLog {
    pub(crate) fn new() -> io::Result<Self> {
        let (size, rights) = (size_of::<Entries>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks an address that nothing else uses.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), size, rights, MapFlags::SHARED) }?;
        Ok(Self(NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?))
    }

    #[inline]
    fn entries(&self) -> &Entries {
        // SAFETY: the mapping lives as long as `self`, and any bits are a valid entry.
        unsafe { self.0.as_ref() }
    }

    /// Records that this process has destroyed an ancestor's object.
    pub fn record(&self, object: Destroyed) {
        let take = |entry: &&AtomicU64| {
            entry.compare_exchange(0, object.encode(), AcqRel, Acquire).is_ok()
        };
        self.entries().iter().find(take);
    }

    /// The entry with this index, once there is one.
    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<Destroyed> {
        Destroyed::decode(self.entries().get(index)?.load(Acquire))
    }

    /// Whether a child has destroyed this object.
    pub fn contains(&self, object: Destroyed) -> bool {
        (0..).map_while(|index| self.get(index)).any(|entry| entry == object)
    }
}

impl Drop for DestroyLog {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference to it outlives `self`.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), size_of::<Entries>()) };
    }
}
