//! All access to the program's memory.

#![allow(unsafe_code, reason = "registered memory is known only by its address")]

use std::io;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use emu_core::memory::{Backing, KeyError, RegionTable, Span};
use emu_core::nic::{Atomic, Memory};
use emu_core::types::Time;

use super::relaxed::DelayedStores;
use crate::pinning::guard::attempt;
use crate::pinning::has_hole;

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
    /// It is there under chaos.
    delayed: Option<Box<DelayedStores>>,
}

impl Dma {
    pub fn new(regions: RegionTable, delayed: Option<Box<DelayedStores>>) -> Self {
        Self { regions, delayed }
    }

    /// Lands the delayed stores if their time has come, and otherwise returns that time.
    #[inline]
    pub fn delays_stores_until(&mut self, now: Time) -> Option<Time> {
        let due = self.delayed.as_mut()?.due(now).filter(|&due| due > now);
        if due.is_none() {
            self.land_stores();
        }
        due
    }

    /// Lands the delayed stores now. This must precede the removal of a region.
    #[inline]
    pub fn land_stores(&mut self) {
        if let Some(delayed) = &mut self.delayed {
            for (span, bytes) in delayed.take() {
                // The memory was there when the store was accepted.
                let _ = store(&span, &bytes);
            }
        }
    }
}

/// Runs `work` on the first byte of a span, unless its memory has gone. Returns false if there is
/// nothing behind it. On demand, this faults it in.
#[inline]
fn reach(span: &Span, writes: bool, mut work: impl FnMut(*mut u8)) -> Result<bool, KeyError> {
    let range = span.address()..span.address() + span.length();
    let start = with_exposed_provenance_mut(range.start);
    match span.backing() {
        Backing::Null => return Ok(false),
        Backing::Owned => work(start),
        Backing::Lent(watch) => {
            if has_hole(watch, range.clone()) || !attempt(range, writes, || work(start)) {
                return Err(KeyError::Stale(span.lkey().0));
            }
        }
        Backing::OnDemand => {
            if check_mapped(range.start, range.len(), writes).is_err()
                || !attempt(range, writes, || work(start))
            {
                return Err(KeyError::Fault(span.address() as u64));
            }
        }
    }
    Ok(true)
}

/// A checksum of the bytes of a span, on from `crc`.
///
/// # Safety
/// Its region must still be registered.
pub(crate) unsafe fn checksum(span: &Span, crc: &mut crc32fast::Hasher) -> Result<(), KeyError> {
    let mut buffer = [0; 4096];
    for offset in (0..span.length()).step_by(buffer.len()) {
        let piece = span.part(offset, buffer.len());
        let bytes = &mut buffer[..piece.length()];
        // SAFETY: the piece lies in a registered region, and `bytes` is as long.
        reach(&piece, false, |start| unsafe { copy(start, bytes.as_mut_ptr(), bytes.len()) })?;
        crc.update(bytes);
    }
    Ok(())
}

#[inline]
fn store(to: &Span, from: &[u8]) -> Result<(), KeyError> {
    let from = &from[..to.length()];
    let Some((&last, rest)) = from.split_last() else { return Ok(()) };
    // Programs spin on the last byte, or on the last word, and then read the rest.
    // SAFETY: the span lies in a region that is registered for writing, and `from` is ours.
    reach(to, true, |start| unsafe {
        match from.split_last_chunk::<8>() {
            Some((head, word)) if (start.addr() + head.len()).is_multiple_of(8) => {
                copy(head.as_ptr(), start, head.len());
                AtomicU64::from_ptr(start.add(head.len()).cast())
                    .store(u64::from_ne_bytes(*word), Release);
            }
            _ => {
                copy(rest.as_ptr(), start, rest.len());
                AtomicU8::from_ptr(start.add(rest.len())).store(last, Release);
            }
        }
    })?;
    // Nor may the next packet's bytes overtake these.
    fence(Release);
    Ok(())
}

fn probe(span: &Span) -> bool {
    let (last, mut byte) = (span.part(span.length().saturating_sub(1), 1), [0]);
    // SAFETY: the span lies in a registered region, and is no longer than `byte`.
    reach(&last, false, |start| unsafe { copy(start, byte.as_mut_ptr(), last.length()) }).is_ok()
}

impl Memory for Dma {
    fn regions(&self) -> &RegionTable {
        &self.regions
    }

    #[inline]
    fn read(&mut self, from: Span, into: &mut [u8]) -> Result<(), KeyError> {
        self.land_stores();
        let length = from.length().min(into.len());
        // SAFETY: the span lies in a registered region, and `into` is a buffer of our own.
        if !reach(&from, false, |start| unsafe { copy(start, into.as_mut_ptr(), length) })? {
            into.fill(0);
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, to: Span, from: &[u8]) -> Result<(), KeyError> {
        match &mut self.delayed {
            Some(delayed) if to.is_relaxed() => {
                // Reading the last byte finds memory that has gone, while the request can still fail.
                if delayed.draw() && probe(&to) {
                    delayed.push(to, from);
                    return Ok(());
                }
            }
            _ => self.land_stores(),
        }
        store(&to, from)
    }

    fn persist(&mut self, span: Span) -> Result<(), KeyError> {
        self.land_stores();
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
        self.land_stores();
        // An iova can be aligned where the address behind it is not.
        let (fits, mut original) = (at.address().is_multiple_of(8) && at.length() == 8, 0);
        let change = |start: *mut u8| {
            // SAFETY: the span is an aligned word in a region that is registered for writing.
            let word = unsafe { AtomicU64::from_ptr(start.cast()) };
            original = match atomic {
                Atomic::Add(amount) => word.fetch_add(amount, SeqCst),
                Atomic::Store(value) => word.swap(value, SeqCst),
                Atomic::Swap { compare, swap } => word
                    .compare_exchange(compare, swap, SeqCst, SeqCst)
                    .unwrap_or_else(|found| found),
            };
        };
        let done = fits && reach(&at, true, change)?;
        done.then_some(original).ok_or(KeyError::Fault(at.address() as u64))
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
