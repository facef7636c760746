//! `glob`, which reads directories by calls that we cannot stand in front of, unless it is given others.

use std::ffi::{c_char, c_int, c_void};

use super::is_ours;
use crate::next::next;

/// glibc's `glob_t`.
#[repr(C)]
struct Matches {
    count: usize,
    paths: *mut *mut c_char,
    reserved: usize,
    flags: c_int,
    /// `closedir`, `readdir`, `opendir`, `lstat` and `stat`, for `GLOB_ALTDIRFUNC`.
    functions: [*const (); 5],
}

const _: () = assert!(size_of::<Matches>() == size_of::<libc::glob_t>());

macro_rules! interpose {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            pattern: *const c_char, flags: c_int, on_error: *mut c_void, matches: *mut Matches,
        ) -> c_int {
            type Function = unsafe extern "C-unwind" fn(*const c_char, c_int, *mut c_void, *mut Matches) -> c_int;
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            unsafe {
                let next = next!($name: Function, else libc::GLOB_ABORTED);
                if flags & libc::GLOB_ALTDIRFUNC != 0 || matches.is_null() || !is_ours(pattern) {
                    return next(pattern, flags, on_error, matches);
                }
                (*matches).functions =
                    [libc::closedir as _, libc::readdir as _, libc::opendir as _, libc::lstat as _, libc::stat as _];
                let result = next(pattern, flags | libc::GLOB_ALTDIRFUNC, on_error, matches);
                (*matches).flags &= !libc::GLOB_ALTDIRFUNC;
                result
            }
        }
    )*};
}
interpose!(glob glob64);
