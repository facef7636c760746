//! The C library's calls that take a path. Each passes it on, redirected if it is ours.
//!
//! `open` and `openat` are variadic. Linux's calling conventions pass an integer in the same
//! place either way, so they are defined with their optional argument.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use super::next::next;
use super::{conceal_root, is_ours, open_device, redirect, tree};

/// Defines groups of calls with one signature. `opens` marks those that open a file or look at
/// it, with the directory that a relative path starts from and the flags for a device. `resolves`
/// marks those that return a path.
macro_rules! interpose {
    ($($($name:ident)+: $signature:tt;)*) => { $($(interpose!(@ $name $signature);)+)* };
    (@ $name:ident [
        ($($before:ident: $b:ty,)* @path $(, $after:ident: $a:ty)*) -> $result:ty = $failure:expr
        $(, opens $directory:expr $(, with $flags:expr)?)? $(; resolves $resolved:ident)?
    ]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($before: $b,)* path: *const c_char $(, $after: $a)*) -> $result {
            type Function = unsafe extern "C-unwind" fn($($b,)* *const c_char $(, $a)*) -> $result;
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            unsafe {
                let (next, ours) = (next!($name: Function, else $failure), is_ours(path));
                $($(if ours && let Some(fd) = open_device(CStr::from_ptr(path), $flags) {
                    return fd;
                })?)?
                let call = |path: *const c_char| {
                    $(if !path.is_null() && (ours || *path as u8 != b'/') {
                        tree::refresh($directory, CStr::from_ptr(path));
                    })?
                    let result = next($($before,)* path $(, $after)*);
                    $(let $resolved = result;
                    if ours && !$resolved.is_null() {
                        conceal_root($resolved);
                    })?
                    result
                };
                if ours { call_redirected(path, call) } else { call(path) }
            }
        }
    };
}

/// Kept apart, so that only our paths pay for the buffer on the stack.
///
/// # Safety
/// `path` must be a C string.
#[inline(never)]
unsafe fn call_redirected<R>(path: *const c_char, call: impl Fn(*const c_char) -> R + Copy) -> R {
    // SAFETY: the caller vouches for it.
    let real = redirect(unsafe { CStr::from_ptr(path) });
    call(real.as_ref().map_or(path, |real| real.as_ptr().cast()))
}

type Pointer = *mut c_void;
type Text = *mut c_char;
const NULL: Pointer = std::ptr::null_mut();
const HERE: c_int = libc::AT_FDCWD;

interpose! {
    open open64: [(@path, flags: c_int, mode: c_uint) -> c_int = -1, opens HERE, with flags];
    __open_2 __open64_2: [(@path, flags: c_int) -> c_int = -1, opens HERE, with flags];
    openat openat64:
        [(directory: c_int, @path, flags: c_int, mode: c_uint) -> c_int = -1, opens directory, with flags];
    __openat_2 __openat64_2: [(directory: c_int, @path, flags: c_int) -> c_int = -1, opens directory, with flags];
    fopen fopen64: [(@path, mode: *const c_char) -> Pointer = NULL, opens HERE];
    opendir: [(@path) -> Pointer = NULL];
    scandir scandir64: [(@path, names: Pointer, filter: Pointer, compare: Pointer) -> c_int = -1];
    stat stat64 lstat lstat64: [(@path, status: Pointer) -> c_int = -1, opens HERE];
    __xstat __xstat64 __lxstat __lxstat64: [(version: c_int, @path, status: Pointer) -> c_int = -1, opens HERE];
    fstatat fstatat64: [(directory: c_int, @path, status: Pointer, flags: c_int) -> c_int = -1, opens directory];
    __fxstatat __fxstatat64: [(version: c_int, directory: c_int, @path, status: Pointer, flags: c_int) -> c_int = -1, opens directory];
    statx: [(directory: c_int, @path, flags: c_int, mask: c_uint, status: Pointer) -> c_int = -1, opens directory];
    access euidaccess eaccess: [(@path, mode: c_int) -> c_int = -1];
    faccessat: [(directory: c_int, @path, mode: c_int, flags: c_int) -> c_int = -1];
    getxattr lgetxattr: [(@path, name: *const c_char, value: Pointer, size: usize) -> isize = -1];
    readlink: [(@path, target: Text, size: usize) -> isize = -1];
    readlinkat: [(directory: c_int, @path, target: Text, size: usize) -> isize = -1];
    realpath: [(@path, room: Text) -> Text = NULL.cast(); resolves resolved];
    __realpath_chk: [(@path, room: Text, size: usize) -> Text = NULL.cast(); resolves resolved];
    chdir: [(@path) -> c_int = -1];
}
