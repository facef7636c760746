//! A node's first process. It runs the host, starts commands, and collects orphans. The kernel
//! ends the node's other processes with it, and lets none of them signal it.

use std::collections::HashMap;
use std::ffi::c_int;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Instant;

use emu_core::cluster::Node;
use emu_transport::host::HostConfig;
use emu_transport::os::{lineage, thread};
use emu_verbs::Host;
use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTERM, pid_t};
use parking_lot::Mutex;
use rustix::fs::Mode;
use rustix::process::{self, WaitOptions};
use serde::{Deserialize, Serialize};

use super::job::{self, Caller, Job, Request, Signal};
use super::link::{self, Link};
use super::sysfs::Mirror;
use super::terminal;
use crate::hang;
use crate::inherited::Inherited;
use crate::message::{Failure, Relayed};
use crate::run::environment::{self, Variables};
use crate::signals::{self, SignalSet};
use crate::status::Status;
use crate::supervise::{END_POLL_INTERVAL, TIME_TO_END, awaited};

/// The name that it is started under.
pub const NAME: &str = "rdma-emu-init";
/// For `kill`, every process of the node but this one.
const EVERYONE: pid_t = -1;

/// The hub's first message.
#[derive(Serialize, Deserialize)]
pub struct Boot {
    pub host: HostConfig,
    /// What a command gets if its caller has none of that name.
    pub variables: Variables,
}

/// Its later ones. Each is answered once it is done.
#[derive(Serialize, Deserialize)]
pub enum Duty {
    /// Says what the processes wait for.
    Examine,
    /// Asks them to end, and gives them a moment.
    Terminate,
    /// Stops them and the host, for good.
    Freeze,
}

/// A job that runs.
struct Listed {
    caller: Arc<Link>,
    /// The last signal that `rdma-emu on` has sent to its first process alone.
    signalled: Option<c_int>,
}

struct Init {
    node: Node,
    host: Host,
    variables: Variables,
    inherited: Inherited,
    /// There is no list once the node is frozen.
    jobs: Mutex<Option<HashMap<pid_t, Listed>>>,
}

