//! From a captured frame, through any tunnels, to its transport packets or its pause.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use emu_core::types::Gid;
use emu_core::wire::{GRH_LEN, UDP_PORT};
use pcap_file::DataLink;
use pnet_packet::ip::{IpNextHeaderProtocol, IpNextHeaderProtocols as Protocols};
use pnet_packet::ipv4::{Ipv4Flags, Ipv4Packet};
use pnet_packet::ipv6::Ipv6Packet;
use pnet_packet::udp::UdpPacket;

use super::pause::Pause;
use super::tunnel::{self, Inner, Tunnel};
use super::{Carrier, erf};

pub(super) const UDP_LEN: usize = 8;
pub(super) const LRH_LEN: usize = 8;
pub(super) const IPV4: u16 = 0x0800;
pub(super) const IPV6: u16 = 0x86dd;
const ROCE_V1: u16 = 0x8915;
const MAC_CONTROL: u16 = 0x8808;
/// What a GRH names as its next header when a BTH follows.
const BTH_FOLLOWS: IpNextHeaderProtocol = IpNextHeaderProtocol(0x1b);
/// 802.1Q, 802.1ad, and the type that came before the latter.
const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];
/// Below this, an EtherType is the length of an LLC frame.
const FIRST_ETHER_TYPE: u16 = 0x0600;

/// What is known to hold no RDMA: ARP, RARP, LACP, EAPOL, LLDP, PTP and loopback tests.
const PLAIN_ETHER_TYPES: [u16; 7] = [0x0806, 0x8035, 0x8809, 0x888e, 0x88cc, 0x88f7, 0x9000];
/// ICMP, IGMP, TCP, ICMPv6, OSPF, PIM, VRRP and SCTP.
const PLAIN_PROTOCOLS: [u8; 8] = [1, 2, 6, 58, 89, 103, 112, 132];
/// DNS, DHCP, NTP, PTP, DHCPv6, SSDP, mDNS and LLMNR.
const PLAIN_PORTS: [u16; 11] = [53, 67, 68, 123, 319, 320, 546, 547, 1900, 5353, 5355];

/// What a frame starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Ethernet,
    Cooked,
    CookedV2,
    Ip,
    /// Endace's record header, which `ibdump` writes.
    Erf,
    /// An LRH.
    InfiniBand,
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
            197 => Self::Erf,
            247 => Self::InfiniBand,
            other => Self::Other(other),
        }
    }
}

/// Why a frame holds nothing to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Foreign {
    /// It is known to be something else.
    Traffic,
    /// Its protocol or its UDP port is unknown, so it may be a tunnel.
    Unknown,
    Fragment,
    /// The snap length ends it before its transport headers start.
    Cut,
    Link(u32),
    Erf(u8),
}

impl Foreign {
    fn unless(is_plain: bool) -> Self {
        if is_plain { Self::Traffic } else { Self::Unknown }
    }
}

/// What a frame holds.
pub(crate) enum Content<'a> {
    Datagram(Datagram<'a>),
    Pause(Pause),
}

/// What follows the routing headers. On RoCEv2 it holds several packets if it is a segmented send.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Datagram<'a> {
    pub carrier: Carrier,
    /// The outermost.
    pub tunnel: Option<Tunnel>,
    /// Only RoCEv2 has a port. A packet with an LRH alone has no addresses but its LIDs.
    pub source: SocketAddr,
    pub destination: IpAddr,
    pub traffic_class: u8,
    pub vlan: Option<u16>,
    /// Tells apart the places where one capture may see one packet, as far as the frame does.
    pub vantage: u64,
    /// The IP and UDP headers, or the LRH and the GRH that it has.
    pub headers: &'a [u8],
    /// As much of the payload as was captured.
    pub bytes: &'a [u8],
    /// The payload's length on the wire.
    pub length: usize,
}

pub(super) fn word(bytes: &[u8], at: usize) -> Result<u16, Foreign> {
    let word = bytes.get(at..).and_then(|rest| rest.first_chunk());
    word.map(|word| u16::from_be_bytes(*word)).ok_or(Foreign::Cut)
}

pub(super) fn after(bytes: &[u8], length: usize) -> Result<&[u8], Foreign> {
    bytes.get(length..).ok_or(Foreign::Cut)
}

