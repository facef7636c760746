//! The frames of the pinned pages, and the page table that finds them by address.
//!
//! Allocators call `munmap` and `madvise` with their locks held, and those calls come here. So this
//! takes its memory straight from the kernel. It never gives any back, which lets anyone search the
//! table without the lock.

#![allow(unsafe_code, reason = "it allocates its own nodes")]

use std::ops::Range;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use bitflags::bitflags;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::os::fork::Generation;
use crate::os::signals::Deferral;

/// The bytes that one frame stands for. A larger page has several, which always change together.
pub(super) const FRAME: usize = 1 << FRAME_BITS;
const FRAME_BITS: u32 = 12;
const LEVEL_BITS: u32 = 9;
const LEVELS: u32 = 5;
/// The table covers the addresses below this.
const END: usize = 1 << (FRAME_BITS + LEVELS * LEVEL_BITS);
/// Nodes and frames are cut from mappings of this size.
const CHUNK: usize = 1 << 20;

bitflags! {
    /// What has happened to a page.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(super) struct Flags: usize {
        /// It is gone, and its frame is not in the table.
        const LOST = 1;
        /// Its address is about to change. Transfers wait.
        const MOVING = 1 << 1;
        /// The program has given it up, and the mapping that keeps it is ours.
        const ASIDE = 1 << 2;
        /// It is the first of such a mapping.
        const FIRST_ASIDE = 1 << 3;
        /// Its mapping may lack `PROT_READ`.
        const UNREADABLE = 1 << 4;
        /// Its mapping may lack `PROT_WRITE`.
        const UNWRITABLE = 1 << 5;
        /// A block that touches it has been freed since it was last registered.
        const FREED = 1 << 6;
    }
}

/// One pinned page.
pub(super) struct Frame {
    /// Where it is mapped, with its flags in the low bits.
    place: AtomicUsize,
    /// How many regions have it. This and `next` change only under the lock.
    pins: AtomicUsize,
    next: AtomicPtr<Frame>,
    /// That of the process that last registered it.
    generation: AtomicU32,
}

impl Frame {
    #[inline]
    pub fn place(&self) -> (usize, Flags) {
        let place = self.place.load(SeqCst);
        (place & !(FRAME - 1), Flags::from_bits_retain(place & (FRAME - 1)))
    }

    /// Whether only an ancestor of this process has registered it.
    pub fn is_inherited(&self) -> bool {
        self.generation.load(Relaxed) != Generation::number()
    }

    pub fn set(&self, flags: Flags) {
        self.place.fetch_or(flags.bits(), SeqCst);
    }

    pub fn clear(&self, flags: Flags) {
        self.place.fetch_and(!flags.bits(), SeqCst);
    }
}

/// A list of frames that are not in the table.
pub(super) struct FrameList(AtomicPtr<Frame>);

impl FrameList {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    pub fn push(&self, frame: &'static Frame) {
        frame.next.store(self.0.load(Relaxed), Relaxed);
        self.0.store(ptr::from_ref(frame).cast_mut(), Relaxed);
    }

    pub fn pop(&self) -> Option<&'static Frame> {
        // SAFETY: the list holds only frames, which are never unmapped.
        let frame = unsafe { self.0.load(Relaxed).as_ref() }?;
        self.0.store(frame.next.load(Relaxed), Relaxed);
        Some(frame)
    }
}

/// At level 0 the entries are frames, and above that nodes.
struct Node {
    /// How many frames are under it, so that a search passes over an empty one.
    frames: AtomicUsize,
    entries: [AtomicPtr<()>; 1 << LEVEL_BITS],
}

static ROOT: Node =
    Node { frames: AtomicUsize::new(0), entries: [const { AtomicPtr::new(null_mut()) }; _] };
static LOCKED: AtomicBool = AtomicBool::new(false);
static SPARE_FRAMES: FrameList = FrameList::new();
/// The start of what is left of the last chunk, and its length.
static UNCUT: (AtomicPtr<u8>, AtomicUsize) = (AtomicPtr::new(null_mut()), AtomicUsize::new(0));
static MAPPINGS_ASIDE: AtomicUsize = AtomicUsize::new(0);

