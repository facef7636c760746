//! Why the connection manager refuses a command.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::CmState;
use super::bindings::EPHEMERAL;

/// The kernel's own `ENOTSUPP`, which has no name in the C library.
const KERNEL_ENOTSUPP: i32 = 524;

/// Why the connection manager refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum CmError {
    /// The channel has no such identifier.
    #[error("the channel has no such identifier")]
    Unknown,
    /// The identifier's state does not allow the call.
    #[error("the identifier {}\nwhat may follow is {}", .0.explanation().0, .0.explanation().1)]
    OutOfTurn(CmState),
    /// The identifier is bound to a wildcard, and so has no port.
    #[error("the identifier is bound to a wildcard, and so to no device")]
    Wildcard,
    /// The connection is established already, which is harmless.
    #[error("the connection is established already")]
    Connected,
    /// Another process opened the channel, or this one has changed its user or groups since.
    #[error(
        "the channel was opened before a fork, or before a change of user or group: make a new channel and new identifiers"
    )]
    Inherited,
    /// A route was asked for with no time to find it.
    #[error("timeout_ms must not be 0")]
    ZeroTimeout,
    /// The port number needs a privilege that the caller lacks.
    #[error("port {0} is below 1024, and needs CAP_NET_BIND_SERVICE")]
    PrivilegedPort(u16),
    /// The address is the machine's, but no RDMA device has it.
    #[error("no RDMA device has the address {0}: use a port's, such as $RDMA_EMU_ADDR")]
    NoDevice(IpAddr),
    /// The device that would serve the address has been unplugged.
    #[error("the device for {0} has been unplugged")]
    Unplugged(IpAddr),
    /// The identifier's device has been unplugged.
    #[error(
        "the identifier's device has been unplugged\nafter RDMA_CM_EVENT_DEVICE_REMOVAL only rdma_destroy_id may follow"
    )]
    DeviceRemoved,
    /// A link-local address names no interface.
    #[error("{0} is link-local, and needs sin6_scope_id")]
    NoScope(IpAddr),
    /// The port space is IPoIB's, and the port is Ethernet.
    #[error("RDMA_PS_IPOIB needs an InfiniBand port: use RDMA_PS_UDP")]
    IpoibOnEthernet,
    /// The identifier is for RC, or has no port.
    #[error("only a UD identifier that is bound to a device's address can join a group")]
    CannotJoin,
    /// Linux's rdma_cm joins no IPv6 group on RoCEv2.
    #[error("on RoCEv2 rdma_cm joins only IPv4 groups: use one, or ibv_attach_mcast")]
    Ipv6Group,
    /// The address, or the router on the way, did not answer in time.
    #[error("no machine or run answers at {0}")]
    NoNeighbour(IpAddr),
    /// The two addresses are of different IP versions, or a group's is not a multicast address.
    #[error("the address is of the wrong kind")]
    WrongAddress,
    /// The address is neither the host's nor the machine's.
    #[error("{0} is not an address of this host")]
    NotLocal(IpAddr),
    /// Another identifier has bound the same address.
    #[error("{0} is in use on this host")]
    InUse(SocketAddr),
    /// Another identifier has bound the port number, and one of the two with a wildcard.
    #[error("port {0} is in use on this host")]
    PortTaken(u16),
    /// Every port number that could be picked is bound.
    #[error("all {} port numbers that the host picks from are bound", EPHEMERAL.len())]
    NoFreePort,
    /// The ACK timeout was set on an identifier for UD.
    #[error("an ACK timeout is only for RC")]
    AckTimeout,
    /// No port of the host leads to the address.
    #[error(
        "no port of this host can reach {0}; give it an address on that network, as with --addr"
    )]
    NoRoute(IpAddr),
    /// The private data does not fit its message.
    #[error("the message takes at most {0} bytes of private data")]
    PrivateData(usize),
}

impl CmError {
    /// The code that librdmacm gives for it.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Unknown => libc::ENOENT,
            Self::InUse(_) => libc::EADDRINUSE,
            Self::NotLocal(_) | Self::PortTaken(_) | Self::NoFreePort => libc::EADDRNOTAVAIL,
            Self::NoRoute(_) => libc::ENETUNREACH,
            Self::NoNeighbour(_) => libc::ETIMEDOUT,
            Self::NoDevice(_) | Self::Unplugged(_) => libc::ENODEV,
            Self::DeviceRemoved => libc::ENXIO,
            Self::Connected => libc::EISCONN,
            Self::Inherited | Self::PrivilegedPort(_) => libc::EACCES,
            Self::Ipv6Group => KERNEL_ENOTSUPP,
            _ => libc::EINVAL,
        }
    }
}
