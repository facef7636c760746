//! A cluster's own command, on its first node or on each.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Instant;

use emu_core::cluster::Node;
use emu_transport::net::CaptureOutputs;
use emu_transport::os::thread;
use emu_transport::shared::cluster::ClusterState;
use parking_lot::Mutex;
use rustix::net::Shutdown;

use super::hub::{Hub, Plan};
use super::init::Duty;
use super::job::{self, Job, Signal, Started};
use super::{link, orders, status, terminal};
use crate::hosts::Hosts;
use crate::message::{Failure, say};
use crate::run::{Options, Outcome, Stage};
use crate::signals::SignalSet;
use crate::supervise::{END_POLL_INTERVAL, ENDING, Supervised, Supervisor, TIME_TO_END};
use crate::{hang, signals};

/// A longer line is labelled in pieces.
const LONGEST_LINE: u64 = 1 << 20;

fn setup(error: io::Error) -> Failure {
    Failure::Setup(format!("cannot start the cluster: {error}"))
}

/// A cluster that is ready for its command.
pub struct Cluster {
    hub: Arc<Mutex<Hub>>,
    state: Arc<ClusterState>,
    /// Where the hub takes orders.
    listener: Arc<UnixListener>,
    each: bool,
    had_terminal: bool,
    /// Those that end once the nodes have.
    threads: Vec<JoinHandle<()>>,
    /// Each thread that labels output holds a sender until it ends.
    labelling: (Option<Sender<()>>, Receiver<()>),
    /// When to stop waiting for someone to read that output.
    deadline: Option<Instant>,
}

impl Cluster {
    pub fn start(plan: Plan, capture: Option<CaptureOutputs>, each: bool) -> Result<Self, Failure> {
        let hub = Arc::new(Mutex::new(Hub::new(plan, capture)?));
        let state = Arc::new(ClusterState::open().map_err(setup)?);
        let listener = Arc::new(link::listen(&orders::socket()).map_err(setup)?);
        let (listening, serving) = (listener.clone(), hub.clone());
        let server = thread::spawn("rdma-emu-hub", move || orders::serve(&listening, &serving));
        let (threads, (sender, receiver)) = (vec![server.map_err(setup)?], mpsc::channel());
        let (had_terminal, labelling) = (terminal::is_ours(), (Some(sender), receiver));
        Ok(Self { hub, state, listener, each, had_terminal, threads, labelling, deadline: None })
    }

    /// A pipe whose lines are copied to `output`, each after the node's name.
    fn labelled(
        &mut self,
        node: Node,
        output: impl Write + Send + 'static,
    ) -> io::Result<io::PipeWriter> {
        let (reader, writer) = io::pipe()?;
        // If the output is closed, so is the pipe.
        let held = self.labelling.0.clone();
        thread::spawn("rdma-emu-label", move || _ = (label(node, reader, output), held))?;
        Ok(writer)
    }

    /// Waits until the labelled output is written. Past the timeout or a signal, its reader gets only a moment.
    fn finish_labelling(&mut self) {
        self.labelling.0 = None;
        let mut patience = Instant::now() + TIME_TO_END;
        while self.labelling.1.recv_timeout(END_POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let (now, pending) = (Instant::now(), SignalSet::pending());
            let is_late = self.deadline.is_some_and(|deadline| now >= deadline);
            if !is_late && !ENDING.iter().any(|&signal| pending.has(signal)) {
                patience = now + TIME_TO_END;
            } else if now >= patience {
                return;
            }
        }
    }

    /// Starts the command on one node. With `--each`, it adds that one's standard error to `relayed`.
    fn start_on(
        &mut self,
        node: Node,
        job: Job,
        relayed: &mut Vec<(u64, u64)>,
    ) -> Result<Started, Failure> {
        if !self.each {
            return job.start(
                &self.state,
                node,
                [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()],
            );
        }
        let nothing = File::open("/dev/null").map_err(setup)?;
        let output = self.labelled(node, io::stdout()).map_err(setup)?;
        let errors = self.labelled(node, io::stderr()).map_err(setup)?;
        relayed.extend(rustix::fs::fstat(&errors).map(|pipe| (pipe.st_dev, pipe.st_ino)));
        job.start(&self.state, node, [nothing.as_fd(), output.as_fd(), errors.as_fd()])
    }

