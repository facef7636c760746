//! The pages of one region.

#![allow(unsafe_code, reason = "registered memory is known only by its address")]

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use emu_core::memory::Backing;
use rustix::io::Errno;
use smallvec::SmallVec;

use super::access::{Fault, Op};
use super::frames::{FRAME, Flags, Frame, Table};
use super::in_use::SlotSource;
use super::protected;
use crate::os::call_site::Site;
use crate::os::fork::NoFork;
use crate::os::signals::{self, Deferral};

/// How long a transfer waits for an `mremap`. Another library's hook may be inside that, and waiting for us.
const LONGEST_MOVE: Duration = Duration::from_secs(10);

/// Where a transfer found its pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reached {
    /// At the addresses that were registered.
    InPlace,
    /// Elsewhere: the registration is stale.
    Displaced,
}

/// Holds the pages of a range, while it lives.
pub struct Pin {
    /// The address at which the first frame was registered.
    start: usize,
    frames: SmallVec<[&'static Frame; 2]>,
    site: Option<Box<Site>>,
    is_reported: AtomicBool,
}

impl Pin {
    /// `site` is where the range is being registered. All of it must be mapped.
    pub fn new(range: Range<usize>, site: Option<Site>) -> io::Result<Arc<Self>> {
        signals::catch_faults();
        protected::prepare();
        let page = rustix::param::page_size();
        let start = range.start - range.start % page;
        let addresses = (start..range.end.next_multiple_of(page)).step_by(FRAME);
        let (site, is_reported) = (site.map(Box::new), AtomicBool::new(false));
        let mut pin = Self { start, frames: SmallVec::new(), site, is_reported };
        pin.frames.try_reserve_exact(addresses.len()).map_err(|_| Errno::NOMEM)?;
        {
            let (_no_fork, mut table) = (NoFork::new(), Table::lock());
            pin.frames.extend(addresses.clone().map_while(|address| table.pin(address)));
        }
        if pin.frames.len() < addresses.len() {
            return Err(Errno::NOMEM.into());
        }
        Ok(Arc::new(pin))
    }

    /// How a region names it. The pin must outlive that region's place in every table.
    pub fn backing(self: &Arc<Self>) -> Backing {
        Backing::Pinned(Arc::as_ptr(self).expose_provenance())
    }

    /// # Safety
    /// `handle` must be that of a region which is still registered.
    #[inline]
    pub(crate) unsafe fn of<'a>(handle: usize) -> &'a Self {
        // SAFETY: it came from `backing`, and the region keeps its pin.
        unsafe { &*std::ptr::with_exposed_provenance(handle) }
    }

    /// Where it was registered, if a check wants to know.
    pub(crate) fn site(&self) -> Option<Site> {
        self.site.as_deref().copied()
    }

    /// Returns true the first time.
    pub(crate) fn needs_report(&self) -> bool {
        !self.is_reported.swap(true, Relaxed)
    }

    /// The frames of some bytes, each with the address at which it was registered.
    #[inline]
    fn frames(&self, address: usize, length: usize) -> impl Iterator<Item = (usize, &Frame)> {
        let offset = address - self.start;
        let frames = &self.frames[offset / FRAME..(offset + length).div_ceil(FRAME)];
        (address - offset % FRAME..).step_by(FRAME).zip(frames.iter().copied())
    }

    /// Works on the pages that were registered at an address, wherever they are now.
    ///
    /// # Safety
    /// The region must allow the access.
    #[inline]
    pub(crate) unsafe fn access(
        &self,
        slots: &mut SlotSource,
        address: usize,
        op: Op<'_>,
    ) -> Result<Reached, Fault> {
        let deferral = Deferral::begin();
        let slot = slots.take(deferral.thread_hint());
        let is_plain = |(registered, frame): (usize, &Frame)| {
            let (now, flags) = frame.place();
            now == registered && (flags - Flags::FREED).is_empty()
        };
        // SAFETY: the region allows the access, and the slot keeps the pages where they are.
        unsafe {
            if self.frames(address, op.length()).all(is_plain) {
                return op.attempt_within(&deferral, address).map(|()| Reached::InPlace);
            }
            drop(slot);
            self.access_by_pages(slots, &deferral, address, op)
        }
    }

    /// # Safety
    /// As for [`Pin::access`].
    #[cold]
    unsafe fn access_by_pages(
        &self,
        slots: &mut SlotSource,
        deferral: &Deferral,
        address: usize,
        mut op: Op<'_>,
    ) -> Result<Reached, Fault> {
        let (length, began) = (op.length(), Instant::now());
        let any_is = |flag| self.frames(address, length).any(|(_, it)| it.place().1.contains(flag));
        let _slot = loop {
            let slot = slots.take(deferral.thread_hint());
            if any_is(Flags::LOST) || began.elapsed() > LONGEST_MOVE {
                return Err(Fault);
            } else if !any_is(Flags::MOVING) {
                break slot;
            }
            drop(slot);
            std::thread::yield_now();
        };
        let barred = if op.stores() { Flags::UNWRITABLE } else { Flags::UNREADABLE };
        let mut reached = Reached::InPlace;
        for (registered, frame) in self.frames(address, length) {
            let (now, flags) = frame.place();
            if now != registered {
                reached = Reached::Displaced;
            }
            let bytes = address.max(registered)..(address + length).min(registered + FRAME);
            let part = op.part(bytes.start - address..bytes.end - address);
            let at = now + (bytes.start - registered);
            // SAFETY: the region allows the access, and the slot keeps the page where it is.
            unsafe {
                match flags {
                    _ if flags.contains(Flags::LOST) => Err(Fault),
                    _ if flags.contains(barred) => protected::access(at, part),
                    _ => part.attempt_within(deferral, at),
                }
            }?;
        }
        Ok(reached)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let (_no_fork, mut table) = (NoFork::new(), Table::lock());
        for frame in &self.frames {
            table.release(frame);
        }
    }
}
