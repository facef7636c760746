//! Starting, crashing and partitioning nodes.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use emu_core::cluster::Node;
use emu_transport::host::HostConfig;
use emu_transport::net::{CaptureFile, CaptureOutputs};
use emu_transport::os::cluster;
use emu_transport::shared::cluster::ClusterState;
use emu_verbs::Host;
use rustix::thread::{CapabilitiesSecureBits, UnshareFlags, set_capabilities_secure_bits};
use serde::de::DeserializeOwned;

use super::init::{self, Boot, Duty};
use super::link::Link;
use super::network::{Cable, Switch};
use super::{mounts, refusal};
use crate::hosts::Hosts;
use crate::inherited::Inherited;
use crate::message::Failure;
use crate::run::environment::Variables;

/// How many nodes start at a time.
const STARTING_AT_ONCE: usize = 16;

/// The process IDs that every machine hands out.
const PIDS: Range<u32> = 300..32_768;

/// What a cluster is to have.
pub struct Plan {
    /// By node.
    pub hosts: Vec<HostConfig>,
    /// What every command gets.
    pub variables: Variables,
    pub inherited: Inherited,
}

/// Every port's address, and its hostname.
pub fn addresses(hosts: &[HostConfig]) -> Vec<(IpAddr, String)> {
    let of_node = |(node, host): (Node, &HostConfig)| {
        let ports = host.devices.iter().map(|device| device.ports.len()).sum();
        (0..ports).map(move |port| (node.address(port).into(), node.name_of(port)))
    };
    Node::all(hosts.len() as u8).zip(hosts).flat_map(of_node).collect()
}

/// A node that runs. It halts when its link is closed, however the hub ends.
struct Running {
    link: Link,
    init: Child,
    cable: Cable,
}

impl Running {
    fn halt(&self) {
        let _ = self.link.0.shutdown(std::net::Shutdown::Both);
    }
}

impl Drop for Running {
    /// The kernel lets a node's init end only after all its other processes.
    fn drop(&mut self) {
        self.halt();
        let _ = self.init.wait();
    }
}

pub struct Hub {
    pub plan: Plan,
    pub hosts: Hosts,
    state: ClusterState,
    addresses: Vec<IpAddr>,
    switch: Switch,
    /// By node.
    running: Vec<Option<Running>>,
    capture: Option<CaptureFile>,
    has_ended: bool,
}

fn setup(error: impl ToString) -> Failure {
    Failure::Setup(error.to_string())
}

impl Hub {
    /// Starts every node.
    pub fn new(plan: Plan, capture: Option<CaptureOutputs>) -> Result<Self, Failure> {
        let names = addresses(&plan.hosts);
        let mut hub = Self {
            hosts: Hosts::default(),
            state: ClusterState::create(plan.hosts.len() as u8).map_err(setup)?,
            addresses: names.iter().map(|(address, _)| *address).collect(),
            switch: Switch::new().map_err(|error| refusal::explain("make a network", error))?,
            running: plan.hosts.iter().map(|_| None).collect(),
            capture: capture
                .map(|outputs| CaptureFile::create(outputs, &names))
                .transpose()
                .map_err(setup)?,
            has_ended: false,
            plan,
        };
        let nodes: Vec<_> = hub.state.nodes().collect();
        nodes.chunks(STARTING_AT_ONCE).try_for_each(|some| hub.start(some))?;
        Ok(hub)
    }

