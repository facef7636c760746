//! Runs the command as our child, so that it behaves as if we were not there.
//!
//! The child stays in our process group, and so has the terminal and job control as we do.

use crate::group_signals::GroupSignals;
use crate::library::may_change_user;
use crate::message::Failure;
use crate::signals::{self, Received, SignalSet};
use emu_transport::os::lineage;
use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGWINCH};
use libc::{SIGUSR1, SIGUSR2};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit, WaitOptions};
use std::ffi::c_int;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

const PASSED_ON: [c_int; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// How long processes have after SIGTERM, when the time is up.
const TIME_TO_END: Duration = Duration::from_secs(2);
const END_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Remembers what we were started with and then change, to hand it on to the command.
#[derive(Clone)]
pub struct Supervisor {
    mask: SignalSet,
    sigchld_ignored: bool,
    open_files: Rlimit,
    /// Without `/proc` there is none, and a signal to the group may then reach the command twice.
    group: Option<Arc<GroupSignals>>,
    timeout: Option<Duration>,
    /// A signal that has asked us to end.
    interruption: Option<c_int>,
}

impl Supervisor {
    /// Holds signals back from now on, so that none ends us before we have cleaned up.
    ///
    /// Call it before starting a thread or raising a limit.
    pub fn new(timeout: Option<Duration>) -> Self {
        // A daemon must stay our descendant: to be ended with the rest, or to be served as another user.
        if timeout.is_some() || may_change_user() {
            let _ = process::set_child_subreaper(Some(process::getpid()));
        }
        Self {
            mask: awaited().block(),
            // While SIGCHLD is ignored, the kernel throws exit statuses away.
            sigchld_ignored: signals::set_ignored(SIGCHLD, false),
            open_files: process::getrlimit(Resource::Nofile),
            group: GroupSignals::watch().ok().map(Arc::new),
            timeout,
            interruption: None,
        }
    }

    /// The status of a process that died of the signal which asked us to end, if one has.
    pub fn interruption(&self) -> Option<ExitStatus> {
        self.interruption.map(ExitStatus::from_raw)
    }

    fn note(&mut self, received: &Received) {
        if [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&received.signal) {
            self.interruption = Some(received.signal);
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

    /// Runs the command to its end, passing signals on to it. If its time runs out, `explain` gets the
    /// timeout and the run's processes, and then they are ended.
    pub fn run(
        &mut self,
        command: Command,
        explain: impl FnOnce(Duration, &[u32]),
    ) -> Result<ExitStatus, Failure> {
        let awaited = awaited();
        // Whoever sent these, the child was not there to get them.
        let early: Vec<_> = std::iter::from_fn(|| SignalSet::of(PASSED_ON).poll()).collect();
        early.iter().for_each(|received| _ = self.was_for_group(received));
        let outsiders =
            self.timeout.map(|_| lineage::children(std::process::id())).unwrap_or_default();
        // Only `reap` waits for the child, so until then the number cannot come to mean another process.
        let pid = Pid::from_child(&self.clone().spawn(command)?);
        let deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        for received in early {
            self.note(&received);
            signals::send(pid.as_raw_pid(), received.signal);
        }
        while let Some(received) = awaited.wait_until(deadline) {
            self.note(&received);
            if received.signal != SIGCHLD {
                pass_on(&received, self.was_for_group(&received), pid);
            } else if let Some(status) = reap(pid) {
                return Ok(status);
            }
        }
        let processes = || lineage::descendants(std::process::id(), &outsiders);
        explain(self.timeout.unwrap_or_default(), &processes());
        Ok(end_all(pid, processes))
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

/// Collects every child that has ended, orphans included. Returns the command's status if it is one.
fn reap(command: Pid) -> Option<ExitStatus> {
    let ended = std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok().flatten());
    ended
        .filter(|&(pid, _)| pid == command)
        .last()
        .map(|(_, status)| ExitStatus::from_raw(status.as_raw()))
}

/// Ends the command and the run's other processes: by SIGTERM, and then by SIGKILL.
fn end_all(command: Pid, processes: impl Fn() -> Vec<u32>) -> ExitStatus {
    let mut status = None;
    for sent in [&[SIGTERM, SIGCONT][..], &[libc::SIGKILL]] {
        let (deadline, mut told) = (Instant::now() + TIME_TO_END, Vec::new());
        while Instant::now() < deadline {
            status = reap(command).or(status);
            let mut left: Vec<_> = processes().into_iter().map(u32::cast_signed).collect();
            left.extend(status.is_none().then_some(command.as_raw_pid()));
            if left.is_empty() {
                break;
            }
            for pid in left {
                if !told.contains(&pid) {
                    sent.iter().for_each(|&signal| signals::send(pid, signal));
                    told.push(pid);
                }
            }
            std::thread::sleep(END_POLL_INTERVAL);
        }
    }
    status.unwrap_or(ExitStatus::from_raw(libc::SIGKILL))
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
