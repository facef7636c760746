//! Cells that threads take and give back. Memory is touched only when a cell is first needed.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::Storage;
use crate::ring::sync::{AtomicU32, AtomicU64, Zeroed};

pub(super) struct Pool<T> {
    cells: Storage<T>,
    /// For a free cell, the next free one plus 1. A cell's owner may use its link as it likes.
    links: Box<[AtomicU32]>,
    /// The cells below this have been initialised.
    used: AtomicU32,
    /// The top free cell plus 1, under a count of changes that exposes a stale view of the stack.
    free: AtomicU64,
}

// SAFETY: a cell has one owner at a time, and changes owner through release and acquire.
unsafe impl<T: Send> Sync for Pool<T> {}

const fn restack(old: u64, top: u32) -> u64 {
    (old >> 32).wrapping_add(1) << 32 | top as u64
}

impl<T> Pool<T> {
    pub fn new(cells: Storage<T>) -> Option<Self> {
        Some(Self {
            links: AtomicU32::zeroed(cells.len())?,
            cells,
            used: AtomicU32::new(0),
            free: AtomicU64::new(0),
        })
    }

    /// Makes the caller the owner of a cell, which holds a valid value.
    pub fn take(&self) -> Option<u32>
    where
        T: Default,
    {
        self.take_free().or_else(|| {
            let next = |used| ((used as usize) < self.cells.len()).then_some(used + 1);
            let Ok(index) = self.used.fetch_update(Relaxed, Relaxed, next) else {
                return self.take_free();
            };
            // SAFETY: no one else has ever had this index.
            unsafe { self.cell(index).write(T::default()) };
            Some(index)
        })
    }

    fn take_free(&self) -> Option<u32> {
        let pop = |free: u64| Some(restack(free, self.link((free as u32).checked_sub(1)?)));
        self.free.fetch_update(AcqRel, Acquire, pop).ok().map(|free| free as u32 - 1)
    }

    /// Ends the caller's ownership of a cell.
    pub fn give_back(&self, index: u32) {
        let _ = self.free.fetch_update(AcqRel, Acquire, |free| {
            self.set_link(index, free as u32);
            Some(restack(free, index + 1))
        });
    }

    pub fn cell(&self, index: u32) -> *mut T {
        self.cells.cell(index as usize)
    }

    pub fn link(&self, index: u32) -> u32 {
        self.links[index as usize].load(Relaxed)
    }

    pub fn set_link(&self, index: u32, link: u32) {
        self.links[index as usize].store(link, Relaxed);
    }
}

impl<T> Drop for Pool<T> {
    fn drop(&mut self) {
        for index in 0..self.used.load(Relaxed) {
            // SAFETY: these cells were initialised, and no owner outlives the pool.
            unsafe { self.cell(index).drop_in_place() }
        }
    }
}
