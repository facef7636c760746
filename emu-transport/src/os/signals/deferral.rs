//! Putting off a thread's signals while it does the device's work.
//!
//! Blocking them would cost two system calls for each poll. So the thread only counts itself busy.
//! A signal that comes then is blocked and queued again, and is delivered when the work is done.

use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, compiler_fence};
use std::{io, ptr};

use super::{MEMORY_FAULTS, OTHER_FAULTS};

/// Only its own thread touches this, in handlers too. Sets of signals are the kernel's: a bit for each.
struct ThreadState {
    /// How many [`Deferral`]s are live.
    depth: AtomicU32,
    /// The signals that have come meanwhile, and are blocked until then.
    deferred: AtomicU64,
    /// The signals that the program blocks, and that are unblocked until then.
    unblocked: AtomicU64,
    /// A real-time signal among those that have come. Queued again, it would go behind later ones.
    held: Cell<Option<libc::siginfo_t>>,
    /// Whether a memory fault is known to reach its handler. One that is blocked kills the process.
    takes_faults: AtomicBool,
    has_key: AtomicBool,
}

thread_local! {
    static STATE: ThreadState = const {
        ThreadState {
            depth: AtomicU32::new(0),
            deferred: AtomicU64::new(0),
            unblocked: AtomicU64::new(0),
            held: Cell::new(None),
            takes_faults: AtomicBool::new(false),
            has_key: AtomicBool::new(false),
        }
    };
}

/// Handlers find the state through this. In a shared library, reaching a thread-local may allocate.
static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Returns the signals that were blocked before.
pub(super) fn change_mask(how: c_int, signals: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: both pointers are to sets of the kernel's size.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &signals, &raw mut before, 8usize) };
    before
}

/// Blocks every signal but faults and the C library's own, and returns the mask that there was.
pub(crate) fn block() -> u64 {
    let reserved = libc::SIGSYS + 1..libc::SIGRTMIN();
    let urgent = MEMORY_FAULTS.into_iter().chain(OTHER_FAULTS).chain(reserved);
    change_mask(libc::SIG_BLOCK, urgent.fold(u64::MAX, |signals, signal| signals & !bit(signal)))
}

pub(crate) fn set_mask(mask: u64) {
    change_mask(libc::SIG_SETMASK, mask);
}

/// The state of the calling thread, if it has ever done the device's work.
fn known_state() -> Option<&'static ThreadState> {
    // SAFETY: the key holds null or the thread's own state, which lasts as long as the thread.
    unsafe { libc::pthread_getspecific((*KEY.get()?)?).cast::<ThreadState>().as_ref() }
}

#[cold]
fn set_key(state: &ThreadState) {
    let create = || {
        let mut key = 0;
        // SAFETY: the pointer is to a local.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(key)
    };
    state.has_key.store(true, Relaxed);
    if let Some(key) = *KEY.get_or_init(create) {
        // SAFETY: the key is valid.
        unsafe { libc::pthread_setspecific(key, ptr::from_ref(state).cast()) };
    }
}

/// Says that the calling thread may have blocked or unblocked signals.
pub fn note_mask_change() {
    if let Some(state) = known_state() {
        state.takes_faults.store(false, Relaxed);
    }
}

/// While it lives, the program's handlers do not run on this thread, except for its faults.
pub(crate) struct Deferral(&'static ThreadState, PhantomData<*const ()>);

impl Deferral {
    #[inline]
    pub fn begin() -> Self {
        // SAFETY: the state has no destructor, and the result cannot leave this thread.
        let state = STATE.with(|state| unsafe { &*ptr::from_ref(state) });
        if !state.has_key.load(Relaxed) {
            set_key(state);
        }
        state.depth.store(state.depth.load(Relaxed) + 1, Relaxed);
        compiler_fence(SeqCst);
        Self(state, PhantomData)
    }

    /// Makes sure that a memory fault reaches our handler, until the outermost deferral ends.
    #[inline]
    pub fn allow_faults(&self) {
        if !self.0.takes_faults.load(Relaxed) {
            let faults = bit(MEMORY_FAULTS[0]) | bit(MEMORY_FAULTS[1]);
            self.0.unblocked.fetch_or(change_mask(libc::SIG_UNBLOCK, faults) & faults, Relaxed);
            self.0.takes_faults.store(true, Relaxed);
        }
    }

    /// A number that threads seldom share.
    #[inline]
    pub fn thread_hint(&self) -> usize {
        ptr::from_ref(self.0).addr() >> 12
    }
}

impl Drop for Deferral {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        let depth = self.0.depth.load(Relaxed) - 1;
        self.0.depth.store(depth, Relaxed);
        compiler_fence(SeqCst);
        if depth == 0 && self.0.deferred.load(Relaxed) | self.0.unblocked.load(Relaxed) != 0 {
            restore_mask(self.0);
        }
    }
}

#[cold]
fn restore_mask(state: &ThreadState) {
    let (deferred, unblocked) = (state.deferred.swap(0, Relaxed), state.unblocked.swap(0, Relaxed));
    state.takes_faults.store(false, Relaxed);
    if unblocked != 0 {
        change_mask(libc::SIG_BLOCK, unblocked);
    }
    if let Some(info) = state.held.get().filter(|info| deferred & bit(info.si_signo) != 0) {
        state.held.set(None);
        super::deliver(info);
    }
    if deferred & !unblocked != 0 {
        change_mask(libc::SIG_UNBLOCK, deferred & !unblocked);
    }
}

/// Puts a signal off if its thread is inside a [`Deferral`], and returns whether it did.
///
/// # Safety
/// The arguments must be those of the signal handler that calls this.
pub(super) unsafe fn defer(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut libc::ucontext_t,
) -> bool {
    let is_busy = |state: &&ThreadState| state.depth.load(Relaxed) > 0;
    let Some(state) = known_state().filter(is_busy).filter(|_| !context.is_null()) else {
        return false;
    };
    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    // No other signal may come between these steps, and under SA_NODEFER this one would come again at once.
    let before = change_mask(libc::SIG_BLOCK, u64::MAX);
    // SAFETY: both pointers are those that the kernel gave the handler. The kernel restores the context's mask on return.
    unsafe {
        let (process, thread) = (libc::getpid(), rustix::thread::gettid().as_raw_pid());
        let has_order = signal >= libc::SIGRTMIN()
            && info.as_ref().is_some_and(|info| info.si_code == libc::SI_QUEUE);
        if has_order && state.held.get().is_none() {
            state.held.set(Some(*info));
        } else if libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, info) != 0 {
            change_mask(libc::SIG_SETMASK, before);
            *libc::__errno_location() = errno;
            return false;
        }
        libc::sigaddset(&raw mut (*context).uc_sigmask, signal);
    }
    state.deferred.fetch_or(bit(signal), Relaxed);
    true
}