const fn shift(level: u32) -> u32 {
    FRAME_BITS + level * LEVEL_BITS
}

impl Node {
    #[inline]
    fn entry(&self, level: u32, address: usize) -> &AtomicPtr<()> {
        &self.entries[(address >> shift(level)) % self.entries.len()]
    }

    fn first(&self, level: u32, range: Range<usize>) -> Option<(usize, &'static Frame)> {
        let mut address = range.start;
        while address < range.end && self.frames.load(Acquire) > 0 {
            let next = ((address >> shift(level)) + 1) << shift(level);
            let entry = self.entry(level, address).load(Acquire);
            // SAFETY: an entry is null or of its level's type, and is never unmapped.
            let found = unsafe {
                match level {
                    0 => entry.cast::<Frame>().as_ref().map(|frame| (next - FRAME, frame)),
                    _ => (entry.cast::<Self>().as_ref())
                        .and_then(|node| node.first(level - 1, address..next.min(range.end))),
                }
            };
            if found.is_some() {
                return found;
            }
            address = next;
        }
        None
    }
}

/// Whether the process has any pinned page.
#[inline]
pub(super) fn exist() -> bool {
    ROOT.frames.load(Acquire) > 0
}

/// The frames of the pages that a range touches, with their addresses, in order.
pub(super) fn within(range: Range<usize>) -> impl Iterator<Item = (usize, &'static Frame)> {
    let (mut from, end) = (range.start, range.end.min(END));
    std::iter::from_fn(move || {
        let found = ROOT.first(LEVELS - 1, from..end)?;
        from = found.0 + FRAME;
        Some(found)
    })
}

/// The first pinned pages in a range that have no gap between them.
pub(super) fn first_run(range: Range<usize>) -> Option<Range<usize>> {
    let (start, _) = within(range.clone()).next()?;
    let is_pinned = |&address: &usize| within(address..address + 1).next().is_some();
    Some(start..start + FRAME * (start..range.end).step_by(FRAME).take_while(is_pinned).count())
}

/// Ends a change that another thread was making at the moment of a fork. The addresses of the pages
/// that it was moving are still mapped.
pub(super) fn start_child() {
    if LOCKED.swap(false, Release) {
        within(0..END).for_each(|(_, frame)| frame.clear(Flags::MOVING));
    }
}

/// The right to change the table. Its holder must not allocate.
pub(super) struct Table {
    /// Pages that were aside and that no region has any more. Adjacent ones are unmapped together.
    unneeded: Range<usize>,
    _deferral: Deferral,
}

impl Table {
    pub fn lock() -> Self {
        let _deferral = Deferral::begin();
        while LOCKED.swap(true, Acquire) {
            std::thread::yield_now();
        }
        Self { unneeded: 0..0, _deferral }
    }

