//! What the lock-free code synchronises with. Unit tests get `model.rs` in its place.

use std::alloc::{Layout, alloc_zeroed};
use std::ptr::NonNull;
pub(crate) use std::sync::OnceLock;
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence,
};
pub(crate) use std::thread::yield_now;

/// An atomic integer.
pub(crate) trait Zeroed: Sized {
    /// Zeros, whose memory is not touched until they are used. There are none if it cannot be had.
    fn zeroed(count: usize) -> Option<Box<[Self]>>;
}

macro_rules! zeroed {
    ($($atomic:ty),*) => {$(
        #[allow(unsafe_code, reason = "only zeroed memory can be had without touching it")]
        impl Zeroed for $atomic {
            fn zeroed(count: usize) -> Option<Box<[Self]>> {
                if count == 0 {
                    return Some(Box::default());
                }
                let layout = Layout::array::<Self>(count).ok()?;
                // SAFETY: the size is not zero, the layout is the box's, and zero is a valid atomic integer.
                unsafe {
                    let start = NonNull::new(alloc_zeroed(layout))?.cast();
                    Some(Box::from_raw(NonNull::slice_from_raw_parts(start, count).as_ptr()))
                }
            }
        }
    )*};
}

zeroed!(AtomicU32, AtomicU64);
