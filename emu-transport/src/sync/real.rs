//! What the lock-free code synchronises with. Unit tests get `model.rs` in its place.

pub(crate) use std::sync::OnceLock;
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence,
};
pub(crate) use std::thread::yield_now;

/// An atomic integer.
pub(crate) trait Zeroed: Sized {
    /// Zeros, whose memory is not touched until they are used.
    fn zeroed(count: usize) -> Box<[Self]>;
}

macro_rules! zeroed {
    ($($atomic:ty),*) => {$(
        #[allow(unsafe_code, reason = "only zeroed memory can be had without touching it")]
        impl Zeroed for $atomic {
            fn zeroed(count: usize) -> Box<[Self]> {
                // SAFETY: zero is a valid atomic integer.
                unsafe { Box::new_zeroed_slice(count).assume_init() }
            }
        }
    )*};
}

zeroed!(AtomicU32, AtomicU64);
