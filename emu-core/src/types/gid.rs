//! Global identifiers.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// A port's address. On RoCEv2 it is an IPv6 address, or an IPv4 address mapped into one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// A locally administered GUID that follows from this address.
    #[doc(hidden)]
    pub fn guid(self) -> u64 {
        let bits = u128::from_be_bytes(self.0);
        0x02 << 56 | ((bits >> 64) as u64 ^ bits as u64) & u64::MAX >> 8
    }

    /// The IP address that this GID stands for.
    #[inline]
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Gid {
    #[inline]
    fn from(ip: IpAddr) -> Self {
        Self(match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}
