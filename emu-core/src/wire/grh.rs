//! The IP header of a received packet, and the 40 bytes in which a UD receive shows it.

use std::net::IpAddr;

use pnet_packet::ip::IpNextHeaderProtocols::Udp;
use pnet_packet::ipv4::{self, Ipv4Flags, Ipv4Packet, MutableIpv4Packet};
use pnet_packet::ipv6::{Ipv6Packet, MutableIpv6Packet};

use crate::types::Gid;

/// The bytes that precede the data in every UD receive buffer.
pub const GRH_LEN: usize = 40;
const IPV4_LEN: usize = 20;

/// What the IP header of a packet said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IpHeader {
    /// The sender.
    pub source: Gid,
    /// The receiver.
    pub destination: Gid,
    /// IPv4's type of service, or IPv6's traffic class.
    pub traffic_class: u8,
    /// IPv4's time to live, or IPv6's hop limit.
    pub hop_limit: u8,
    /// IPv4's Identification.
    pub id: u16,
    /// The length of the UDP header and payload.
    pub payload_length: u16,
}

impl IpHeader {
    /// A header between two addresses, with zero in its other fields.
    pub const fn new(source: Gid, destination: Gid) -> Self {
        Self { source, destination, traffic_class: 0, hop_limit: 0, id: 0, payload_length: 0 }
    }

    /// The ECN bits of a packet that has met congestion.
    pub const CONGESTION: u8 = 0b11;
    /// The ECN field of a packet that a switch may mark: ECT(0).
    pub const ECN_CAPABLE: u8 = 0b10;

    /// Whether it is of IPv4.
    pub fn is_ipv4(&self) -> bool {
        self.source.is_ipv4() && self.destination.is_ipv4()
    }

    /// The IPv6 header, or 20 zeros and the IPv4 header.
    pub fn to_grh(&self) -> [u8; GRH_LEN] {
        let mut grh = [0; GRH_LEN];
        if let (IpAddr::V4(source), IpAddr::V4(destination)) =
            (self.source.ip(), self.destination.ip())
        {
            let mut ip = MutableIpv4Packet::new(&mut grh[IPV4_LEN..]).expect("20 bytes");
            ip.set_version(4);
            ip.set_header_length(5);
            ip.set_dscp(self.traffic_class >> 2);
            ip.set_ecn(self.traffic_class & 3);
            ip.set_total_length(self.payload_length.wrapping_add(IPV4_LEN as u16));
            ip.set_identification(self.id);
            ip.set_flags(Ipv4Flags::DontFragment);
            ip.set_ttl(self.hop_limit);
            ip.set_next_level_protocol(Udp);
            ip.set_source(source);
            ip.set_destination(destination);
            ip.set_checksum(ipv4::checksum(&ip.to_immutable()));
        } else {
            let mut ip = MutableIpv6Packet::new(&mut grh).expect("40 bytes");
            ip.set_version(6);
            ip.set_traffic_class(self.traffic_class);
            ip.set_payload_length(self.payload_length);
            ip.set_next_header(Udp);
            ip.set_hop_limit(self.hop_limit);
            ip.set_source(self.source.0.into());
            ip.set_destination(self.destination.0.into());
        }
        grh
    }

    /// Reads the start of a UD receive buffer. The IPv4 checksum settles which version it holds.
    pub fn from_grh(grh: &[u8; GRH_LEN]) -> Option<Self> {
        let (v4, v6) = (Ipv4Packet::new(&grh[IPV4_LEN..])?, Ipv6Packet::new(grh)?);
        let looks_v4 = v4.get_version() == 4 && v4.get_header_length() == 5;
        if looks_v4 && (v6.get_version() != 6 || ipv4::checksum(&v4) == v4.get_checksum()) {
            return Some(Self {
                traffic_class: v4.get_dscp() << 2 | v4.get_ecn(),
                hop_limit: v4.get_ttl(),
                id: v4.get_identification(),
                payload_length: v4.get_total_length().saturating_sub(IPV4_LEN as u16),
                ..Self::new(
                    IpAddr::from(v4.get_source()).into(),
                    IpAddr::from(v4.get_destination()).into(),
                )
            });
        }
        (v6.get_version() == 6).then(|| Self {
            traffic_class: v6.get_traffic_class(),
            hop_limit: v6.get_hop_limit(),
            payload_length: v6.get_payload_length(),
            ..Self::new(Gid(v6.get_source().octets()), Gid(v6.get_destination().octets()))
        })
    }
}