pub fn is_init() -> bool {
    std::process::id() == 1 && std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// Serves until the hub closes the link, which is our standard input.
pub fn init() -> ExitCode {
    let inherited = Inherited::take(awaited());
    let Ok(hub) = io::stdin().as_fd().try_clone_to_owned() else { return ExitCode::FAILURE };
    let hub = Link(UnixStream::from(hub));
    let started = hub.receive().and_then(|boot| Init::start(boot, inherited));
    let _ = hub.send(&started.as_ref().map(drop).map_err(io::Error::to_string));
    let Ok(init) = started else { return ExitCode::FAILURE };
    while hub.receive().and_then(|duty| init.obey(duty, &hub)).is_ok() {}
    // The processes end before the host does, so that none sees its device fail.
    init.freeze();
    signals::send(EVERYONE, SIGKILL);
    while process::wait(WaitOptions::empty()).is_ok() {}
    ExitCode::SUCCESS
}

fn processes() -> Vec<u32> {
    lineage::descendants(std::process::id(), &[])
}

impl Init {
    fn start(Boot { host, variables }: Boot, inherited: Inherited) -> io::Result<Arc<Self>> {
        let (node, mirror) = (host.node.unwrap_or(Node::FIRST), Mirror::default());
        let host = Host::serve(&host, Some(mirror.observer())).map_err(io::Error::other)?;
        mirror.follow(host.clone())?;
        let listener = link::listen(&job::socket(node))?;
        let jobs = Mutex::new(Some(HashMap::new()));
        let init = Arc::new(Self { node, host, variables, inherited, jobs });
        let (acceptor, reaper) = (init.clone(), init.clone());
        thread::spawn("rdma-emu-accept", move || acceptor.accept(&listener))?;
        thread::spawn("rdma-emu-reap", move || reaper.reap())?;
        Ok(init)
    }

    fn obey(&self, duty: Duty, hub: &Link) -> io::Result<()> {
        match duty {
            Duty::Examine => return hub.send(&hang::examine(&self.host, &processes())),
            Duty::Terminate => {
                [SIGTERM, SIGCONT].into_iter().for_each(|signal| signals::send(EVERYONE, signal));
                let began = Instant::now();
                while !processes().is_empty() && began.elapsed() < TIME_TO_END {
                    std::thread::sleep(END_POLL_INTERVAL);
                }
            }
            Duty::Freeze => self.freeze(),
        }
        hub.send(&())
    }

    fn freeze(&self) {
        if self.jobs.lock().take().is_some() {
            signals::send(EVERYONE, SIGSTOP);
            let _ = self.host.power_off();
        }
    }

    fn accept(self: Arc<Self>, listener: &UnixListener) {
        for link in listener.incoming().filter_map(Result::ok) {
            let init = self.clone();
            // A caller that gets no thread sees its connection end.
            let _ = thread::spawn("rdma-emu-job", move || init.attend(&Arc::new(Link(link))));
        }
    }

    fn reap(&self) {
        while SignalSet::of([SIGCHLD]).wait_until(None).is_some() {
            // The lock keeps this from taking the status of a child that is still being started.
            let Some(jobs) = &mut *self.jobs.lock() else { return };
            while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
                if let Some(Listed { caller, signalled }) = jobs.remove(&pid.as_raw_pid()) {
                    // Its caller has no other way to reach what it leaves behind.
                    if let Some(signal) =
                        signalled.filter(|_| signalled == status.terminating_signal())
                    {
                        signals::send(-pid.as_raw_pid(), signal);
                    }
                    let _ = caller.send(&status.as_raw());
                }
            }
        }
    }

    fn attend(&self, link: &Arc<Link>) -> io::Result<()> {
        let job = match link.receive()? {
            Request::Status => {
                return link.send(&Status::of(&self.host).map_err(|error| error.to_string()));
            }
            Request::Run(job) => job,
        };
        let cluster = self.host.view().cluster.as_ref();
        let last_crash = || Some(cluster?.last_crash(job.caller.as_ref()?.node));
        let before = last_crash();
        let Some(pid) = self.spawn(&job, link)? else { return Ok(()) };
        // While a job is listed, its number cannot come to mean another process.
        let signal = |target: pid_t, signal| {
            let mut jobs = self.jobs.lock();
            let listed = jobs.as_mut().and_then(|jobs| jobs.get_mut(&pid));
            if let Some(listed) = listed.filter(|listed| Arc::ptr_eq(&listed.caller, link)) {
                listed.signalled = (target == pid && job.caller.is_some()).then_some(signal);
                signals::send(target, signal);
            }
        };
        while let Ok(message) = link.receive() {
            match message {
                Signal::IfApart(_) if signals::is_in_our_group(pid) => {}
                Signal::Process(number) | Signal::IfApart(number) => signal(pid, number),
                Signal::Group(number) => signal(-pid, number),
            }
        }
        // A caller that was killed takes its job along, but one whose node lost power does not.
        if before.is_some() && last_crash() == before {
            signal(-pid, SIGKILL);
        }
        Ok(())
    }

    /// Starts a job, and tells its caller whether that has worked.
    #[allow(unsafe_code, reason = "only `pre_exec` can give a child its own session")]
    fn spawn(&self, job: &Job, link: &Arc<Link>) -> io::Result<Option<pid_t>> {
        let [input, output, errors] = link.receive_streams()?;
        let mut command = Command::new(&job.command[0]);
        command.args(&job.command[1..]).stdin(input).stdout(output).stderr(errors);
        let placed = self.place(&mut command, job);
        let umask = job.caller.as_ref().map(|caller| Mode::from_raw_mode(caller.umask));
        let takes_terminal = job.takes_terminal;
        let detach = move || {
            if let Some(umask) = umask {
                process::umask(umask);
                process::setsid()?;
            } else if takes_terminal {
                process::setpgid(None, None)?;
                terminal::take();
            }
            Ok(())
        };
        let Some(jobs) = &mut *self.jobs.lock() else { return Ok(None) };
        // SAFETY: the closure only makes system calls.
        let child = placed.and_then(|()| unsafe { self.inherited.spawn(&mut command, detach) });
        let pid = child.as_ref().ok().map(|child| child.id().cast_signed());
        jobs.extend(pid.map(|pid| (pid, Listed { caller: link.clone(), signalled: None })));
        // The caller may have gone, which the wait for its signals shows.
        let _ = link.send(&child.map(drop).map_err(Relayed::from));
        Ok(pid)
    }

    /// Gives a job its environment and its directory.
    fn place(&self, command: &mut Command, job: &Job) -> Result<(), Failure> {
        let (node, variables) = (self.node, self.variables.iter().chain(&job.environment));
        command.env_clear().envs(variables.map(|(name, value)| (name, value)));
        environment::set_host(command, &self.host);
        command
            .env("RDMA_EMU_NODE", node.to_string())
            .env("RDMA_EMU_RANK", node.rank().to_string());
        if job.environment.iter().any(|(name, _)| name == "HOSTNAME") {
            command.env("HOSTNAME", node.to_string());
        }
        // Our own directory is the cluster's, which the user may be in and yet be unable to enter.
        if let Some(Caller { directory, .. }) = &job.caller
            && std::env::current_dir().ok().is_none_or(|own| own != *directory)
        {
            let missing =
                |error| Failure::Setup(format!("{node} cannot enter {directory:?}: {error}"));
            std::fs::metadata(directory).map_err(missing)?;
            command.current_dir(directory);
        }
        Ok(())
    }
}
