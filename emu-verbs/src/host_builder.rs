//! Describing a host to start.

use std::net::IpAddr;
use std::path::PathBuf;

use emu_transport::host::{self, DEFAULT_SOCKET_BUFFER, HostConfig, MIN_SOCKET_BUFFER};

use crate::error::{in_range, require};
use crate::{Error, FaultRule, Host, PKey, Result, Simulation};

const MAX_DEVICES: u8 = 64;
const MAX_PORTS: u8 = 2;
const MAX_PKEYS: u8 = 64;
const MAX_FAULTS: u8 = 64;

/// Describes a host to start.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HostBuilder {
    addresses: Vec<IpAddr>,
    devices: Option<usize>,
    ports: Option<u8>,
    socket_buffer: Option<usize>,
    pkeys: Option<Vec<PKey>>,
    faults: Vec<FaultRule>,
    seed: Option<u64>,
    capture: Option<PathBuf>,
}

impl HostBuilder {
    /// Gives the next port this address, from the first device's first on. The others take free
    /// ones: in 127.0.0.0/8, or in a simulation 10.0.0.0/8.
    pub fn address(mut self, address: IpAddr) -> Self {
        self.addresses.push(address);
        self
    }

    /// How many devices to make. The default is as many as the addresses need, or one.
    pub fn devices(self, count: usize) -> Self {
        Self { devices: Some(count), ..self }
    }

    /// How many ports each device has: 1, the default, or 2.
    pub fn ports(self, count: u8) -> Self {
        Self { ports: Some(count), ..self }
    }

    /// The P_Key table of every port. The default holds 0xffff alone.
    pub fn pkeys(self, pkeys: &[PKey]) -> Self {
        Self { pkeys: Some(pkeys.to_vec()), ..self }
    }

    /// The receive buffer to ask the kernel for, in bytes, on each UDP socket.
    pub fn socket_buffer(self, bytes: usize) -> Self {
        Self { socket_buffer: Some(bytes), ..self }
    }

    /// Adds a rule for the packets that the host sends.
    pub fn fault(mut self, rule: FaultRule) -> Self {
        self.faults.push(rule);
        self
    }

    /// Seeds its faults. The default follows from a simulation's seed, and is otherwise random.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Writes its packets, from all its processes, to a pcapng file when it ends.
    pub fn capture(self, path: impl Into<PathBuf>) -> Self {
        Self { capture: Some(path.into()), ..self }
    }

    /// Claims the addresses, and serves them on a thread of this process.
    pub fn start(self) -> Result<Host> {
        let service = host::Host::start(&self.check()?)?;
        let host = Host::join(service.address())?;
        *host.0.service.lock() = Some(service);
        Ok(host)
    }

    /// Adds the host to a simulation.
    pub fn start_in(self, simulation: &Simulation) -> Result<Host> {
        require(
            self.capture.is_none(),
            "a simulation is captured as a whole: use `SimulationBuilder::capture`",
        )?;
        Ok(Host::on(simulation.0.add_host(&self.check()?)?))
    }

    fn check(self) -> Result<HostConfig> {
        let Self { addresses, faults, seed, capture, .. } = self;
        let ports = usize::from(self.ports.unwrap_or(1));
        in_range("the number of ports", ports, 1, MAX_PORTS)?;
        let least = addresses.len().div_ceil(ports).max(1);
        let devices = self.devices.unwrap_or(least);
        in_range("the number of devices", devices, 1, MAX_DEVICES)?;
        require(devices >= least, "there are more addresses than ports: each port has one")?;
        let socket_buffer = self.socket_buffer.unwrap_or(DEFAULT_SOCKET_BUFFER);
        in_range("the socket buffer", socket_buffer, MIN_SOCKET_BUFFER as u64, 1u32 << 30)?;
        let pkeys = self.pkeys.unwrap_or_else(|| vec![PKey::DEFAULT]);
        in_range("the number of P_Keys", pkeys.len(), 1, MAX_PKEYS)?;
        require(
            pkeys.iter().any(|pkey| pkey.0 & 0x7fff != 0),
            "no P_Key is valid: the low 15 bits of one must not be 0",
        )?;
        in_range("the number of fault rules", faults.len(), 0, MAX_FAULTS)?;
        for rule in &faults {
            let reason = match rule.place() {
                (Some(device), _) if device >= devices => {
                    format!("the last device is emu{}", devices - 1)
                }
                (_, Some(port)) if usize::from(port) > ports => format!("the last port is {ports}"),
                _ => continue,
            };
            return Err(Error::FaultPlace { rule: rule.to_string(), reason });
        }
        let device =
            |index| (0..ports).map(|port| addresses.get(index * ports + port).copied()).collect();
        Ok(HostConfig {
            devices: (0..devices).map(device).collect(),
            socket_buffer,
            pkeys,
            faults,
            seed,
            capture,
        })
    }
}
