//! The C library's calls that take pages away, which may be registered ones.
//!
//! The build lets a program's own `free` and `realloc` stand in front of these for our calls too,
//! as its `malloc` does.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use emu_transport::pinning::maps::mappings;
use emu_transport::pinning::{is_watching, unmapped};

use crate::boundary::quietly;
use crate::files::next::next;

type Pointer = *mut c_void;

/// The bytes of the whole pages from `start` on, or none if it is not the start of one.
fn pages(start: Pointer, length: usize) -> Range<usize> {
    let (start, page) = (start.addr(), rustix::param::page_size());
    let end = start.checked_add(length).and_then(|end| end.checked_next_multiple_of(page));
    start..end.filter(|_| start % page == 0).unwrap_or(start)
}

// Each notes the loss first where it can: afterwards, another thread may register the addresses anew.

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: Pointer, length: usize) -> c_int {
    if is_watching() {
        unmapped(pages(start, length));
    }
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe { next!(munmap: unsafe extern "C" fn(Pointer, usize) -> c_int, else -1)(start, length) }
}

macro_rules! map {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            start: Pointer, length: usize, rights: c_int, flags: c_int, fd: c_int, offset: i64,
        ) -> Pointer {
            type Function = unsafe extern "C" fn(Pointer, usize, c_int, c_int, c_int, i64) -> Pointer;
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            let mapped = unsafe {
                next!($name: Function, else libc::MAP_FAILED)(start, length, rights, flags, fd, offset)
            };
            // Whatever was registered where the new pages are has gone, by this call or unseen.
            if is_watching() && mapped != libc::MAP_FAILED {
                unmapped(pages(mapped, length));
            }
            mapped
        }
    )*};
}
map!(mmap mmap64);

/// It is variadic, as `open` is.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: Pointer,
    length: usize,
    new_length: usize,
    flags: c_int,
    wanted: Pointer,
) -> Pointer {
    type Function = unsafe extern "C" fn(Pointer, usize, usize, c_int, Pointer) -> Pointer;
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    let new = unsafe {
        next!(mremap: Function, else libc::MAP_FAILED)(old, length, new_length, flags, wanted)
    };
    if is_watching() && new == old {
        unmapped(pages(old, new_length).end..pages(old, length).end);
    } else if is_watching() && new != libc::MAP_FAILED {
        unmapped(pages(old, length));
        unmapped(pages(new, new_length));
    }
    new
}

/// The mapping that starts at an address, as the kernel lists it.
fn mapping_at(start: Pointer) -> Option<Range<usize>> {
    let mut ranges = mappings().ok()?.into_iter().map(|mapping| mapping.range);
    ranges.find(|range| range.start == start.addr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shmdt(start: Pointer) -> c_int {
    let mapping = is_watching().then(|| quietly(|| mapping_at(start))).flatten();
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    let result = unsafe { next!(shmdt: unsafe extern "C" fn(Pointer) -> c_int, else -1)(start) };
    mapping.into_iter().filter(|_| result == 0).for_each(unmapped);
    result
}

static NEXT_FREE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
/// Whether the allocator behind us is glibc's, which unmaps large blocks without calling `munmap`.
static IS_GLIBC: AtomicBool = AtomicBool::new(false);

/// Finds the next `free`, or gives null to a call that the search itself makes.
#[cold]
fn find_free() -> Pointer {
    static SEARCHING: AtomicBool = AtomicBool::new(false);
    if SEARCHING.swap(true, Relaxed) {
        return NEXT_FREE.load(Relaxed);
    }
    // SAFETY: the name is a C string, and the loader fills in the struct.
    unsafe {
        let (next, mut info) =
            (libc::dlsym(libc::RTLD_NEXT, c"free".as_ptr()), std::mem::zeroed::<libc::Dl_info>());
        let is_named = libc::dladdr(next, &mut info) != 0 && !info.dli_fname.is_null();
        IS_GLIBC.store(
            is_named && CStr::from_ptr(info.dli_fname).to_bytes().ends_with(b"libc.so.6"),
            Relaxed,
        );
        NEXT_FREE.store(next, Relaxed);
        next
    }
}

/// The bytes of a block, if they may be registered and have a mapping to themselves.
///
/// # Safety
/// `block` must be null, or allocated and not yet freed.
#[inline]
unsafe fn mapping_of(block: Pointer) -> Option<Range<usize>> {
    /// In the word before one of glibc's blocks.
    const HAS_MAPPING: usize = 2;
    // SAFETY: the caller vouches for the block, and so for its header.
    unsafe {
        (is_watching()
            && IS_GLIBC.load(Relaxed)
            && !block.is_null()
            && block.cast::<usize>().sub(1).read() & HAS_MAPPING != 0)
            .then(|| block.addr()..block.addr() + libc::malloc_usable_size(block))
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn free(block: Pointer) {
    let next =
        Some(NEXT_FREE.load(Relaxed)).filter(|next| !next.is_null()).unwrap_or_else(find_free);
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe {
        mapping_of(block).into_iter().for_each(unmapped);
        std::mem::transmute::<Pointer, Option<unsafe extern "C" fn(Pointer)>>(next)
            .inspect(|next| next(block));
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn realloc(block: Pointer, size: usize) -> Pointer {
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe {
        let old = mapping_of(block);
        let new = next!(realloc: unsafe extern "C" fn(Pointer, usize) -> Pointer, else std::ptr::null_mut())(
            block, size,
        );
        if let Some(old) = old.filter(|_| !new.is_null() || size == 0) {
            unmapped(
                if new == block { old.start + libc::malloc_usable_size(new) } else { old.start }
                    ..old.end,
            );
        }
        new
    }
}
