//! The C library's `errno`.

use std::ffi::c_int;

/// Sets the calling thread's `errno`.
pub fn set(code: c_int) {
    // SAFETY: the C library gives each thread a location that is valid for its whole life.
    unsafe { *libc::__errno_location() = code }
}
