//! A descriptor that is readable while events wait: it holds one token for each.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use crate::local_fd::LocalFd;

/// A token is added after its event and taken before it, so at worst a token is left over.
#[derive(Debug)]
pub(super) struct Tokens(LocalFd);

impl Tokens {
    pub fn new() -> io::Result<Self> {
        LocalFd::semaphore().map(Self)
    }

    pub fn add(&self) {
        // This fails only if the program has closed the descriptor, and so wants no events.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Never blocks, although `O_NONBLOCK` is the program's to set or clear.
    pub fn take(&self) -> bool {
        let mut token = [0; 8];
        match preadv2(&self.0, &mut [IoSliceMut::new(&mut token)], u64::MAX, ReadWriteFlags::NOWAIT)
        {
            Ok(_) => true,
            Err(Errno::AGAIN) => false,
            // Linux before 5.8 lacks the flag.
            Err(_) => {
                let mut readable = [PollFd::new(&self.0, PollFlags::IN)];
                poll(&mut readable, Some(&Timespec::default())) == Ok(1)
                    && rustix::io::read(&self.0, &mut token).is_ok()
            }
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
        self.0.as_fd()
    }
}
