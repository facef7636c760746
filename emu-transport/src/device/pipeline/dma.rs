//! A pipeline's access to its regions.

#![allow(unsafe_code, reason = "registered memory is known only by its address")]

use emu_core::memory::{Backing, KeyError, RegionTable, Span};
use emu_core::nic::{Atomic, Memory};
use emu_core::types::{Lkey, Time};

use super::chaos::DelayedStores;
use crate::os::pinning::access::{Fault, Op};
use crate::os::pinning::{Pin, Reached, SlotSource, check_mapped};

/// Whoever puts a region in the table keeps its memory valid until it is taken out.
pub(super) struct Dma {
    pub regions: RegionTable,
    /// The regions that have been used with their pages displaced, and not yet reported.
    pub stale: Vec<Lkey>,
    /// It is there under chaos.
    delayed: Option<Box<DelayedStores>>,
    slots: SlotSource,
}

impl Dma {
    pub fn new(regions: RegionTable, delayed: Option<Box<DelayedStores>>) -> Self {
        Self { regions, stale: Vec::new(), delayed, slots: SlotSource::reserved() }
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
        if self.delayed.is_some() {
            self.land_delayed_stores();
        }
    }

    #[cold]
    fn land_delayed_stores(&mut self) {
        if let Some(delayed) = &mut self.delayed {
            for (span, bytes) in delayed.take() {
                // SAFETY: its region is still in the table. The memory was there when the store was accepted.
                let _ =
                    unsafe { reach(&mut self.slots, &span, Op::Write(&bytes[..span.length()])) };
            }
        }
    }

    #[inline]
    fn access(&mut self, span: &Span, op: Op<'_>) -> Result<(), KeyError> {
        // SAFETY: the span comes from the table, which has checked the rights. So its region is there.
        unsafe {
            if reach(&mut self.slots, span, op)? == Reached::Displaced
                && let Backing::Pinned(pin) = span.backing()
                && Pin::of(pin).needs_report()
            {
                self.stale.push(span.lkey());
            }
        }
        Ok(())
    }
}

/// Works on the bytes at the start of a span. On demand, this faults them in.
///
/// # Safety
/// The span's region must still be registered, and allow the access.
#[inline(always)]
unsafe fn reach(slots: &mut SlotSource, span: &Span, op: Op<'_>) -> Result<Reached, KeyError> {
    assert!(op.length() <= span.length());
    let address = span.address();
    // SAFETY: the region is still registered, and the access stays within the span.
    let done = unsafe {
        match (span.backing(), op) {
            (Backing::Pinned(pin), op) => {
                return Pin::of(pin)
                    .access(slots, address, op)
                    .map_err(|_| KeyError::Stale(span.lkey().0));
            }
            (Backing::Owned, op) => op.at(address),
            (Backing::OnDemand, op) => check_mapped(address, op.length(), op.stores())
                .map_or(Err(Fault), |()| op.attempt(address)),
            (Backing::Null, Op::Read(into)) => {
                into.fill(0);
                Ok(())
            }
            (Backing::Null, Op::Write(_)) => Ok(()),
            (Backing::Null, _) => Err(Fault),
        }
    };
    done.map(|()| Reached::InPlace).map_err(|_| KeyError::Fault(address as u64))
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
        // SAFETY: the region is still registered, and any region may be read.
        unsafe { reach(&mut SlotSource::default(), &piece, Op::Read(bytes)) }?;
        crc.update(bytes);
    }
    Ok(())
}

impl Memory for Dma {
    fn regions(&self) -> &RegionTable {
        &self.regions
    }

    #[inline]
    fn read(&mut self, from: Span, into: &mut [u8]) -> Result<(), KeyError> {
        self.land_stores();
        let length = from.length().min(into.len());
        self.access(&from, Op::Read(&mut into[..length]))
    }

    #[inline]
    fn write(&mut self, to: Span, from: &[u8]) -> Result<(), KeyError> {
        let from = &from[..to.length()];
        let is_delayed = match &mut self.delayed {
            Some(delayed) if to.is_relaxed() => delayed.draw(),
            _ => {
                self.land_stores();
                false
            }
        };
        if is_delayed && !from.is_empty() {
            // Reading the last byte finds memory that has gone, while the request can still fail.
            self.access(&to.part(from.len() - 1, 1), Op::Read(&mut [0]))?;
            if let Some(delayed) = &mut self.delayed {
                delayed.push(to, from);
            }
            return Ok(());
        }
        self.access(&to, Op::Write(from))
    }

    fn persist(&mut self, span: Span) -> Result<(), KeyError> {
        self.land_stores();
        self.access(&span, Op::Persist(span.length()))
    }

    fn atomic(&mut self, at: Span, atomic: Atomic) -> Result<u64, KeyError> {
        self.land_stores();
        // An iova can be aligned where the address behind it is not.
        if !at.address().is_multiple_of(8) || at.length() != 8 {
            return Err(KeyError::Fault(at.address() as u64));
        }
        let mut original = 0;
        self.access(&at, Op::Atomic(atomic, &mut original))?;
        Ok(original)
    }
}
