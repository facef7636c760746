//! A descriptor that is readable while events wait: it holds one token for each.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ReadWriteFlags, preadv2, retry_on_intr};

use crate::os::fd_guard::LocalFd;
use crate::os::fork::Lock;

/// A token is added after its event and taken before it, so at worst a token is left over.
#[derive(Debug)]
pub(super) struct Tokens {
    counter: LocalFd,
    taking: Lock<()>,
}

impl Tokens {
    pub fn new() -> io::Result<Self> {
        Ok(Self { counter: LocalFd::semaphore()?, taking: Lock::default() })
    }

    pub fn add(&self) {
        // This fails only if the program has closed the descriptor, and so wants no events.
        let _ = rustix::io::write(&self.counter, &1u64.to_ne_bytes());
    }

    /// Never blocks, although `O_NONBLOCK` is the program's to set or clear.
    pub fn take(&self) -> bool {
        // Linux before 5.8 refuses the flag and gVisor ignores it, so look first. A thread that sleeps
        // in `read` may still come between, but it puts its token back.
        let (_taking, mut token) = (self.taking.lock(), [0; 8]);
        let mut readable = [PollFd::new(&self.counter, PollFlags::IN)];
        if retry_on_intr(|| poll(&mut readable, Some(&Timespec::default()))) != Ok(1) {
            return false;
        }
        let buffers = &mut [IoSliceMut::new(&mut token)];
        match preadv2(&self.counter, buffers, u64::MAX, ReadWriteFlags::NOWAIT) {
            Ok(_) => true,
            Err(Errno::AGAIN) => false,
            Err(_) => rustix::io::read(&self.counter, &mut token).is_ok(),
        }
    }

    /// The next event that `find` gives, passing over tokens whose event was withdrawn.
    pub fn next<T>(&self, mut find: impl FnMut() -> Option<T>) -> Option<T> {
        std::iter::from_fn(|| self.take().then(&mut find)).flatten().next()
    }

    pub fn withdraw(&self, count: usize) {
        for _ in 0..count {
            self.take();
        }
    }
}

impl AsFd for Tokens {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.counter.as_fd()
    }
}
