//! Safe forms of the C library's signal calls, for the calling thread.
//!
//! They fail only on a signal that does not exist or cannot be changed, and then do nothing.
//! All may be used between `fork` and `exec`.

#![allow(unsafe_code, reason = "neither std nor rustix has these calls")]

use std::ffi::c_int;
use std::io::{self, PipeReader};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Instant;
use std::{mem, ptr};

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

/// A signal that was taken from the pending ones.
pub struct Received {
    pub signal: c_int,
    /// The process that sent it, or `None` if the kernel did.
    pub sender: Option<libc::pid_t>,
}

impl SignalSet {
    pub fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: a set is plain bits, and all zeros is the empty one.
        let mut set = unsafe { mem::zeroed() };
        for signal in signals {
            // SAFETY: the set is initialised.
            unsafe { libc::sigaddset(&mut set, signal) };
        }
        Self(set)
    }

    /// The signals that have been sent to this process, and are blocked.
    pub fn pending() -> Self {
        let mut set = Self::of([]);
        // SAFETY: the set is initialised.
        unsafe { libc::sigpending(&mut set.0) };
        set
    }

    pub fn has(&self, signal: c_int) -> bool {
        // SAFETY: the set is initialised.
        unsafe { libc::sigismember(&self.0, signal) == 1 }
    }

    /// Blocks these signals too, and returns those that were blocked before.
    pub fn block(&self) -> Self {
        self.change_mask(libc::SIG_BLOCK)
    }

    /// Blocks these signals and no others.
    pub fn set_as_mask(&self) {
        self.change_mask(libc::SIG_SETMASK);
    }

    fn change_mask(&self, how: c_int) -> Self {
        let mut before = Self::of([]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }

    /// Waits for one of these signals, which must be blocked in every thread, or until the deadline.
    pub fn wait_until(&self, deadline: Option<Instant>) -> Option<Received> {
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = left.map(|left| libc::timespec {
                tv_sec: left.as_secs() as _,
                tv_nsec: left.subsec_nanos().into(),
            });
            // Being stopped and continued interrupts the wait.
            let received = self.take(timeout.as_ref());
            if received.is_some() || left.is_some_and(|left| left.is_zero()) {
                return received;
            }
        }
    }

    /// Takes one of these signals, if any is pending.
    pub fn poll(&self) -> Option<Received> {
        self.take(Some(&libc::timespec { tv_sec: 0, tv_nsec: 0 }))
    }

    fn take(&self, timeout: Option<&libc::timespec>) -> Option<Received> {
        let timeout = timeout.map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the struct is plain integers, and Linux takes a null timeout as no limit.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let signal = libc::sigtimedwait(&self.0, &mut info, timeout);
            let sent = matches!(info.si_code, libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL);
            (signal > 0).then(|| Received { signal, sender: sent.then(|| info.si_pid()) })
        }
    }
}

/// Has a signal ignored, or gives it its default action. Returns whether it was ignored before.
pub fn set_ignored(signal: c_int, ignored: bool) -> bool {
    let action = if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither action runs any code of ours.
    unsafe { libc::signal(signal, action) == libc::SIG_IGN }
}

/// Has each of these signals, unless it is ignored, write its number to a pipe. Unlike a blocked
/// signal, it still reaches the programs that this one starts.
pub fn catch(signals: &[c_int]) -> io::Result<PipeReader> {
    static WRITER: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn report(signal: c_int) {
        // SAFETY: a handler may call `write`, and the byte outlives the call.
        unsafe { libc::write(WRITER.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1) };
    }
    let (reader, writer) = io::pipe()?;
    WRITER.store(writer.into_raw_fd(), Ordering::Relaxed);
    for &signal in signals.iter().filter(|&&signal| !set_ignored(signal, true)) {
        // SAFETY: the handler has the type that `signal` takes, and only writes to the pipe.
        unsafe { libc::signal(signal, report as extern "C" fn(c_int) as libc::sighandler_t) };
    }
    Ok(reader)
}

/// Sends a signal to a process.
pub fn send(process: libc::pid_t, signal: c_int) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(process, signal) };
}

/// Whether a process is in our process group. In a PID namespace that may have the number 0.
pub fn is_in_our_group(process: libc::pid_t) -> bool {
    // SAFETY: the calls take no pointers.
    unsafe { libc::getpgid(process) == libc::getpgrp() }
}

/// Whether our parent had SIGPIPE ignored. Rust's runtime ignores it before `main` can look.
pub fn sigpipe_was_ignored() -> bool {
    SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed)
}

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the loader calls each entry of this section as a C function, and ours needs no runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_THE_RUNTIME: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        SIGPIPE_WAS_IGNORED.store(set_ignored(libc::SIGPIPE, true), Ordering::Relaxed);
    }
    note_sigpipe
};
