//! `rdma-emu on`: a command on another node.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use emu_core::cluster::{Node, NodeError};
use emu_transport::os::cluster;
use libc::{SIGCONT, SIGSTOP, SIGTSTP};

use super::job::{self, Caller, Job, Signal};
use super::{mounts, surrounding, terminal};
use crate::message::Failure;
use crate::signals::{self, SignalSet};
use crate::supervise::{END_POLL_INTERVAL, ENDING, PASSED_ON};

/// Under this name the program is `rdma-emu on`, for launchers that take the path of an `ssh`.
const AS_SSH: &str = "rdma-emu-on";

pub fn as_ssh() -> PathBuf {
    mounts::program().with_file_name(AS_SSH)
}

fn is_ssh() -> bool {
    env::args_os().next().is_some_and(|name| Path::new(&name).ends_with(AS_SSH))
}

/// Our command line, with the subcommand that our name implies.
pub fn arguments() -> Vec<OsString> {
    let mut words: Vec<_> = env::args_os().collect();
    if is_ssh() {
        words.splice(..1, ["rdma-emu".into(), "on".into()]);
    }
    words
}

#[derive(clap::Args)]
pub struct OnOptions {
    /// Give the command no input
    #[arg(short = 'n')]
    no_input: bool,
    /// The switches of `ssh` that mean nothing here.
    #[arg(short = 'x', short_aliases = ['4', 'A', 'a', 'C', 'q', 'T', 't', 'v'], hide = true, action = clap::ArgAction::Count)]
    _switches: u8,
    /// The same for its options with a value.
    #[arg(short = 'o', short_aliases = ['F', 'i', 'l', 'p'], hide = true)]
    _settings: Vec<OsString>,
    /// The node, and then `-- COMMAND...`. With no `--`, a shell there reads the words, as under ssh
    #[arg(value_name = "NODE [--] COMMAND", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

pub fn on(options: OnOptions) -> Result<ExitStatus, Failure> {
    let name = options.words[0].to_string_lossy();
    let node = name.rsplit('@').next().unwrap_or_default().parse();
    let node = node.map_err(|error: NodeError| Failure::Usage(error.to_string()))?;
    let command = match &options.words[1..] {
        [] => vec![env::var_os("SHELL").unwrap_or("/bin/sh".into())],
        [dashes] if dashes == "--" => return Err(Failure::Usage("give a command after --".into())),
        [dashes, command @ ..] if dashes == "--" => command.into(),
        line => vec!["/bin/sh".into(), "-c".into(), line.join(OsStr::new(" "))],
    };
    let here = env::current_dir().map_err(|error| cannot_run(node, error))?;
    // Its own session would let it take what is typed for another.
    run_there(node, command, &here, options.no_input || terminal::is_anothers())
}

/// Has another node carry out our own command line.
pub fn repeat_on(node: Node) -> Result<ExitStatus, Failure> {
    let command = [mounts::program().into()].into_iter().chain(env::args_os().skip(1));
    run_there(node, command.collect(), "/".as_ref(), true)
}

fn cannot_run(node: Node, error: io::Error) -> Failure {
    Failure::Setup(format!("cannot run a command on {node}: {error}"))
}

fn run_there(
    node: Node,
    command: Vec<OsString>,
    directory: &Path,
    no_input: bool,
) -> Result<ExitStatus, Failure> {
    static HAS_CRASHED: AtomicBool = AtomicBool::new(false);
    let (cluster, setup) = (surrounding(&[node])?, |error| cannot_run(node, error));
    let caller = Caller {
        node: cluster::own_node().unwrap_or(node),
        directory: directory.into(),
        umask: rustix::process::umask(rustix::fs::Mode::empty()).bits(),
    };
    let environment = env::vars_os().collect();
    let job = Job { command, environment, caller: Some(caller), takes_terminal: false };
    let (nothing, stdin) = (File::open("/dev/null").map_err(setup)?, io::stdin());
    let input = if no_input { nothing.as_fd() } else { stdin.as_fd() };
    let signals = SignalSet::of(PASSED_ON.into_iter().chain([SIGTSTP, SIGCONT]));
    signals.block();
    let started =
        Arc::new(job.start(&cluster, node, [input, io::stdout().as_fd(), io::stderr().as_fd()])?);
    let target = started.clone();
    let pass_on = move || {
        while let Some(received) = signals.wait_until(None) {
            match (received.signal, received.sender) {
                (signal, _) if ENDING.contains(&signal) && HAS_CRASHED.load(Ordering::Acquire) => {
                    std::process::exit(job::UNREACHABLE.into());
                }
                // A group with no parent in its session would ignore SIGTSTP.
                (SIGTSTP, _) => {
                    target.signal(Signal::Group(SIGSTOP));
                    signals::send(std::process::id().cast_signed(), SIGSTOP);
                }
                // A terminal signals a whole group.
                (signal @ SIGCONT, _) | (signal, None) => target.signal(Signal::Group(signal)),
                (signal, Some(_)) => target.signal(Signal::Process(signal)),
            }
        }
    };
    std::thread::Builder::new().spawn(pass_on).map_err(setup)?;
    started.wait(&cluster).ok_or_else(|| {
        HAS_CRASHED.store(true, Ordering::Release);
        // An ssh hears nothing from a machine without power.
        while is_ssh() && !cluster.is_up(node) {
            std::thread::sleep(END_POLL_INTERVAL);
        }
        job::crashed(node)
    })
}
