//! What a process knows of its host without asking. A change is here before the request that made
//! it returns.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use emu_core::chance::mix;
use emu_core::cluster::Node;
use emu_core::cm::Place;
use emu_core::congestion::Dcqcn;
use emu_core::counter::{Counter, Counters};
use emu_core::debugging::Debugging;
use emu_core::device::Device;
use emu_core::diagnosis::{Cause, Diagnosis};
use emu_core::fault::Installed;
use emu_core::multicast::Member;
use emu_core::port::{Interface, Port};
use emu_core::profile::{Profile, Traits};
use emu_core::reason::Dropped;
use emu_core::types::{Gid, Time};
use serde::{Deserialize, Serialize};

use crate::os::fork::Lock;
use crate::shared::SharedMemory;
use crate::shared::cluster::{ClusterState, Silence};

/// The place of a port on the machine's network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Netdev {
    /// Its IP address.
    pub address: IpAddr,
    /// The index of the network interface that has the address.
    pub interface: u32,
    /// That interface's name.
    pub name: String,
    /// What that interface was like when the host started.
    pub state: Interface,
}

/// What never changes about a device, and holds for any that is plugged in after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// The name that it starts with, such as `emu0`.
    pub name: String,
    /// The profile that its traits start from.
    pub profile: Profile,
    /// What it is like.
    pub traits: Arc<Traits>,
    /// Its ports. The first is port 1.
    pub ports: Vec<Netdev>,
    /// The host's number for its port 1. The host numbers all its ports from 0.
    pub first_port: usize,
}

impl DeviceInfo {
    /// Its node GUID, which follows from the first port's address.
    pub fn guid(&self) -> u64 {
        Gid::from(self.ports[0].address).guid()
    }

    /// Its NodeDescription.
    pub fn description(&self) -> String {
        format!("rdma-emu {} {}", self.ports[0].address, self.name)
    }

    /// The host's numbers for its ports.
    pub fn port_numbers(&self) -> Range<usize> {
        self.first_port..self.first_port + self.ports.len()
    }
}

/// What never changes about a host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostInfo {
    /// A random number that tells this host from all others, such as a later one on its address.
    pub id: u64,
    /// When it started.
    pub started: Time,
    /// Its devices.
    pub devices: Vec<DeviceInfo>,
    /// The seed of its faults.
    pub seed: u64,
    /// The locked-memory limit that its processes start with, in bytes.
    pub memlock: u64,
    /// What it does to show mistakes.
    pub debugging: Debugging,
    /// How its QPs answer congestion.
    pub dcqcn: Dcqcn,
    /// Which node it is, if it is one of a cluster.
    pub node: Option<Node>,
}

impl HostInfo {
    /// What its random decisions follow from. The nodes of a cluster have one seed, and must not all
    /// decide alike.
    pub(crate) fn own_seed(&self) -> u64 {
        self.node.map_or(self.seed, |node| mix([self.seed, node.number().into()]))
    }

    /// The network interface of a port.
    pub(crate) fn netdev(&self, place: Place) -> &Netdev {
        &self.devices[place.device].ports[usize::from(place.port) - 1]
    }
}

/// Whether a device is plugged in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    /// It is.
    Present,
    /// It is being unplugged, and works only for the contexts that are still open.
    Leaving,
    /// It has gone.
    Absent,
}

/// The device that is in one of a host's places, or was last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plug {
    /// Such as `emu0`.
    pub name: String,
    /// Its index, which no other device of the host has ever had.
    pub serial: u32,
    /// Whether it is still there.
    pub presence: Presence,
}

/// What does change about a host.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// Every port.
    pub ports: Arc<[Port]>,
    /// Every device.
    pub plugs: Arc<[Plug]>,
    /// The fault rules.
    pub faults: Arc<[Installed]>,
    /// The members of all multicast groups.
    pub members: Arc<[Member]>,
}

impl Snapshot {
    /// Reads what a host has published last, and its version.
    pub(crate) fn read(shared_memory: &SharedMemory) -> Option<(u64, Arc<Self>)> {
        let (version, text) = shared_memory.host_state().read();
        // Only a stray write to the shared memory can spoil it.
        Some((version, Arc::new(serde_json::from_slice(&text).ok()?)))
    }

