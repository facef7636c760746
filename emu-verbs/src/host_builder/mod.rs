//! Describing a host to start.

mod cluster;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use emu_core::debugging::Debugging;
use emu_core::port::PortSetup;
use emu_core::profile::Traits;
use emu_transport::host::{
    Capture, DEFAULT_SOCKET_BUFFER, DeviceConfig, HostConfig, MIN_SOCKET_BUFFER,
};
use emu_transport::os::pinning::memlock::UNLIMITED;
use toml::Spanned;

use crate::config::{Config, DeviceSection, PortSection, Switch};
use crate::control::{check_count, check_place};
use crate::error::{in_range, require};
use crate::{
    Check, Dcqcn, Error, FaultRule, Host, LocalLink, Mtu, PKey, Profile, Result, Simulation, Speed,
    Width,
};

pub(crate) const MAX_DEVICES: u8 = 64;
pub(crate) const MAX_PORTS: u8 = 2;
pub(crate) const MAX_SOCKET_BUFFER: u32 = 1 << 30;
/// Linux's `IB_DEVICE_NAME_MAX`, less the zero byte.
const MAX_NAME: usize = 63;
const MAX_PKEYS: u8 = 64;
const MAX_TIMEOUT_SCALE: u32 = 10_000;

pub(crate) fn check_pkeys(pkeys: &[PKey]) -> Result<()> {
    in_range("the number of P_Keys", pkeys.len(), 1, MAX_PKEYS)?;
    require(
        pkeys.iter().any(|pkey| pkey.0 & 0x7fff != 0),
        "no P_Key is valid: the low 15 bits of one must not be 0",
    )
}

/// Linux allows more characters. These are safe in a path, a fault rule and `DEVICE:PORT`.
pub(crate) fn check_name<'a>(name: &str, mut others: impl Iterator<Item = &'a str>) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let reason = if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_allowed) {
        "start with a letter or a digit, and use only those and _ - ."
    } else if name.len() > MAX_NAME {
        "a name has at most 63 characters"
    } else if others.any(|other| other.eq_ignore_ascii_case(name)) {
        "another device has that name"
    } else {
        return Ok(());
    };
    Err(Error::DeviceName { name: name.into(), reason })
}

/// Describes a host to start.
///
/// ```
/// use emu_verbs::{Host, Profile};
///
/// let lossy = "drop=1%,device=emu1".parse().expect("a valid rule");
/// let host = Host::builder().profile(Profile::Mlx5).devices(2).fault(lossy).seed(7).start()?;
/// assert_eq!(host.devices()[1].profile(), Profile::Mlx5);
/// # Ok::<(), emu_verbs::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HostBuilder {
    config: Config,
    addresses: Vec<IpAddr>,
    names: Vec<String>,
    devices: Option<usize>,
    ports: Option<u8>,
    profile: Option<Profile>,
    link: Option<(Width, Speed)>,
    manager: Option<bool>,
    socket_buffer: Option<usize>,
    local_link: Option<LocalLink>,
    memlock: Option<u64>,
    pkeys: Option<Vec<PKey>>,
    faults: Vec<FaultRule>,
    seed: Option<u64>,
    capture: Option<PathBuf>,
    debugging: Debugging,
    dcqcn: Dcqcn,
}

