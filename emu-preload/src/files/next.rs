//! Finding the C library's own definition of a function that we stand in front of.

/// The next definition of `$name`, as a function of this type. If there is none, the caller
/// returns `$failure`.
macro_rules! next {
    ($name:ident: $type:ty, else $failure:expr) => {{
        use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
        static NEXT: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());
        if NEXT.load(Relaxed).is_null() {
            NEXT.store(
                libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()),
                Relaxed,
            );
        }
        match std::mem::transmute::<*mut std::ffi::c_void, Option<$type>>(NEXT.load(Relaxed)) {
            Some(next) => next,
            None => {
                $crate::errno::set(libc::ENOSYS);
                return $failure;
            }
        }
    }};
}

pub(crate) use next;
