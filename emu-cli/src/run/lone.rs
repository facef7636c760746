//! A command on one host.

use std::path::Path;
use std::process::{Command, ExitStatus};

use emu_transport::net::{CaptureFile, CaptureOutputs};
use emu_transport::os::ROOT_VARIABLE;
use emu_verbs::Host;

use super::{Files, Options, Outcome, Stage, drive, environment};
use crate::hang;
use crate::hosts::Hosts;
use crate::library::Library;
use crate::message::{Failure, say};
use crate::reach::reach;
use crate::supervise::Supervisor;

/// A file that a run with checks has in its directory.
pub const CHECKS_MARK: &str = "checks";

struct Lone {
    host: Host,
    library: Library,
    /// A host that is drawn leaves its capture to us.
    capture: Option<CaptureFile>,
}

/// Runs the command to its end, or once for each seed, and cleans up.
pub fn run(options: Options) -> Result<ExitStatus, Failure> {
    options.check_usage()?;
    let files = Files::open(&options)?;
    let description = options.describe_host()?;
    // Signals must still end a wait for a host that is stopped.
    let joined = options.join.map(|address| reach(|| Host::join(address))).transpose()?;
    let supervisor = Supervisor::new(options.timeout);
    if joined.is_none() && outer_run_has_checks() && options.checks().is_empty() {
        say(
            "warning: this run starts a host of its own, which the checks of the run around it do not cover\n  give it --check too, or share that host with --join \"$RDMA_EMU_ADDR\"",
        );
    }
    drive(&options, &files, supervisor, |seed| {
        let start =
            || seed.into_iter().fold(description.clone(), |host, seed| host.seed(seed)).start();
        let host = joined.clone().map_or_else(start, Ok)?;
        let outputs = files.start_capture(&options).filter(|outputs| outputs.listener.is_some());
        let capture = outputs.map(|outputs| gather(&host, outputs)).transpose()?;
        Ok(Lone { host, library: Library::install()?, capture })
    })
}

fn gather(host: &Host, outputs: CaptureOutputs) -> Result<CaptureFile, Failure> {
    let capture = CaptureFile::create(outputs, &[]).map_err(emu_verbs::Error::from)?;
    let unreached = |error| Failure::Setup(format!("cannot follow the run: {error}"));
    capture.add_node(host.address()).map_err(unreached)?;
    Ok(capture)
}

/// Whether we are inside a run that looks for mistakes. That one may be stopped, so it is not asked.
fn outer_run_has_checks() -> bool {
    std::env::var_os(ROOT_VARIABLE)
        .is_some_and(|outer| Path::new(&outer).join(CHECKS_MARK).exists())
}

impl Stage for Lone {
    fn hosts(&self) -> Hosts {
        let hosts = Hosts::default();
        hosts.add(self.host.clone());
        hosts
    }

    fn directory(&self) -> Option<&Path> {
        Some(self.library.directory())
    }

    fn run(&mut self, options: &Options, supervisor: &mut Supervisor) -> Result<Outcome, Failure> {
        let (Self { host, library, .. }, mut hang) = (&*self, None);
        let _admission = host.admit_descendants(library.directory())?;
        if !host.view().info.debugging.checks.is_empty() {
            // Without it there is only no warning.
            let _ = std::fs::write(library.directory().join(CHECKS_MARK), "");
        }
        let mut command = Command::new(&options.command[0]);
        command.args(&options.command[1..]).envs(environment::common(library, library.directory()));
        environment::set_host(&mut command, host);
        let status = supervisor.run(command, |timeout, processes| {
            say(hang.insert(hang::explain(timeout, vec![hang::examine(host, processes)])));
        })?;
        Ok(Outcome { status, hang, relayed: Vec::new(), has_crashed: false })
    }

    fn shut_down(&mut self) -> Result<(), Failure> {
        self.host.shut_down()?;
        let finished = self.capture.iter_mut().try_for_each(CaptureFile::finish);
        Ok(finished.map_err(emu_verbs::Error::from)?)
    }
}
