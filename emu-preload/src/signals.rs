//! The C library's calls that set handlers and masks. Once a device is open, the program's handlers
//! are behind ours, and these calls show it only its own.

use std::ffi::{c_int, c_void};

use emu_transport::os::signals::{self, Sigaction};
use libc::sighandler_t;

use crate::next::next;

fn real_sigaction() -> Option<Sigaction> {
    // SAFETY: the C library's function has this signature.
    Some(unsafe { next!(sigaction: Sigaction, else None) })
}

pub fn take_over() {
    real_sigaction().into_iter().for_each(signals::take_over);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    let Some(next) = real_sigaction() else { return -1 };
    // SAFETY: the caller obeys the manual, under which each pointer is null or valid.
    unsafe {
        let Some(before) = signals::exchange(next, signal, new.as_ref()) else { return -1 };
        if !old.is_null() {
            old.write(before);
        }
    }
    0
}

/// Defines calls that take a signal and a handler, and return the handler that there was.
macro_rules! set_handler {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(signal: c_int, handler: sighandler_t) -> sighandler_t {
            type Function = unsafe extern "C-unwind" fn(c_int, sighandler_t) -> sighandler_t;
            let Some(sigaction) = real_sigaction() else { return libc::SIG_ERR };
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            unsafe {
                let next = next!($name: Function, else libc::SIG_ERR);
                signals::around(sigaction, signal, || next(signal, handler))
            }
        }
    )*};
}
set_handler!(signal bsd_signal ssignal sysv_signal __sysv_signal sigset);

/// Defines calls that change the thread's mask. A handler may run inside them, and unwind.
macro_rules! set_mask {
    ($($name:ident)+: $arguments:tt) => { $(set_mask!(@ $name $arguments);)+ };
    (@ $name:ident ($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> c_int {
            type Function = unsafe extern "C-unwind" fn($($type),*) -> c_int;
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            let result = unsafe { next!($name: Function, else -1)($($argument),*) };
            signals::note_mask_change();
            result
        }
    };
}
set_mask!(sigprocmask pthread_sigmask: (how: c_int, new: *const c_void, old: *mut c_void));
set_mask!(sighold sigblock sigsetmask: (signals: c_int));
