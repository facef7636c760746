//! Threads that a program never notices, and guests on the program's own.

#![allow(unsafe_code, reason = "std has neither signal masks nor cancellation")]

use std::ffi::{CString, c_int};
use std::os::unix::thread::JoinHandleExt;
use std::thread::{Builder, JoinHandle};
use std::{io, mem, ptr};

/// Starts a thread that takes none of the program's signals.
pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // SAFETY: a signal set is plain bits, and each call gets valid pointers.
    unsafe {
        let (mut blocked, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        // A fault that is blocked kills the process without running its handler.
        libc::sigdelset(&mut blocked, libc::SIGSEGV);
        libc::sigdelset(&mut blocked, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let thread = Builder::new().name(name.to_owned()).spawn(|| {
            let _ignoring = crate::os::tsan::Ignoring::begin();
            body()
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        // The device knows its own threads by their names, and std leaves the naming to the thread.
        // Until that has had a core, it would pass for one of the program's.
        if let (Ok(thread), Ok(name)) = (&thread, CString::new(name)) {
            libc::pthread_setname_np(thread.as_pthread_t(), name.as_ptr());
        }
        thread
    }
}

/// Sleeps for about this long. Unlike std's sleep, it is no cancellation point.
pub fn sleep(time: std::time::Duration) {
    let _ = time.try_into().map(|time| rustix::thread::nanosleep(&time));
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

/// Holds off `pthread_cancel` while it lives, since unwinding through Rust would abort the process.
pub struct NoCancel(c_int);

impl NoCancel {
    /// Begins to, for the calling thread.
    pub fn begin() -> Self {
        const DISABLE: c_int = 1;
        Self(set_cancel_state(DISABLE))
    }
}

impl Drop for NoCancel {
    fn drop(&mut self) {
        set_cancel_state(self.0);
    }
}

fn set_cancel_state(state: c_int) -> c_int {
    let mut before = 0;
    // SAFETY: the pointer is to a local integer.
    unsafe { pthread_setcancelstate(state, &mut before) };
    before
}
