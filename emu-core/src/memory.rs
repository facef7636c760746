//! Memory keys: which addresses a key opens, for whom and for what.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bitflags::bitflags;

use crate::types::{Lkey, Qpn, Rkey};
use crate::window::Window;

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
        /// Windows may be bound to the region.
        const MW_BIND = 1 << 4;
        /// Its first byte has address 0.
        const ZERO_BASED = 1 << 5;
        /// Its pages need not be mapped until they are used.
        const ON_DEMAND = 1 << 6;
        /// Peers may FLUSH, to make their WRITEs visible.
        const FLUSH_GLOBAL = 1 << 8;
        /// Peers may FLUSH, to make their WRITEs last.
        const FLUSH_PERSISTENT = 1 << 9;
        /// What peers send to a region may land out of order. Only chaos makes it do so.
        const RELAXED_ORDERING = 1 << 20;
    }
}

impl Access {
    /// Local writing, and WRITE, READ and atomics by peers.
    pub const FULL: Self = Self::from_bits_truncate(0xf);
    /// Both kinds of FLUSH.
    pub const FLUSH: Self = Self::FLUSH_GLOBAL.union(Self::FLUSH_PERSISTENT);
}

impl std::fmt::Display for Access {
    /// Lists the names: "LOCAL_WRITE | REMOTE_READ".
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        bitflags::parser::to_writer(self, f)
    }
}

/// Names a protection domain within its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PdId(pub u64);

/// Either key of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// From a work request.
    Local(Lkey),
    /// From a packet to this QP.
    Remote(Rkey, Qpn),
}

impl Key {
    const fn bits(self) -> u32 {
        match self {
            Self::Local(Lkey(bits)) | Self::Remote(Rkey(bits), _) => bits,
        }
    }
}

/// Why a key does not open an address.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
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
    #[error("the region of key {key:#x} lacks {missing}")]
    #[non_exhaustive]
    Rights {
        /// The key used.
        key: u32,
        /// The right that is missing.
        missing: Access,
    },
    /// The key is that of a window which is not bound.
    #[error("the window of key {0:#x} is not bound")]
    Unbound(u32),
    /// The key is that of a type 2 window which another QP bound.
    #[error("the window of key {0:#x} was bound through another QP")]
    OtherQp(u32),
    /// The memory behind the key could not be reached.
    #[error("the memory at {0:#x} could not be reached")]
    Fault(u64),
    /// The program has given up the pages since it registered them, and they could not be kept.
    #[error(
        "the memory of the region with lkey {0:#x} is no longer the memory that was registered"
    )]
    Stale(u32),
    /// A forked child used a region of its parent's private memory.
    #[error(
        "the region with lkey {0:#x} was registered before a fork, and stays on the parent's pages: \
         register the memory in the child, or map it MAP_SHARED"
    )]
    Inherited(u32),
}

/// What lies behind a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Memory that lives as long as the region.
    Owned,
    /// The program's own pages, with a handle on whatever keeps them pinned.
    Pinned(usize),
    /// Memory that may or may not be mapped when it is used.
    OnDemand,
    /// Nothing: it reads as zeros, and what is stored is lost.
    Null,
}

/// A span of the program's memory that a key has opened. Only [`RegionTable::open`] makes one.
#[derive(Debug, PartialEq, Eq)]
pub struct Span {
    address: usize,
    length: usize,
    backing: Backing,
    /// The lkey, and above it whether the region is relaxed. As two fields they would be stored apart and
    /// copied together, and such a load waits for every earlier store.
    tag: u64,
}

impl Span {
    /// Up to `most` of its bytes, from `offset` on.
    #[must_use]
    pub fn part(&self, offset: usize, most: usize) -> Self {
        let offset = offset.min(self.length);
        Self { address: self.address + offset, length: most.min(self.length - offset), ..*self }
    }

    /// The key of its region.
    pub const fn lkey(&self) -> Lkey {
        Lkey(self.tag as u32)
    }

    /// Whether its region has [`Access::RELAXED_ORDERING`].
    pub const fn is_relaxed(&self) -> bool {
        self.tag >> 32 != 0
    }

    /// What lies behind it.
    pub const fn backing(&self) -> Backing {
        self.backing
    }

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

    /// The same place in the table, with the low 8 bits of `key`.
    #[must_use]
    pub const fn tagged_as(self, key: Rkey) -> Self {
        Self(self.0 & !0xff | key.0 & 0xff, self.1)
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
    /// What lies there.
    pub backing: Backing,
    /// Whether its pages were registered by an ancestor of this process.
    pub inherited: bool,
}

impl Region {
    /// How far into it an access starts, if all of that is inside.
    #[inline]
    pub fn offset(&self, address: u64, length: u64) -> Option<usize> {
        let offset = address.checked_sub(self.iova)?;
        ((self.length as u64).checked_sub(offset)? >= length).then_some(offset as usize)
    }
}

/// What a key stands for.
#[derive(Clone, Debug)]
pub enum Target {
    /// A region.
    Region(Region),
    /// A window.
    Window(Arc<Window>),
}

/// The regions and windows of a context, by key.
#[derive(Clone, Debug, Default)]
pub struct RegionTable {
    slots: Vec<Option<Target>>,
    /// The regions that were removed last, oldest first.
    removed: VecDeque<Region>,
    /// The addresses at which a forked child has the same pages as its parent, in order.
    shared: Arc<[Range<usize>]>,
}

impl RegionTable {
    /// How many removed regions are remembered.
    const REMEMBERED: usize = 256;

