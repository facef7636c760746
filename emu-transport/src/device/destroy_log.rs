//! The QPs and regions that forked children have destroyed.
//!
//! On Linux a child shares its parent's objects, so its exit handlers can destroy them under the
//! parent. Here the child has copies. It records what it destroys in memory that the two share,
//! and the parent's pipelines read that at each turn.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use emu_core::types::{Lkey, Qpn};
use rustix::mm::MapFlags;

use crate::os::mapping::Mapping;

/// Later entries are dropped. By then the parent has lost enough to notice.
const CAPACITY: usize = 512;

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
pub struct DestroyLog(Mapping);

impl DestroyLog {
    pub(crate) fn new() -> io::Result<Self> {
        Mapping::anonymous(CAPACITY * size_of::<AtomicU64>(), MapFlags::SHARED).map(Self)
    }

    /// An entry is 0 until it is written, and then never changes.
    #[inline]
    fn entries(&self) -> &[AtomicU64] {
        self.0.slice(0)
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
