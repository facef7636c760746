//! The C library's calls that take a path. Each passes it on, redirected if it is ours.
//!
//! A bad pointer must give `EFAULT` and not a crash. So where the C library would not read the path
//! itself, its call is made first. Only then is the path read, and the call made again if it is ours.
//!
//! `open` and `openat` are variadic. Linux's calling conventions pass an integer in the same
//! place either way, so they are defined with their optional argument.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use super::{conceal_root, is_ours, open_device, redirect, tree};
use crate::errno;
use crate::next::next;

type Pointer = *mut c_void;
type Text = *mut c_char;
type Path = *const c_char;
const NULL: Pointer = std::ptr::null_mut();
const HERE: c_int = libc::AT_FDCWD;

/// Kept apart, so that only our paths pay for the buffer on the stack.
///
/// # Safety
/// `path` must be a C string.
#[inline(never)]
unsafe fn redirected<R>(path: Path, call: impl Fn(Path) -> R + Copy) -> R {
    // SAFETY: `path` is a C string.
    let real = redirect(unsafe { CStr::from_ptr(path) });
    let real = real.as_ref().and_then(|real| CStr::from_bytes_until_nul(real).ok());
    real.inspect(|real| _ = tree::refresh(HERE, real));
    call(real.map_or(path, CStr::as_ptr))
}

/// For a call that leaves its path to the kernel. `undo` releases what a success returns, and
/// `device` opens a path of ours that is not in the tree.
///
/// # Safety
/// `call` must be the C library's, with the program's other arguments.
unsafe fn try_first<R: Copy + PartialEq>(
    (directory, path): (c_int, Path),
    (failure, undo): (R, impl Fn(R) + Copy),
    device: impl Fn(&CStr) -> Option<R> + Copy,
    call: impl Fn(Path) -> R + Copy,
) -> R {
    let before = errno::get();
    let result = call(path);
    if path.is_null()
        || result == failure
            && [libc::EFAULT, libc::EINVAL, libc::ENAMETOOLONG].contains(&errno::get())
    {
        return result;
    }
    // SAFETY: the kernel has read the whole string.
    unsafe {
        let ours = is_ours(path);
        if !ours && (*path as u8 == b'/' || !tree::refresh(directory, CStr::from_ptr(path))) {
            return result;
        }
        if result != failure {
            undo(result);
        }
        errno::set(before);
        match ours {
            true => device(CStr::from_ptr(path)).unwrap_or_else(|| redirected(path, call)),
            false => call(path),
        }
    }
}

/// Defines groups of calls with one signature. The word after it says what kind they are, and `at`
/// gives the directory that a relative path starts from.
macro_rules! interpose {
    ($($($name:ident)+: $signature:tt;)*) => { $($(interpose!(@ $name $signature);)+)* };
    (@ $name:ident [
        ($($before:ident: $b:ty,)* @path $(, $after:ident: $a:ty)*) -> $result:ty = $failure:expr, $($kind:tt)*
    ]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($before: $b,)* path: Path $(, $after: $a)*) -> $result {
            type Function = unsafe extern "C-unwind" fn($($b,)* Path $(, $a)*) -> $result;
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            unsafe {
                let next = next!($name: Function, else $failure);
                let call = |path: Path| next($($before,)* path $(, $after)*);
                interpose!(@body path call $failure, $($kind)*)
            }
        }
    };
    (@body $path:ident $call:ident $failure:expr, opens at $directory:expr, with $flags:expr) => {
        try_first(($directory, $path), ($failure, |fd| _ = libc::close(fd)), |path| open_device(path, $flags), $call)
    };
    (@body $path:ident $call:ident $failure:expr, streams) => {
        try_first((HERE, $path), ($failure, |file: Pointer| _ = libc::fclose(file.cast())), |_| None, $call)
    };
    (@body $path:ident $call:ident $failure:expr, looks at $directory:expr) => {
        try_first(($directory, $path), ($failure, |_| ()), |_| None, $call)
    };
    // The C library itself reads the path of these last two kinds.
    (@body $path:ident $call:ident $failure:expr, lists) => {
        if is_ours($path) { redirected($path, $call) } else { $call($path) }
    };
    (@body $path:ident $call:ident $failure:expr, resolves) => {{
        if !is_ours($path) {
            return $call($path);
        }
        let resolved = redirected($path, $call);
        if !resolved.is_null() {
            conceal_root(resolved);
        }
        resolved
    }};
}

interpose! {
    open open64: [(@path, flags: c_int, mode: c_uint) -> c_int = -1, opens at HERE, with flags];
    __open_2 __open64_2: [(@path, flags: c_int) -> c_int = -1, opens at HERE, with flags];
    openat openat64:
        [(directory: c_int, @path, flags: c_int, mode: c_uint) -> c_int = -1, opens at directory, with flags];
    __openat_2 __openat64_2: [(directory: c_int, @path, flags: c_int) -> c_int = -1, opens at directory, with flags];
    fopen fopen64: [(@path, mode: Path) -> Pointer = NULL, streams];
    stat stat64 lstat lstat64: [(@path, status: Pointer) -> c_int = -1, looks at HERE];
    __xstat __xstat64 __lxstat __lxstat64: [(version: c_int, @path, status: Pointer) -> c_int = -1, looks at HERE];
    fstatat fstatat64: [(directory: c_int, @path, status: Pointer, flags: c_int) -> c_int = -1, looks at directory];
    __fxstatat __fxstatat64:
        [(version: c_int, directory: c_int, @path, status: Pointer, flags: c_int) -> c_int = -1, looks at directory];
    statx: [(directory: c_int, @path, flags: c_int, mask: c_uint, status: Pointer) -> c_int = -1, looks at directory];
    access euidaccess eaccess: [(@path, mode: c_int) -> c_int = -1, looks at HERE];
    faccessat: [(directory: c_int, @path, mode: c_int, flags: c_int) -> c_int = -1, looks at directory];
    getxattr lgetxattr: [(@path, name: Path, value: Pointer, size: usize) -> isize = -1, looks at HERE];
    readlink: [(@path, target: Text, size: usize) -> isize = -1, looks at HERE];
    __readlink_chk: [(@path, target: Text, size: usize, room: usize) -> isize = -1, looks at HERE];
    readlinkat: [(directory: c_int, @path, target: Text, size: usize) -> isize = -1, looks at directory];
    __readlinkat_chk:
        [(directory: c_int, @path, target: Text, size: usize, room: usize) -> isize = -1, looks at directory];
    chdir: [(@path) -> c_int = -1, looks at HERE];
    opendir: [(@path) -> Pointer = NULL, lists];
    scandir scandir64: [(@path, names: Pointer, filter: Pointer, compare: Pointer) -> c_int = -1, lists];
    scandirat scandirat64:
        [(directory: c_int, @path, names: Pointer, filter: Pointer, compare: Pointer) -> c_int = -1, lists];
    realpath: [(@path, room: Text) -> Text = NULL.cast(), resolves];
    __realpath_chk: [(@path, room: Text, size: usize) -> Text = NULL.cast(), resolves];
    canonicalize_file_name: [(@path) -> Text = NULL.cast(), resolves];
}