    fn start_commands(
        &mut self,
        options: &Options,
        relayed: &mut Vec<(u64, u64)>,
    ) -> Result<Commands, Failure> {
        let hub = self.hub.clone();
        // An order from the first command waits until the last has started.
        let hub = hub.lock();
        let environment: BTreeMap<_, _> =
            std::env::vars_os().chain(hub.plan.variables.clone()).collect();
        let (report, endings) = mpsc::channel();
        let mut jobs = Vec::new();
        for node in self.state.nodes().take(if self.each { usize::MAX } else { 1 }) {
            let environment = environment.clone().into_iter().collect();
            let command = options.command.clone();
            let takes_terminal =
                self.had_terminal && !self.each && terminal::is_interactive_shell(&command);
            let job = Job { command, environment, caller: None, takes_terminal };
            let started = Arc::new(self.start_on(node, job, relayed)?);
            jobs.push(started.clone());
            let (report, state) = (report.clone(), self.state.clone());
            let wait = move || {
                let _ = report.send((node, started.wait(&state)));
                signals::send(std::process::id().cast_signed(), libc::SIGCHLD);
            };
            self.threads.push(thread::spawn("rdma-emu-wait", wait).map_err(setup)?);
        }
        Ok(Commands { left: jobs.len(), jobs, endings, status: None, each: self.each })
    }
}

fn label(node: Node, input: PipeReader, mut output: impl Write) -> io::Result<()> {
    let mut input = BufReader::new(input);
    loop {
        let mut line = format!("{node}: ").into_bytes();
        if input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        } else if !line.ends_with(b"\n") {
            line.push(b'\n');
        }
        output.write_all(&line)?;
    }
}

impl Stage for Cluster {
    fn hosts(&self) -> Hosts {
        self.hub.lock().hosts.clone()
    }

    fn run(&mut self, options: &Options, supervisor: &mut Supervisor) -> Result<Outcome, Failure> {
        let mut relayed = Vec::new();
        let mut commands = self.start_commands(options, &mut relayed)?;
        // A signal to the group while they started may reach one of them twice, but misses none.
        self.deadline = options.timeout.map(|timeout| Instant::now() + timeout);
        let status = supervisor.watch(&mut commands, supervisor.early_signals());
        if supervisor.interruption().is_some() {
            self.deadline = Some(Instant::now());
        }
        let has_crashed = self.state.nodes().any(|node| !self.state.is_up(node));
        if let Some(status) = status {
            return Ok(Outcome { status, hang: None, relayed, has_crashed });
        }
        let hub = self.hub.lock();
        let mut hang =
            hang::explain(options.timeout.unwrap_or_default(), hub.have_all(Duty::Examine));
        let crashed = self.state.nodes().filter(|&node| !self.state.is_up(node));
        hang.extend(crashed.map(|node| format!("\n{node} has crashed")));
        hang.extend(status::partitions(&self.state).map(|sides| format!("\n{}", sides.trim_end())));
        say(&hang);
        hub.have_all::<()>(Duty::Terminate);
        Ok(Outcome {
            status: ExitStatus::from_raw(libc::SIGTERM),
            hang: Some(hang),
            relayed,
            has_crashed,
        })
    }

    fn shut_down(&mut self) -> Result<(), Failure> {
        let is_first_time = !self.threads.is_empty();
        let _ = rustix::net::shutdown(&self.listener, Shutdown::Both);
        let captured = self.hub.lock().shut_down();
        if self.had_terminal && terminal::is_abandoned() {
            terminal::take();
        }
        self.threads.drain(..).for_each(|thread| _ = thread.join());
        if is_first_time {
            self.finish_labelling();
        }
        captured
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.shut_down();
    }
}

/// The commands that have been started.
struct Commands {
    jobs: Vec<Arc<Started>>,
    /// The status of each, or none if its node has crashed.
    endings: Receiver<(Node, Option<ExitStatus>)>,
    left: usize,
    /// That of the first to fail, or else of any that has ended by itself.
    status: Option<ExitStatus>,
    each: bool,
}

impl Supervised for Commands {
    fn signal(&self, signal: c_int, only_if_apart: bool) {
        let kind = if only_if_apart { Signal::IfApart } else { Signal::Process };
        self.jobs.iter().for_each(|job| job.signal(kind(signal)));
    }

    fn status(&mut self) -> Option<ExitStatus> {
        for (node, status) in self.endings.try_iter() {
            self.left -= 1;
            match status {
                None => say(format_args!("{node} has crashed, and its command with it")),
                Some(status) if self.each && !status.success() => {
                    say(format_args!("{node}: the command ended with {status}"));
                }
                Some(_) => {}
            }
            self.status = self.status.filter(|first| !first.success()).or(status).or(self.status);
        }
        let all_crashed = ExitStatus::from_raw(i32::from(job::UNREACHABLE) << 8);
        (self.left == 0).then(|| self.status.unwrap_or(all_crashed))
    }
}
