//! A port's GID table.

use super::Port;
use crate::types::{Gid, choices};

pub(super) const LINK_LOCAL: u64 = 0xfe80 << 48;

/// The protocol of a GID table's entry, with the values of `ibv_gid_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GidType {
    /// InfiniBand.
    InfiniBand = 0,
    /// RoCE v1.
    RoceV1 = 1,
    /// RoCE v2.
    RoceV2 = 2,
}

choices! {
    /// What an entry of a GID table holds. Only the first kind reaches other hosts.
    GidKind, "a kind of GID" {
        /// The port's IP address.
        Address => "address",
        /// The same, as RoCE v1.
        AddressV1 => "address-v1",
        /// A link-local address.
        LinkLocal => "link-local",
        /// The same, as RoCE v1.
        LinkLocalV1 => "link-local-v1",
        /// The subnet's prefix and the port's GUID.
        Guid => "guid",
    }
}

impl GidKind {
    /// Its protocol.
    pub const fn gid_type(self) -> GidType {
        match self {
            Self::Address | Self::LinkLocal => GidType::RoceV2,
            Self::AddressV1 | Self::LinkLocalV1 => GidType::RoceV1,
            Self::Guid => GidType::InfiniBand,
        }
    }
}

impl Port {
    /// The entries in use, from index 0.
    pub fn gid_kinds(&self) -> &[GidKind] {
        &self.gids
    }

    /// The GID of this kind.
    pub fn gid(&self, kind: GidKind) -> Gid {
        let prefix = match kind {
            GidKind::Address | GidKind::AddressV1 => return self.address,
            GidKind::LinkLocal | GidKind::LinkLocalV1 => LINK_LOCAL,
            GidKind::Guid => self.settings.gid_prefix,
        };
        Gid((u128::from(prefix) << 64 | u128::from(self.address.guid())).to_be_bytes())
    }

    /// The index and GID that reach furthest.
    pub fn best_gid(&self) -> (u8, Gid) {
        let index = self.gids.iter().position(|&kind| kind == GidKind::Address).unwrap_or(0);
        (index as u8, self.gid(self.gids[index]))
    }

    fn first_gid(&self) -> u128 {
        u128::from_be_bytes(self.gid(self.gids[0]).0)
    }

    /// The first half of the GID at index 0.
    pub(super) fn first_prefix(&self) -> u64 {
        (self.first_gid() >> 64) as u64
    }

    /// Its GUID. libibumad takes it to be the second half of the first GID, so it is.
    pub fn guid(&self) -> u64 {
        self.first_gid() as u64
    }
}
