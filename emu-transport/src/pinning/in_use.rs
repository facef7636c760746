//! The transfers that are touching pinned pages at this moment.
//!
//! A transfer takes a slot and then reads its frames. A change marks its frames and then waits for
//! the slots. So either the transfer sees the mark, or the change waits for the transfer.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Release, SeqCst};

use crossbeam_utils::CachePadded;

/// A prime, so that threads whose stacks are evenly spaced spread over all of them.
const COUNT: usize = 61;

static SLOTS: [CachePadded<AtomicBool>; COUNT] =
    [const { CachePadded::new(AtomicBool::new(false)) }; _];

/// Its holder must not allocate, since a change may be waiting for it inside the allocator.
pub(super) struct Slot(&'static AtomicBool);

impl Slot {
    /// The search starts from `hint`.
    #[inline]
    pub fn take(hint: usize) -> Self {
        let mut index = hint % COUNT;
        while SLOTS[index].swap(true, SeqCst) {
            index = (index + 1) % COUNT;
        }
        Self(&SLOTS[index])
    }
}

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// Returns once every access that had begun has ended.
pub(super) fn wait_for_transfers() {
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
