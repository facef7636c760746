//! `/dev/infiniband/rdma_cm`, beneath the stock librdmacm.
//!
//! Opening it gives a channel of the host's connection manager, and `write` carries the commands.
//! `AF_IB` is refused, so librdmacm keeps to the commands that take IP addresses.

mod calls;
mod commands;
pub mod convert;
mod events;
pub mod terms;
mod unacked;

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use emu_verbs::Host;
use emu_verbs::ucma::{self, Channel, ChannelId, channel_of};

use crate::boundary::{Errno, Outcome};

/// Until a channel has been opened, no descriptor needs a second look.
static IN_USE: AtomicBool = AtomicBool::new(false);

fn host() -> Outcome<Host> {
    crate::verbs::host().map_err(|reason| Errno::new(libc::ENODEV, reason))
}

pub fn open(flags: c_int) -> Outcome<c_int> {
    let fd = ucma::open(&host()?)?;
    rustix::io::ioctl_fionbio(&fd, flags & libc::O_NONBLOCK != 0)?;
    IN_USE.store(true, Relaxed);
    Ok(fd.into_raw_fd())
}

/// A descriptor that is a channel, for the length of one call.
#[derive(Clone, Copy)]
struct File(BorrowedFd<'static>, ChannelId);

impl File {
    /// Takes no lock and allocates nothing, since any `write` may get here.
    fn find(fd: c_int) -> Option<Self> {
        // SAFETY: at worst the descriptor is not open, and calls on it fail.
        let fd =
            (fd >= 0 && IN_USE.load(Relaxed)).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?;
        channel_of(fd).map(|channel| Self(fd, channel))
    }

    /// Whether another thread has closed it since it was found.
    fn is_closed(self) -> bool {
        channel_of(self.0) != Some(self.1)
    }

    fn on(self, host: &Host) -> Channel<'_> {
        Channel::new(host, self.0, self.1)
    }
}
