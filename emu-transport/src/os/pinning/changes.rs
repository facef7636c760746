//! What the C library's wrappers tell of changes to the address space. Ranges are whole pages.
//!
//! A change is announced before its call wherever that can be done: afterwards, another thread may
//! have the addresses and be registering them. No lock is held across the call, since UCX, MPI and
//! libfabric hook these calls too, and take locks of their own there. Nothing here allocates.

#![allow(unsafe_code, reason = "it moves the program's pages")]

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use rustix::io::Errno;
use rustix::mm::{self, MapFlags, MremapFlags, MsyncFlags, ProtFlags};

use super::frames::{self, FRAME, Flags, FrameList, Table};
use super::in_use::wait_for_transfers;
use super::protected::Alias;
use crate::os::signals::Deferral;

/// Linux allows a process 65,530 mappings by default, and the program needs its share.
const MOST_MAPPINGS_ASIDE: usize = 16_384;

/// Whether the process has any pinned page.
#[inline]
pub fn any_pinned() -> bool {
    frames::exist()
}

/// Whether a range touches a pinned page.
#[inline]
pub fn is_pinned(range: Range<usize>) -> bool {
    frames::exist() && frames::within(range).next().is_some()
}

/// What a call is about to do to its pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// Unmap them, or map others in their place.
    Unmap,
    /// Drop those that are private, as `MADV_DONTNEED_LOCKED` does.
    Purge,
    /// The same, but fail if they are locked, as `MADV_DONTNEED` does.
    PurgeUnlocked,
}

/// Moves the pinned pages in a range aside, so that their regions keep them. The addresses stay mapped.
pub fn set_aside(range: Range<usize>, loss: Loss) {
    if !is_pinned(range.clone()) {
        return;
    }
    let end = if loss == Loss::PurgeUnlocked { first_locked(&range) } else { range.end };
    let (mut table, mut from) = (Table::lock(), range.start);
    while let Some(run) = frames::first_run(from..end) {
        from = run.end;
        frames::within(run.clone()).for_each(|(_, frame)| frame.set(Flags::MOVING));
        wait_for_transfers();
        move_aside(&mut table, run, &range, loss);
    }
}

/// The first page of a range that `mlock` holds, or else its end.
fn first_locked(range: &Range<usize>) -> usize {
    let page = rustix::param::page_size();
    let middle = range.start + range.len() / page / 2 * page;
    match is_locked(range) {
        false => range.end,
        true if range.len() <= page => range.start,
        true if is_locked(&(range.start..middle)) => first_locked(&(range.start..middle)),
        true => first_locked(&(middle..range.end)),
    }
}

fn is_locked(range: &Range<usize>) -> bool {
    let start = with_exposed_provenance_mut(range.start);
    // SAFETY: on Linux this flag only tests for locked pages.
    unsafe { mm::msync(start, range.len(), MsyncFlags::INVALIDATE) == Err(Errno::BUSY) }
}

fn move_aside(table: &mut Table, run: Range<usize>, doomed: &Range<usize>, loss: Loss) {
    let page = rustix::param::page_size();
    let has_room = table.mappings_aside() < MOST_MAPPINGS_ASIDE;
    let moved = if has_room { move_and_keep_mapped(&run) } else { Err(Errno::NOMEM) };
    // The kernel moves pages of one mapping at a time.
    if moved == Err(Errno::FAULT) && run.len() > page {
        let middle = run.start + run.len() / page / 2 * page;
        move_aside(table, run.start..middle, doomed, loss);
        return move_aside(table, middle..run.end, doomed, loss);
    }
    let stays = loss != Loss::Unmap && Alias::of(run.start).is_some();
    // A child's copy of private pages is no region's.
    let is_copy = frames::within(run.clone()).all(|(_, frame)| frame.is_inherited())
        && Alias::of(run.start).is_none();
    // The kernel may have picked a hole in the very range that is to go.
    let is_clear = |to: usize| to >= doomed.end || to + run.len() <= doomed.start;
    let move_on = |to| move_clear_of(to..to + run.len(), doomed).unwrap_or(to);
    match moved.map(|to| if is_clear(to) { to } else { move_on(to) }) {
        Ok(to) if !stays && !is_copy && is_clear(to) => {
            for (address, frame) in frames::within(run.clone()) {
                let mut flags = (frame.place().1 - Flags::MOVING - Flags::FREED) | Flags::ASIDE;
                flags.set(Flags::FIRST_ASIDE, address == run.start);
                table.remove(address);
                table.insert(frame, to + (address - run.start), flags);
            }
            return;
        }
        // SAFETY: the mapping was made just now, and nothing knows of it.
        Ok(to) => _ = unsafe { mm::munmap(with_exposed_provenance_mut(to), run.len()) },
        Err(_) => {}
    }
    if stays {
        frames::within(run).for_each(|(_, frame)| frame.clear(Flags::MOVING));
    } else {
        table.lose(run);
    }
}

