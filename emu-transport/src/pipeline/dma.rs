//! All access to the program's memory.

#![allow(unsafe_code, reason = "registered memory is known only by its address")]

use std::io;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use emu_core::memory::{Backing, KeyError, RegionTable, Span};
use emu_core::nic::{Atomic, Memory};

/// Copies bytes that another thread or a peer may be changing. That makes the bytes arbitrary, as
/// on hardware. The compiler may assume that its own copies never race, so this is not one of them.
///
/// # Safety
/// `from` must be readable and `to` writable, for `length` bytes.
pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    let opaque: unsafe extern "C" fn(_, _, _) -> _ = std::hint::black_box(libc::memmove as _);
    // SAFETY: the caller vouches for both ranges.
    unsafe { opaque(to.cast(), from.cast(), length) };
}

/// Whoever puts a region in the table vouches for its memory until it is taken out.
pub(super) struct Dma {
    pub regions: RegionTable,
}

/// Whether there is memory to touch. On demand, this faults it in.
#[inline]
fn reach(span: &Span, writable: bool) -> Result<bool, KeyError> {
    match span.backing() {
        Backing::Mapped => Ok(true),
        Backing::Null => Ok(false),
        Backing::OnDemand => check_mapped(span.address(), span.length(), writable)
            .map(|()| true)
            .map_err(|_| KeyError::Fault(span.address() as u64)),
    }
}

impl Memory for Dma {
    fn regions(&self) -> &RegionTable {
        &self.regions
    }

    fn read(&mut self, from: Span, into: &mut [u8]) -> Result<(), KeyError> {
        if !reach(&from, false)? {
            into.fill(0);
            return Ok(());
        }
        let length = from.length().min(into.len());
        // SAFETY: the span lies in a registered region, and `into` is a buffer of our own.
        unsafe { copy(with_exposed_provenance_mut(from.address()), into.as_mut_ptr(), length) };
        Ok(())
    }

    fn write(&mut self, to: Span, from: &[u8]) -> Result<(), KeyError> {
        let Some((&last, rest)) = from[..to.length()].split_last() else { return Ok(()) };
        if !reach(&to, true)? {
            return Ok(());
        }
        let start = with_exposed_provenance_mut::<u8>(to.address());
        // Programs spin on the last byte, or on the last word, and then read the rest.
        // SAFETY: the span lies in a region that is registered for writing, and `from` is ours.
        unsafe {
            match from.split_last_chunk::<8>() {
                Some((head, word)) if (to.address() + head.len()).is_multiple_of(8) => {
                    copy(head.as_ptr(), start, head.len());
                    AtomicU64::from_ptr(start.add(head.len()).cast())
                        .store(u64::from_ne_bytes(*word), Release);
                }
                _ => {
                    copy(rest.as_ptr(), start, rest.len());
                    AtomicU8::from_ptr(start.add(rest.len())).store(last, Release);
                }
            }
        }
        // Nor may the next packet's bytes overtake these.
        fence(Release);
        Ok(())
    }

    fn persist(&mut self, span: Span) -> Result<(), KeyError> {
        let before = span.address() % rustix::param::page_size();
        let (start, length) = (
            with_exposed_provenance_mut(span.address() - before),
            span.length().saturating_add(before),
        );
        // SAFETY: it does not change what the memory holds, and the kernel checks the range.
        unsafe { rustix::mm::msync(start, length, rustix::mm::MsyncFlags::SYNC) }
            .map_err(|_| KeyError::Fault(span.address() as u64))
    }

    fn atomic(&mut self, at: Span, atomic: Atomic) -> Result<u64, KeyError> {
        // An iova can be aligned where the address behind it is not.
        if !at.address().is_multiple_of(8) || at.length() != 8 || !reach(&at, true)? {
            return Err(KeyError::Fault(at.address() as u64));
        }
        // SAFETY: the span is an aligned word in a region that is registered for writing.
        let word = unsafe { AtomicU64::from_ptr(with_exposed_provenance_mut(at.address())) };
        Ok(match atomic {
            Atomic::Add(amount) => word.fetch_add(amount, SeqCst),
            Atomic::Store(value) => word.swap(value, SeqCst),
            Atomic::Swap { compare, swap } => {
                word.compare_exchange(compare, swap, SeqCst, SeqCst).unwrap_or_else(|found| found)
            }
        })
    }
}

/// Faults a range in, as pinning it would, and so finds whether it is mapped with these rights.
pub fn check_mapped(address: usize, length: usize, writable: bool) -> io::Result<()> {
    use rustix::io::Errno;
    use rustix::mm::{Advice, MsyncFlags, madvise, msync};

    let page = rustix::param::page_size();
    let (start, length) =
        (address - address % page, length.checked_add(address % page).ok_or(Errno::INVAL)?);
    let start = with_exposed_provenance_mut(start);
    let advice = if writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: neither call changes what the memory holds, and the kernel checks the range.
    let checked = unsafe {
        match madvise(start, 0, advice) {
            Ok(()) => madvise(start, length, advice),
            // Linux before 5.14 can only tell us whether the range is mapped.
            Err(_) => msync(start, length, MsyncFlags::ASYNC),
        }
    };
    checked.map_err(|_| Errno::FAULT.into())
}