/// One frame's content, or the frame inside it.
enum Layer<'a> {
    Content(Content<'a>),
    Inner(Inner<'a>),
}

impl<'a> Content<'a> {
    pub fn of(mut link: Link, mut frame: &'a [u8]) -> Result<Self, Foreign> {
        let (mut outermost, mut place) = (None, 0u64);
        // Each layer takes some bytes, so this ends.
        loop {
            match layer(link, frame, &mut place)? {
                Layer::Inner(inner) => {
                    (link, frame, outermost) =
                        (inner.link, inner.frame, outermost.or(inner.tunnel));
                    add_place(&mut place, inner.place);
                }
                Layer::Content(Self::Datagram(datagram)) => {
                    return Ok(Self::Datagram(Datagram {
                        tunnel: outermost,
                        vantage: place,
                        ..datagram
                    }));
                }
                Layer::Content(pause) => return Ok(pause),
            }
        }
    }
}

fn add_place(place: &mut u64, part: u64) {
    *place = (*place ^ part).wrapping_mul(0x100_0000_01b3).rotate_left(23);
}

fn layer<'a>(link: Link, frame: &'a [u8], place: &mut u64) -> Result<Layer<'a>, Foreign> {
    let field = |at| word(frame, at).map(u64::from);
    // With where the sender's hardware address is.
    let (mut protocol, mut start, vantage, sender) = match link {
        Link::Ethernet => (word(frame, 12)?, 14, 0, 6),
        // With its direction, and the end of the sender's hardware address.
        Link::Cooked => (word(frame, 14)?, 16, field(0)? << 16 | field(10)?, 6),
        // With its direction and its interface.
        Link::CookedV2 => (word(frame, 0)?, 20, field(10)? << 16 | field(6)?, 12),
        Link::Ip => (if word(frame, 0)? >> 12 == 6 { IPV6 } else { IPV4 }, 0, 0, 0),
        Link::Erf => return erf::open(frame).map(Layer::Inner),
        Link::InfiniBand => return infiniband(frame).map(Datagram::layer),
        Link::Other(number) => return Err(Foreign::Link(number)),
    };
    let mut vlan = None;
    while VLAN_TAGS.contains(&protocol) {
        vlan = Some(word(frame, start)? & 0xfff);
        (protocol, start) = (word(frame, start + 2)?, start + 4);
    }
    add_place(place, vantage << 16 | u64::from(vlan.unwrap_or(0)));
    let bytes = after(frame, start)?;
    let ip = match protocol {
        IPV4 => ipv4(bytes)?,
        IPV6 => ipv6(bytes)?,
        ROCE_V1 => {
            return global(Carrier::RoceV1, bytes, 0).map(|it| Datagram { vlan, ..it }.layer());
        }
        MAC_CONTROL => {
            let sender = after(frame, sender)?.first_chunk().ok_or(Foreign::Cut)?;
            return Pause::of(*sender, bytes).map(|pause| Layer::Content(Content::Pause(pause)));
        }
        _ => {
            return Err(Foreign::unless(
                protocol < FIRST_ETHER_TYPE || PLAIN_ETHER_TYPES.contains(&protocol),
            ));
        }
    };
    // A mirror may cut a frame short, and Ethernet then pads what is left. A send that is yet to be
    // segmented may give no length.
    let end = if ip.length > ip.header_len { ip.length.min(bytes.len()) } else { bytes.len() };
    let payload = after(&bytes[..end], ip.header_len)?;
    let inner = match ip.protocol {
        Protocols::Udp => match word(payload, 2)? {
            UDP_PORT => return roce_v2(&ip, bytes).map(|it| Datagram { vlan, ..it }.layer()),
            port if tunnel::VXLAN_PORTS.contains(&port) => tunnel::vxlan(after(payload, UDP_LEN)?)?,
            port => {
                return Err(Foreign::unless(
                    PLAIN_PORTS.contains(&port) || PLAIN_PORTS.contains(&word(payload, 0)?),
                ));
            }
        },
        Protocols::Gre => tunnel::gre(payload)?,
        other => return Err(Foreign::unless(PLAIN_PROTOCOLS.contains(&other.0))),
    };
    // Two switches may mirror one packet.
    add_place(place, u128::from_be_bytes(Gid::from(ip.source).0) as u64);
    Ok(Layer::Inner(inner))
}

impl<'a> Datagram<'a> {
    /// That of an Ethernet frame, if it has one.
    pub fn of(frame: &'a [u8]) -> Option<Self> {
        match Content::of(Link::Ethernet, frame).ok()? {
            Content::Datagram(datagram) => Some(datagram),
            Content::Pause(_) => None,
        }
    }

    /// `packet` starts with `headers` bytes of routing headers, and `length` more follow them.
    fn new(
        carrier: Carrier,
        ip: &Ip,
        packet: &'a [u8],
        headers: usize,
        length: usize,
    ) -> Result<Self, Foreign> {
        let (headers, rest) = packet.split_at_checked(headers).ok_or(Foreign::Cut)?;
        Ok(Self {
            carrier,
            tunnel: None,
            source: SocketAddr::new(ip.source, 0),
            destination: ip.destination,
            traffic_class: ip.traffic_class,
            vlan: None,
            vantage: 0,
            headers,
            bytes: &rest[..length.min(rest.len())],
            length,
        })
    }

