//! A flag in memory that other processes write.

use std::sync::atomic::{AtomicU8, Ordering};

/// Unlike an `AtomicBool`, it is valid whatever byte another process stores there.
#[repr(transparent)]
pub(crate) struct SharedFlag(AtomicU8);

impl SharedFlag {
    #[inline]
    pub fn load(&self, order: Ordering) -> bool {
        self.0.load(order) != 0
    }

    #[inline]
    pub fn store(&self, value: bool, order: Ordering) {
        self.0.store(value.into(), order);
    }

    pub fn swap(&self, value: bool, order: Ordering) -> bool {
        self.0.swap(value.into(), order) != 0
    }
}
