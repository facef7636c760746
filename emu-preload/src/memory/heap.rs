//! `free`, `realloc` and `malloc_trim`, for glibc's allocator. It gives pages back to the kernel by
//! calls of its own, which no library can stand in front of. Other allocators use those in `mappings`.
//!
//! A large block has a mapping to itself, and its pages are moved aside before it is freed. Any other
//! is in a heap, and stays the registered memory until glibc trims the end of that heap. That cannot
//! be foreseen, so the heaps in which pinned pages have been freed are watched, and their pages are lost
//! when it has happened.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use emu_transport::os::pinning::access::Op;
use emu_transport::os::pinning::changes::{self, Loss, any_pinned, is_pinned, lose_freed};

use crate::errno;
use crate::next::{is_in_glibc, look_up, next};

type Pointer = *mut c_void;

const WORD: usize = size_of::<usize>();
/// The flags in the word before a block, which holds its size.
const HAS_MAPPING: usize = 2;
const IN_THREAD_HEAP: usize = 4;
const FLAGS: usize = 7;
/// A thread's heap is aligned to this, and no longer. It starts with its arena, the heap before it, and its size.
const THREAD_HEAP: usize = 64 << 20;

/// A thread's heap in which pinned pages have been freed.
struct WatchedHeap {
    /// It is 0 while the entry is free.
    start: AtomicUsize,
    arena: AtomicUsize,
    /// The end of the highest such page.
    top: AtomicUsize,
}

/// The same for the main heap, which ends at the program break.
static MAIN_TOP: AtomicUsize = AtomicUsize::new(0);
static HEAPS: [WatchedHeap; 1024] = [const {
    WatchedHeap { start: AtomicUsize::new(0), arena: AtomicUsize::new(0), top: AtomicUsize::new(0) }
}; _];
/// How many of those entries have ever been used.
static HEAPS_USED: AtomicUsize = AtomicUsize::new(0);

static NEXT_FREE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
/// Whether the allocator behind us is glibc's.
static IS_GLIBC: AtomicBool = AtomicBool::new(false);

/// The end of the main heap.
pub fn program_break() -> usize {
    unsafe extern "C" {
        static __curbrk: AtomicUsize;
    }
    // SAFETY: glibc keeps the break in this word.
    unsafe { __curbrk.load(Relaxed) }
}

/// A word of a heap's header. Another thread may be unmapping the heap.
fn header_word(heap: usize, index: usize) -> Option<usize> {
    let mut word = [0; WORD];
    // SAFETY: it only reads, and nothing of ours is there.
    unsafe { Op::Read(&mut word).attempt(heap + index * WORD) }.ok()?;
    Some(usize::from_ne_bytes(word))
}

/// Loses the freed pages that lie beyond the end of their heap.
fn note_end(top: &AtomicUsize, end: impl FnOnce() -> usize) {
    let known = top.load(Acquire);
    if known != 0
        && let end = end().next_multiple_of(rustix::param::page_size())
        && end < known
    {
        lose_freed(end..known, |_| true);
        let _ = top.compare_exchange(known, end, AcqRel, Relaxed);
    }
}

impl WatchedHeap {
    fn all() -> impl Iterator<Item = &'static Self> {
        HEAPS[..HEAPS_USED.load(Acquire)].iter()
    }

    fn watch(start: usize, arena: usize, top: usize) {
        let take = |(index, heap): (usize, &'static Self)| {
            heap.start.compare_exchange(0, start, AcqRel, Relaxed).ok()?;
            HEAPS_USED.fetch_max(index + 1, AcqRel);
            Some(heap)
        };
        let known = Self::all().find(|heap| heap.start.load(Acquire) == start);
        if let Some(heap) = known.or_else(|| HEAPS.iter().enumerate().find_map(take)) {
            heap.arena.store(arena, Release);
            heap.top.fetch_max(top, AcqRel);
        }
    }

    fn check(&self) {
        let (start, arena) = (self.start.load(Acquire), self.arena.load(Acquire));
        let top = self.top.load(Acquire);
        // An arena's first heap holds the arena, and is never unmapped. The others can be, and looking
        // at one then raises a fault, which a debugger would stop at. So they are forgotten early.
        let is_first = arena - arena % THREAD_HEAP == start;
        if top != 0 && !is_first && !is_pinned(start..top) {
            if self.top.compare_exchange(top, 0, AcqRel, Relaxed).is_ok() {
                self.start.store(0, Release);
            }
        } else if start != 0 {
            note_end(&self.top, || start + header_word(start, 2).unwrap_or(0));
        }
    }
}

/// One of glibc's blocks, in a process that has pinned pages.
#[derive(Clone, Copy)]
struct Block {
    start: usize,
    size_word: usize,
}

impl Block {
    /// # Safety
    /// `block` must be null, or allocated and not yet freed.
    #[inline]
    unsafe fn of(block: Pointer) -> Option<Self> {
        // SAFETY: the block is null or allocated, and its allocator is glibc's.
        (any_pinned() && IS_GLIBC.load(Relaxed)).then(|| unsafe { Self::read(block) })?
    }

    /// # Safety
    /// `block` must be null, or one of glibc's that is allocated.
    #[inline]
    unsafe fn read(block: Pointer) -> Option<Self> {
        (!block.is_null()).then(|| Self {
            start: block.expose_provenance(),
            // SAFETY: the block is one that glibc has allocated, so its size is in the word before it.
            size_word: unsafe { block.cast::<usize>().sub(1).read() },
        })
    }

