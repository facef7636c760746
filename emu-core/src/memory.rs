//! Memory keys: which addresses a key opens, for whom and for what.

use std::collections::VecDeque;

use bitflags::bitflags;

use crate::types::{Lkey, Rkey};

bitflags! {
    /// Rights to a memory region or through a QP, with the values of `ibv_access_flags`.
    /// Local reading is always allowed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    pub struct Access: u32 {
        /// Receives, READs and atomics may store here.
        const LOCAL_WRITE = 1;
        /// Peers may WRITE.
        const REMOTE_WRITE = 1 << 1;
        /// Peers may READ.
        const REMOTE_READ = 1 << 2;
        /// Peers may use atomics.
        const REMOTE_ATOMIC = 1 << 3;
    }
}

impl Access {
    /// Local writing, and WRITE, READ and atomics by peers.
    pub const FULL: Self = Self::from_bits_truncate(0xf);
}

/// Names a protection domain within its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PdId(pub u64);

/// Either key of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// From a work request.
    Local(Lkey),
    /// From a packet.
    Remote(Rkey),
}

/// Why a key does not open an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// No region has the key.
    #[error("key {0:#x} names no registered region")]
    Unknown(u32),
    /// An lkey was used as an rkey, or the reverse.
    #[error("key {0:#x} is the region's other key: an lkey and an rkey were mixed up")]
    Swapped(u32),
    /// The region belongs to another protection domain than the queue.
    #[error("key {0:#x} belongs to another protection domain")]
    Domain(u32),
    /// The access starts before the region or ends after it.
    #[error("{address:#x}+{length} is not inside the region of key {key:#x}")]
    #[non_exhaustive]
    Bounds {
        /// The key used.
        key: u32,
        /// Where the access starts.
        address: u64,
        /// Its length.
        length: u32,
    },
    /// The region was registered without a right that the access needs.
    #[error("the region of key {key:#x} lacks {missing:?}")]
    #[non_exhaustive]
    Rights {
        /// The key used.
        key: u32,
        /// The right that is missing.
        missing: Access,
    },
    /// The memory behind the key could not be reached.
    #[error("the memory at {0:#x} could not be reached")]
    Fault(u64),
}

/// A span of the program's memory that a key has opened. Only [`RegionTable::open`] makes one.
#[derive(Debug, PartialEq, Eq)]
pub struct Span {
    address: usize,
    length: usize,
}

impl Span {
    /// Where it starts in the program's address space.
    pub const fn address(&self) -> usize {
        self.address
    }

    /// Its length in bytes.
    pub const fn length(&self) -> usize {
        self.length
    }
}

/// The two keys of one region: 23 bits of table index, 8 bits that change when the index is
/// reused, and a top bit that is set in the rkey alone, unless the device's keys are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keys(u32, u32);

const REMOTE_BIT: u32 = 1 << 31;

impl Keys {
    /// The key for local work requests.
    pub const fn lkey(self) -> Lkey {
        Lkey(self.0)
    }

    /// The key for peers.
    pub const fn rkey(self) -> Rkey {
        Rkey(self.0 | self.1)
    }

    const fn index(self) -> usize {
        (self.0 >> 8) as usize
    }
}

/// Hands out keys so that a deregistered one stays invalid for as long as possible.
#[derive(Debug, Default)]
pub struct KeyAllocator {
    indexes: u32,
    freed: VecDeque<Keys>,
}

impl KeyAllocator {
    /// How many indexes rest before one is reused. With the tag, a key recurs after 65,536 others.
    const RESTING: usize = 256;

    /// Keys that no live region has. With `equal`, one number serves as both.
    pub fn allocate(&mut self, equal: bool) -> Keys {
        let remote_bit = if equal { 0 } else { REMOTE_BIT };
        if self.freed.len() > Self::RESTING
            && let Some(Keys(old, _)) = self.freed.pop_front()
        {
            return Keys(old & !0xff | (old + 1) & 0xff, remote_bit);
        }
        self.indexes += 1;
        Keys(self.indexes << 8, remote_bit)
    }

    /// Takes back the keys of a deregistered region.
    pub fn free(&mut self, keys: Keys) {
        self.freed.push_back(keys);
    }
}

/// A registered range of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Its keys.
    pub keys: Keys,
    /// Its protection domain.
    pub pd: PdId,
    /// What may be done to it.
    pub access: Access,
    /// The address that requests give for its first byte.
    pub iova: u64,
    /// Where that byte is in the program's address space.
    pub base: usize,
    /// Its length in bytes.
    pub length: usize,
}

/// The regions of a context, by key.
#[derive(Clone, Debug, Default)]
pub struct RegionTable {
    slots: Vec<Option<Region>>,
}

impl RegionTable {
    /// Makes the region's keys valid.
    pub fn insert(&mut self, region: Region) {
        let index = region.keys.index();
        if self.slots.len() <= index {
            self.slots.resize(index + 1, None);
        }
        self.slots[index] = Some(region);
    }

    /// Makes these keys invalid.
    pub fn remove(&mut self, keys: Keys) {
        if let Some(slot) = self.slots.get_mut(keys.index()) {
            *slot = None;
        }
    }

    /// Checks an access by a queue of domain `pd`, and says where its bytes are.
    #[inline]
    pub fn open(
        &self,
        pd: PdId,
        key: Key,
        address: u64,
        length: u32,
        needed: Access,
    ) -> Result<Span, KeyError> {
        let (key, remote) = match key {
            Key::Local(lkey) => (lkey.0, false),
            Key::Remote(rkey) => (rkey.0, true),
        };
        let keys = Keys(key & !REMOTE_BIT, 0);
        let region = self.slots.get(keys.index()).and_then(Option::as_ref);
        let region = region
            .filter(|region| [region.keys.0, region.keys.rkey().0].contains(&key))
            .ok_or(KeyError::Unknown(key))?;
        if key != if remote { region.keys.rkey().0 } else { region.keys.0 } {
            return Err(KeyError::Swapped(key));
        }
        if region.pd != pd {
            return Err(KeyError::Domain(key));
        }
        if !region.access.contains(needed) {
            return Err(KeyError::Rights { key, missing: needed - region.access });
        }
        let room = |offset: &u64| (region.length as u64).checked_sub(*offset);
        let offset = address
            .checked_sub(region.iova)
            .filter(|offset| room(offset) >= Some(u64::from(length)))
            .ok_or(KeyError::Bounds { key, address, length })?;
        Ok(Span { address: region.base + offset as usize, length: length as usize })
    }
}