    /// Each node gets a thread, which enters its namespaces and can never leave them.
    pub fn start(&mut self, nodes: &[Node]) -> Result<(), Failure> {
        if self.has_ended {
            return Err(setup("the cluster has ended"));
        } else if let Some(node) = nodes.iter().find(|&&node| self.state.is_up(node)) {
            return Err(Failure::Usage(format!("{node} is running already")));
        }
        let hub = &*self;
        let booted: Vec<_> = std::thread::scope(|scope| {
            let spawn =
                |&node| std::thread::Builder::new().spawn_scoped(scope, move || hub.boot(node));
            let threads: Vec<_> = nodes.iter().map(spawn).collect();
            let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                thread.join().map_err(|_| setup("a thread panicked"))
            };
            threads.into_iter().map(|thread| join(thread.map_err(setup)?)?).collect()
        });
        for (&node, running) in nodes.iter().zip(booted) {
            self.running[node.rank()] = Some(running?);
            self.state.start(node);
        }
        Ok(())
    }

    fn boot(&self, node: Node) -> Result<Running, Failure> {
        let host = &self.plan.hosts[node.rank()];
        let refused =
            |what| move |error| refusal::explain(&format!("make the {what} of {node}"), error);
        let kinds = UnshareFlags::NEWNET
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWUTS
            | UnshareFlags::NEWIPC;
        mounts::unshare(kinds | UnshareFlags::NEWPID).map_err(refused("namespaces"))?;
        rustix::system::sethostname(node.to_string().as_bytes()).map_err(setup)?;
        let cable = self.switch.wire(node).map_err(refused("network"))?;
        let sides = self.state.sides();
        if sides.iter().any(|&side| side != 0) {
            self.filter(node, &cable, &sides)?;
        }
        cable.plug_in(node, &self.addresses).map_err(refused("network"))?;
        mounts::furnish(node, host).map_err(refused("files"))?;

        let (ours, theirs) = UnixStream::pair().map_err(setup)?;
        let init = self.spawn_init(node, theirs).map_err(|failure| match failure {
            Failure::CannotExecute(_, error) => refused("/proc")(error),
            other => other,
        })?;
        let _ = fs::remove_file(cluster::init_of(node));
        let linked = symlink(format!("proc/{}", init.id()), cluster::init_of(node));
        let running = Running { link: Link(ours), init, cable };
        let serve = || {
            linked?;
            let boot = Boot { host: host.clone(), variables: self.plan.variables.clone() };
            running.link.ask::<Result<(), String>>(&boot)?.map_err(std::io::Error::other)?;
            self.capture.iter().try_for_each(|capture| capture.add_node(node.address(0).into()))?;
            Host::join(node.address(0).into()).map_err(std::io::Error::other)
        };
        self.hosts.add(serve().map_err(|error| setup(format!("cannot start {node}: {error}")))?);
        Ok(running)
    }

    /// Programs name their files in the shared `/tmp` by their process IDs. So each node counts from a place of
    /// its own, which differs from one cluster to the next.
    fn first_pid(&self, node: Node) -> u32 {
        let share = PIDS.len() as u32 / u32::from(self.state.count());
        PIDS.start
            + (std::process::id().wrapping_mul(7919) % PIDS.end + share * node.rank() as u32)
                % PIDS.len() as u32
    }

    #[allow(unsafe_code, reason = "only the node's first process can mount its /proc")]
    fn spawn_init(&self, node: Node, link: UnixStream) -> Result<Child, Failure> {
        let (mut command, mount_proc) = (
            Command::new(mounts::program()),
            mounts::proc_mounter(self.first_pid(node)).map_err(setup)?,
        );
        command
            .arg0(init::NAME)
            .stdin(OwnedFd::from(link))
            .stdout(Stdio::null())
            .env_remove("LD_PRELOAD");
        let prepare = move || {
            mount_proc()?;
            // Then not even root keeps a capability past `exec`.
            let bits = CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED;
            Ok(set_capabilities_secure_bits(bits)?)
        };
        // SAFETY: the closure only makes system calls.
        unsafe { self.plan.inherited.spawn(&mut command, prepare) }
    }

    /// Has every running node do something at once, and returns the answers of those that can.
    pub fn have_all<T: DeserializeOwned>(&self, duty: Duty) -> Vec<T> {
        let asked = self.running.iter().flatten().filter(|node| node.link.send(&duty).is_ok());
        asked.collect::<Vec<_>>().iter().filter_map(|node| node.link.receive().ok()).collect()
    }

    /// Its processes stop first, and its cable is out before they end. So no one hears of it.
    pub fn crash(&mut self, node: Node) -> Result<(), Failure> {
        let running = self.running[node.rank()].take();
        let running =
            running.ok_or_else(|| Failure::Usage(format!("{node} has crashed already")))?;
        let _ = running.link.ask::<()>(&Duty::Freeze);
        self.state.crash(node);
        running.cable.cut().map_err(setup)
    }

    /// Lets a node hear only those of its own side.
    fn filter(&self, node: Node, cable: &Cable, sides: &[u32]) -> Result<(), Failure> {
        let is_apart = |other: &Node| sides[other.rank()] != sides[node.rank()];
        let apart: Vec<_> = self.state.nodes().filter(is_apart).collect();
        cable.shut_out(&apart).map_err(|error| {
            setup(format!(
                "cannot partition, which needs the kernel's sch_ingress and cls_bpf: {error}"
            ))
        })
    }

    fn filter_all(&self, sides: &[u32]) -> Result<(), Failure> {
        let mut running = self.state.nodes().zip(&self.running);
        running.try_for_each(|(node, it)| {
            it.iter().try_for_each(|it| self.filter(node, &it.cable, sides))
        })
    }

    /// Each side that has some of these nodes, and others too, becomes two.
    pub fn partition(&self, nodes: &BTreeSet<Node>) -> Result<(), Failure> {
        if nodes.len() == self.running.len() {
            return Err(Failure::Usage("that is every node: name those on one side".into()));
        }
        let before = self.state.sides();
        let others = self.state.nodes().filter(|it| !nodes.contains(it));
        let mut sides = before.clone();
        for old in others.map(|node| before[node.rank()]).collect::<BTreeSet<_>>() {
            let new = sides.iter().max().unwrap_or(&0) + 1;
            let leaving = nodes.iter().filter(|node| before[node.rank()] == old);
            leaving.for_each(|node| sides[node.rank()] = new);
        }
        // Senders stop charging credits before packets start to vanish.
        self.state.set_sides(&sides);
        self.filter_all(&sides).inspect_err(|_| self.state.set_sides(&before))
    }

    pub fn heal(&self) -> Result<(), Failure> {
        let joined = vec![0; self.running.len()];
        if self.state.sides() != joined {
            self.filter_all(&joined)?;
            self.state.set_sides(&joined);
        }
        Ok(())
    }

    /// Ends every process, and writes the capture. None runs on to see another end.
    pub fn shut_down(&mut self) -> Result<(), Failure> {
        self.has_ended = true;
        self.have_all::<()>(Duty::Freeze);
        self.running.iter().flatten().for_each(Running::halt);
        self.running.fill_with(|| None);
        self.capture.iter_mut().try_for_each(CaptureFile::finish).map_err(setup)
    }
}