    /// Makes its keys valid.
    pub fn insert(&mut self, target: Target) {
        let index = match &target {
            Target::Region(region) => region.keys.index(),
            Target::Window(window) => window.keys.index(),
        };
        if self.slots.len() <= index {
            self.slots.resize(index + 1, None);
        }
        self.slots[index] = Some(target);
    }

    /// Makes these keys invalid.
    pub fn remove(&mut self, keys: Keys) {
        if let Some(Target::Region(region)) =
            self.slots.get_mut(keys.index()).and_then(Option::take)
        {
            if self.removed.len() == Self::REMEMBERED {
                self.removed.pop_front();
            }
            self.removed.push_back(region);
        }
    }

    /// Makes it the table of a forked child. Its regions stay on the parent's pages, which the child
    /// reaches only in the `shared` ranges. Those are sorted, and no two touch.
    pub fn inherit(&mut self, shared: impl FnOnce() -> Vec<Range<usize>>) {
        let mut has_any = false;
        for target in self.slots.iter_mut().flatten() {
            if let Target::Region(region) = target {
                (region.inherited, has_any) = (true, true);
            }
        }
        self.shared = if has_any { shared().into() } else { Arc::default() };
    }

    /// The region that has or lately had a key of either kind, and whether it is still registered.
    pub fn recall(&self, key: u32) -> Option<(&Region, bool)> {
        let has_key = |region: &&Region| [region.keys.0, region.keys.rkey().0].contains(&key);
        match self.target(key) {
            Some(Target::Region(region)) if has_key(&region) => Some((region, true)),
            _ => Some((self.removed.iter().rfind(has_key)?, false)),
        }
    }

    #[inline]
    fn target(&self, key: u32) -> Option<&Target> {
        self.slots.get(Keys(key & !REMOTE_BIT, 0).index())?.as_ref()
    }

    /// The window that a key would belong to, whatever its low 8 bits.
    #[inline]
    pub(crate) fn window(&self, key: Rkey) -> Option<&Window> {
        match self.target(key.0)? {
            Target::Window(window) => Some(window),
            Target::Region(_) => None,
        }
    }

    /// The region of a key, if a queue of domain `pd` may use it so.
    #[inline]
    pub fn region(&self, pd: PdId, key: Key, needed: Access) -> Result<&Region, KeyError> {
        let (key, remote) = (key.bits(), matches!(key, Key::Remote(..)));
        match self.target(key) {
            Some(Target::Region(region))
                if [region.keys.0, region.keys.rkey().0].contains(&key) =>
            {
                if key != if remote { region.keys.rkey().0 } else { region.keys.0 } {
                    Err(KeyError::Swapped(key))
                } else if region.pd != pd {
                    Err(KeyError::Domain(key))
                } else if !region.access.contains(needed) {
                    Err(KeyError::Rights { key, missing: needed - region.access })
                } else {
                    Ok(region)
                }
            }
            _ => Err(KeyError::Unknown(key)),
        }
    }

    /// Checks an access by a queue of domain `pd`, and says where its bytes are.
    #[inline(always)]
    pub fn open(
        &self,
        pd: PdId,
        key: Key,
        address: u64,
        length: u32,
        needed: Access,
    ) -> Result<Span, KeyError> {
        if let Some(window) = self.window(Rkey(key.bits())) {
            return window.open(self, pd, key, (address, length), needed);
        }
        let region = self.region(pd, key, needed)?;
        let offset = region.offset(address, length.into()).ok_or(KeyError::Bounds {
            key: key.bits(),
            address,
            length,
        })?;
        self.span(region, offset, length as usize)
    }

    /// The same, for all of a region.
    pub(crate) fn open_whole(&self, pd: PdId, key: Key, needed: Access) -> Result<Span, KeyError> {
        let region = self.region(pd, key, needed)?;
        self.span(region, 0, region.length)
    }

    #[inline]
    fn span(&self, region: &Region, offset: usize, length: usize) -> Result<Span, KeyError> {
        let (address, lkey) = (region.base + offset, region.keys.lkey());
        let relaxed = region.access.contains(Access::RELAXED_ORDERING);
        let tag = u64::from(relaxed) << 32 | u64::from(lkey.0);
        let span = Span { address, length, backing: region.backing, tag };
        if region.inherited && self.is_childs_copy(&span) {
            Err(KeyError::Inherited(lkey.0))
        } else {
            Ok(span)
        }
    }

    #[cold]
    fn is_childs_copy(&self, span: &Span) -> bool {
        let next = self.shared.get(self.shared.partition_point(|range| range.end <= span.address));
        let is_shared = next.is_some_and(|range| {
            range.start <= span.address && span.length <= range.end - span.address
        });
        span.length > 0 && span.backing != Backing::Null && !is_shared
    }
}
