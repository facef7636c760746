//! Runs the command as our child, so that it behaves as if we were not there.
//!
//! The child stays in our process group, and so has the terminal and job control as we do.

use crate::group_signals::GroupSignals;
use crate::message::Failure;
use crate::signals::{self, Received, SignalSet};
use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGWINCH};
use libc::{SIGUSR1, SIGUSR2};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit};
use std::ffi::c_int;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;

const PASSED_ON: [c_int; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// Remembers what we were started with and then change, to hand it on to the command.
#[derive(Clone)]
pub struct Supervisor {
    mask: SignalSet,
    sigchld_ignored: bool,
    open_files: Rlimit,
    /// Without `/proc` there is none, and a signal to the group may then reach the command twice.
    group: Option<Arc<GroupSignals>>,
}

impl Supervisor {
    /// Holds signals back from now on, so that none ends us before we have cleaned up.
    ///
    /// Call it before starting a thread or raising a limit.
    pub fn new() -> Self {
        Self {
            mask: awaited().block(),
            // While SIGCHLD is ignored, the kernel throws exit statuses away.
            sigchld_ignored: signals::set_ignored(SIGCHLD, false),
            open_files: process::getrlimit(Resource::Nofile),
            group: GroupSignals::watch().ok().map(Arc::new),
        }
    }

    fn was_for_group(&self, received: &Received) -> bool {
        let take = || self.group.as_ref().is_some_and(|group| group.take(received.signal));
        let was_for_group = take();
        // `timeout` signals us and then the group, so our copy of the group's may still be pending.
        if was_for_group && SignalSet::of([received.signal]).poll().is_some() {
            take();
        }
        was_for_group
    }

    /// Runs the command to its end, passing signals on to it.
    pub fn run(self, command: Command) -> Result<ExitStatus, Failure> {
        let awaited = awaited();
        // Whoever sent these, the child was not there to get them.
        let early: Vec<_> = std::iter::from_fn(|| SignalSet::of(PASSED_ON).poll()).collect();
        early.iter().for_each(|received| _ = self.was_for_group(received));
        let mut child = self.clone().spawn(command)?;
        // Only this loop reaps the child, so the number cannot come to mean another process.
        let pid = Pid::from_child(&child);
        for received in early {
            signals::send(pid.as_raw_pid(), received.signal);
        }
        loop {
            let received = awaited.wait();
            if received.signal != SIGCHLD {
                pass_on(&received, self.was_for_group(&received), pid);
            } else if let Some(status) = child
                .try_wait()
                .map_err(|error| Failure::Setup(format!("cannot wait for the command: {error}")))?
            {
                return Ok(status);
            }
        }
    }

    #[allow(unsafe_code, reason = "only `pre_exec` can set these for the child alone")]
    fn spawn(self, mut command: Command) -> Result<Child, Failure> {
        let restore = move || {
            signals::set_ignored(SIGCHLD, self.sigchld_ignored);
            signals::set_ignored(SIGPIPE, signals::sigpipe_was_ignored());
            process::setrlimit(Resource::Nofile, self.open_files)?;
            // The group may have been sent these just before this process joined it.
            for signal in self.group.iter().flat_map(|group| group.peek(&PASSED_ON)) {
                signals::send(process::getpid().as_raw_pid(), signal);
            }
            self.mask.set_as_mask();
            Ok(())
        };
        // SAFETY: the closure only makes system calls. It takes no lock and allocates nothing.
        unsafe { command.pre_exec(restore) };
        command.spawn().map_err(|error| {
            let program = command.get_program().to_owned();
            match error.kind() {
                io::ErrorKind::NotFound => Failure::CommandNotFound(program),
                _ => Failure::CannotExecute(program, error),
            }
        })
    }
}

fn awaited() -> SignalSet {
    SignalSet::of(PASSED_ON.into_iter().chain([SIGCHLD]))
}

/// Sends the child a signal that we got, unless it got the same one.
fn pass_on(received: &Received, was_for_group: bool, child: Pid) {
    let send = |signal| signals::send(child.as_raw_pid(), signal);
    let leading_session = || process::getsid(None) == Ok(process::getpid());
    let in_our_group = || process::getpgid(Some(child)) == Ok(process::getpgrp());
    match (received.sender, received.signal) {
        _ if was_for_group && in_our_group() => {}
        // The child meant it for its parent, or for a group that includes itself.
        (Some(sender), _) if sender == child.as_raw_pid() => {}
        // A terminal that hangs up tells only the leader of its session, and wakes it.
        (None, SIGHUP) if leading_session() => {
            send(SIGHUP);
            send(SIGCONT);
        }
        // Everything else from a terminal goes to a whole group.
        (None, SIGHUP | SIGINT | SIGQUIT | SIGWINCH) if in_our_group() => {}
        (_, signal) => send(signal),
    }
}

/// Gives the command's exit code, or dies of the signal that killed it. Clean up first.
///
/// A shell tells the two apart: it abandons a script only if the child died of its Ctrl-C.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().map_or(u8::MAX, |code| code as u8));
    };
    // Our core would overwrite the command's. A limit of zero would not stop a piped one.
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    signals::set_ignored(signal, false);
    SignalSet::of((1..=libc::SIGRTMAX()).filter(|&other| other != signal)).set_as_mask();
    signals::send(process::getpid().as_raw_pid(), signal);
    // The first process of a container cannot be killed from inside it.
    ExitCode::from(128 + signal as u8)
}
