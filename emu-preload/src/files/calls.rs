//! The C library's calls that take a path. Each passes it on, redirected if it is ours.
//!
//! `open` and `openat` are variadic. Linux's calling conventions pass an integer in the same
//! place either way, so they are defined with their optional argument.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::counters::{may_be_counter, refresh};
use super::{is_ours, redirect};

/// The next definition of a function, after ours.
fn next(cache: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    if cache.load(Relaxed).is_null() {
        // SAFETY: `interpose` ends each name with a zero.
        cache.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) }, Relaxed);
    }
    cache.load(Relaxed)
}

/// # Safety
/// `path` must be null or a C string.
unsafe fn is_relative(path: *const c_char) -> bool {
    // SAFETY: the caller vouches for it.
    !path.is_null() && unsafe { *path } as u8 != b'/'
}

/// Defines groups of calls with one signature. `opens DIRECTORY` marks those that open a file.
macro_rules! interpose {
    ($($($name:ident)+: $signature:tt;)*) => { $($(interpose!(@ $name $signature);)+)* };
    (@ $name:ident [
        ($($before:ident: $b:ty,)* @path $(, $after:ident: $a:ty)*) -> $result:ty = $failure:expr
        $(, opens $directory:expr)?
    ]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            $($before: $b,)* path: *const c_char $(, $after: $a)*
        ) -> $result {
            type Function = unsafe extern "C-unwind" fn($($b,)* *const c_char $(, $a)*) -> $result;
            static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
            let next = next(&NEXT, concat!(stringify!($name), "\0"));
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            unsafe {
                let Some(next) = std::mem::transmute::<*mut c_void, Option<Function>>(next) else {
                    crate::errno::set(libc::ENOSYS);
                    return $failure;
                };
                let ours = is_ours(path);
                let call = |path: *const c_char| {
                    $(if (ours || is_relative(path)) && may_be_counter(CStr::from_ptr(path)) {
                        refresh($directory, CStr::from_ptr(path));
                    })?
                    next($($before,)* path $(, $after)*)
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
const NULL: Pointer = std::ptr::null_mut();

interpose! {
    open open64: [(@path, flags: c_int, mode: c_uint) -> c_int = -1, opens libc::AT_FDCWD];
    __open_2 __open64_2: [(@path, flags: c_int) -> c_int = -1, opens libc::AT_FDCWD];
    openat openat64:
        [(directory: c_int, @path, flags: c_int, mode: c_uint) -> c_int = -1, opens directory];
    __openat_2 __openat64_2:
        [(directory: c_int, @path, flags: c_int) -> c_int = -1, opens directory];
    fopen fopen64: [(@path, mode: *const c_char) -> Pointer = NULL, opens libc::AT_FDCWD];
    opendir: [(@path) -> Pointer = NULL];
    scandir scandir64: [(@path, names: Pointer, filter: Pointer, compare: Pointer) -> c_int = -1];
    stat stat64 lstat lstat64: [(@path, status: Pointer) -> c_int = -1];
    fstatat fstatat64: [(directory: c_int, @path, status: Pointer, flags: c_int) -> c_int = -1];
    statx: [(directory: c_int, @path, flags: c_int, mask: c_uint, status: Pointer) -> c_int = -1];
    access euidaccess eaccess: [(@path, mode: c_int) -> c_int = -1];
    faccessat: [(directory: c_int, @path, mode: c_int, flags: c_int) -> c_int = -1];
    getxattr lgetxattr: [(@path, name: *const c_char, value: Pointer, size: usize) -> isize = -1];
    chdir: [(@path) -> c_int = -1];
}
