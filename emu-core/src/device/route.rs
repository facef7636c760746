//! Whether a path's `dgid` can be reached. On RoCE, Linux finds that out when a QP or an address
//! handle is given the path, and fails the call if not (`ib_resolve_eth_dmac`).

use std::net::IpAddr;

use super::Device;
use crate::port::{GidKind, GidType, LinkLayer};
use crate::qp::AddressVector;
use crate::types::Gid;

/// Why a path leads nowhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// `sgid_index` names an unused entry of the GID table.
    #[error(
        "sgid_index is {index}, but that entry of the GID table is empty: the last in use is {last}"
    )]
    EmptyEntry {
        /// The index.
        index: u8,
        /// The last index that is in use.
        last: u8,
    },
    /// `sgid_index` names an entry whose address is gone.
    #[error(
        "the entry of the GID table at sgid_index {0} is empty: the network interface no longer has the port's address"
    )]
    AddressLost(u8),
    /// `dgid` was never set.
    #[error("dgid is zero: set it to the GID that the peer reads with ibv_query_gid")]
    ZeroGid {
        /// The GID at `sgid_index`.
        sgid: Gid,
        /// Either `::` or `::ffff:0.0.0.0`.
        dgid: Gid,
    },
    /// One GID is an IPv4 address, and the other is not.
    #[error(
        "dgid {dgid} and the GID at sgid_index {index}, {sgid}, are of different IP versions: \
         each end must use the GID index that holds its IP address, which is {best} on this port"
    )]
    OtherFamily {
        /// The `sgid_index`.
        index: u8,
        /// The GID there.
        sgid: Gid,
        /// The destination.
        dgid: Gid,
        /// The index of the port's IP address.
        best: u8,
    },
    /// A link-local GID reaches only the ports of its own host.
    #[error(
        "GID index {index} is link-local, and cannot reach {dgid}, which is not on this host: \
         each end must use the GID index that holds its IP address, which is {best} on this port"
    )]
    LinkLocalSource {
        /// The `sgid_index`.
        index: u8,
        /// The destination.
        dgid: Gid,
        /// The index of the port's IP address.
        best: u8,
    },
    /// One address is a loopback address, and the other is not.
    #[error(
        "there is no route from {from} to {to}, since only one is a loopback address: \
         check dgid, or give both runs an --addr on one network"
    )]
    Loopback {
        /// The port's address.
        from: IpAddr,
        /// The destination.
        to: IpAddr,
    },
    /// The machine's routing table has no way there.
    #[error("there is no route from {from} to {to}: check dgid, and `ip route get {to}`")]
    NoRoute {
        /// The port's address.
        from: IpAddr,
        /// The destination.
        to: IpAddr,
        /// What the kernel said.
        errno: i32,
    },
    /// The next hop has not answered ARP or neighbour discovery.
    #[error("{}", if .neighbour == .to {
        format!("no machine answers at {to}: check dgid, and that the peer's machine is up")
    } else {
        format!("the router for {to}, at {neighbour}, does not answer")
    })]
    NoAnswer {
        /// The destination, or the router on the way to it.
        neighbour: IpAddr,
        /// The destination.
        to: IpAddr,
    },
}

impl RouteError {
    /// What `ibv_modify_qp` and `ibv_create_ah` give on Linux.
    pub fn errno(self) -> i32 {
        // Linux binds the look-up to the port's interface. It then takes an IPv4 address with no
        // route to be on that link, as a link-local one is, and waits in vain for it to answer.
        let unroutable = |to: Gid, errno| {
            if to.is_ipv4() || to.is_link_local() { libc::ETIMEDOUT } else { errno }
        };
        match self {
            Self::EmptyEntry { .. } | Self::AddressLost(_) => libc::ENODATA,
            Self::ZeroGid { sgid, dgid } if sgid.is_ipv4() != dgid.is_ipv4() => libc::EINVAL,
            Self::ZeroGid { dgid, .. } if dgid.is_ipv4() => libc::ENODEV,
            Self::ZeroGid { .. } => libc::ENETUNREACH,
            Self::OtherFamily { .. } => libc::EINVAL,
            Self::LinkLocalSource { dgid, .. } => unroutable(dgid, libc::ENETUNREACH),
            Self::Loopback { to, .. } => unroutable(to.into(), libc::ENETUNREACH),
            Self::NoRoute { to, errno, .. } => unroutable(to.into(), errno),
            Self::NoAnswer { .. } => libc::ETIMEDOUT,
        }
    }
}

/// Where a path ends, as far as the host's own ports tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The IP stack has no say: the path is InfiniBand's, or multicast, or link-local RoCE v1.
    NotRouted,
    /// A port of this host.
    OwnPort,
    /// An address that the network must be asked about.
    Network(IpAddr),
}

impl Device {
    /// Checks a path's two GIDs against each other. A port or index that is out of range is left
    /// to [`check_path`](crate::qp::check_path).
    pub fn destination(&self, path: &AddressVector) -> Result<Destination, RouteError> {
        let Some(port) = self.port(path.port).filter(|_| path.global) else {
            return Ok(Destination::NotRouted);
        };
        let (index, dgid, best) = (path.sgid_index, path.dgid, port.best_gid().0);
        let Some(&kind) = port.gid_kinds().get(usize::from(index)) else {
            let last = port.gid_kinds().len() as u8 - 1;
            let is_in_table = u32::from(index) < self.traits.identity.gid_tbl_len;
            return match is_in_table {
                true => Err(RouteError::EmptyEntry { index, last }),
                false => Ok(Destination::NotRouted),
            };
        };
        if port.has_lost(kind) {
            return Err(RouteError::AddressLost(index));
        }
        let sgid = port.gid(kind);
        let is_own =
            self.subnet.iter().any(|own| own.gid_kinds().iter().any(|&kind| own.gid(kind) == dgid));
        if port.link_layer == LinkLayer::InfiniBand
            || dgid.is_multicast()
            || dgid.is_link_local() && kind.gid_type() == GidType::RoceV1
        {
            Ok(Destination::NotRouted)
        } else if dgid.ip().is_unspecified() {
            Err(RouteError::ZeroGid { sgid, dgid })
        } else if sgid.is_ipv4() != dgid.is_ipv4() {
            Err(RouteError::OtherFamily { index, sgid, dgid, best })
        } else if is_own {
            Ok(Destination::OwnPort)
        } else if matches!(kind, GidKind::LinkLocal | GidKind::LinkLocalV1) {
            Err(RouteError::LinkLocalSource { index, dgid, best })
        } else {
            Ok(Destination::Network(dgid.ip()))
        }
    }
}
