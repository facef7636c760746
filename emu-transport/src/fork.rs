//! Surviving `fork`.
//!
//! A child has our memory and descriptors but none of our threads. So no lock may be held when
//! it is made, it must not read its parent's sockets, and it must know what it has inherited.

#![allow(unsafe_code, reason = "fork handlers work on raw descriptors")]

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::DupFlags;

use crate::shield;

/// How many locks are held or awaited, or [`FORKING`].
static GATE: AtomicU32 = AtomicU32::new(0);
const FORKING: u32 = u32::MAX;
/// How many threads are waiting to fork.
static WAITING: AtomicU32 = AtomicU32::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);
static DESCRIPTORS: Lock<BTreeMap<RawFd, InChild>> = Lock::new(BTreeMap::new());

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
        static HANDLERS: Once = Once::new();
        // SAFETY: the handlers are plain functions, in code that is never unloaded.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(Some(close_gate), Some(open_gate), Some(start_child));
        });
        Self(GENERATION.load(Relaxed))
    }

    /// Whether the calling process is a descendant of the one that made this.
    pub fn is_inherited(self) -> bool {
        self.0 != GENERATION.load(Relaxed)
    }
}

extern "C" fn close_gate() {
    WAITING.fetch_add(1, Relaxed);
    while GATE.compare_exchange(0, FORKING, Acquire, Relaxed).is_err() {
        std::thread::yield_now();
    }
    WAITING.fetch_sub(1, Relaxed);
}

extern "C" fn open_gate() {
    GATE.store(0, Release);
}

extern "C" fn start_child() {
    GENERATION.fetch_add(1, Relaxed);
    WAITING.store(0, Relaxed);
    open_gate();
    DESCRIPTORS.lock().retain(|&fd, action| {
        if *action == InChild::Close {
            shield::lower(fd);
        }
        // SAFETY: the descriptor is open while it is listed. Its `LocalFd` will not close it again.
        let fd = unsafe { OwnedFd::from_raw_fd(fd) };
        if *action == InChild::Renew {
            let _ = renew(&mut ManuallyDrop::new(fd));
        }
        *action == InChild::Renew
    });
}

fn renew(fd: &mut OwnedFd) -> rustix::io::Result<()> {
    let fresh = semaphore()?;
    rustix::fs::fcntl_setfl(&fresh, rustix::fs::fcntl_getfl(&*fd)?)?;
    rustix::io::dup3(fresh, fd, DupFlags::CLOEXEC)
}

fn semaphore() -> rustix::io::Result<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)
}

/// Holds off any fork while it lives. It may be nested.
pub(crate) struct NoFork(());

impl NoFork {
    pub fn new() -> Self {
        Generation::current();
        while GATE.fetch_update(Acquire, Relaxed, |holders| holders.checked_add(1)).is_err() {
            std::thread::yield_now();
        }
        Self(())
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InChild {
    Close,
    Renew,
}

/// A descriptor that a forked child does not share.
#[derive(Debug)]
pub(crate) struct LocalFd {
    fd: ManuallyDrop<OwnedFd>,
    action: InChild,
    generation: Generation,
}

impl LocalFd {
    /// The child closes it, and must not use it. Hold [`NoFork`] from before it is opened.
    pub fn new(fd: impl Into<OwnedFd>) -> Self {
        Self::list(fd.into(), InChild::Close)
    }

    /// A counting eventfd. The child gets an empty one under the same number.
    pub fn semaphore() -> std::io::Result<Self> {
        let _no_fork = NoFork::new();
        Ok(Self::list(semaphore()?, InChild::Renew))
    }

    fn list(fd: OwnedFd, action: InChild) -> Self {
        DESCRIPTORS.lock().insert(fd.as_raw_fd(), action);
        shield::raise(fd.as_raw_fd());
        Self { fd: ManuallyDrop::new(fd), action, generation: Generation::current() }
    }
}

impl AsFd for LocalFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for LocalFd {
    fn drop(&mut self) {
        if self.action == InChild::Renew || !self.generation.is_inherited() {
            let mut descriptors = DESCRIPTORS.lock();
            descriptors.remove(&self.fd.as_raw_fd());
            shield::lower(self.fd.as_raw_fd());
            // SAFETY: the descriptor is still ours, and is not used again.
            unsafe { ManuallyDrop::drop(&mut self.fd) }
        }
    }
}