    fn layer(self) -> Layer<'a> {
        Layer::Content(Content::Datagram(self))
    }
}

fn roce_v2<'a>(ip: &Ip, bytes: &'a [u8]) -> Result<Datagram<'a>, Foreign> {
    let udp = UdpPacket::new(after(bytes, ip.header_len)?).ok_or(Foreign::Cut)?;
    let length = usize::from(udp.get_length()).checked_sub(UDP_LEN).ok_or(Foreign::Unknown)?;
    if ip.fragmented {
        return Err(Foreign::Fragment);
    }
    let mut datagram = Datagram::new(Carrier::RoceV2, ip, bytes, ip.header_len + UDP_LEN, length)?;
    datagram.source.set_port(udp.get_source());
    Ok(datagram)
}

/// A packet whose GRH, which is laid out as IPv6's header is, starts at `start`.
fn global(carrier: Carrier, bytes: &[u8], start: usize) -> Result<Datagram<'_>, Foreign> {
    let grh = ipv6(after(bytes, start)?)?;
    if grh.protocol != BTH_FOLLOWS {
        return Err(Foreign::Unknown);
    }
    Datagram::new(carrier, &grh, bytes, start + GRH_LEN, grh.length - GRH_LEN)
}

fn infiniband(bytes: &[u8]) -> Result<Datagram<'_>, Foreign> {
    let [first, to, words, from] =
        [word(bytes, 0)?, word(bytes, 2)?, word(bytes, 4)?, word(bytes, 6)?];
    let (lane, level) = ((first >> 12) as u8, (first >> 4 & 0xf) as u8);
    let carrier = Carrier::InfiniBand { lids: [from, to], lane, level };
    // The LRH counts from its own start to the end of the ICRC, and so leaves the VCRC out.
    let length = (4 * usize::from(words & 0x7ff)).checked_sub(LRH_LEN).ok_or(Foreign::Unknown)?;
    match first & 3 {
        2 => Datagram::new(carrier, &Ip::NONE, bytes, LRH_LEN, length),
        3 => global(carrier, bytes, LRH_LEN),
        // A raw packet, in which a switch may mirror another.
        _ => Err(Foreign::Unknown),
    }
}

/// The IP header of a whole datagram, or of its first fragment.
struct Ip {
    source: IpAddr,
    destination: IpAddr,
    traffic_class: u8,
    protocol: IpNextHeaderProtocol,
    header_len: usize,
    /// With the header.
    length: usize,
    fragmented: bool,
}

impl Ip {
    const NONE: Self = Self {
        source: IpAddr::V6(Ipv6Addr::UNSPECIFIED),
        destination: IpAddr::V6(Ipv6Addr::UNSPECIFIED),
        traffic_class: 0,
        protocol: BTH_FOLLOWS,
        header_len: 0,
        length: 0,
        fragmented: false,
    };
}

fn ipv4(bytes: &[u8]) -> Result<Ip, Foreign> {
    let ip = Ipv4Packet::new(bytes).ok_or(Foreign::Cut)?;
    let header_len = 4 * usize::from(ip.get_header_length());
    // A later fragment has no headers of its own.
    if ip.get_version() != 4 || header_len < 20 || ip.get_fragment_offset() != 0 {
        return Err(Foreign::Traffic);
    }
    Ok(Ip {
        source: ip.get_source().into(),
        destination: ip.get_destination().into(),
        traffic_class: ip.get_dscp() << 2 | ip.get_ecn(),
        protocol: ip.get_next_level_protocol(),
        header_len,
        length: ip.get_total_length().into(),
        fragmented: ip.get_flags() & Ipv4Flags::MoreFragments != 0,
    })
}

fn ipv6(bytes: &[u8]) -> Result<Ip, Foreign> {
    let ip = Ipv6Packet::new(bytes).ok_or(Foreign::Cut)?;
    // Hop-by-hop options come before MLD, which every IPv6 link has.
    let is_mld = ip.get_next_header() == Protocols::Hopopt
        && bytes.get(GRH_LEN) == Some(&Protocols::Icmpv6.0);
    if ip.get_version() != 6 || is_mld {
        return Err(Foreign::Traffic);
    }
    Ok(Ip {
        source: ip.get_source().into(),
        destination: ip.get_destination().into(),
        traffic_class: ip.get_traffic_class(),
        protocol: ip.get_next_header(),
        header_len: GRH_LEN,
        length: GRH_LEN + usize::from(ip.get_payload_length()),
        fragmented: false,
    })
}
