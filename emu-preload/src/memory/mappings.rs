//! The calls that change mappings. Allocators make them with their locks held, so nothing here
//! allocates, apart from `shmdt`.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use emu_transport::os::pinning::changes::{self, Loss, any_pinned, is_pinned, lose, set_aside};
use emu_transport::os::pinning::maps::mappings;
use rustix::mm::{MsyncFlags, ProtFlags, msync};

use super::heap::program_break;
use crate::boundary::quietly;
use crate::next::next;

/// What each of these calls returns for a failure.
const FAILED: usize = usize::MAX;
const MADV_GUARD_INSTALL: c_int = 102;

fn page_after(address: usize) -> usize {
    address.checked_next_multiple_of(rustix::param::page_size()).unwrap_or(address)
}

/// The whole pages from `start` on, or none if the kernel would refuse the range.
fn pages(start: usize, length: usize) -> Range<usize> {
    let end = start.checked_add(length).filter(|_| start == page_after(start));
    start..end.map_or(start, page_after)
}

fn is_mapped(page: usize) -> bool {
    // SAFETY: on Linux this flag only tests for a mapping.
    unsafe { msync(page as *mut c_void, 1, MsyncFlags::ASYNC).is_ok() }
}

fn unmap<R>(start: usize, length: usize, call: impl FnOnce() -> R) -> R {
    if any_pinned() {
        set_aside(pages(start, length), Loss::Unmap);
    }
    call()
}

/// `call` takes the flags.
fn map(start: usize, length: usize, flags: c_int, call: impl Fn(c_int) -> usize) -> usize {
    if !any_pinned() {
        return call(flags);
    }
    let replaces = flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) == libc::MAP_FIXED;
    // A call that fails must leave the pages alone, so it is tried at a free address first.
    let would_succeed = || {
        let trial = call(flags & !(libc::MAP_FIXED | libc::MAP_POPULATE));
        // SAFETY: the mapping was made just now, and nothing knows of it.
        trial != FAILED && unsafe { libc::munmap(trial as *mut c_void, length) } == 0
    };
    if replaces && is_pinned(pages(start, length)) && would_succeed() {
        set_aside(pages(start, length), Loss::Unmap);
    }
    let mapped = call(flags);
    if mapped != FAILED {
        // Whatever was still pinned where the new pages are had gone unseen.
        lose(pages(mapped, length));
    }
    mapped
}

fn remap(
    (old, length): (usize, usize),
    (wanted, new_length): (usize, usize),
    flags: c_int,
    call: impl FnOnce() -> usize,
) -> usize {
    if !any_pinned() {
        return call();
    }
    let (before, target) = (pages(old, length), pages(wanted, new_length));
    let allowed = if length == new_length { libc::MREMAP_DONTUNMAP } else { 0 };
    let is_fixed = flags & !allowed == libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    let is_apart = target.end <= before.start || before.end <= target.start;
    let is_sound = flags & !libc::MREMAP_MAYMOVE == 0 || is_fixed && is_apart && !target.is_empty();
    if is_sound && new_length > 0 && old == page_after(old) && is_mapped(old) {
        set_aside(pages(old, new_length).end..before.end, Loss::Unmap);
        if is_fixed {
            set_aside(target, Loss::Unmap);
        }
    }
    let mut new = FAILED;
    changes::remap(before.clone(), || {
        new = call();
        if new == FAILED {
            return before;
        }
        let after = pages(new, new_length);
        lose(if new == old { before.end..after.end } else { after.clone() });
        after
    });
    new
}

fn advise(start: usize, length: usize, advice: c_int, call: impl FnOnce() -> c_int) -> c_int {
    if !any_pinned() {
        return call();
    }
    let range = pages(start, length);
    match advice {
        libc::MADV_DONTNEED => set_aside(range, Loss::PurgeUnlocked),
        libc::MADV_DONTNEED_LOCKED | MADV_GUARD_INSTALL => set_aside(range, Loss::Purge),
        // The kernel may take such pages at any later time, but never pinned ones.
        libc::MADV_FREE if is_pinned(range.clone()) => return 0,
        libc::MADV_REMOVE => {
            let result = call();
            if result == 0 {
                lose(range);
            }
            return result;
        }
        _ => {}
    }
    call()
}

fn protect(start: usize, length: usize, rights: c_int, call: impl FnOnce() -> c_int) -> c_int {
    if !any_pinned() {
        return call();
    }
    let rights = ProtFlags::from_bits_retain(rights as u32);
    if changes::protect(pages(start, length), rights, || call() == 0) { 0 } else { -1 }
}

fn set_break<R>(new: usize, call: impl FnOnce() -> R) -> R {
    // 0 only asks where the break is.
    if any_pinned() && new != 0 {
        set_aside(page_after(new)..page_after(program_break()), Loss::Unmap);
    }
    call()
}

