//! `real.rs` on loom, for the models. A unit test can use these only inside one.

use std::sync::atomic::Ordering::{Acquire, Release};

pub(crate) use loom::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence,
};
pub(crate) use loom::thread::yield_now;

pub(crate) trait Zeroed: Default {
    fn zeroed(count: usize) -> Option<Box<[Self]>> {
        Some(std::iter::repeat_with(Self::default).take(count).collect())
    }
}

impl Zeroed for AtomicU32 {}
impl Zeroed for AtomicU64 {}

/// Loom has none. The flag shows it the ordering that the standard one promises.
pub(crate) struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    is_set: AtomicBool,
}

impl<T> OnceLock<T> {
    pub fn new() -> Self {
        Self { value: std::sync::OnceLock::new(), is_set: AtomicBool::new(false) }
    }

    pub fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| self.value.get())?
    }

    pub fn set(&self, value: T) -> Result<(), T> {
        self.value.set(value).map(|()| self.is_set.store(true, Release))
    }
}
