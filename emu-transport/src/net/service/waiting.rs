//! Waiting, on the host's thread, for descriptors and processes.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Lets tokio wait for a descriptor to be readable.
pub(super) fn watch(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    watch_for(fd, Interest::READABLE)
}

#[allow(unsafe_code, reason = "tokio cannot know that the descriptor is owned")]
pub(super) fn watch_for(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

/// Waits for a process to end, or for ever if it cannot be watched. The end of its socket would not
/// do: a child made without our fork handlers keeps that open.
pub(super) async fn death_of(pid: Option<Pid>) {
    let process = pid.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
    match process.and_then(|process| watch(process).ok()) {
        Some(process) => drop(process.readable().await),
        None => std::future::pending().await,
    }
}
