//! How a process reaches its host, whichever kind of network that host is on.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use emu_core::counter::Counters;
use emu_core::device::{Device, Limits, Port};
use emu_core::types::{Mtu, PKey};
use serde::{Deserialize, Serialize};

use crate::ledger::Accounts;
use crate::link::Link;
use crate::pipeline::{Instruments, Pipeline};
use crate::sim::Network;

/// One port, as its host set it up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortInfo {
    /// Its IP address.
    pub address: IpAddr,
    /// The index of the network interface that has the address.
    pub interface: u32,
    /// That interface's MTU.
    pub interface_mtu: u32,
    /// Its P_Key table.
    pub pkeys: Vec<u16>,
    /// In bits a second.
    pub rate: u64,
}

impl PortInfo {
    pub(crate) fn new(address: IpAddr, interface: u32, interface_mtu: u32, pkeys: &[PKey]) -> Self {
        Self {
            address,
            interface,
            interface_mtu,
            pkeys: pkeys.iter().map(|pkey| pkey.0).collect(),
            rate: Port::DEFAULT_RATE,
        }
    }

    /// The largest path MTU that fits the interface.
    pub fn active_mtu(&self) -> Mtu {
        Mtu::within(self.interface_mtu).unwrap_or_default()
    }
}

/// One device, as its host set it up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// `emu0`, `emu1` and so on.
    pub name: String,
    /// Its ports. The first is port 1.
    pub ports: Vec<PortInfo>,
}

impl DeviceInfo {
    /// A locally administered GUID that follows from the first port's address.
    pub fn guid(&self) -> u64 {
        let gid = u128::from_be_bytes(emu_core::types::Gid::from(self.ports[0].address).0);
        0x02 << 56 | ((gid >> 64) as u64 ^ gid as u64) & u64::MAX >> 8
    }

    pub(crate) fn model(&self) -> Device {
        let ports = self.ports.iter().map(|port| Port {
            gid: port.address.into(),
            active_mtu: port.active_mtu(),
            pkeys: port.pkeys.iter().copied().map(PKey).collect(),
            rate: port.rate,
        });
        Device { limits: Limits::default(), ports: ports.collect() }
    }
}

/// The host's numbers for the ports of one device.
pub fn ports_of(devices: &[DeviceInfo], device: usize) -> std::ops::Range<usize> {
    let first = devices[..device].iter().map(|device| device.ports.len()).sum();
    first..first + devices[device].ports.len()
}

/// A host, as a process sees it.
pub trait Fabric: Send + Sync {
    /// The host's devices.
    fn devices(&self) -> &[DeviceInfo];
    /// The sums over some of the host's ports, as [`ports_of`] numbers them.
    fn counters(&self, ports: std::ops::Range<usize>) -> Counters;
    /// The seed of its faults.
    fn seed(&self) -> u64;
    /// The network that it is on, if that is simulated.
    fn network(&self) -> Option<&Network> {
        None
    }
    /// Ends a simulated host. One on UDP ends with its [`Host`](crate::host::Host).
    fn shut_down(&self) {}
    /// Starts a context's stay on a device. `on_lost` is called if the host ends first.
    fn attach(
        &self,
        device: usize,
        on_lost: Box<dyn FnOnce() + Send>,
    ) -> io::Result<Box<dyn Attachment>>;
}

/// One context's stay on a device. Dropping it gives its ranges back.
pub trait Attachment: Send {
    /// Leases a range of QP numbers, and the means to serve it.
    fn plug(&mut self) -> io::Result<Plug>;
}

/// All that one pipeline gets from its host.
pub struct Plug {
    pub(crate) link: Box<dyn Link>,
    pub(crate) accounts: Accounts,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) instruments: Instruments,
}

/// Runs a pipeline when no caller does.
pub(crate) trait Driver: Send + Sync {
    fn start(self: Arc<Self>, pipeline: Arc<Pipeline>) -> io::Result<()>;
    /// Has the pipeline run soon.
    fn wake(&self);
    /// Lets go of the pipeline, and returns once it has.
    fn stop(&self);
}
