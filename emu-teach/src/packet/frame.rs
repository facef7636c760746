//! From a captured frame to the UDP payload of port 4791.

use std::net::{IpAddr, SocketAddr};

use emu_core::wire::UDP_PORT;
use pcap_file::DataLink;
use pnet_packet::ip::IpNextHeaderProtocols::Udp;
use pnet_packet::ipv4::{Ipv4Flags, Ipv4Packet};
use pnet_packet::ipv6::Ipv6Packet;
use pnet_packet::udp::UdpPacket;

pub(super) const UDP_LEN: usize = 8;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const ROCE_V1: u16 = 0x8915;
/// 802.1Q, 802.1ad, and the type that came before the latter.
const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];

/// What a frame starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Ethernet,
    Cooked,
    CookedV2,
    Ip,
    /// A link type that we do not read.
    Other(u32),
}

impl From<DataLink> for Link {
    fn from(link: DataLink) -> Self {
        // The high bits of a pcap file's field say how long a frame check sequence is.
        match u32::from(link) & 0xffff {
            1 => Self::Ethernet,
            113 => Self::Cooked,
            276 => Self::CookedV2,
            12 | 101 | 228 | 229 => Self::Ip,
            other => Self::Other(other),
        }
    }
}

/// Why a frame holds no RoCEv2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Foreign {
    Traffic,
    RoceV1,
    Fragment,
    /// The snap length ends it before its UDP header does.
    Cut,
    Link(u32),
}

/// A UDP datagram to port 4791. It holds several packets if it is a segmented send.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Datagram<'a> {
    pub source: SocketAddr,
    pub destination: IpAddr,
    pub traffic_class: u8,
    pub vlan: Option<u16>,
    /// Tells apart the places where one capture may see one packet, as far as the frame does.
    pub vantage: u64,
    /// The IP and UDP headers.
    pub headers: &'a [u8],
    /// As much of the payload as was captured.
    pub bytes: &'a [u8],
    /// The payload's length on the wire.
    pub length: usize,
}

fn word(bytes: &[u8], at: usize) -> Result<u16, Foreign> {
    let word = bytes.get(at..).and_then(|rest| rest.first_chunk());
    word.map(|word| u16::from_be_bytes(*word)).ok_or(Foreign::Cut)
}

impl<'a> Datagram<'a> {
    pub fn of(link: Link, frame: &'a [u8]) -> Result<Self, Foreign> {
        let field = |at| word(frame, at).map(u64::from);
        let (mut protocol, mut start, vantage) = match link {
            Link::Ethernet => (word(frame, 12)?, 14, 0),
            // With its direction, and the end of the sender's hardware address.
            Link::Cooked => (word(frame, 14)?, 16, field(0)? << 16 | field(10)?),
            // With its direction and its interface.
            Link::CookedV2 => (word(frame, 0)?, 20, field(10)? << 16 | field(6)?),
            Link::Ip => (if word(frame, 0)? >> 12 == 6 { IPV6 } else { IPV4 }, 0, 0),
            Link::Other(number) => return Err(Foreign::Link(number)),
        };
        let mut vlan = None;
        while VLAN_TAGS.contains(&protocol) {
            vlan = Some(word(frame, start)? & 0xfff);
            (protocol, start) = (word(frame, start + 2)?, start + 4);
        }
        let bytes = frame.get(start..).ok_or(Foreign::Cut)?;
        let Ip { source, destination, traffic_class, header_len, fragmented } = match protocol {
            IPV4 => ipv4(bytes)?,
            IPV6 => ipv6(bytes)?,
            ROCE_V1 => return Err(Foreign::RoceV1),
            _ => return Err(Foreign::Traffic),
        };
        let (headers, rest) = bytes.split_at_checked(header_len + UDP_LEN).ok_or(Foreign::Cut)?;
        let udp = UdpPacket::new(&headers[header_len..]).ok_or(Foreign::Cut)?;
        if udp.get_destination() != UDP_PORT {
            return Err(Foreign::Traffic);
        }
        let length = usize::from(udp.get_length()).checked_sub(UDP_LEN).ok_or(Foreign::Traffic)?;
        if fragmented {
            return Err(Foreign::Fragment);
        }
        let (source, bytes) =
            (SocketAddr::new(source, udp.get_source()), &rest[..length.min(rest.len())]);
        let vantage = vantage << 16 | u64::from(vlan.unwrap_or(0));
        Ok(Self { source, destination, traffic_class, vlan, vantage, headers, bytes, length })
    }
}

/// The IP header of a UDP datagram, or of its first fragment.
struct Ip {
    source: IpAddr,
    destination: IpAddr,
    traffic_class: u8,
    header_len: usize,
    fragmented: bool,
}

fn ipv4(bytes: &[u8]) -> Result<Ip, Foreign> {
    let ip = Ipv4Packet::new(bytes).ok_or(Foreign::Cut)?;
    let header_len = 4 * usize::from(ip.get_header_length());
    let is_udp = ip.get_version() == 4 && header_len >= 20 && ip.get_next_level_protocol() == Udp;
    if !is_udp || ip.get_fragment_offset() != 0 {
        return Err(Foreign::Traffic);
    }
    Ok(Ip {
        source: ip.get_source().into(),
        destination: ip.get_destination().into(),
        traffic_class: ip.get_dscp() << 2 | ip.get_ecn(),
        header_len,
        fragmented: ip.get_flags() & Ipv4Flags::MoreFragments != 0,
    })
}

fn ipv6(bytes: &[u8]) -> Result<Ip, Foreign> {
    let ip = Ipv6Packet::new(bytes).ok_or(Foreign::Cut)?;
    if ip.get_version() != 6 || ip.get_next_header() != Udp {
        return Err(Foreign::Traffic);
    }
    Ok(Ip {
        source: ip.get_source().into(),
        destination: ip.get_destination().into(),
        traffic_class: ip.get_traffic_class(),
        header_len: Ipv6Packet::minimum_packet_size(),
        fragmented: false,
    })
}
