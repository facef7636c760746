//! The host: what the kernel is to a real NIC. It owns the addresses and sockets, and leases
//! ranges of QP numbers to the processes that open its devices. No data passes through it.

mod address;
pub(crate) mod control;
mod group;
pub(crate) mod ranges;
mod service;
mod unowned;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::sync::oneshot;

use crate::fabric::DeviceInfo;
use crate::fork::Generation;
use crate::ledger::Ledger;
use control::Description;

/// The receive buffer to ask for. The kernel gives no more than `net.core.rmem_max`.
pub const DEFAULT_SOCKET_BUFFER: usize = 4 << 20;
/// The smallest that holds a segmented send and its ACKs.
pub const MIN_SOCKET_BUFFER: usize = 1 << 16;

/// Why a host could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// Another host has the address.
    #[error("{0} is taken by another rdma-emu device")]
    Claimed(IpAddr),
    /// Something else has bound the RoCEv2 port.
    #[error(
        "UDP port 4791 is in use on {0}; if the rdma_rxe module holds it, unload that, or use a network namespace"
    )]
    PortBusy(IpAddr),
    /// No interface has the address.
    #[error("{0} is not the address of an interface that is up")]
    NotLocal(IpAddr),
    /// A system call failed.
    #[error("cannot {action}: {error}")]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: String,
        /// How it failed.
        error: io::Error,
    },
}

/// What a host is to have.
#[derive(Clone, Debug)]
pub struct HostConfig {
    /// For each device, the address of each port, or none to take a free one on loopback.
    /// There is at least one of each.
    pub devices: Vec<Vec<Option<IpAddr>>>,
    /// The receive buffer to ask for, on each socket.
    pub socket_buffer: usize,
}

/// A running host. Dropping it ends it, and its devices then fail in every process.
pub struct Host {
    address: IpAddr,
    /// Dropping the sender stops the thread.
    service: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    generation: Generation,
}

impl Host {
    /// Claims the addresses, and serves them on a thread of its own.
    pub fn start(config: &HostConfig) -> Result<Self, HostError> {
        let claim = |address: &Option<IpAddr>| match *address {
            Some(address) => address::claim(address, config.socket_buffer),
            None => address::claim_free(config.socket_buffer),
        };
        let (mut devices, mut claims) = (Vec::new(), Vec::new());
        for (index, addresses) in config.devices.iter().enumerate() {
            let ports = addresses.iter().map(claim).collect::<Result<Vec<_>, _>>()?;
            devices.push(DeviceInfo {
                name: format!("emu{index}"),
                ports: ports.iter().map(|port| port.info.clone()).collect(),
            });
            claims.extend(ports);
        }
        Self::serve(devices, claims)
            .map_err(|error| HostError::Io { action: "start the host".into(), error })
    }

    fn serve(devices: Vec<DeviceInfo>, claims: Vec<address::Claim>) -> io::Result<Self> {
        let (address, first) = (claims[0].info.address, &claims[0].group);
        let description = Description {
            started: crate::udp::now().0,
            devices,
            steering: first.steering,
            socket_buffer: first.sockets[0].recv_buffer_size()? as u64,
        };
        rustix::net::listen(&claims[0].control, libc::SOMAXCONN)?;
        let (ledger, file) = Ledger::create(claims.len())?;
        let (stop, stopped) = oneshot::channel();
        let (report, started) = crossbeam_channel::bounded(1);
        let thread = crate::thread::spawn("rdma-emu-serve", move || {
            service::run(description, claims, (Arc::new(ledger), file), &report, stopped);
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Self { address, service: Some((stop, thread)), generation: Generation::current() })
    }

    /// The address by which processes find the host: that of its first port.
    pub fn address(&self) -> IpAddr {
        self.address
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        match self.service.take() {
            Some((stop, thread)) if !self.generation.is_inherited() => {
                drop(stop);
                let _ = thread.join();
            }
            inherited => std::mem::forget(inherited),
        }
    }
}
