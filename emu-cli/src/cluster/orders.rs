//! `rdma-emu partition`, `heal` and `node`: orders from any node to the hub.

use std::collections::BTreeSet;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use emu_core::cluster::{Node, NodeError};
use emu_transport::os::cluster;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::hub::Hub;
use super::link::Link;
use super::surrounding;
use crate::message::{Failure, Relayed};

#[derive(clap::Args)]
pub struct PartitionOptions {
    /// The nodes of one side. They still reach each other, unless an earlier partition lies between
    #[arg(value_name = "NODE,...", required = true)]
    nodes: Vec<String>,
}

#[derive(clap::Args)]
pub struct NodeOptions {
    /// The node, such as node2
    node: Node,
    /// What happens to it
    #[arg(ignore_case = true)]
    change: Change,
}

#[derive(Clone, clap::ValueEnum)]
enum Change {
    /// It loses power: its processes end, and no peer is told
    Crash,
    /// It comes back, with no process and a new host
    Start,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Partition(BTreeSet<Node>),
    Heal,
    Crash(Node),
    Start(Node),
}

/// Where the hub listens.
pub fn socket() -> PathBuf {
    cluster::path("hub.socket")
}

fn give(order: &Order, nodes: &[Node]) -> Result<(), Failure> {
    surrounding(nodes)?;
    let answer = Link::connect(&socket()).and_then(|hub| hub.ask::<Result<(), Relayed>>(order));
    Ok(answer.map_err(|error| Failure::Setup(format!("the cluster has ended: {error}")))??)
}

pub fn partition(options: PartitionOptions) -> Result<(), Failure> {
    let names =
        options.nodes.iter().flat_map(|list| list.split(',')).flat_map(str::split_whitespace);
    let nodes: Result<Vec<Node>, NodeError> = names.map(str::parse).collect();
    match nodes.map_err(|error| Failure::Usage(error.to_string()))? {
        nodes if nodes.is_empty() => Err(Failure::Usage("name the nodes of one side".into())),
        nodes => give(&Order::Partition(nodes.iter().copied().collect()), &nodes),
    }
}

pub fn heal() -> Result<(), Failure> {
    give(&Order::Heal, &[])
}

pub fn node(NodeOptions { node, change }: NodeOptions) -> Result<(), Failure> {
    match change {
        Change::Crash => give(&Order::Crash(node), &[node]),
        Change::Start => give(&Order::Start(node), &[node]),
    }
}

/// The hub's side. It carries orders out until the listener is shut down.
pub fn serve(listener: &UnixListener, hub: &Mutex<Hub>) {
    std::thread::scope(|scope| {
        for link in listener.incoming().map_while(Result::ok).map(Link) {
            // A caller may be frozen before it has spoken, and must then hold up no other.
            let attend = move || {
                let outcome = match link.receive()? {
                    Order::Partition(nodes) => hub.lock().partition(&nodes),
                    Order::Heal => hub.lock().heal(),
                    Order::Crash(node) => hub.lock().crash(node),
                    Order::Start(node) => hub.lock().start(&[node]),
                };
                link.send(&outcome.map_err(Relayed::from))
            };
            let _ = std::thread::Builder::new().spawn_scoped(scope, attend);
        }
    });
}
