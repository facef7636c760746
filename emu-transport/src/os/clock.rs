//! The machine's monotonic clock, which all its processes share.

use std::os::fd::AsFd;

use emu_core::types::Time;
use rustix::time::{
    ClockId, Itimerspec, TimerfdTimerFlags, Timespec, clock_gettime, timerfd_settime,
};

/// The time now.
#[inline]
pub fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    Time(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Sets a timerfd to fire once.
pub(crate) fn set_timer(timer: impl AsFd, deadline: Time) {
    let it_value = Timespec {
        tv_sec: (deadline.0 / 1_000_000_000) as _,
        tv_nsec: (deadline.0 % 1_000_000_000) as _,
    };
    let once = Itimerspec { it_interval: Timespec::default(), it_value };
    // This fails only if the program has closed our descriptors.
    let _ = timerfd_settime(timer, TimerfdTimerFlags::ABSTIME, &once);
}
