//! Global identifiers.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// A port's address. On RoCEv2 it is an IPv6 address, or an IPv4 address mapped into one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// Whether it stands for an IPv4 address.
    #[inline]
    pub fn is_ipv4(self) -> bool {
        u128::from_be_bytes(self.0) >> 32 == 0xffff
    }

    /// Whether it lies in fe80::/10.
    pub(crate) fn is_link_local(self) -> bool {
        std::net::Ipv6Addr::from(self.0).is_unicast_link_local()
    }

    /// A locally administered GUID that follows from this address.
    #[doc(hidden)]
    pub fn guid(self) -> u64 {
        let bits = u128::from_be_bytes(self.0);
        0x02 << 56 | ((bits >> 64) as u64 ^ bits as u64) & u64::MAX >> 8
    }

    /// Whether it names a multicast group, in IPv6's or IPv4's way.
    #[inline]
    pub fn is_multicast(self) -> bool {
        self.0[0] == 0xff || self.is_ipv4() && self.0[12] >> 4 == 0xe
    }

    /// Whether a port with this address can send to another. One on loopback sends nothing off the
    /// machine: only to loopback, and to the `same_host`.
    #[doc(hidden)]
    pub fn reaches(self, to: Self, same_host: bool) -> bool {
        let (from, to) = (self.ip(), to.ip());
        let unicast = !to.is_unspecified() && !to.is_multicast();
        unicast
            && from.is_ipv4() == to.is_ipv4()
            && (to.is_loopback() || !from.is_loopback() || same_host)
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

impl std::str::FromStr for Gid {
    type Err = std::net::AddrParseError;

    /// Reads an IP address of either version.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<IpAddr>().map(Self::from)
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

#[cfg(test)]
mod tests {
    #[test]
    fn its_kind_is_that_of_its_address() {
        for text in [
            "223.255.255.255",
            "224.0.0.0",
            "239.1.2.3",
            "240.0.0.0",
            "ff02::1",
            "fe80::e000:1",
            "::e000:1",
        ] {
            let ip: std::net::IpAddr = text.parse().unwrap();
            let gid = super::Gid::from(ip);
            assert_eq!(
                (gid.is_ipv4(), gid.is_multicast()),
                (ip.is_ipv4(), ip.is_multicast()),
                "{ip}"
            );
        }
    }

    #[test]
    fn a_loopback_port_reaches_only_this_machine() {
        let reaches = |from: &str, to: &str| {
            let [from, to] =
                [from, to].map(|text| super::Gid::from(text.parse::<std::net::IpAddr>().unwrap()));
            from.reaches(to, false)
        };
        assert!(reaches("127.1.2.3", "127.4.5.6") && reaches("::1", "::1"));
        assert!(reaches("198.51.100.1", "198.51.100.2"));
        for outside in
            ["198.51.100.2", "255.255.255.255", "224.0.0.1", "0.0.0.0", "2001:db8::1", "ff02::1"]
        {
            assert!(!reaches("127.1.2.3", outside) && !reaches("::1", outside), "{outside}");
        }
    }
}
