//! The real network: a process's side of a host that speaks RoCEv2 over UDP sockets.

mod alarm;
pub(crate) mod flow;
pub(crate) mod inbox;
mod linger;
mod link;
mod outbox;
mod reader;
mod session;
pub(crate) mod sys;
pub(crate) mod will;

pub use session::UdpFabric;

use emu_core::types::Time;
use rustix::time::{ClockId, clock_gettime};

/// The monotonic clock, which all processes of a machine share.
pub(crate) fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    Time(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