    /// Why the host's port with this address takes no packets, if that is so.
    pub(crate) fn obstacle(&self, address: Gid) -> Option<Diagnosis> {
        let port = self.ports.iter().find(|port| port.address == address && !port.receives())?;
        Some(Cause::at_peer(match port.is_unplugged {
            true => Cause::unplugged(address),
            false => Cause::Dropped(Dropped::NotReceiving(port.state)),
        }))
    }
}

/// A host's description, and the memory that it shares.
pub struct HostView {
    /// What never changes.
    pub info: HostInfo,
    pub(crate) shared_memory: Arc<SharedMemory>,
    /// It is there if the host is a node.
    pub cluster: Option<Arc<ClusterState>>,
    latest: Lock<(u64, Arc<Snapshot>)>,
    /// How many of this process's calls and posts each fault rule has matched, by its serial number.
    pub(crate) matches: Lock<HashMap<u64, u64>>,
}

impl HostView {
    pub(crate) fn new(info: HostInfo, shared_memory: SharedMemory) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            cluster: info.node.map(|_| ClusterState::open().map(Arc::new)).transpose()?,
            info,
            shared_memory: Arc::new(shared_memory),
            latest: Lock::default(),
            matches: Lock::default(),
        }))
    }

    /// The state of the host now.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        let (mut latest, host_state) = (self.latest.lock(), self.shared_memory.host_state());
        if latest.0 != host_state.version()
            && let Some(newer) = Snapshot::read(&self.shared_memory)
        {
            *latest = newer;
        }
        latest.1.clone()
    }

    /// The name that a device has now.
    pub(crate) fn device_name(&self, index: usize) -> String {
        self.snapshot().plugs[index].name.clone()
    }

    /// Whether an address is the host's, or that of another node of its cluster.
    pub(crate) fn is_near(&self, address: Gid) -> bool {
        let mut ports = self.info.devices.iter().flat_map(|device| &device.ports);
        self.cluster.as_ref().is_some_and(|cluster| cluster.node_at(address).is_some())
            || ports.any(|port| Gid::from(port.address) == address)
    }

    /// The partition or the crash that keeps this node from an address: see [`ClusterState::obstacle`].
    pub fn cluster_obstacle(&self, address: Gid, silence: Silence) -> Option<Diagnosis> {
        let (cluster, own) = self.cluster.as_ref().zip(self.info.node)?;
        let peer = cluster.node_at(address).filter(|&peer| peer != own)?;
        cluster.obstacle(own, peer, silence).map(Cause::at_peer)
    }

    /// In a cluster, puts hostnames in place of the nodes' addresses.
    pub fn name_nodes(&self, text: String) -> String {
        match &self.cluster {
            Some(cluster) => emu_core::cluster::name_nodes(&text, cluster.count()),
            None => text,
        }
    }

    /// Whether any fault rule acts on calls or on posts.
    #[inline]
    pub fn has_verb_faults(&self) -> bool {
        self.shared_memory.host_state().has_verb_faults.load(Acquire)
    }

    /// One device, as it is now.
    pub fn device(&self, index: usize) -> Device {
        let info = &self.info.devices[index];
        Device {
            traits: info.traits.clone(),
            subnet: self.snapshot().ports.clone(),
            own: info.port_numbers(),
        }
    }

    /// The sums over some of the host's ports.
    pub fn counters(&self, ports: Range<usize>) -> Counters {
        self.shared_memory.counters(ports)
    }

    /// What a counter would stand at over all its ports, if it had never been cleared.
    pub fn total(&self, counter: Counter) -> u64 {
        (0..self.addresses().len()).map(|port| self.shared_memory.total(port, counter)).sum()
    }

    /// The addresses of all its ports.
    pub fn addresses(&self) -> Vec<Gid> {
        let ports = self.info.devices.iter().flat_map(|device| &device.ports);
        ports.map(|port| port.address.into()).collect()
    }

    /// The device that has one of the host's ports, and the port's number there.
    pub(crate) fn locate(&self, port: usize) -> (usize, u8) {
        let device = self.info.devices.partition_point(|device| device.first_port <= port) - 1;
        (device, (port - self.info.devices[device].first_port + 1) as u8)
    }
}
