//! `rdma-emu run`: one command on one host, and what a cluster does in the same way.

pub mod environment;
mod files;
mod lone;
mod options;
mod page;
mod seeds;
mod verdict;

use std::path::Path;
use std::process::ExitStatus;

use emu_verbs::{Host, MessageKind};

use crate::control::announce_seed;
use crate::hosts::Hosts;
use crate::loader;
use crate::message::{Failure, say};
use crate::report::{Ending, Report, github};
use crate::supervise::Supervisor;
pub use files::Files;
pub use lone::{CHECKS_MARK, run};
pub use options::Options;
use verdict::Tally;

/// A host or a cluster that has been started for a command.
pub trait Stage {
    fn hosts(&self) -> Hosts;
    /// The directory that tells this run's processes from others of its host.
    fn directory(&self) -> Option<&Path> {
        None
    }
    /// Runs the command to its end.
    fn run(&mut self, options: &Options, supervisor: &mut Supervisor) -> Result<Outcome, Failure>;
    /// Ends the hosts, and writes the capture.
    fn shut_down(&mut self) -> Result<(), Failure>;
}

/// How a command has ended.
pub struct Outcome {
    pub status: ExitStatus,
    /// The explanation, if its time ran out.
    pub hang: Option<String>,
    /// The device and inode of each pipe that was copied to our standard error.
    pub relayed: Vec<(u64, u64)>,
    /// A node is down, which explains a failure well enough.
    pub has_crashed: bool,
}

/// Runs the command once, or once for each seed. `start` is given a seed only in that case.
pub fn drive<S: Stage>(
    options: &Options,
    files: &Files,
    mut supervisor: Supervisor,
    start: impl Fn(Option<u64>) -> Result<S, Failure>,
) -> Result<ExitStatus, Failure> {
    if !options.quiet {
        loader::warning(&options.command[0]).into_iter().for_each(say);
    }
    let faults = |stage: &S| stage.hosts().all().iter().flat_map(Host::faults).collect::<Vec<_>>();
    let Some(range) = options.seeds.clone() else {
        let stage = start(None)?;
        let host = stage.hosts().any();
        if options.chaos {
            say(format_args!("chaos; repeat it with --seed {}", host.seed()));
        } else if options.join.is_none() {
            announce_seed(&host, &faults(&stage));
        }
        return run_on(stage, options, files, &mut supervisor);
    };
    for seed in range.clone() {
        let stage = start(Some(seed))?;
        if !options.chaos && !faults(&stage).iter().any(|rule| rule.is_random()) {
            let reason = "--seeds changes nothing without --chaos or a random fault, such as --fault drop=1%";
            return Err(Failure::Usage(reason.into()));
        }
        say(format_args!("seed {seed}"));
        let status = run_on(stage, options, files, &mut supervisor)?;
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

fn run_on(
    mut stage: impl Stage,
    options: &Options,
    files: &Files,
    supervisor: &mut Supervisor,
) -> Result<ExitStatus, Failure> {
    let (hosts, run) = (stage.hosts(), stage.directory().and_then(Path::to_str).map(String::from));
    let report = Report {
        hosts: hosts.clone(),
        command: options.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        only_run: run.filter(|_| options.join.is_some()),
    };
    let (before, following) = (Tally::of(&hosts), files.follow(&report)?);
    let status = stage.run(options, supervisor);
    let captured = stage.shut_down();
    let ending = match &status {
        Ok(outcome) => {
            let (mut messages, mut tally) = (hosts.messages().0, Tally::of(&hosts).since(&before));
            messages.retain(|message| report.covers(message));
            if report.only_run.is_some() {
                let findings =
                    messages.iter().filter(|it| it.kind == MessageKind::Finding && !it.suppressed);
                tally.findings = findings.map(|message| message.count).sum();
            }
            let ending = verdict::judge(options, outcome, &tally);
            verdict::sum_up(options, &messages, &ending, &outcome.relayed);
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
