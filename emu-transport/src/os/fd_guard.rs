//! The device's own descriptors, in a program that knows nothing of them.
//!
//! On hardware the data path needs no descriptor. Ours is made of them, so they must outlast a program
//! that closes all that it finds, or that puts its own files on their numbers.

#![allow(unsafe_code, reason = "a descriptor's number can change")]

use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{DupFlags, fcntl_dupfd_cloexec};

use crate::os::fork::{self, Generation, Lock, NoFork};
use crate::os::scheduling::{Mark, Party, ProcFs, RECHECK_INTERVAL};

/// A descriptor that must move goes to this number or above, where programs seldom put theirs.
const OUT_OF_THE_WAY: RawFd = 512;

/// A bit for each of ours, up to Linux's usual hard limit. `close` reads it, and so can take no lock.
static BITS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];
/// One more than the highest that has ever been set.
static END: AtomicU32 = AtomicU32::new(0);
static DESCRIPTORS: Lock<BTreeMap<RawFd, Arc<Entry>>> = Lock::new(BTreeMap::new());

fn bit(fd: u32) -> Option<(&'static AtomicU64, u64)> {
    Some((BITS.get(fd as usize / 64)?, 1 << (fd % 64)))
}

fn set_bit(fd: RawFd) {
    bit(fd as u32).inspect(|(word, bit)| _ = word.fetch_or(*bit, Relaxed));
    END.fetch_max(fd as u32 + 1, Relaxed);
}

fn clear_bit(fd: RawFd) {
    bit(fd as u32).inspect(|(word, bit)| _ = word.fetch_and(!bit, Relaxed));
}

/// The first of ours from `first` to `last`.
#[inline]
pub fn find(first: u32, last: u32) -> Option<u32> {
    (first..END.load(Relaxed).min(last.saturating_add(1)))
        .find(|&fd| bit(fd).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0))
}

/// Gives up a number, if it is ours, so that the program can put a file of its own there. The number
/// stays open until then.
pub fn vacate(fd: RawFd) -> io::Result<()> {
    // A child of `vfork` shares our memory, but has descriptors of its own.
    if fd < 0 || find(fd as u32, fd as u32).is_none() || fork::is_vfork_child() {
        return Ok(());
    }
    {
        let mut descriptors = DESCRIPTORS.lock();
        let Some(entry) = descriptors.get(&fd).cloned() else { return Ok(()) };
        // SAFETY: it is open while it is listed.
        let old = unsafe { BorrowedFd::borrow_raw(fd) };
        let new = fcntl_dupfd_cloexec(old, OUT_OF_THE_WAY.max(fd + 1))
            .or_else(|_| fcntl_dupfd_cloexec(old, 0))?
            .into_raw_fd();
        set_bit(new);
        entry.number.store(new, Release);
        descriptors.remove(&fd);
        descriptors.insert(new, entry);
        clear_bit(fd);
    }
    // A thread that has read the old number is a few instructions from its system call.
    let mut others = Mark::new(&ProcFs, Party::ProcessAndDevice(std::process::id()));
    std::thread::sleep(RECHECK_INTERVAL);
    while others.is_excused(&ProcFs) {
        std::thread::sleep(RECHECK_INTERVAL);
    }
    Ok(())
}

/// Closes or renews the descriptors that a new child must not share.
pub(crate) fn start_child() {
    DESCRIPTORS.lock().retain(|&fd, entry| {
        // SAFETY: the descriptor is open while it is listed.
        let mut file = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(fd) });
        match entry.in_child {
            InChild::Keep => {}
            InChild::Renew => _ = renew(&mut file),
            InChild::Close => {
                clear_bit(fd);
                drop(ManuallyDrop::into_inner(file));
            }
        }
        entry.in_child != InChild::Close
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InChild {
    Close,
    Renew,
    Keep,
}

#[derive(Debug)]
struct Entry {
    number: AtomicI32,
    in_child: InChild,
}

/// One of the device's descriptors. Its number can change, so borrow it anew for each call.
#[derive(Debug)]
pub struct LocalFd {
    entry: Arc<Entry>,
    generation: Generation,
}

impl LocalFd {
    /// A forked child closes it, and must not use it. Hold off forks from before it is opened.
    pub fn new(fd: impl Into<OwnedFd>) -> Self {
        Self::list(fd.into(), InChild::Close)
    }

    /// A forked child shares it.
    pub fn shared(fd: OwnedFd) -> Self {
        Self::list(fd, InChild::Keep)
    }

    /// A counting eventfd. The child gets an empty one under the same number.
    pub(crate) fn semaphore() -> io::Result<Self> {
        let _no_fork = NoFork::new();
        Ok(Self::list(semaphore()?, InChild::Renew))
    }

    fn list(fd: OwnedFd, in_child: InChild) -> Self {
        let fd = fd.into_raw_fd();
        let entry = Arc::new(Entry { number: fd.into(), in_child });
        DESCRIPTORS.lock().insert(fd, entry.clone());
        set_bit(fd);
        Self { entry, generation: Generation::current() }
    }
}

impl AsFd for LocalFd {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open while `self` lives, and `vacate` waits for those who have the old number.
        unsafe { BorrowedFd::borrow_raw(self.entry.number.load(Acquire)) }
    }
}

impl Drop for LocalFd {
    fn drop(&mut self) {
        if self.entry.in_child != InChild::Close || !self.generation.is_inherited() {
            let mut descriptors = DESCRIPTORS.lock();
            let fd = self.entry.number.load(Relaxed);
            descriptors.remove(&fd);
            clear_bit(fd);
            // SAFETY: the descriptor is still ours, and is not used again.
            drop(unsafe { OwnedFd::from_raw_fd(fd) });
        }
    }
}