    fn header(self) -> *mut [usize; 2] {
        std::ptr::with_exposed_provenance_mut(self.start - 2 * WORD)
    }

    fn end(self) -> usize {
        self.header().addr().saturating_add(self.size_word & !FLAGS)
    }

    /// Its mapping, if it has one to itself.
    ///
    /// # Safety
    /// It must still be allocated.
    unsafe fn mapping(self) -> Option<Range<usize>> {
        // SAFETY: the block is allocated, and the header of one with a mapping starts with its offset in the mapping.
        let offset = || unsafe { self.header().read()[0] };
        (self.size_word & HAS_MAPPING != 0)
            .then(|| self.header().addr().wrapping_sub(offset())..self.end())
    }

    /// Makes a call that may free it within its heap.
    #[inline]
    fn free_in_heap<R>(self, call: impl FnOnce() -> R) -> R {
        let is_pinned = changes::freeing(self.start..self.end());
        let top = self.end().next_multiple_of(rustix::param::page_size());
        if self.size_word & IN_THREAD_HEAP != 0 {
            return self.free_in_thread_heap(is_pinned.then_some(top), call);
        }
        // When the break cannot grow, glibc maps more, and never trims that.
        if is_pinned && self.start < program_break() {
            MAIN_TOP.fetch_max(top, AcqRel);
        }
        let result = call();
        note_end(&MAIN_TOP, program_break);
        result
    }

    fn free_in_thread_heap<R>(self, top: Option<usize>, call: impl FnOnce() -> R) -> R {
        if top.is_none() && HEAPS_USED.load(Relaxed) == 0 {
            return call();
        }
        let heap = self.start - self.start % THREAD_HEAP;
        // With huge pages glibc lays its heaps out otherwise, and then the size does not cover the block.
        let covers = |size: &usize| (self.start - heap..=THREAD_HEAP).contains(size);
        let arena = header_word(heap, 2).filter(covers).and_then(|_| header_word(heap, 0));
        if let Some((arena, top)) = arena.zip(top) {
            WatchedHeap::watch(heap, arena, top);
        }
        let result = call();
        WatchedHeap::all()
            .filter(|heap| Some(heap.arena.load(Acquire)) == arena)
            .for_each(WatchedHeap::check);
        result
    }
}

/// Finds the next `free`, or gives null to a call that the search itself makes.
#[cold]
fn find_free() -> Pointer {
    static SEARCHING: AtomicBool = AtomicBool::new(false);
    if SEARCHING.swap(true, Relaxed) {
        return NEXT_FREE.load(Relaxed);
    }
    let next = look_up(c"free");
    IS_GLIBC.store(is_in_glibc(next), Relaxed);
    NEXT_FREE.store(next, Relaxed);
    next
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn find() {
        find_free();
    }
    find
};

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn free(pointer: Pointer) {
    type Function = unsafe extern "C" fn(Pointer);
    let next =
        Some(NEXT_FREE.load(Relaxed)).filter(|next| !next.is_null()).unwrap_or_else(find_free);
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe {
        let Some(next) = std::mem::transmute::<Pointer, Option<Function>>(next) else { return };
        let Some(block) = Block::of(pointer) else { return next(pointer) };
        let Some(mapping) = block.mapping() else { return block.free_in_heap(|| next(pointer)) };
        if is_pinned(mapping.clone()) {
            // The header may be on a page that moves.
            let (header, errno) = (block.header().read(), errno::get());
            changes::set_aside(mapping, Loss::Unmap);
            block.header().write(header);
            errno::set(errno);
        }
        next(pointer)
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn realloc(pointer: Pointer, size: usize) -> Pointer {
    type Function = unsafe extern "C" fn(Pointer, usize) -> Pointer;
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe {
        let next = next!(realloc: Function, else std::ptr::null_mut());
        let Some(block) = Block::of(pointer) else { return next(pointer, size) };
        let Some(mapping) = block.mapping() else {
            return block.free_in_heap(|| next(pointer, size));
        };
        let mut new = std::ptr::null_mut();
        changes::remap(mapping.clone(), || {
            new = next(pointer, size);
            match Block::read(new).and_then(|block| block.mapping()) {
                _ if new.is_null() && size > 0 => mapping,
                // glibc has used `mremap`, which keeps the pages.
                Some(after) if new.addr() - after.start == pointer.addr() - mapping.start => after,
                _ => 0..0,
            }
        });
        new
    }
}

/// It drops the pages of free blocks anywhere in the heaps. A pinned page would still be in memory.
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_trim(pad: usize) -> c_int {
    // SAFETY: the C library's function has this signature.
    let trimmed = unsafe { next!(malloc_trim: unsafe extern "C" fn(usize) -> c_int, else 0)(pad) };
    let is_absent = |address: usize| {
        let (page, mut resident) = (address - address % rustix::param::page_size(), 0);
        // SAFETY: the answer for one page is one byte.
        unsafe { libc::mincore(page as Pointer, 1, &mut resident) != 0 || resident & 1 == 0 }
    };
    let before = errno::get();
    lose_freed(0..usize::MAX, is_absent);
    errno::set(before);
    trimmed
}

/// A thread frees its cached blocks as it ends, by no public call, and that can trim a heap. The next
/// new thread takes the heap over.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: Pointer,
    attributes: Pointer,
    start: Pointer,
    argument: Pointer,
) -> c_int {
    type Function = unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer) -> c_int;
    note_end(&MAIN_TOP, program_break);
    WatchedHeap::all().for_each(WatchedHeap::check);
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe {
        next!(pthread_create: Function, else libc::ENOSYS)(thread, attributes, start, argument)
    }
}
