//! A first-in, first-out ring of cell indexes.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

use crate::ring::sync::{AtomicU64, Zeroed};

/// It has a slot for every cell of its pool, so it is never full.
pub(super) struct Order {
    /// Each holds an index under the lap, counted from 1, in which it was written.
    slots: Box<[AtomicU64]>,
    head: CachePadded<AtomicU64>,
    /// May lag one behind the last push. Whoever sees that moves it on.
    tail: CachePadded<AtomicU64>,
}

impl Order {
    pub fn new(capacity: u32) -> Option<Self> {
        let slots = AtomicU64::zeroed(capacity.next_power_of_two() as usize)?;
        Some(Self { slots, head: Default::default(), tail: Default::default() })
    }

    /// The slot of a position, and the lap that it has once that position is written.
    fn locate(&self, position: u64) -> (&AtomicU64, u32) {
        let size = self.slots.len();
        let lap = (position >> size.trailing_zeros()) as u32;
        (&self.slots[position as usize & (size - 1)], lap.wrapping_add(1))
    }

    pub fn push(&self, index: u32) {
        loop {
            let tail = self.tail.load(Acquire);
            let (slot, lap) = self.locate(tail);
            let (old, new) = (slot.load(Acquire), u64::from(lap) << 32 | u64::from(index));
            let vacant = (old >> 32) as u32 == lap.wrapping_sub(1);
            let pushed = vacant && slot.compare_exchange(old, new, AcqRel, Acquire).is_ok();
            // The position is now written, by us or by another.
            let _ = self.tail.compare_exchange(tail, tail + 1, AcqRel, Relaxed);
            if pushed {
                return;
            }
        }
    }

    pub fn pop(&self) -> Option<u32> {
        loop {
            let head = self.head.load(Acquire);
            let (slot, lap) = self.locate(head);
            let value = slot.load(Acquire);
            if (value >> 32) as u32 == lap.wrapping_sub(1) {
                return None;
            }
            // If the slot is from a later lap, the head has moved and this fails.
            if self.head.compare_exchange_weak(head, head + 1, AcqRel, Relaxed).is_ok() {
                return Some(value as u32);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.tail.load(Relaxed).saturating_sub(self.head.load(Relaxed)) as usize
    }
}