/// A segment can be several mappings, once `mprotect` has split it.
fn segment_at(start: usize) -> Option<Range<usize>> {
    let mut pieces = mappings().ok()?.into_iter().skip_while(|piece| piece.range.start != start);
    let first = pieces.next().filter(|first| first.is_system_v())?;
    let rest = pieces.take_while(|piece| {
        piece.inode == first.inode && piece.offset == piece.range.start - start
    });
    Some(start..rest.last().map_or(first.range.end, |last| last.range.end))
}

fn segment_size(id: c_int) -> usize {
    // SAFETY: the struct is plain data, which the call fills in.
    unsafe {
        let mut about: libc::shmid_ds = std::mem::zeroed();
        quietly(|| Some(libc::shmctl(id, libc::IPC_STAT, &mut about)));
        about.shm_segsz
    }
}

/// Defines a call. In its body, `$next` is the C library's function. Addresses are integers, which
/// Linux's calling conventions pass as they do pointers.
macro_rules! interpose {
    ($($name:ident)+: $definition:tt) => { $(interpose!(@ $name $definition);)+ };
    (@ $name:ident [($($argument:ident: $type:ty),*) -> $result:ty, |$next:ident| $body:expr]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            unsafe {
                let $next = next!($name: unsafe extern "C-unwind" fn($($type),*) -> $result, else !0);
                $body
            }
        }
    };
}

interpose! { munmap: [(start: usize, length: usize) -> c_int, |next| {
    unmap(start, length, || next(start, length))
}] }
interpose! { mmap mmap64: [(start: usize, length: usize, rights: c_int, flags: c_int, fd: c_int, offset: i64) -> usize, |next| {
    map(start, length, flags, |flags| next(start, length, rights, flags, fd, offset))
}] }
// It is variadic, as `open` is.
interpose! { mremap: [(old: usize, length: usize, new_length: usize, flags: c_int, wanted: usize) -> usize, |next| {
    let wanted = if flags & (libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP) != 0 { wanted } else { 0 };
    remap((old, length), (wanted, new_length), flags, || next(old, length, new_length, flags, wanted))
}] }
interpose! { madvise: [(start: usize, length: usize, advice: c_int) -> c_int, |next| {
    advise(start, length, advice, || next(start, length, advice))
}] }
interpose! { mprotect: [(start: usize, length: usize, rights: c_int) -> c_int, |next| {
    protect(start, length, rights, || next(start, length, rights))
}] }
// Each thread has its own rights under a key, so the pages count as closed.
interpose! { pkey_mprotect: [(start: usize, length: usize, rights: c_int, key: c_int) -> c_int, |next| {
    let sure = if key > 0 { libc::PROT_NONE } else { rights };
    protect(start, length, sure, || next(start, length, rights, key))
}] }
interpose! { brk: [(end: usize) -> c_int, |next| set_break(end, || next(end))] }
interpose! { sbrk: [(change: isize) -> usize, |next| match change {
    ..0 => set_break(program_break().saturating_add_signed(change), || next(change)),
    _ => next(change),
}] }
interpose! { shmdt: [(start: usize) -> c_int, |next| {
    if any_pinned() && let Some(segment) = quietly(|| segment_at(start)) {
        set_aside(segment, Loss::Unmap);
    }
    next(start)
}] }
interpose! { shmat: [(id: c_int, wanted: usize, flags: c_int) -> usize, |next| {
    let size = if any_pinned() { segment_size(id) } else { 0 };
    if flags & libc::SHM_REMAP != 0 {
        set_aside(pages(wanted, size), Loss::Unmap);
    }
    let start = next(id, wanted, flags);
    if start != FAILED {
        lose(pages(start, size));
    }
    start
}] }

// tcmalloc, and the hooks of UCX and Open MPI, make their calls this way.
#[cfg(target_arch = "x86_64")]
interpose! { syscall: [(number: i64, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize, |next| {
    let call = || next(number, a, b, c, d, e, f);
    match number {
        libc::SYS_munmap => unmap(a, b, call),
        libc::SYS_mmap => map(a, b, d as c_int, |flags| next(number, a, b, c, flags as usize, e, f)),
        libc::SYS_mremap => remap((a, b), (if d as c_int & libc::MREMAP_FIXED != 0 { e } else { 0 }, c), d as c_int, call),
        libc::SYS_madvise => advise(a, b, c as c_int, || call() as c_int) as usize,
        libc::SYS_mprotect => protect(a, b, c as c_int, || call() as c_int) as usize,
        libc::SYS_brk => set_break(a, call),
        libc::SYS_exit_group | libc::SYS_execve | libc::SYS_execveat => {
            crate::leaving::finish_sending();
            call()
        }
        _ => call(),
    }
}] }
