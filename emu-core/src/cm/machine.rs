//! What the connection manager asks of the machine that its host is on.

use std::net::IpAddr;

use super::Place;
use crate::device::RouteError;
use crate::types::Time;

/// What an address is that no port of the host has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    /// Another name for the host's first port.
    Alias,
    /// One of the machine's, with no RDMA device behind it.
    NoDevice,
    /// Another host's, or no one's.
    Foreign,
}

/// Whether packets can be sent to an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// They can, with this hop limit.
    HopLimit(u8),
    /// The next hop has not answered yet.
    NoNeighbour,
    /// There is no route.
    NoRoute,
}

impl From<Result<u8, RouteError>> for Reach {
    fn from(hop_limit: Result<u8, RouteError>) -> Self {
        match hop_limit {
            Ok(hop_limit) => Self::HopLimit(hop_limit),
            Err(RouteError::NoAnswer { .. }) => Self::NoNeighbour,
            Err(_) => Self::NoRoute,
        }
    }
}

/// The host's IP stack: the real one, or a simulation's. No method may block.
pub trait Machine: Send {
    /// Classifies an address that is not a port's.
    fn locality(&self, address: IpAddr) -> Locality;

    /// Looks up the route and the neighbour from a port to another host.
    fn reach(&self, from: Place, to: IpAddr) -> Reach;

    /// The hop limit between the host's own ports.
    fn local_hop_limit(&self, from: Place) -> u8;

    /// How many packets a host on this machine has lost because it did not read them in time.
    fn overflows(&mut self, _now: Time, _host: IpAddr) -> u64 {
        0
    }
}
