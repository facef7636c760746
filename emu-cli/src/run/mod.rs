//! `rdma-emu run`: one command, on one host.

mod environment;
mod files;
mod options;
mod seeds;
mod verdict;

use std::path::Path;
use std::process::{Command, ExitStatus};

use emu_transport::os::ROOT_VARIABLE;
use emu_verbs::{Host, MessageKind};
use rustix::process::{self, Resource, Rlimit};

use crate::control::announce_seed;
use crate::library::Library;
use crate::message::{Failure, say};
use crate::reach::reach;
use crate::report::{Ending, Report, github};
use crate::supervise::Supervisor;
use crate::{hang, loader};
use files::Files;
pub use options::Options;
use verdict::Tally;

/// A file that a run with checks has in its directory.
const CHECKS_MARK: &str = "checks";

/// Runs the command to its end, or once for each seed, and cleans up.
pub fn run(options: Options) -> Result<ExitStatus, Failure> {
    options.check_usage()?;
    let files = Files::open(&options)?;
    let description = options.describe_host()?;
    // Signals must still end a wait for a host that is stopped.
    let joined = options.join.map(|address| reach(|| Host::join(address))).transpose()?;
    let is_nested = joined.is_none() && outer_run_has_checks();
    let mut supervisor = Supervisor::new(options.timeout);
    // The host keeps a socket for every range that it has leased.
    let limit = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    if is_nested && options.checks().is_empty() {
        say(
            "warning: this run starts a host of its own, which the checks of the run around it do not cover\n  give it --check too, or share that host with --join \"$RDMA_EMU_ADDR\"",
        );
    }
    if !options.quiet {
        loader::warning(&options.command[0]).into_iter().for_each(say);
    }
    let Some(range) = options.seeds.clone() else {
        let host = joined.map_or_else(|| description.start(), Ok)?;
        if options.chaos {
            say(format_args!("chaos; repeat it with --seed {}", host.seed()));
        } else if options.join.is_none() {
            announce_seed(&host, &host.faults());
        }
        return run_on(&host, &options, &files, &mut supervisor);
    };
    for seed in range.clone() {
        let host = description.clone().seed(seed).start()?;
        if !options.chaos && !host.faults().iter().any(|rule| rule.is_random()) {
            let reason = "--seeds changes nothing without --chaos or a random fault, such as --fault drop=1%";
            return Err(Failure::Usage(reason.into()));
        }
        say(format_args!("seed {seed}"));
        let status = run_on(&host, &options, &files, &mut supervisor)?;
        if let Some(interrupted) = supervisor.interruption() {
            say(format_args!("a signal ended the hunt at seed {seed}"));
            return Ok(interrupted);
        } else if !status.success() {
            let line = seeds::command_line(std::env::args_os(), options.command.len(), seed);
            say(format_args!("seed {seed} failed; repeat it with:\n  {line}"));
            return Ok(status);
        }
    }
    say(format_args!("every seed from {} to {} passed", range.start(), range.end()));
    Ok(ExitStatus::default())
}

/// Whether we are inside a run that looks for mistakes. That one may be stopped, so it is not asked.
fn outer_run_has_checks() -> bool {
    std::env::var_os(ROOT_VARIABLE)
        .is_some_and(|outer| Path::new(&outer).join(CHECKS_MARK).exists())
}

fn run_on(
    host: &Host,
    options: &Options,
    files: &Files,
    supervisor: &mut Supervisor,
) -> Result<ExitStatus, Failure> {
    let library = Library::install()?;
    let _admission = host.admit_descendants(library.directory())?;
    if !host.view().info.debugging.checks.is_empty() {
        // Without it there is only no warning.
        let _ = std::fs::write(library.directory().join(CHECKS_MARK), "");
    }
    let mut command = Command::new(&options.command[0]);
    environment::set(command.args(&options.command[1..]), host, &library);

    let run = library.directory().to_str().map(String::from);
    let report = Report {
        host: host.clone(),
        command: options.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        only_run: run.filter(|_| options.join.is_some()),
    };
    let (before, following) = (Tally::of(host), files.follow(&report)?);
    let mut hang = None;
    let status = supervisor.run(command, |timeout, processes| {
        let explanation = format!(
            "the command was still running after {timeout:?}\n{}",
            hang::explain(host, processes)
        );
        say(hang.insert(explanation));
    });
    let captured = host.shut_down().map_err(Failure::from);
    let ending = match &status {
        Ok(status) => {
            let (mut messages, mut tally) = (host.messages(), Tally::of(host).since(&before));
            messages.retain(|message| report.covers(message));
            if report.only_run.is_some() {
                let findings =
                    messages.iter().filter(|it| it.kind == MessageKind::Finding && !it.suppressed);
                tally.findings = findings.map(|message| message.count).sum();
            }
            let ending = verdict::judge(options, (*status, hang), &tally);
            verdict::sum_up(options, &messages, &ending);
            // The host's own run annotates for those that have joined it.
            if report.only_run.is_none() {
                github::annotate(&messages, &ending);
            }
            ending
        }
        Err(failure) => Ending::not_started(failure),
    };
    let written = captured.and(following.finish(&report, &ending));
    match (status.map(|_| ending.status)?, written) {
        // The command's own failure matters more.
        (status, Err(failure)) if !status.success() => {
            say(failure);
            Ok(status)
        }
        (status, written) => written.map(|()| status),
    }
}