impl HostBuilder {
    /// Reads a configuration file. Whatever the other methods set wins over it, but for a
    /// device's own profile.
    pub fn config(self, path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { config: Config::read(path.as_ref())?, ..self })
    }

    /// Gives the next port this address, from the first device's first on. The others take free
    /// ones: in 127.0.0.0/8, or in a simulation 10.0.0.0/8.
    pub fn address(mut self, address: IpAddr) -> Self {
        self.addresses.push(address);
        self
    }

    /// Gives the next device this name, from the first on. The others are `emu0`, `emu1` and so on,
    /// by their places.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self
    }

    /// How many devices to make. The default is as many as the names and addresses need, or one.
    pub fn devices(self, count: usize) -> Self {
        Self { devices: Some(count), ..self }
    }

    /// How many ports each device has: 1, the default, or 2.
    pub fn ports(self, count: u8) -> Self {
        Self { ports: Some(count), ..self }
    }

    /// The kind of device to make.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// The width and speed of every port. The default is the profile's.
    pub fn link(self, width: Width, speed: Speed) -> Self {
        Self { link: Some((width, speed)), ..self }
    }

    /// Whether the built-in subnet manager takes each trained link to Active, as it does by default.
    pub fn manager(self, runs: bool) -> Self {
        Self { manager: Some(runs), ..self }
    }

    /// The P_Key table of every port. The default holds 0xffff alone.
    pub fn pkeys(self, pkeys: &[PKey]) -> Self {
        Self { pkeys: Some(pkeys.to_vec()), ..self }
    }

    /// The receive buffer to ask the kernel for, in bytes, on each UDP socket.
    pub fn socket_buffer(self, bytes: usize) -> Self {
        Self { socket_buffer: Some(bytes), ..self }
    }

    /// What carries packets between the host's own QPs. The default is shared memory.
    pub fn local_link(self, link: LocalLink) -> Self {
        Self { local_link: Some(link), ..self }
    }

    /// The locked-memory limit of each process, in bytes: the most that it may have registered, unless
    /// it has `CAP_IPC_LOCK`. By default there is none, whatever the machine's is.
    pub fn memlock(self, bytes: u64) -> Self {
        Self { memlock: Some(bytes), ..self }
    }

    /// Adds a fault rule.
    pub fn fault(mut self, rule: FaultRule) -> Self {
        self.faults.push(rule);
        self
    }

    /// Whether its processes say on standard error why something failed. By default they do not:
    /// errors and completions carry the reasons anyway.
    pub fn explain(mut self, explains: bool) -> Self {
        self.debugging.explain = explains;
        self
    }

    /// The mistakes to look for, such as [`Check::ALL`]. Each is reported on standard error, and counted
    /// in [`Host::findings`].
    pub fn checks(mut self, checks: &[Check]) -> Self {
        self.debugging.checks = checks.into();
        self
    }

    /// Whether every explanation has the stack of the call that failed or that made the QP. Checks and
    /// suppressions turn this on too.
    pub fn stacks(mut self, records: bool) -> Self {
        self.debugging.stacks = records;
        self
    }

    /// Whether it records what its QPs do, beside its packets. The caller must gather both.
    #[doc(hidden)]
    pub fn tracing(mut self, traces: bool) -> Self {
        self.debugging.tracing = traces;
        self
    }

    /// Reads a file of suppressions, and adds them to those that it has.
    pub fn suppressions(mut self, path: impl AsRef<Path>) -> Result<Self> {
        crate::suppressions::read(path.as_ref(), &mut self.debugging.suppressions).map(|()| self)
    }

    /// Whether its devices are as awkward as the specification allows. The seed decides how.
    ///
    /// Unlike `--chaos`, this turns on no check. Add [`Check::LostWakeup`] to have a report of the hang
    /// that it provokes in a program that polls a CQ, arms it and sleeps.
    pub fn chaos(mut self, awkward: bool) -> Self {
        self.debugging.chaos = awkward;
        self
    }

    /// Makes its ACK timeouts, its RNR waits and its connection manager's timeouts this many times as
    /// long, up to 10,000, for a peer that runs under a debugger or valgrind.
    pub fn timeout_scale(mut self, factor: u32) -> Self {
        self.debugging.timeout_scale = factor;
        self
    }

    /// How its QPs answer ECN marks and CNPs.
    pub fn dcqcn(self, dcqcn: Dcqcn) -> Self {
        Self { dcqcn, ..self }
    }

    /// Seeds its faults and its chaos. The default follows from a simulation's seed, and is otherwise random.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Writes its packets, from all its processes, to a pcapng file.
    pub fn capture(self, path: impl Into<PathBuf>) -> Self {
        Self { capture: Some(path.into()), ..self }
    }

    /// Claims the addresses, and serves them on a thread of this process.
    pub fn start(self) -> Result<Host> {
        Host::serve(&self.check_lone()?, None)
    }

    /// Adds the host to a simulation.
    pub fn start_in(self, simulation: &Simulation) -> Result<Host> {
        require(
            self.capture.is_none(),
            "a simulation is captured as a whole: use `SimulationBuilder::capture`",
        )?;
        Ok(Host::on(simulation.0.add_host(&self.check_lone()?)?))
    }

    fn port(&self, traits: &Traits, section: &PortSection) -> PortSetup {
        let link = (
            section.width.unwrap_or(traits.identity.width),
            section.speed.unwrap_or(traits.identity.speed),
        );
        let pkeys = self.pkeys.clone().or_else(|| Some(section.pkeys.clone()?.0));
        PortSetup {
            link: self.link.unwrap_or(link),
            mtu: section.mtu.map_or(Mtu::Mtu4096, |mtu| mtu.0),
            pkeys: pkeys.unwrap_or_else(|| vec![PKey::DEFAULT]),
            up: section.state != Some(Switch::Down),
            lid: section.lid.as_ref().map_or(0, |lid| lid.get_ref().0 as u16),
        }
    }

    fn device(
        &self,
        (index, section): (usize, &DeviceSection),
        addresses: &mut impl Iterator<Item = IpAddr>,
    ) -> DeviceConfig {
        let profile = section.profile.or(self.profile).or(self.config.profile).unwrap_or_default();
        let traits = Traits::from(profile)
            .with(&self.config.overrides)
            .with(&self.config.node_overrides)
            .with(&section.overrides);
        let plain = PortSection::default();
        let port = |index: usize| {
            let section = section.port.get(index).map_or(&plain, |port| port.get_ref());
            let address =
                addresses.next().or(section.address.as_ref().map(|address| *address.get_ref()));
            (address, self.port(&traits, section))
        };
        let count = self.ports.map_or(section.port.len().max(1), usize::from);
        let name = self.names.get(index).or(section.name.as_ref().map(Spanned::get_ref));
        let name = name.cloned().unwrap_or_else(|| format!("emu{index}"));
        DeviceConfig { name, ports: (0..count).map(port).collect(), profile, traits }
    }

    fn check_devices(&self) -> Result<Vec<DeviceConfig>> {
        in_range("the number of ports", self.ports.unwrap_or(1), 1, MAX_PORTS)?;
        self.pkeys.as_deref().map(check_pkeys).transpose()?;
        let count = self.devices.unwrap_or(self.config.device.len().max(self.names.len()).max(1));
        require(
            self.names.len() <= count,
            "there are more names than devices: each device has one",
        )?;
        in_range("the number of devices", count, 1, MAX_DEVICES)?;
        let (mut addresses, mut devices) = (self.addresses.iter().copied(), Vec::new());
        while devices.len() < count || self.devices.is_none() && addresses.len() > 0 {
            let section = self.config.device.get(devices.len()).map(|section| section.get_ref());
            devices.push(self.device(
                (devices.len(), section.unwrap_or(&DeviceSection::default())),
                &mut addresses,
            ));
        }
        require(addresses.len() == 0, "there are more addresses than ports: each port has one")?;
        in_range("the number of devices", devices.len(), 1, MAX_DEVICES)?;
        for (index, device) in devices.iter().enumerate() {
            let others = devices.iter().enumerate().filter(|&(other, _)| other != index);
            let checked = check_name(&device.name, others.map(|(_, other)| &*other.name));
            let section = self.config.device.get(index).filter(|_| index >= self.names.len());
            match section.and_then(|section| section.get_ref().name.as_ref()) {
                Some(name) => checked.map_err(|error| self.config.blame(name.span(), error))?,
                None => checked?,
            }
        }
        Ok(devices)
    }

    fn check_lone(self) -> Result<HostConfig> {
        if let Some(node) = self.config.node.keys().next() {
            let reason = "only `rdma-emu cluster` has nodes to set apart";
            return Err(self.config.blame(node.span(), reason));
        }
        self.check(0)
    }

    /// `nodes` is 0 outside a cluster.
    fn check(self, nodes: u8) -> Result<HostConfig> {
        let (devices, config) = (self.check_devices()?, &self.config);
        let socket_buffer =
            self.socket_buffer.or(config.socket_buffer.map(|bytes| bytes.0 as usize));
        let socket_buffer = socket_buffer.unwrap_or(DEFAULT_SOCKET_BUFFER);
        in_range("the socket buffer", socket_buffer, MIN_SOCKET_BUFFER as u64, MAX_SOCKET_BUFFER)?;
        in_range("the timeout scale", self.debugging.timeout_scale, 1, MAX_TIMEOUT_SCALE)?;
        self.dcqcn.mistake().map_or(Ok(()), |mistake| Err(Error::Invalid(mistake)))?;
        let ports: Vec<_> =
            devices.iter().map(|device| (&*device.name, device.ports.len())).collect();
        let mut faults = Vec::new();
        for (place, rule) in config.faults()? {
            check_place(&rule, &ports, nodes).map_err(|error| config.blame(place, error))?;
            faults.push(rule);
        }
        self.faults.iter().try_for_each(|rule| check_place(rule, &ports, nodes))?;
        faults.extend(self.faults);
        require(
            faults.iter().filter_map(FaultRule::timed_fatal).all(|(delay, ..)| !delay.is_zero()),
            "a fatal rule would act before there is anything to fail: add nth=N for the Nth send, or time=2s..",
        )?;
        check_count(faults.len())?;
        let (manager, seed) = (
            self.manager.or(config.manager).unwrap_or(true),
            self.seed.or(config.seed.map(|seed| seed.0)),
        );
        Ok(HostConfig {
            devices,
            socket_buffer,
            link: self.local_link.or(config.link).unwrap_or(LocalLink::Shm),
            memlock: self.memlock.or(config.memlock.map(|size| size.0)).unwrap_or(UNLIMITED),
            manager,
            faults,
            seed,
            dcqcn: self.dcqcn,
            capture: (self.debugging.tracing.then_some(Capture::Cluster))
                .or(self.capture.map(Capture::File)),
            node: None,
            debugging: self.debugging,
        })
    }
}
