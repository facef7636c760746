//! The host: what the kernel is to a real NIC. It owns the addresses and sockets, and leases
//! ranges of QP numbers to the processes that open its devices. No data passes through it.

mod address;
mod channels;
mod cm_machine;
mod config;
mod connection;
pub(crate) mod control;
mod group;
mod gsi;
mod leases;
mod listener_wait;
mod logic;
pub(crate) mod machine;
mod manager;
mod neighbours;
mod netlink;
pub(crate) mod ranges;
pub mod routes;
mod service;
mod unowned;
mod waiting;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::thread::JoinHandle;

use tokio::sync::oneshot;

use crate::capture::Spool;
use crate::fork::Generation;
use crate::shared_memory::SharedMemory;
use crate::view::{DeviceInfo, HostView};
use control::Description;

pub use channels::channel_of;
pub use cm_machine::may_bind_privileged_ports;
pub use config::{DEFAULT_SOCKET_BUFFER, DeviceConfig, HostConfig, MIN_SOCKET_BUFFER};
pub(crate) use logic::Logic;
pub use logic::{Answer, MAX_FAULTS, Order};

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
    /// The loopback interface is down, as in a new network namespace.
    #[error("the loopback interface is down; `ip link set lo up` starts it")]
    LoopbackDown,
    /// A system call failed.
    #[error("cannot {action}: {}", crate::refusal::reason(.error))]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: String,
        /// How it failed.
        error: io::Error,
    },
}

/// A running host. Dropping it ends it, and its devices then fail in every process.
pub struct Host {
    address: IpAddr,
    /// Dropping the sender stops the thread.
    service: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    capture: Option<(PathBuf, Spool)>,
    generation: Generation,
}

impl Host {
    /// Claims the addresses, and serves them on a thread of its own.
    pub fn start(config: &HostConfig) -> Result<Self, HostError> {
        let mut claims = Vec::new();
        let devices = config.claim(|address| {
            let claim = match address {
                Some(address) => address::claim(address, config),
                None => address::claim_free(config),
            }?;
            let info = claim.info.clone();
            claims.push(claim);
            Ok(info)
        })?;
        let open = |path: &PathBuf| {
            Ok((path.clone(), Spool::create(path).map_err(|error| unwritable(path, error))?))
        };
        let capture = config.capture.as_ref().map(open).transpose()?;
        Self::serve(config, devices, claims, capture)
            .map_err(|error| HostError::Io { action: "start the host".into(), error })
    }

    fn serve(
        config: &HostConfig,
        devices: Vec<DeviceInfo>,
        claims: Vec<address::Claim>,
        capture: Option<(PathBuf, Spool)>,
    ) -> io::Result<Self> {
        let (address, first) = (claims[0].info.address, &claims[0].group);
        // Short enough to copy by eye.
        let seed = config.seed.unwrap_or_else(|| RandomState::new().hash_one(address) % 1_000_000);
        let info = config.describe(crate::udp::now(), devices, seed);
        let (shared_memory, file) = SharedMemory::create(claims.len())?;
        let view = HostView::new(info.clone(), shared_memory);
        let (steering, socket_buffer) =
            (first.steering, first.sockets[0].recv_buffer_size()? as u64);
        let inlet = capture.iter().map(|(_, spool)| spool.inlet.try_clone());
        let files: Vec<_> = [Ok(file)].into_iter().chain(inlet).collect::<io::Result<_>>()?;
        let instruments =
            control::instruments(&view, files.get(1).map(|inlet| inlet.try_clone()).transpose()?);
        let service_config = service::ServiceConfig {
            description: Description { info, steering, socket_buffer },
            logic: Logic::new(view.clone(), config, &instruments, None)?,
            instruments,
            files,
            view,
            claims,
        };
        let (stop, stopped) = oneshot::channel();
        let (report, started) = crossbeam_channel::bounded(1);
        let thread = crate::thread::spawn("rdma-emu-serve", move || {
            service::run(service_config, &report, stopped)
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Self {
            address,
            service: Some((stop, thread)),
            capture,
            generation: Generation::current(),
        })
    }

    /// The address by which processes find the host: that of its first port.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Ends the host, and writes its capture.
    pub fn finish(&mut self) -> Result<(), HostError> {
        let parts = (self.service.take(), self.capture.take());
        if self.generation.is_inherited() {
            std::mem::forget(parts);
            return Ok(());
        }
        if let Some((stop, thread)) = parts.0 {
            drop(stop);
            let _ = thread.join();
        }
        parts.1.map_or(Ok(()), |(path, spool)| {
            spool.finish().map_err(|error| unwritable(&path, error))
        })
    }
}

fn unwritable(path: &std::path::Path, error: io::Error) -> HostError {
    HostError::Io { action: format!("write the capture {}", path.display()), error }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
