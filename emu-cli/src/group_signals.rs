//! Telling a signal that was sent to our process group from one that was sent to us alone.
//!
//! The command is in that group, so it has had the first kind already. The kernel does not say which
//! kind a signal is. So a second process of ours sits in the group with its signals blocked: what
//! is pending there was sent to the group. Linux signals a group's youngest members first, so it has
//! the signal before we do.

use crate::signals::SignalSet;
use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// The second process's name. It lacks ours, so that `pkill rdma-emu` does not look like a group's signal.
const NAME: &str = "group-signals";
/// How long to wait for its answer. Someone may have stopped it.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// A question that takes no signal.
const ONLY_LOOK: u8 = 0;

/// The second process, which ends with this value or with our own process.
pub struct GroupSignals {
    socket: UnixStream,
    process: Child,
}

impl GroupSignals {
    /// The signals to watch must be blocked.
    pub fn watch() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(MAX_WAIT))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { socket, process: command.spawn()? })
    }

    /// Whether the group was sent this signal since the last such question.
    pub fn take(&self, signal: c_int) -> bool {
        self.pending(signal as u8).is_ok_and(|pending| is_in(pending, signal))
    }

    /// Those of these signals that the group was sent. It may be called between `fork` and `exec`.
    pub fn peek(&self, signals: &[c_int]) -> impl Iterator<Item = c_int> {
        let pending = self.pending(ONLY_LOOK).unwrap_or(0);
        signals.iter().copied().filter(move |&signal| is_in(pending, signal))
    }

    fn pending(&self, question: u8) -> io::Result<u32> {
        rustix::net::send(&self.socket, &[question], rustix::net::SendFlags::NOSIGNAL)?;
        loop {
            let mut answer = [0; 5];
            (&self.socket).read_exact(&mut answer)?;
            // An earlier answer may have come too late.
            if let [echo, pending @ ..] = answer
                && echo == question
            {
                return Ok(u32::from_ne_bytes(pending));
            }
        }
    }
}

impl Drop for GroupSignals {
    fn drop(&mut self) {
        // The supervisor collects it if it ends early, and its ID is then free for another process.
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}

fn is_in(pending: u32, signal: c_int) -> bool {
    pending >> signal & 1 != 0
}

/// Whether this is that second process.
pub fn is_watcher() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// Answers questions until their socket, which is the standard input, is closed.
pub fn answer() -> io::Result<()> {
    let mut socket = UnixStream::from(rustix::io::dup(io::stdin())?);
    loop {
        let mut question = [0];
        socket.read_exact(&mut question)?;
        let set = SignalSet::pending();
        let pending =
            (1..32).filter(|&signal| set.has(signal)).fold(0u32, |bits, signal| bits | 1 << signal);
        if is_in(pending, question[0].into()) {
            SignalSet::of([question[0].into()]).poll();
        }
        socket.write_all(&[&question[..], &pending.to_ne_bytes()].concat())?;
    }
}
