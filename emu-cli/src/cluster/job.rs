//! A command that runs on a node, as its caller sees it.

use std::ffi::{OsString, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use emu_core::cluster::Node;
use emu_core::types::Time;
use emu_transport::os::cluster;
use emu_transport::shared::cluster::ClusterState;
use serde::{Deserialize, Serialize};

use super::link::{Link, Streams};
use crate::message::{Failure, Relayed};
use crate::run::environment::Variables;

/// The exit code for a node that cannot be reached, as `ssh` has it.
pub const UNREACHABLE: u8 = 255;

/// What any process may ask of a node's init.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Its streams follow. The answers say whether it has started, and then how it has ended.
    Run(Job),
    Status,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<OsString>,
    pub environment: Variables,
    /// There is none for the cluster's own commands. They stay in its directory and its process group.
    pub caller: Option<Caller>,
    /// One of those that is an interactive shell leads the foreground group.
    pub takes_terminal: bool,
}

/// Where `rdma-emu on` was run.
#[derive(Serialize, Deserialize)]
pub struct Caller {
    pub node: Node,
    pub directory: OsString,
    pub umask: u32,
}

/// A signal for a job.
#[derive(Serialize, Deserialize)]
pub enum Signal {
    Process(c_int),
    /// For its process, if that has left the cluster's process group.
    IfApart(c_int),
    /// For the process group that it leads.
    Group(c_int),
}

/// Where a node's init listens.
pub fn socket(node: Node) -> PathBuf {
    cluster::path(&format!("{node}.socket"))
}

pub fn crashed(node: Node) -> Failure {
    Relayed { code: UNREACHABLE, text: format!("{node} has crashed") }.into()
}

pub fn lost(cluster: &ClusterState, node: Node, error: io::Error) -> Failure {
    match cluster.is_up(node) {
        true => Failure::Setup(format!("{node} does not answer: {error}")),
        false => crashed(node),
    }
}

/// A job that has started.
pub struct Started {
    node: Node,
    link: Link,
    /// When its node had last crashed.
    last_crash: Time,
}

impl Job {
    pub fn start(
        self,
        cluster: &ClusterState,
        node: Node,
        streams: Streams<BorrowedFd<'_>>,
    ) -> Result<Started, Failure> {
        let last_crash = cluster.last_crash(node);
        let start = || {
            let link = Link::connect(&socket(node))?;
            link.send(&Request::Run(self))?;
            link.send_streams(streams)?;
            Ok((link.receive::<Result<(), Relayed>>()?, link))
        };
        let (answer, link) = start().map_err(|error| lost(cluster, node, error))?;
        answer?;
        Ok(Started { node, link, last_crash })
    }
}

impl Started {
    pub fn signal(&self, signal: Signal) {
        // It may have ended.
        let _ = self.link.send(&signal);
    }

    /// Waits for its end. There is no status if its node has crashed.
    pub fn wait(&self, cluster: &ClusterState) -> Option<ExitStatus> {
        let status = self.link.receive().unwrap_or(libc::SIGKILL);
        let has_crashed = cluster.last_crash(self.node) != self.last_crash;
        (status != libc::SIGKILL || !has_crashed).then(|| ExitStatus::from_raw(status))
    }
}
