//! Hosts and their devices.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use emu_core::cluster::Node;
use emu_transport::device::host_client::HostClient;
use emu_transport::host::{HostConfig, Observer};
use emu_transport::net::{HostService, NetHostClient};
use emu_transport::os::cluster;
use emu_transport::os::fork::Lock;
use emu_transport::shared::view::{DeviceInfo, HostInfo, HostView, Plug, Presence};

use crate::error::in_range;
use crate::memory::LockedMemory;
use crate::ucma::{Opener, Readers};
use crate::{
    Context, Counters, Error, Features, HostBuilder, Limits, Message, Profile, Quirks, Result,
    Topic,
};

/// The environment variable in which `rdma-emu run` gives its host's address.
pub const ADDRESS_VARIABLE: &str = "RDMA_EMU_ADDR";

pub(crate) struct HostInner {
    pub host_client: Arc<dyn HostClient>,
    /// Present if this process runs the host.
    pub service: Lock<Option<HostService>>,
    pub locked_memory: Arc<LockedMemory>,
    pub cm_opener: Opener,
    pub cm_readers: Readers,
}

impl HostInner {
    pub fn info(&self) -> &HostInfo {
        &self.host_client.view().info
    }
}

/// An emulated machine: a set of devices that all its processes share.
///
/// A host that this process started lives as long as anything opened from it.
///
/// ```
/// use emu_verbs::Host;
///
/// let host = Host::start()?;
/// assert_eq!(host.devices()[0].name(), "emu0");
/// // Any process of this user can share its devices.
/// let context = Host::join(host.address())?.open(0)?;
/// assert_eq!(context.device().guid(), host.devices()[0].guid());
/// # Ok::<(), emu_verbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Host(pub(crate) Arc<HostInner>);

impl Host {
    /// Starts a host with one device, on a free loopback address.
    pub fn start() -> Result<Self> {
        Self::builder().start()
    }

    /// Describes a host to start.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    /// Joins the running host, of the same user, that has a port with this address.
    pub fn join(address: IpAddr) -> Result<Self> {
        let host_client = NetHostClient::connect(address).map_err(|error| match error.kind() {
            kind @ std::io::ErrorKind::ConnectionRefused => {
                std::io::Error::new(kind, "no running host has that address")
            }
            kind @ std::io::ErrorKind::ConnectionReset => std::io::Error::new(kind, "it has ended"),
            _ => error,
        });
        let host_client = host_client.map_err(|error| Error::Unreachable { address, error })?;
        Ok(Self::on(Arc::new(host_client)))
    }

    /// Starts a host that has been described in full.
    #[doc(hidden)]
    pub fn serve(config: &HostConfig, observer: Option<Observer>) -> Result<Self> {
        let service = HostService::start(config, observer)?;
        let host = Self::join(service.address())?;
        *host.0.service.lock() = Some(service);
        Ok(host)
    }

    pub(crate) fn on(host_client: Arc<dyn HostClient>) -> Self {
        let locked_memory = LockedMemory::of(&*host_client);
        let (service, cm_opener, cm_readers) = Default::default();
        Self(Arc::new(HostInner { host_client, service, locked_memory, cm_opener, cm_readers }))
    }

    /// Joins the host of the surrounding `rdma-emu run`, if there is one.
    pub fn from_env() -> Result<Option<Self>> {
        let Some(text) = std::env::var_os(ADDRESS_VARIABLE) else { return Ok(None) };
        let address = text.to_str().and_then(|text| text.parse().ok());
        let address: IpAddr =
            address.ok_or(Error::Invalid("RDMA_EMU_ADDR does not hold an IP address"))?;
        // In a cluster, a launcher such as MPICH's gives every node the first one's environment.
        let own = Node::at(address.into()).and_then(|_| cluster::own_node());
        Self::join(own.map_or(address, |node| node.address(0).into())).map(Some)
    }

    /// The address of its first device.
    pub fn address(&self) -> IpAddr {
        self.0.info().devices[0].ports[0].address
    }

    /// Its devices, but for those that have been [unplugged](Device::unplug).
    pub fn devices(&self) -> Vec<Device> {
        let mut devices = self.places();
        devices.retain(|device| device.plug.presence == Presence::Present);
        devices
    }

