//! The `rdma-emu` program: runs unmodified RDMA programs on a software RoCEv2 device.

mod cluster;
mod completions;
mod conform;
mod conform_files;
mod control;
mod demo;
mod directory;
mod examples;
mod group_signals;
mod hang;
mod hosts;
mod inherited;
mod library;
mod live_file;
mod loader;
mod manual;
mod message;
mod outputs;
mod reach;
mod report;
mod run;
mod serve;
mod show;
mod signals;
mod sim;
mod stats;
mod status;
mod supervise;

use clap::{Parser, Subcommand};
use message::Failure;
use std::process::ExitCode;

/// Runs unmodified RDMA programs on a software RoCEv2 device, with no NIC and no root
#[derive(Parser)]
#[command(name = "rdma-emu", version, arg_required_else_help = false, after_help = examples::PROGRAM)]
struct Cli {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command with emulated RDMA devices
    #[command(after_help = examples::RUN)]
    Run(Box<run::Options>),
    /// Run a command on a cluster of emulated machines
    #[command(after_help = examples::CLUSTER)]
    Cluster(Box<cluster::Options>),
    /// In a cluster, run a command on another node
    #[command(after_help = examples::ON)]
    On(cluster::OnOptions),
    /// In a cluster, cut some nodes off from the rest
    #[command(after_help = examples::PARTITION)]
    Partition(cluster::PartitionOptions),
    /// In a cluster, join the nodes that have been partitioned
    Heal,
    /// In a cluster, crash a node or start it again
    #[command(after_help = examples::NODE)]
    Node(cluster::NodeOptions),
    /// Show a running host's ports, QPs and counters, and what its processes wait for
    #[command(after_help = examples::STATUS)]
    Status(status::Options),
    /// Take a port of a running host down or up, or change its speed
    #[command(after_help = examples::PORT)]
    Port(control::PortOptions),
    /// List or change the fault rules of a running host
    #[command(after_help = examples::FAULT)]
    Fault(control::FaultOptions),
    /// List the lessons on how the transport works, or run one
    #[command(after_help = examples::LEARN)]
    Learn(sim::LearnOptions),
    /// Run a scenario in virtual time, and draw what happens
    #[command(after_help = examples::SIM)]
    Sim(sim::SimOptions),
    /// Tell what happened in a capture of RoCEv2 traffic
    #[command(after_help = examples::SHOW)]
    Show(show::Options),
    /// Judge a RoCEv2 implementation by the conformance suite
    #[command(after_help = examples::CONFORM)]
    Conform(conform::Options),
    /// Drive a libibverbs device for `rdma-emu conform`, by orders on standard input
    #[command(after_help = examples::AGENT)]
    Agent(conform::AgentOptions),
    /// Play one side of a scenario on real UDP, and judge the peer
    #[command(after_help = examples::SERVE)]
    Serve(serve::Options),
    /// Connect two emulated hosts, verify each kind of operation, and show the speed
    Demo,
    /// Print a script that makes a shell complete these commands
    #[command(after_help = examples::COMPLETIONS)]
    Completions(completions::Options),
    /// Print the manual page, in roff
    Manual,
}

fn act(action: Action) -> Result<ExitCode, Failure> {
    if let Action::Status(status::Options { target, .. })
    | Action::Port(control::PortOptions { target, .. })
    | Action::Fault(control::FaultOptions { target, .. }) = &action
        && let Some(node) = target.other_node()
    {
        return cluster::repeat_on(node).map(supervise::end_like);
    }
    match action {
        Action::Run(options) => return run::run(*options).map(supervise::end_like),
        Action::Cluster(options) => return cluster::run(*options).map(supervise::end_like),
        Action::On(options) => return cluster::on(options).map(supervise::end_like),
        Action::Partition(options) => cluster::partition(options),
        Action::Heal => cluster::heal(),
        Action::Node(options) => cluster::node(options),
        Action::Status(options) => status::run(options),
        Action::Port(options) => control::port(options),
        Action::Fault(options) => control::fault(options),
        Action::Learn(options) => return sim::learn(options),
        Action::Sim(options) => return sim::sim(options),
        Action::Show(options) => show::run(options),
        Action::Conform(options) => return conform::run(options),
        Action::Agent(options) => conform::agent(options),
        Action::Serve(options) => return serve::run(options),
        Action::Demo => demo::run(),
        Action::Completions(options) => completions::run(options),
        Action::Manual => manual::run(),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    if group_signals::is_watcher() {
        let _ = group_signals::answer();
        return ExitCode::SUCCESS;
    }
    if cluster::is_init() {
        return cluster::init();
    }
    let outcome = match Cli::try_parse_from(cluster::arguments()) {
        Ok(cli) => act(cli.action),
        Err(error) if error.use_stderr() => Err(Failure::from(error)),
        Err(help_or_version) => help_or_version.exit(),
    };
    outcome.unwrap_or_else(Failure::report)
}