    /// # Safety
    /// Zeros must be a valid `T`, whose alignment is that of a pointer.
    unsafe fn allocate<T>(&mut self) -> Option<&'static T> {
        if UNCUT.1.load(Relaxed) < size_of::<T>() {
            let rights = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: the kernel picks an address that nothing else uses.
            let chunk = unsafe { mmap_anonymous(null_mut(), CHUNK, rights, MapFlags::PRIVATE) };
            UNCUT.0.store(chunk.ok()?.cast(), Relaxed);
            UNCUT.1.store(CHUNK, Relaxed);
        }
        UNCUT.1.fetch_sub(size_of::<T>(), Relaxed);
        // SAFETY: the bytes are fresh zeros in the chunk, which is never unmapped.
        unsafe { UNCUT.0.fetch_byte_add(size_of::<T>(), Relaxed).cast::<T>().as_ref() }
    }

    /// The nodes that lead to an address, by level. Those that are missing are made.
    fn path(&mut self, address: usize) -> Option<[&'static Node; LEVELS as usize]> {
        let mut path = [&ROOT; _];
        for level in (1..LEVELS).rev() {
            let entry = path[level as usize].entry(level, address);
            // SAFETY: above level 0 an entry is null or a node, and an empty node is all zeros.
            path[level as usize - 1] = unsafe {
                if entry.load(Relaxed).is_null() {
                    entry.store(ptr::from_ref(self.allocate::<Node>()?).cast_mut().cast(), Release);
                }
                &*entry.load(Relaxed).cast()
            };
        }
        Some(path)
    }

    /// Says that a frame's page is now at an address. A frame that was there has lost its page.
    pub fn insert(&mut self, frame: &'static Frame, address: usize, flags: Flags) {
        self.lose(address..address + FRAME);
        let Some(path) = self.path(address) else { return frame.set_place(0, Flags::LOST) };
        frame.set_place(address, flags);
        for node in path {
            node.frames.store(node.frames.load(Relaxed) + 1, Release);
        }
        path[0].entry(0, address).store(ptr::from_ref(frame).cast_mut().cast(), Release);
    }

    /// Takes out the frame at an address, where there must be one.
    pub fn remove(&mut self, address: usize) {
        let Some(path) = self.path(address) else { return };
        path[0].entry(0, address).store(null_mut(), Release);
        for node in path {
            node.frames.store(node.frames.load(Relaxed) - 1, Release);
        }
    }

    /// Says that the pages in a range are gone.
    pub fn lose(&mut self, range: Range<usize>) {
        for (address, frame) in within(range) {
            self.remove(address);
            frame.set_place(0, Flags::LOST);
        }
    }

    /// Counts one more region on the page at an address. This fails only for want of memory.
    pub fn pin(&mut self, address: usize) -> Option<&'static Frame> {
        let frame = match within(address..address + 1).next() {
            Some((_, frame)) => frame,
            None => {
                self.path(address)?;
                // SAFETY: a frame is atomics, and has no pins when it is all zeros.
                let frame = SPARE_FRAMES.pop().or_else(|| unsafe { self.allocate() })?;
                self.insert(frame, address, Flags::empty());
                frame
            }
        };
        if frame.place().1.contains(Flags::FREED) {
            frame.clear(Flags::FREED);
        }
        frame.generation.store(Generation::number(), Relaxed);
        self.hold(frame);
        Some(frame)
    }

    pub fn hold(&mut self, frame: &Frame) {
        frame.pins.store(frame.pins.load(Relaxed) + 1, Relaxed);
    }

    /// Undoes a [`Table::pin`] or a [`Table::hold`].
    pub fn release(&mut self, frame: &'static Frame) {
        let pins = frame.pins.load(Relaxed) - 1;
        frame.pins.store(pins, Relaxed);
        if pins > 0 {
            return;
        }
        let (address, flags) = frame.place();
        if !flags.contains(Flags::LOST) {
            self.remove(address);
        }
        if flags.contains(Flags::ASIDE) {
            if self.unneeded.end != address {
                self.unmap_unneeded();
                self.unneeded.start = address;
            }
            self.unneeded.end = address + FRAME;
        }
        frame.set_place(0, Flags::LOST);
        SPARE_FRAMES.push(frame);
    }

    fn unmap_unneeded(&mut self) {
        let Range { start, end } = std::mem::take(&mut self.unneeded);
        if start < end {
            // SAFETY: the mapping is ours, and no region can reach it.
            let _ = unsafe { munmap(ptr::with_exposed_provenance_mut(start), end - start) };
        }
    }

    /// How many mappings keep pages that the program has given up.
    pub fn mappings_aside(&self) -> usize {
        MAPPINGS_ASIDE.load(Relaxed)
    }
}

impl Frame {
    /// The caller holds the lock.
    pub fn set_place(&self, address: usize, flags: Flags) {
        let was_first = self.place().1.contains(Flags::FIRST_ASIDE);
        self.place.store(address | flags.bits(), Release);
        let count = MAPPINGS_ASIDE.load(Relaxed) + usize::from(flags.contains(Flags::FIRST_ASIDE));
        MAPPINGS_ASIDE.store(count.saturating_sub(was_first.into()), Relaxed);
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.unmap_unneeded();
        LOCKED.store(false, Release);
    }
}
