//! The `rdma-emu` program: runs unmodified RDMA programs on a software RoCEv2 device.

mod demo;
mod library;
mod message;
mod run;
mod signals;
mod stats;
mod supervise;
mod sysfs;

use clap::{Parser, Subcommand};
use message::Failure;
use std::process::ExitCode;

/// Runs unmodified RDMA programs on a software RoCEv2 device, with no NIC and no root
#[derive(Parser)]
#[command(name = "rdma-emu", version, arg_required_else_help = false)]
struct Cli {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command with emulated RDMA devices
    Run(run::Options),
    /// Connect two emulated hosts, verify each kind of operation, and show the speed
    Demo,
}

fn main() -> ExitCode {
    let outcome = match Cli::try_parse() {
        Ok(Cli { action: Action::Run(options) }) => run::run(options).map(supervise::end_like),
        Ok(Cli { action: Action::Demo }) => demo::run().map(|()| ExitCode::SUCCESS),
        Err(error) if error.use_stderr() => Err(Failure::from(error)),
        Err(help_or_version) => help_or_version.exit(),
    };
    outcome.unwrap_or_else(Failure::report)
}
