//! The C library's calls for resource limits. They show and change the run's locked-memory limit,
//! and pass every other resource on.

use std::ffi::c_int;

use emu_transport::os::pinning::check_mapped;
use emu_transport::os::pinning::memlock::Store;
use libc::{pid_t, rlimit64};

use crate::errno;
use crate::next::next;

const _: () = assert!(size_of::<libc::rlimit>() == size_of::<rlimit64>());

/// Answers a call, unless it is the C library's to answer.
///
/// # Safety
/// `new` must be null or valid to read, and `old` null or valid to write.
unsafe fn answer(
    pid: pid_t,
    resource: c_int,
    new: *const rlimit64,
    old: *mut rlimit64,
) -> Option<c_int> {
    let store = Store::of_run().filter(|store| store.answers_for(resource))?;
    let errno_before = errno::get();
    let is_bad = |pointer: *const rlimit64, writes| {
        !pointer.is_null() && check_mapped(pointer.addr(), size_of::<rlimit64>(), writes).is_err()
    };
    if is_bad(new, false) || is_bad(old, true) {
        errno::set(libc::EFAULT);
        return Some(-1);
    }
    // SAFETY: `new` is null or valid to read.
    match store.prlimit(pid, resource, unsafe { new.as_ref() }.copied()) {
        Ok(limit) => {
            if !old.is_null() {
                // SAFETY: `old` is not null here, so it is valid to write.
                unsafe { old.write(limit) };
            }
            errno::set(errno_before);
            Some(0)
        }
        Err(error) => {
            errno::set(error.raw_os_error().unwrap_or(libc::EINVAL));
            Some(-1)
        }
    }
}

/// Defines calls with one signature. After `as` come the arguments of the `prlimit` that does the same.
macro_rules! interpose {
    ($($name:ident)+: $signature:tt) => { $(interpose!(@ $name $signature);)+ };
    (@ $name:ident [($($argument:ident: $type:ty),*) as ($($value:expr),*)]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            unsafe {
                match answer($($value),*) {
                    Some(result) => result,
                    None => next!($name: unsafe extern "C" fn($($type),*) -> c_int, else -1)($($argument),*),
                }
            }
        }
    };
}

interpose! { getrlimit getrlimit64:
    [(resource: c_int, old: *mut rlimit64) as (0, resource, std::ptr::null(), old)]
}
interpose! { setrlimit setrlimit64:
    [(resource: c_int, new: *const rlimit64) as (0, resource, new, std::ptr::null_mut())]
}
interpose! { prlimit prlimit64:
    [(pid: pid_t, resource: c_int, new: *const rlimit64, old: *mut rlimit64) as (pid, resource, new, old)]
}
