//! Hosts and their devices.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use emu_transport::fabric::{DeviceInfo, Fabric};
use emu_transport::fork::Lock;
use emu_transport::host::{self, DEFAULT_SOCKET_BUFFER, HostConfig, MIN_SOCKET_BUFFER};
use emu_transport::udp::UdpFabric;

use crate::error::in_range;
use crate::{Context, Counters, Error, Result};

/// The environment variable in which `rdma-emu run` gives its host's address.
pub const ADDRESS_VARIABLE: &str = "RDMA_EMU_ADDR";
const MAX_DEVICES: u8 = 64;

pub(crate) struct Shared {
    pub fabric: Arc<dyn Fabric>,
    /// Present if this process runs the host.
    service: Lock<Option<host::Host>>,
}

/// An emulated machine: a set of devices that all its processes share.
///
/// A host that this process started lives as long as anything opened from it.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

/// Describes a host to start.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HostBuilder {
    addresses: Vec<IpAddr>,
    devices: Option<usize>,
    socket_buffer: Option<usize>,
}

impl HostBuilder {
    /// Gives the next device this address. The others take free ones in 127.0.0.0/8.
    pub fn address(mut self, address: IpAddr) -> Self {
        self.addresses.push(address);
        self
    }

    /// How many devices to make. The default is one for each address, or one.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = Some(count);
        self
    }

    /// The receive buffer to ask the kernel for, in bytes, on each UDP socket.
    pub fn socket_buffer(mut self, bytes: usize) -> Self {
        self.socket_buffer = Some(bytes);
        self
    }

    /// Claims the addresses, and serves them on a thread of this process.
    pub fn start(self) -> Result<Host> {
        let least = self.addresses.len().max(1);
        let (devices, socket_buffer) =
            (self.devices.unwrap_or(least), self.socket_buffer.unwrap_or(DEFAULT_SOCKET_BUFFER));
        in_range("the number of devices", devices, least as u64, MAX_DEVICES)?;
        in_range("the socket buffer", socket_buffer, MIN_SOCKET_BUFFER as u64, 1u32 << 30)?;
        let devices = (0..devices).map(|index| vec![self.addresses.get(index).copied()]).collect();
        let service = host::Host::start(&HostConfig { devices, socket_buffer })?;
        let host = Host::join(service.address())?;
        *host.0.service.lock() = Some(service);
        Ok(host)
    }
}

impl Host {
    /// Starts a host with one device, on a free loopback address.
    pub fn start() -> Result<Self> {
        Self::builder().start()
    }

    /// Describes a host to start.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    /// Joins the running host, of the same user, whose first device has this address.
    pub fn join(address: IpAddr) -> Result<Self> {
        let fabric =
            UdpFabric::connect(address).map_err(|error| Error::Unreachable { address, error })?;
        Ok(Self(Arc::new(Shared { fabric: Arc::new(fabric), service: Lock::new(None) })))
    }

    /// Joins the host of the surrounding `rdma-emu run`, if there is one.
    pub fn from_env() -> Result<Option<Self>> {
        let Some(text) = std::env::var_os(ADDRESS_VARIABLE) else { return Ok(None) };
        let address = text.to_str().and_then(|text| text.parse().ok());
        Self::join(address.ok_or(Error::Invalid("RDMA_EMU_ADDR does not hold an IP address"))?)
            .map(Some)
    }

    /// The address of its first device.
    pub fn address(&self) -> IpAddr {
        self.0.fabric.devices()[0].ports[0].address
    }

    /// Its devices: `emu0`, `emu1` and so on.
    pub fn devices(&self) -> Vec<Device> {
        (0..self.0.fabric.devices().len())
            .map(|index| Device { host: self.0.clone(), index })
            .collect()
    }

    /// Opens the device with this index.
    pub fn open(&self, index: usize) -> Result<Context> {
        in_range("the device's index", index, 0, self.0.fabric.devices().len() as u64 - 1)?;
        Device { host: self.0.clone(), index }.open()
    }

    /// Ends a host that this process started. Its open contexts, in every process, get
    /// [`AsyncEvent::DeviceFatal`](crate::AsyncEvent::DeviceFatal). Its counters can still be read.
    pub fn shut_down(&self) {
        let service = self.0.service.lock().take();
        drop(service);
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Host({})", self.address())
    }
}

/// One of a host's devices.
#[derive(Clone)]
pub struct Device {
    pub(crate) host: Arc<Shared>,
    pub(crate) index: usize,
}

impl Device {
    pub(crate) fn info(&self) -> &DeviceInfo {
        &self.host.fabric.devices()[self.index]
    }

    /// Its name, such as `emu0`.
    pub fn name(&self) -> &str {
        &self.info().name
    }

    /// Its node GUID, which follows from its address.
    pub fn guid(&self) -> u64 {
        self.info().guid()
    }

    /// Its counters, over all processes of the host.
    pub fn counters(&self) -> Counters {
        self.host.fabric.counters(self.index)
    }

    /// Opens it.
    pub fn open(&self) -> Result<Context> {
        Context::open(self)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.name())
    }
}