/// Moves a mapping of ours out of a range that is not wholly unmapped.
fn move_clear_of(ours: Range<usize>, range: &Range<usize>) -> Result<usize, Errno> {
    let (length, at) = (ours.len(), with_exposed_provenance_mut);
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: both mappings are ours, and nothing knows of them.
    unsafe {
        // One end of so much free room lies outside the range.
        let room = mm::mmap_anonymous(at(0), range.len() + length, ProtFlags::empty(), flags)?;
        let room = room.expose_provenance();
        let (to, rest) =
            if room < range.start { (room, room + length) } else { (room + range.len(), room) };
        let _ = mm::munmap(at(rest), range.len());
        mm::mremap_fixed(at(ours.start), length, length, MremapFlags::MAYMOVE, at(to)).map(|_| to)
    }
}

/// Moves pages to a new mapping, and leaves the old one empty. A hole there could be given to
/// another thread before the program's own call. This needs Linux 5.7, or 5.13 for a file's pages.
fn move_and_keep_mapped(run: &Range<usize>) -> Result<usize, Errno> {
    let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP) as usize;
    let result: isize;
    // SAFETY: the program is giving these pages up. rustix would leave the last argument unset, and
    // the C library's `syscall` is one of the calls that come here.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") libc::SYS_mremap as isize => result,
            in("rdi") run.start, in("rsi") run.len(), in("rdx") run.len(), in("r10") flags, in("r8") 0usize,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    // SAFETY: the program is giving these pages up.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        result =
            match libc::syscall(libc::SYS_mremap, run.start, run.len(), run.len(), flags, 0usize) {
                -1 => -(*libc::__errno_location() as isize),
                address => address as isize,
            };
    }
    usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result as i32))
}

/// Says that the pinned pages in a range are going or gone, and cannot be kept.
pub fn lose(range: Range<usize>) {
    if is_pinned(range.clone()) {
        let mut table = Table::lock();
        table.lose(range);
        wait_for_transfers();
    }
}

/// Says that the program is freeing a block, and returns whether that touches a pinned page.
#[inline]
pub fn freeing(block: Range<usize>) -> bool {
    frames::within(block).inspect(|(_, frame)| frame.set(Flags::FREED)).count() > 0
}

/// As [`lose`], for the pages of freed blocks for which `is_gone` holds.
pub fn lose_freed(range: Range<usize>, is_gone: impl Fn(usize) -> bool) {
    if is_pinned(range.clone()) {
        let mut table = Table::lock();
        for (address, frame) in frames::within(range) {
            if frame.place().1.contains(Flags::FREED) && is_gone(address) {
                table.lose(address..address + FRAME);
            }
        }
    }
}

/// Makes a call that gives a range these rights, and returns whether it succeeded.
pub fn protect(range: Range<usize>, rights: ProtFlags, call: impl FnOnce() -> bool) -> bool {
    if !is_pinned(range.clone()) {
        return call();
    }
    let mut barred = Flags::empty();
    barred.set(Flags::UNREADABLE, !rights.contains(ProtFlags::READ));
    barred.set(Flags::UNWRITABLE, !rights.contains(ProtFlags::WRITE));
    {
        let _table = Table::lock();
        frames::within(range.clone()).for_each(|(_, frame)| frame.set(barred));
        wait_for_transfers();
    }
    let succeeded = call();
    if succeeded {
        let (_table, allowed) = (Table::lock(), (Flags::UNREADABLE | Flags::UNWRITABLE) - barred);
        frames::within(range).for_each(|(_, frame)| frame.clear(allowed));
    }
    succeeded
}

/// Makes a call that may move a range to other addresses, where the program still has its pages.
/// The call returns where they are afterwards. Those that no longer fit there are lost.
pub fn remap(range: Range<usize>, call: impl FnOnce() -> Range<usize>) {
    if !is_pinned(range.clone()) {
        call();
        return;
    }
    let (_deferral, moving) = (Deferral::begin(), FrameList::new());
    {
        let mut table = Table::lock();
        for (address, frame) in frames::within(range.clone()) {
            frame.set(Flags::MOVING);
            table.hold(frame);
            table.remove(address);
            moving.push(frame);
        }
        wait_for_transfers();
    }
    let after = call();
    let mut table = Table::lock();
    while let Some(frame) = moving.pop() {
        let (before, flags) = frame.place();
        let address = after.start + (before - range.start);
        // Another thread may have registered a page that has stayed.
        if address < after.end && (address != before || !is_pinned(address..address + 1)) {
            table.insert(frame, address, flags - Flags::MOVING);
        } else {
            frame.set_place(0, Flags::LOST);
        }
        table.release(frame);
    }
}
