//! Errors that keep both their number and their reason, as a plain [`io::Error`] cannot.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Refusal {
    errno: i32,
    reason: String,
}

/// An error that has this number, and displays this reason.
pub(crate) fn refusal(errno: Errno, reason: String) -> io::Error {
    io::Error::new(errno.kind(), Refusal { errno: errno.raw_os_error(), reason })
}

/// The number of such an error, or of the system's.
pub fn errno(error: &io::Error) -> Option<i32> {
    error.raw_os_error().or_else(|| Some(error.get_ref()?.downcast_ref::<Refusal>()?.errno))
}

/// What to say of an error that this process met.
pub fn reason(error: &io::Error) -> String {
    reason_of("this process", error)
}

/// The same, for when the reader knows this process as `who`.
pub(crate) fn reason_of(who: &str, error: &io::Error) -> String {
    match (error.raw_os_error(), getrlimit(Resource::Nofile).current) {
        (Some(libc::EMFILE), Some(most)) => {
            format!("{who} is at its limit of {most} open files: raise `ulimit -n`")
        }
        _ => error.to_string(),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the host has ended")]
struct HostGone;

/// The error for a host that has ended, or a device that has been closed.
pub(crate) fn host_gone() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, HostGone)
}

/// Whether it is that error, and not just one of its kind.
pub fn is_host_gone(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<HostGone>())
}
