//! What a host is to have.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use emu_core::cluster::Node;
use emu_core::congestion::Dcqcn;
use emu_core::debugging::Debugging;
use emu_core::device::LocalLink;
use emu_core::fault::Rule;
use emu_core::port::PortSetup;
use emu_core::profile::{Profile, Traits};
use emu_core::types::Time;
use serde::{Deserialize, Serialize};

use super::HostError;
use crate::shared::view::{DeviceInfo, HostInfo, Netdev};

/// The receive buffer to ask for. The kernel gives no more than `net.core.rmem_max`.
pub const DEFAULT_SOCKET_BUFFER: usize = 4 << 20;
/// The smallest that holds a segmented send and its ACKs.
pub const MIN_SOCKET_BUFFER: usize = 1 << 16;

/// One device to make.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceConfig {
    /// Its name, which no other device of the host has.
    pub name: String,
    /// The profile that its traits start from.
    pub profile: Profile,
    /// What it is like.
    pub traits: Traits,
    /// At least one port, each with its address or with none to take a free one.
    pub ports: Vec<(Option<IpAddr>, PortSetup)>,
}

/// Who writes a host's packets to a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Capture {
    /// The host does, to this one.
    File(PathBuf),
    /// Its cluster does, or the command that draws its trace.
    Cluster,
}

/// What a host is to have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostConfig {
    /// At least one device.
    pub devices: Vec<DeviceConfig>,
    /// The receive buffer to ask for, on each socket.
    pub socket_buffer: usize,
    /// What carries packets between its processes. A simulated host ignores it.
    pub link: LocalLink,
    /// Whether the built-in subnet manager runs.
    pub manager: bool,
    /// What to do to the packets that it sends.
    pub faults: Vec<Rule>,
    /// The seed of those faults, or none to pick one.
    pub seed: Option<u64>,
    /// Who writes its packets to a file, if anyone does.
    pub capture: Option<Capture>,
    /// How many bytes each process may register.
    pub memlock: u64,
    /// What it does to show mistakes.
    pub debugging: Debugging,
    /// How its QPs answer congestion.
    pub dcqcn: Dcqcn,
    /// Which node it is, if it is one of a cluster.
    pub node: Option<Node>,
}

impl HostConfig {
    /// Describes the host, given the devices that [`HostConfig::claim`] has placed.
    pub(crate) fn describe(&self, started: Time, devices: Vec<DeviceInfo>, seed: u64) -> HostInfo {
        HostInfo {
            id: RandomState::new().hash_one(started),
            started,
            devices,
            seed,
            memlock: self.memlock,
            debugging: self.debugging.clone(),
            dcqcn: self.dcqcn,
            node: self.node,
        }
    }

    /// Describes the devices. `claim` finds each port its place, in order.
    pub(crate) fn claim(
        &self,
        mut claim: impl FnMut(Option<IpAddr>) -> Result<Netdev, HostError>,
    ) -> Result<Vec<DeviceInfo>, HostError> {
        let mut devices = Vec::<DeviceInfo>::new();
        for DeviceConfig { name, profile, traits, ports } in &self.devices {
            devices.push(DeviceInfo {
                name: name.clone(),
                profile: *profile,
                traits: Arc::new(traits.clone()),
                ports: ports
                    .iter()
                    .map(|(address, _)| claim(*address))
                    .collect::<Result<_, _>>()?,
                first_port: devices.last().map_or(0, |last| last.port_numbers().end),
            });
        }
        Ok(devices)
    }
}
