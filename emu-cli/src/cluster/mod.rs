//! `rdma-emu cluster`: several machines made of namespaces, and the commands that work inside them.
//!
//! The process that the user starts is the hub. It has a user namespace, and in that the capabilities to
//! make nodes and to rewire their switch. The first process of each node, its init, has none. It
//! runs the node's host and starts its commands.

mod commands;
mod filter;
mod hub;
mod init;
mod job;
mod launchers;
mod link;
mod mounts;
mod network;
mod on;
mod orders;
mod refusal;
mod status;
mod sysfs;
mod terminal;

use std::hash::{BuildHasher, RandomState};
use std::process::ExitStatus;

use emu_core::cluster::{MAX_NODES, Node};
use emu_transport::os::cluster;
use emu_transport::shared::cluster::ClusterState;

use crate::library::Library;
use crate::message::Failure;
use crate::run::{self, Files, environment};
use crate::supervise::Supervisor;
use commands::Cluster;
use hub::Plan;
pub use init::{init, is_init};
pub use on::{OnOptions, arguments, on, repeat_on};
pub use orders::{NodeOptions, PartitionOptions, heal, node, partition};
pub use status::status;

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("join", |arg| arg.hide(true)), mut_arg("addresses", |arg| arg.hide(true)))]
pub struct Options {
    /// How many nodes to start, up to 250. They are named node1, node2 and so on
    #[arg(long, value_name = "N", value_parser = parse_count)]
    nodes: u8,
    /// Run the command on every node, and not on node1 alone
    #[arg(long)]
    each: bool,
    #[command(flatten)]
    run: run::Options,
}

fn parse_count(text: &str) -> Result<u8, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_NODES).contains(count));
    count.ok_or_else(|| format!("a cluster has from 1 to {MAX_NODES} nodes"))
}

/// Runs the command to its end, or once for each seed. Nothing of the cluster outlasts this process.
pub fn run(Options { nodes, each, run: options }: Options) -> Result<ExitStatus, Failure> {
    options.check_usage()?;
    if options.join.is_some() || !options.addresses.is_empty() {
        let reason = "a cluster gives its nodes their addresses: --addr and --join are for `run`";
        return Err(Failure::Usage(reason.into()));
    } else if let Some(node) = cluster::own_node() {
        return Err(Failure::Usage(format!(
            "this is {node} of a cluster, which cannot hold another"
        )));
    }
    let files = Files::open(&options)?;
    let hosts = options.describe_host()?.for_cluster(nodes)?;
    let supervisor = Supervisor::new(options.timeout);
    mounts::enter(&hosts)?;

    let failed = |error| Failure::Setup(format!("cannot write the cluster's files: {error}"));
    let library = Library::as_file(cluster::DIRECTORY.as_ref()).map_err(failed)?;
    let mut variables = environment::common(&library, &mounts::run_directory());
    variables.extend(launchers::prepare(nodes).map_err(failed)?);
    // Short enough to copy by eye.
    let usual_seed =
        hosts[0].seed.unwrap_or_else(|| RandomState::new().hash_one(nodes) % 1_000_000);
    let inherited = supervisor.inherited;
    run::drive(&options, &files, supervisor, |seed| {
        let mut hosts = hosts.clone();
        hosts.iter_mut().for_each(|host| host.seed = Some(seed.unwrap_or(usual_seed)));
        let plan = Plan { hosts, variables: variables.clone(), inherited };
        Cluster::start(plan, files.start_capture(&options), each)
    })
}

/// The cluster that this process is in, which must have these nodes.
fn surrounding(nodes: &[Node]) -> Result<ClusterState, Failure> {
    let outside = |_| Failure::Usage("this is not inside `rdma-emu cluster`".into());
    let cluster = ClusterState::open().map_err(outside)?;
    match nodes.iter().find(|node| node.number() > cluster.count()) {
        Some(node) => {
            Err(Failure::Usage(format!("there is no {node}: the last is node{}", cluster.count())))
        }
        None => Ok(cluster),
    }
}
