//! Why a host could not start.

use std::io;
use std::net::IpAddr;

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
    /// Every host of a simulation's topology has its port.
    #[error("the topology has {0} hosts, and each has been given its one port")]
    NoPlace(usize),
    /// A system call failed.
    #[error("cannot {action}: {}", crate::os::refusal::reason(.error))]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: String,
        /// How it failed.
        error: io::Error,
    },
}
