//! A word on which a thread sleeps until another wakes it, from any process that maps it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

/// Something to sleep on. A ring that comes after [`Bell::rings`] was read is never missed.
pub(crate) trait Bell {
    /// How often it has rung.
    fn rings(&self) -> u32;
    /// Sleeps unless it has rung more often than that. It may return early.
    fn wait(&self, rings: u32, timeout: Option<Duration>);
    fn ring(&self);
}

#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Futex(AtomicU32);

impl Bell for Futex {
    fn rings(&self) -> u32 {
        self.0.load(Acquire)
    }

    fn wait(&self, rings: u32, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        let _ = futex::wait(&self.0, Flags::empty(), rings, timeout.as_ref());
    }

    fn ring(&self) {
        self.0.fetch_add(1, Release);
        let _ = futex::wake(&self.0, Flags::empty(), i32::MAX as u32);
    }
}
