//! Surviving `fork`.
//!
//! A child has our memory and descriptors but none of our threads. So no lock may be held when
//! it is made, it must not read its parent's sockets, and it must know what it has inherited.

#![allow(unsafe_code, reason = "std has no fork handlers")]

use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::os::signals;

/// How many locks are held or awaited, or [`FORKING`].
static GATE: AtomicU32 = AtomicU32::new(0);
const FORKING: u32 = u32::MAX;
/// How many threads are waiting to fork.
static WAITING: AtomicU32 = AtomicU32::new(0);
/// The signals that the forking thread had blocked before it closed the gate.
static SIGNAL_MASK: AtomicU64 = AtomicU64::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// The ID of the process that our handlers last ran in, or 0 until they are installed.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Installs our fork handlers, once. Those that are installed later can use the device: their
/// `prepare` runs before ours, and their `child` after.
pub fn watch() {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // The allocator's handlers must be inside ours, since a holder of our locks may need it.
        drop(std::hint::black_box(Box::new(0)));
        // SAFETY: the handlers are plain functions, in code that is never unloaded.
        unsafe { libc::pthread_atfork(Some(close_gate), Some(open_gate), Some(start_child)) };
        PROCESS.store(process_id(), Release);
    });
}

/// Whether this is our own `prepare` handler.
pub fn is_own_handler(prepare: usize) -> bool {
    prepare == close_gate as extern "C" fn() as usize
}

/// Whether the handlers are installed.
fn is_watched() -> bool {
    PROCESS.load(Acquire) != 0
}

/// Whether this process was made with no handlers, as by `vfork`. It may share its parent's memory.
pub fn is_vfork_child() -> bool {
    is_watched() && PROCESS.load(Relaxed) != process_id()
}

fn process_id() -> u32 {
    rustix::process::getpid().as_raw_pid().cast_unsigned()
}

/// Tells a process from its ancestors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u32);

impl Default for Generation {
    fn default() -> Self {
        Self::current()
    }
}

impl Generation {
    /// That of the calling process.
    pub fn current() -> Self {
        watch();
        Self(GENERATION.load(Relaxed))
    }

    /// The same as a number. Unlike [`Generation::current`], it never allocates.
    pub(crate) fn number() -> u32 {
        GENERATION.load(Relaxed)
    }

    /// Whether the calling process is a descendant of the one that made this.
    pub fn is_inherited(self) -> bool {
        self.0 != GENERATION.load(Relaxed)
    }
}

/// Signals wait until the gate opens, since a handler that needed a lock would wait for its own thread.
extern "C" fn close_gate() {
    WAITING.fetch_add(1, Relaxed);
    loop {
        let mask = signals::block();
        if GATE.compare_exchange(0, FORKING, Acquire, Relaxed).is_ok() {
            break SIGNAL_MASK.store(mask, Relaxed);
        }
        signals::set_mask(mask);
        std::thread::yield_now();
    }
    WAITING.fetch_sub(1, Relaxed);
}

extern "C" fn open_gate() {
    let mask = SIGNAL_MASK.load(Relaxed);
    GATE.store(0, Release);
    signals::set_mask(mask);
}

extern "C" fn start_child() {
    GENERATION.fetch_add(1, Relaxed);
    PROCESS.store(process_id(), Relaxed);
    WAITING.store(0, Relaxed);
    open_gate();
    crate::os::pinning::start_child();
    let _ignoring = crate::os::tsan::Ignoring::begin();
    crate::os::fd_guard::start_child();
}

/// Holds off any fork while it lives. It may be nested.
pub(crate) struct NoFork(());

impl NoFork {
    pub fn new() -> Self {
        watch();
        loop {
            match Self::unless_forking() {
                Some(no_fork) => return no_fork,
                None => std::thread::yield_now(),
            }
        }
    }

    fn unless_forking() -> Option<Self> {
        GATE.fetch_update(Acquire, Relaxed, |holders| holders.checked_add(1)).ok().map(|_| Self(()))
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        GATE.fetch_sub(1, Release);
    }
}

/// A mutex that is never held in a newly forked child.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

/// Access to what a [`Lock`] guards.
pub struct Guard<'a, T> {
    value: MutexGuard<'a, T>,
    _no_fork: NoFork,
}

impl<T> Lock<T> {
    /// An open lock.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Lets a waiting fork go first. Busy threads would otherwise starve it, through a lock that is
    /// held for long. The caller must hold no other lock, and no holder may be waiting for it.
    pub(crate) fn lock_after_forks(&self) -> Guard<'_, T> {
        while WAITING.load(Relaxed) > 0 {
            std::thread::yield_now();
        }
        self.lock()
    }

    /// Takes the lock if it is free.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let _no_fork = NoFork::new();
        Some(Guard { value: self.0.try_lock()?, _no_fork })
    }

    /// Waits for the lock with no allocation, and gives up after a while: the caller may be a signal
    /// handler that has interrupted its holder, or the allocator that a fork is waiting for.
    pub fn lock_within(&self, limit: Duration) -> Option<Guard<'_, T>> {
        let began = Instant::now();
        let lock = |_no_fork| Some(Guard { value: self.0.try_lock()?, _no_fork });
        loop {
            match NoFork::unless_forking().and_then(lock) {
                None if began.elapsed() < limit => std::thread::yield_now(),
                guard => return guard,
            }
        }
    }

    /// Waits for the lock.
    pub fn lock(&self) -> Guard<'_, T> {
        let _no_fork = NoFork::new();
        Guard { value: self.0.lock(), _no_fork }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
