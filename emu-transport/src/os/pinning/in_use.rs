//! The transfers that are touching pinned pages at this moment.
//!
//! A transfer takes a slot and then reads its frames. A change marks its frames and then waits for
//! the slots. So either the transfer sees the mark, or the change waits for the transfer.
//!
//! That needs a memory barrier on each side. One for each packet would wait for the last packet's copy to
//! leave the store buffer. So a pipeline reserves a slot, which it takes with a plain store, and a change
//! has the kernel put a barrier in every running thread.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use rustix::thread::{MembarrierCommand, membarrier};

/// A prime, so that threads whose stacks are evenly spaced spread over all of them.
const SHARED: usize = 61;
const RESERVABLE: usize = 32;

/// The shared slots come first.
static SLOTS: [CachePadded<AtomicBool>; SHARED + RESERVABLE] =
    [const { CachePadded::new(AtomicBool::new(false)) }; _];
static IS_RESERVED: [AtomicBool; RESERVABLE] = [const { AtomicBool::new(false) }; _];
static HAS_MEMBARRIER: AtomicBool = AtomicBool::new(false);

/// Lets pipelines reserve slots. It takes milliseconds unless the process has only one thread.
pub fn register_membarrier() {
    HAS_MEMBARRIER.store(membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok(), Relaxed);
}

/// Where one party's transfers get their slots. By default that is among the shared ones.
#[derive(Default)]
pub(crate) struct SlotSource {
    reserved: Option<usize>,
}

impl SlotSource {
    /// Reserves a slot, if one can be had.
    pub fn reserved() -> Self {
        let is_ours = |&index: &usize| !IS_RESERVED[index].swap(true, SeqCst);
        Self {
            reserved: HAS_MEMBARRIER.load(Relaxed).then(|| (0..RESERVABLE).find(is_ours)).flatten(),
        }
    }

    /// The search for a shared slot starts from `hint`.
    #[inline]
    pub(super) fn take(&mut self, hint: usize) -> Slot {
        if let Some(slot) = self.reserved.and_then(|index| SLOTS.get(SHARED + index)) {
            debug_assert!(!slot.load(Relaxed), "a party has one transfer at a time");
            slot.store(true, Relaxed);
            compiler_fence(SeqCst);
            return Slot(slot);
        }
        let mut index = hint % SHARED;
        while SLOTS[index].swap(true, SeqCst) {
            index = (index + 1) % SHARED;
        }
        Slot(&SLOTS[index])
    }
}

impl Drop for SlotSource {
    fn drop(&mut self) {
        if let Some(index) = self.reserved {
            IS_RESERVED[index].store(false, SeqCst);
        }
    }
}

/// Its holder must not allocate, since a change may be waiting for it inside the allocator.
pub(super) struct Slot(&'static AtomicBool);

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// Returns once every access that had begun has ended.
pub(super) fn wait_for_transfers() {
    let any_reserved = IS_RESERVED.iter().any(|is_reserved| is_reserved.load(SeqCst));
    if any_reserved && membarrier(MembarrierCommand::PrivateExpedited).is_err() {
        // The program has since forbidden the call. No store stays in its buffer this long.
        crate::os::thread::sleep(Duration::from_millis(1));
    }
    for slot in &SLOTS {
        while slot.load(SeqCst) {
            std::thread::yield_now();
        }
    }
}

pub(super) fn clear() {
    for slot in SLOTS.iter().filter(|slot| slot.load(SeqCst)) {
        slot.store(false, Release);
    }
}
