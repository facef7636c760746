//! Finding the C library's own definition of a function that we stand in front of.
//!
//! Each is found as the library is loaded, since `dlsym` is not safe in a signal handler and would
//! clear a program's `dlerror`. A call that comes earlier finds its own.

use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// The first version of every symbol on x86-64.
const OLDEST: &CStr = c"GLIBC_2.2.5";
/// The versions that programs use today. Before glibc 2.36, `dlsym` gives the oldest.
const NEWEST: [(&CStr, &CStr); 4] = [
    (c"realpath", c"GLIBC_2.3"),
    (c"glob", c"GLIBC_2.27"),
    (c"glob64", c"GLIBC_2.27"),
    (c"quick_exit", c"GLIBC_2.24"),
];
/// glibc's `libc_malloc_debug.so` has these under the oldest version alone, which `dlsym` passes over.
const HEAP_CALLS: [&CStr; 3] = [c"free", c"realloc", c"malloc_trim"];

pub struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    is_known: AtomicBool,
}

impl Next {
    /// `name` ends with a zero byte.
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
        Self { name, address: AtomicPtr::new(null_mut()), is_known: AtomicBool::new(false) }
    }

    /// It is null if there is no such function.
    #[inline]
    pub fn address(&self) -> *mut c_void {
        if !self.is_known.load(Acquire) {
            self.address.store(look_up(self.name), Relaxed);
            self.is_known.store(true, Release);
        }
        self.address.load(Relaxed)
    }
}

/// Whether a function is the C library's own.
pub fn is_in_glibc(function: *mut c_void) -> bool {
    // SAFETY: the loader fills in the struct, with a C string for the name.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(function, &mut info) != 0
            && !info.dli_fname.is_null()
            && CStr::from_ptr(info.dli_fname).to_bytes().ends_with(b"libc.so.6")
    }
}

#[cold]
pub fn look_up(name: &CStr) -> *mut c_void {
    let errno = crate::errno::get();
    let checked = |address: *mut c_void| {
        if address.is_null() {
            // SAFETY: it has no preconditions. The program must not find our failure there.
            unsafe { libc::dlerror() };
        }
        Some(address).filter(|address| !address.is_null())
    };
    // SAFETY: the names are C strings.
    let versioned = |version: &CStr| unsafe {
        checked(libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()))
    };
    // SAFETY: the name is a C string.
    let found = checked(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) });
    let found = match found {
        Some(own) if HEAP_CALLS.contains(&name) && is_in_glibc(own) => versioned(OLDEST).or(found),
        _ => found,
    };
    let newest = NEWEST.iter().find(|(other, _)| *other == name);
    // What is not the C library's oldest is its newest, or another library's wrapper.
    let newest =
        newest.filter(|_| found == versioned(OLDEST)).and_then(|newest| versioned(newest.1));
    let address =
        newest.or(found).or_else(|| versioned(OLDEST)).unwrap_or_else(|| substitute(name));
    crate::errno::set(errno);
    address
}

/// Stands in for a function that older C libraries lack. A program that looks for it finds our
/// wrapper, so that has to work.
fn substitute(name: &CStr) -> *mut c_void {
    type Status = *mut c_void;
    type Texts = *const *const c_char;

    unsafe extern "C" fn fstatat(
        at: c_int,
        path: *const c_char,
        to: Status,
        flags: c_int,
    ) -> c_int {
        // SAFETY: the kernel checks the pointers, and its struct is the C library's.
        unsafe { libc::syscall(libc::SYS_newfstatat, at, path, to, flags) as c_int }
    }
    unsafe extern "C" fn stat(path: *const c_char, to: Status) -> c_int {
        // SAFETY: the kernel checks the pointers.
        unsafe { fstatat(libc::AT_FDCWD, path, to, 0) }
    }
    unsafe extern "C" fn lstat(path: *const c_char, to: Status) -> c_int {
        // SAFETY: the kernel checks the pointers.
        unsafe { fstatat(libc::AT_FDCWD, path, to, libc::AT_SYMLINK_NOFOLLOW) }
    }
    unsafe extern "C" fn fstat(fd: c_int, to: Status) -> c_int {
        // SAFETY: the kernel checks the pointer, and its struct is the C library's.
        unsafe { libc::syscall(libc::SYS_fstat, fd, to) as c_int }
    }
    unsafe extern "C" fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int {
        // SAFETY: the caller gives the descriptors up.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) as c_int }
    }
    unsafe extern "C" fn closefrom(first: c_int) {
        // SAFETY: the caller gives the descriptors up.
        unsafe {
            if close_range(first as c_uint, c_uint::MAX, 0) != 0 {
                for fd in c_long::from(first)..libc::sysconf(libc::_SC_OPEN_MAX) {
                    libc::syscall(libc::SYS_close, fd);
                }
            }
        }
    }
    unsafe extern "C" fn execveat(
        at: c_int,
        path: *const c_char,
        arguments: Texts,
        environment: Texts,
        flags: c_int,
    ) -> c_int {
        // SAFETY: the kernel checks the pointers.
        unsafe {
            libc::syscall(libc::SYS_execveat, at, path, arguments, environment, flags) as c_int
        }
    }

    match name.to_bytes() {
        b"stat" | b"stat64" => stat as _,
        b"lstat" | b"lstat64" => lstat as _,
        b"fstat" | b"fstat64" => fstat as _,
        b"fstatat" | b"fstatat64" => fstatat as _,
        b"close_range" => close_range as _,
        b"closefrom" => closefrom as _,
        b"execveat" => execveat as _,
        _ => null_mut(),
    }
}

/// The next definition of `$name`, as a function of this type. If there is none, the caller
/// returns `$failure`.
macro_rules! next {
    ($name:ident: $type:ty, else $failure:expr) => {{
        static NEXT: $crate::next::Next = $crate::next::Next::new(concat!(stringify!($name), "\0"));
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = {
            extern "C" fn find() {
                NEXT.address();
            }
            find
        };
        match std::mem::transmute::<*mut std::ffi::c_void, Option<$type>>(NEXT.address()) {
            Some(next) => next,
            None => {
                $crate::errno::set(libc::ENOSYS);
                return $failure;
            }
        }
    }};
}

pub(crate) use next;
