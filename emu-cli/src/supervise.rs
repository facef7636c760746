//! Runs the command as our child, so that it behaves as if we were not there.
//!
//! The child stays in our process group, and so has the terminal and job control as we do.

use crate::group_signals::GroupSignals;
use crate::inherited::Inherited;
use crate::library::may_change_user;
use crate::message::Failure;
use crate::signals::{self, Received, SignalSet};
use emu_transport::os::lineage;
use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use libc::{SIGUSR1, SIGUSR2};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};
use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const PASSED_ON: [c_int; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// Those of them that ask a process to end.
pub const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// How long processes have after SIGTERM, when the time is up.
pub const TIME_TO_END: Duration = Duration::from_secs(2);
pub const END_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A command that is running. A SIGCHLD must follow its end.
pub trait Supervised {
    /// Sends it a signal. With `only_if_apart`, it has had that already unless it has left our group.
    fn signal(&self, signal: c_int, only_if_apart: bool);
    /// Whether this is its process.
    fn is(&self, _process: libc::pid_t) -> bool {
        false
    }
    /// Its status, once it has ended.
    fn status(&mut self) -> Option<ExitStatus>;
}

impl Supervised for Pid {
    fn signal(&self, signal: c_int, only_if_apart: bool) {
        if !only_if_apart || !signals::is_in_our_group(self.as_raw_pid()) {
            signals::send(self.as_raw_pid(), signal);
        }
    }

    fn is(&self, process: libc::pid_t) -> bool {
        self.as_raw_pid() == process
    }

    fn status(&mut self) -> Option<ExitStatus> {
        reap(*self)
    }
}

/// Stands between a command and whoever signals us.
pub struct Supervisor {
    pub inherited: Inherited,
    /// Without `/proc` there is none, and a signal to the group may then reach the command twice.
    group: Option<Arc<GroupSignals>>,
    timeout: Option<Duration>,
    /// A signal that has asked us to end.
    interruption: Option<c_int>,
}

impl Supervisor {
    /// Holds signals back from now on, so that none ends us before we have cleaned up.
    ///
    /// Call it before starting a thread.
    pub fn new(timeout: Option<Duration>) -> Self {
        // A daemon must stay our descendant: to be ended with the rest, or to be served as another user.
        if timeout.is_some() || may_change_user() {
            let _ = process::set_child_subreaper(Some(process::getpid()));
        }
        Self {
            inherited: Inherited::take(awaited()),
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
        if ENDING.contains(&received.signal) {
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
        let early = self.early_signals();
        let outsiders =
            self.timeout.map(|_| lineage::children(std::process::id())).unwrap_or_default();
        // Only `reap` waits for the child, so until then the number cannot come to mean another process.
        let mut pid = Pid::from_child(&self.spawn(command)?);
        if let Some(status) = self.watch(&mut pid, early) {
            return Ok(status);
        }
        let processes = || lineage::descendants(std::process::id(), &outsiders);
        explain(self.timeout.unwrap_or_default(), &processes());
        Ok(end_all(pid, processes))
    }

    /// Takes the signals that have come so far. Whoever sent them, no command was there to get them.
    pub fn early_signals(&self) -> Vec<Received> {
        let early: Vec<_> = std::iter::from_fn(|| SignalSet::of(PASSED_ON).poll()).collect();
        early.iter().for_each(|received| _ = self.was_for_group(received));
        early
    }

    /// Passes signals on to a command until it ends. There is no status if its time runs out.
    pub fn watch(
        &mut self,
        command: &mut impl Supervised,
        early: Vec<Received>,
    ) -> Option<ExitStatus> {
        let deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        for received in early {
            self.note(&received);
            command.signal(received.signal, false);
        }
        loop {
            let received = awaited().wait_until(deadline)?;
            self.note(&received);
            if received.signal != SIGCHLD {
                pass_on(&received, self.was_for_group(&received), command);
            } else if let Some(status) = command.status() {
                return Some(status);
            }
        }
    }

    #[allow(unsafe_code, reason = "the child must look for signals before it runs the command")]
    fn spawn(&self, mut command: Command) -> Result<Child, Failure> {
        let group = self.group.clone();
        let catch_up = move || {
            // The group may have been sent these just before this process joined it.
            for signal in group.iter().flat_map(|group| group.peek(&PASSED_ON)) {
                signals::send(process::getpid().as_raw_pid(), signal);
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls.
        unsafe { self.inherited.spawn(&mut command, catch_up) }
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

pub fn awaited() -> SignalSet {
    SignalSet::of(PASSED_ON.into_iter().chain([SIGCHLD]))
}

/// Sends the command a signal that we got, unless it got the same one.
fn pass_on(received: &Received, was_for_group: bool, command: &impl Supervised) {
    let leading_session = || process::getsid(None) == Ok(process::getpid());
    match (received.sender, received.signal) {
        // The command meant it for its parent, or for a group that includes itself.
        (Some(sender), _) if command.is(sender) => {}
        (_, signal) if was_for_group => command.signal(signal, true),
        // A terminal that hangs up tells only the leader of its session, and wakes it.
        (None, SIGHUP) if leading_session() => {
            command.signal(SIGHUP, false);
            command.signal(SIGCONT, false);
        }
        // Everything else from a terminal goes to a whole group.
        (None, signal @ (SIGHUP | SIGINT | SIGQUIT | SIGWINCH)) => command.signal(signal, true),
        (_, signal) => command.signal(signal, false),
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