    /// The device that is in each of its places, or was last. A survey counts devices in this order.
    #[doc(hidden)]
    pub fn places(&self) -> Vec<Device> {
        let device = |(index, plug): (usize, &Plug)| Device {
            host: self.0.clone(),
            index,
            plug: Arc::new(plug.clone()),
        };
        self.view().snapshot().plugs.iter().enumerate().map(device).collect()
    }

    /// Opens the device with this index among [`Host::devices`].
    pub fn open(&self, index: usize) -> Result<Context> {
        let devices = self.devices();
        let last = devices.len().checked_sub(1).ok_or(Error::Unplugged)?;
        in_range("the device's index", index, 0, last as u64)?;
        devices[index].open()
    }

    /// Ends a host that this process started. Its open contexts, in every process, get
    /// [`AsyncEvent::DeviceFatal`](crate::AsyncEvent::DeviceFatal). Its counters can still be read.
    ///
    /// This writes its capture. Dropping the host does so too, but cannot report a failure.
    pub fn shut_down(&self) -> Result<()> {
        self.0.host_client.shut_down();
        let service = self.0.service.lock().take();
        Ok(service.map_or(Ok(()), |mut service| service.finish())?)
    }

    /// How many mistakes its [checks](HostBuilder::checks) have found, in all its processes.
    pub fn findings(&self) -> u64 {
        self.0.host_client.view().findings()
    }

    /// The findings, warnings and explanations of all its processes, oldest first.
    pub fn messages(&self) -> Vec<Message> {
        self.view().messages().0
    }

    /// Writes a message to standard error as the device writes its own, if the host
    /// [explains](HostBuilder::explain) failures. Repeats are counted, and summed up at exit.
    pub fn explain(&self, topic: Topic, message: impl FnOnce() -> String) {
        self.view().explain(topic, &[("called", self.view().site())], message);
    }

    #[doc(hidden)]
    pub fn view(&self) -> &HostView {
        self.0.host_client.view()
    }

    /// The [locked-memory limit](HostBuilder::memlock) that its processes start with, in bytes.
    pub fn memlock(&self) -> u64 {
        self.0.info().memlock
    }

    /// The seed of its faults and its chaos. Starting a host with it repeats their decisions.
    pub fn seed(&self) -> u64 {
        self.0.info().seed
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
    pub(crate) host: Arc<HostInner>,
    /// Its place in its host.
    pub(crate) index: usize,
    /// As it was when this value was made.
    pub(crate) plug: Arc<Plug>,
}

impl Device {
    pub(crate) fn info(&self) -> &DeviceInfo {
        &self.host.info().devices[self.index]
    }

    /// Its name, such as `emu0`.
    pub fn name(&self) -> &str {
        &self.plug.name
    }

    /// Its node GUID, which follows from its address.
    pub fn guid(&self) -> u64 {
        self.info().guid()
    }

    /// Its NodeDescription.
    pub fn description(&self) -> String {
        self.info().description()
    }

    /// The profile that it was made from.
    pub fn profile(&self) -> Profile {
        self.info().profile
    }

    /// What it offers.
    pub fn features(&self) -> Features {
        self.info().traits.features
    }

    /// The most that it allows of each thing.
    pub fn limits(&self) -> Limits {
        self.info().traits.limits
    }

    /// Where it behaves differently from other devices.
    pub fn quirks(&self) -> Quirks {
        self.info().traits.quirks
    }

    /// The bits of `device_cap_flags` that do not follow from its features.
    pub fn capability_flags(&self) -> u32 {
        self.info().traits.identity.device_cap_flags
    }

    /// The ID of its maker.
    pub fn vendor_id(&self) -> u32 {
        self.info().traits.identity.vendor_id
    }

    /// The ID of its model.
    pub fn vendor_part_id(&self) -> u16 {
        self.info().traits.identity.vendor_part_id
    }

    /// How many ports it has. They are numbered from 1.
    pub fn port_count(&self) -> u8 {
        self.info().ports.len() as u8
    }

    /// Its counters, over all its ports and all processes of the host.
    pub fn counters(&self) -> Counters {
        self.host.host_client.view().counters(self.info().port_numbers())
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
