//! The real network: a process's side of a host that speaks RoCEv2 over UDP sockets.

mod busy_poll;
pub(crate) mod deferred_ack;
pub(crate) mod flow;
pub(crate) mod inbox;
pub(crate) mod kernel_features;
mod line;
mod link;
mod net_stats;
mod other_hosts;
mod outbox;
mod plain;
mod poller;
mod probe;
mod reader;
mod session;
mod survey;
pub(crate) mod sys;

pub use plain::{bind_plain, overflows};
pub use session::UdpHostClient;

use emu_core::types::Time;
use rustix::time::{
    ClockId, Itimerspec, TimerfdTimerFlags, Timespec, clock_gettime, timerfd_settime,
};

/// Sets a timerfd to fire once.
fn set_timer(timer: impl std::os::fd::AsFd, deadline: Time) {
    let it_value = Timespec {
        tv_sec: (deadline.0 / 1_000_000_000) as _,
        tv_nsec: (deadline.0 % 1_000_000_000) as _,
    };
    let once = Itimerspec { it_interval: Timespec::default(), it_value };
    // This fails only if the program has closed our descriptors.
    let _ = timerfd_settime(timer, TimerfdTimerFlags::ABSTIME, &once);
}

/// The monotonic clock, which all processes of a machine share.
pub(crate) fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    Time(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
