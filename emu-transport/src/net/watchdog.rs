//! Having the host send an ACK that a stopped process is holding back.

use std::time::Duration;

use emu_core::types::Time;

use crate::os::clock;
use crate::os::fd_guard::LocalFd;

/// A timer that the host watches, in case the process is stopped while it holds an ACK.
pub(crate) struct Watchdog {
    timer: LocalFd,
    deadline: Time,
}

impl Watchdog {
    const MIN_DELAY: Duration = Duration::from_millis(10);

    pub fn new(timer: LocalFd) -> Self {
        Self { timer, deadline: Time(0) }
    }

    /// Sets it to fire in one to two times [`Self::MIN_DELAY`].
    pub fn feed(&mut self) {
        let soonest = clock::now() + Self::MIN_DELAY;
        if self.deadline < soonest {
            self.deadline = soonest + Self::MIN_DELAY;
            clock::set_timer(&self.timer, self.deadline);
        }
    }
}
