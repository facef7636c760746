//! Standing in front of the program's signal handlers.
//!
//! The device runs on the program's threads, which gives it two needs. A fault in its own access to
//! registered memory must not reach the program. And a handler must not run while its thread holds a
//! pipeline, which would stop the device for as long as the handler takes.
//!
//! So the kernel is given `on_signal`, with the program's own mask and flags, and the program's
//! handlers are kept here. Everything in this module may run inside a handler.

#![allow(unsafe_code, reason = "it handles signals")]

mod deferral;

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{mem, ptr};

pub use deferral::note_mask_change;
pub(crate) use deferral::{Deferral, block, set_mask};
use libc::{SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, sigaction, siginfo_t};

use crate::os::fork::{self, NoFork};
use crate::os::pinning::access;

/// The C library's `sigaction`.
pub type Sigaction = unsafe extern "C" fn(c_int, *const sigaction, *mut sigaction) -> c_int;

const LAST_SIGNAL: c_int = 64;
/// The signals that an access to memory can raise.
const MEMORY_FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
/// The others that an instruction can raise, and that cannot wait.
const OTHER_FAULTS: [c_int; 4] = [libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

/// The program's handlers, by signal. An entry counts while the kernel has [`on_signal`].
static HANDLERS: [AtomicU64; LAST_SIGNAL as usize + 1] = [const { AtomicU64::new(0) }; _];
/// Whether the handlers that the program sets from now on go behind ours.
static IN_FRONT: AtomicBool = AtomicBool::new(false);
static NEXT: OnceLock<Sigaction> = OnceLock::new();

/// A handler's address, and above it the two flags that the kernel is not given as they are.
#[derive(Clone, Copy)]
struct Handler(u64);

impl Handler {
    const TAKES_INFO: u64 = 1 << 62;
    const RUNS_ONCE: u64 = 1 << 63;
    const FLAGS: [(c_int, u64); 2] =
        [(SA_SIGINFO, Self::TAKES_INFO), (SA_RESETHAND, Self::RUNS_ONCE)];

    fn of(action: &sigaction) -> Self {
        let flags = Self::FLAGS.iter().filter(|(flag, _)| action.sa_flags & flag != 0);
        Self(flags.fold(action.sa_sigaction as u64, |word, (_, bit)| word | bit))
    }

    fn address(self) -> usize {
        (self.0 & !(Self::TAKES_INFO | Self::RUNS_ONCE)) as usize
    }

    fn restore(self, action: &mut sigaction) {
        action.sa_sigaction = self.address();
        for (flag, bit) in Self::FLAGS {
            action.sa_flags = action.sa_flags & !flag | if self.0 & bit != 0 { flag } else { 0 };
        }
    }
}

fn own_handler() -> usize {
    on_signal as extern "C-unwind" fn(_, _, _) as usize
}

fn blank_action() -> sigaction {
    // SAFETY: the struct is plain data, and zeros are the default action.
    unsafe { mem::zeroed() }
}

fn needs_own_handler(signal: c_int, action: &sigaction) -> bool {
    let has_handler = ![SIG_DFL, SIG_IGN].contains(&action.sa_sigaction);
    action.sa_sigaction != own_handler() && (has_handler || MEMORY_FAULTS.contains(&signal))
}

/// Does what `sigaction` does, and shows the program only its own handlers. On failure `errno` is set.
pub fn exchange(next: Sigaction, signal: c_int, new: Option<&sigaction>) -> Option<sigaction> {
    // A child of `vfork` shares our memory, but has handlers of its own.
    let in_front = new.is_some() && IN_FRONT.load(Acquire) && !fork::is_vfork_child();
    replace(next, signal, new, in_front)
}

fn replace(
    next: Sigaction,
    signal: c_int,
    new: Option<&sigaction>,
    in_front: bool,
) -> Option<sigaction> {
    let entry = HANDLERS.get(signal as usize);
    let (mut new, mut old) = (new.copied(), blank_action());
    let before = match (entry, &mut new) {
        (Some(entry), Some(new)) if in_front && needs_own_handler(signal, new) => {
            let before = entry.swap(Handler::of(new).0, AcqRel);
            new.sa_sigaction = own_handler();
            new.sa_flags = new.sa_flags & !SA_RESETHAND | SA_SIGINFO;
            before
        }
        _ => entry.map_or(0, |entry| entry.load(Acquire)),
    };
    // SAFETY: both pointers are to locals, and our handler is in code that is never unloaded.
    if unsafe { next(signal, new.as_ref().map_or(ptr::null(), ptr::from_ref), &mut old) } != 0 {
        return None;
    }
    if old.sa_sigaction == own_handler() {
        Handler(before).restore(&mut old);
    }
    Some(old)
}

/// Makes one of the older calls that set a handler, such as `signal`, and steps in front of what it
/// sets. The call returns the handler that there was.
pub fn around(next: Sigaction, signal: c_int, call: impl FnOnce() -> usize) -> usize {
    if !IN_FRONT.load(Acquire) {
        return call();
    }
    let Some(before) = exchange(next, signal, None) else { return call() };
    let result = call();
    if !fork::is_vfork_child() {
        adopt(next, signal);
    }
    // `sigset` may have blocked the signal.
    note_mask_change();
    if result == own_handler() { before.sa_sigaction } else { result }
}

/// Steps in front of the handler that the kernel has for a signal.
fn adopt(next: Sigaction, signal: c_int) {
    let mut wanted = replace(next, signal, None, false);
    let mut expected = wanted.filter(|action| needs_own_handler(signal, action));
    // If another thread has set a handler in between, that one must stay.
    while let Some((action, seen)) = wanted.zip(expected) {
        let replaced = replace(next, signal, Some(&action), true);
        wanted = replaced.filter(|replaced| replaced.sa_sigaction != seen.sa_sigaction);
        expected = Some(action);
    }
}

fn step_in_front(next: Sigaction, signals: impl IntoIterator<Item = c_int>) {
    let _no_fork = NoFork::new();
    NEXT.get_or_init(|| {
        signals.into_iter().for_each(|signal| adopt(next, signal));
        next
    });
}

/// Steps in front of every handler, and of those that are set later through [`exchange`].
pub fn take_over(next: Sigaction) {
    IN_FRONT.store(true, Release);
    step_in_front(next, 1..=LAST_SIGNAL);
}

/// Steps in front of the handlers for memory faults alone, in a program that does not call [`exchange`].
pub(crate) fn catch_faults() {
    step_in_front(libc::sigaction, MEMORY_FAULTS);
}

fn set_default(signal: c_int) {
    let next = NEXT.get().copied().unwrap_or(libc::sigaction);
    replace(next, signal, Some(&blank_action()), false);
}

/// Runs the handler of a signal that has been taken from the kernel's queue, and is still blocked.
fn deliver(mut info: siginfo_t) {
    let action = NEXT.get().and_then(|&next| replace(next, info.si_signo, None, false));
    // SAFETY: the C library's set begins with the kernel's, and a context is plain data.
    let (mask, mut context) = unsafe {
        let mask = action.map_or(0, |action| (&raw const action.sa_mask).cast::<u64>().read());
        (mask, mem::zeroed::<libc::ucontext_t>())
    };
    let before = deferral::change_mask(libc::SIG_BLOCK, mask);
    on_signal(info.si_signo, &mut info, (&raw mut context).cast());
    set_mask(before);
}

/// The program's handler may unwind or jump out of this frame, so it owns nothing.
extern "C-unwind" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let is_memory = MEMORY_FAULTS.contains(&signal);
    // SAFETY: the kernel gives both pointers, and so does a handler that passes a signal on.
    let is_fault = unsafe {
        let is_fault = (is_memory || OTHER_FAULTS.contains(&signal))
            && info.as_ref().is_some_and(|info| info.si_code > 0);
        let is_dealt_with = match is_fault {
            true => is_memory && access::recover(context.cast()),
            false => deferral::defer(signal, info, context.cast()),
        };
        if is_dealt_with {
            return;
        }
        is_fault
    };
    let Some(entry) = HANDLERS.get(signal as usize) else { return };
    let handler = Handler(entry.load(Acquire));
    match handler.address() {
        SIG_IGN if !is_fault => {}
        SIG_DFL | SIG_IGN => {
            // A fault comes again on return, and then ends the process at its true place.
            set_default(signal);
            if !is_fault {
                // SAFETY: `raise` has no preconditions.
                unsafe { libc::raise(signal) };
            }
        }
        address => {
            match handler.0 & Handler::RUNS_ONCE {
                0 => {}
                _ if is_memory => entry.store(SIG_DFL as u64, Release),
                _ => set_default(signal),
            }
            type Function = extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
            // SAFETY: the program gave it as a handler. One that takes only the number ignores the
            // other arguments.
            let function = unsafe { mem::transmute::<usize, Function>(address) };
            note_mask_change();
            function(signal, info, context);
            note_mask_change();
        }
    }
}
