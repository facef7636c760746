//! A RoCE or InfiniBand packet as an onlooker sees it, without its payload.

mod erf;
mod fields;
mod frame;
mod icrc;
mod names;
mod pause;
mod segments;
mod tunnel;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use emu_core::cm::{Digest, GSI_QPN};
use emu_core::types::{Mtu, Psn, Qpn};
use emu_core::wire::{BTH_LEN, Header, Headers, ICRC_LEN, IpHeader, Kind, Malformed, Packet};

pub(crate) use frame::{Content, Datagram, Foreign, Link};
pub use names::packet_name;
pub(crate) use names::{all_names, refusal_reason};
pub(crate) use pause::Pause;
pub(crate) use tunnel::Tunnel;

/// What comes before a packet's BTH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Carrier {
    RoceV2,
    RoceV1,
    /// With the LIDs that it is from and for, its virtual lane and its service level.
    InfiniBand {
        lids: [u16; 2],
        lane: u8,
        level: u8,
    },
}

impl Carrier {
    pub fn name(self) -> &'static str {
        match self {
            Self::RoceV2 => "RoCEv2",
            Self::RoceV1 => "RoCEv1",
            Self::InfiniBand { .. } => "InfiniBand",
        }
    }
}

/// A port, as its network knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    /// Or RoCEv1's GID.
    Ip(IpAddr),
    Lid(u16),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.to_canonical().fmt(f),
            Self::Lid(lid) => write!(f, "LID {lid}"),
        }
    }
}

/// What became of checking an ICRC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Icrc {
    Right(u32),
    Wrong {
        found: u32,
        right: u32,
    },
    /// It is wrong, and so are all of its flow's, which points to the capture and not to damage.
    Excused {
        found: u32,
        right: u32,
    },
    /// The capture lacks the end of the packet.
    Unchecked,
}

/// Why a packet has no headers to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("{0}")]
    Malformed(Malformed),
    #[error("the capture's snap length cuts its headers")]
    Cut,
}

/// How much of a packet a snap length has hidden.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hidden {
    Nothing,
    Payload,
    /// Those after the BTH and the AETH.
    Headers,
    /// It starts a segmented send, whose later packets are beyond the cut.
    Packets,
}

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    /// Its frame's number in the capture, counted from 1, or 0 if it never left its port.
    pub frame: u64,
    pub carrier: Carrier,
    pub tunnel: Option<Tunnel>,
    pub source: SocketAddr,
    pub destination: IpAddr,
    pub traffic_class: u8,
    pub vlan: Option<u16>,
    pub dest_qp: Option<Qpn>,
    /// That of its BTH, which is there even if its opcode is unknown.
    pub psn: Option<Psn>,
    pub header: Result<Header, Unreadable>,
    /// The length of its payload, without padding.
    pub payload: u32,
    /// Its payload, where a judge is to see it. Otherwise it is empty.
    pub data: Box<[u8]>,
    pub icrc: Icrc,
    pub hidden: Hidden,
    pub cm: Option<Box<Digest>>,
    /// The capture's comment on it. Ours name the faults that touched it.
    pub comment: Box<str>,
}

impl Seen {
    /// Only InfiniBand has a QP 0, for its subnet manager.
    fn is_for_manager(&self, header: &Header) -> bool {
        let is_smp =
            header.bth.dest_qp.get() == 0 && matches!(self.carrier, Carrier::InfiniBand { .. });
        (header.bth.dest_qp == GSI_QPN || is_smp) && header.has(Headers::DETH)
    }

    pub fn is_management(&self) -> bool {
        self.header.as_ref().is_ok_and(|header| self.is_for_manager(header))
    }

    /// The ports that it is from and for.
    pub fn ends(&self) -> [Address; 2] {
        match self.carrier {
            Carrier::InfiniBand { lids, .. } => lids.map(Address::Lid),
            _ => [self.source.ip(), self.destination].map(Address::Ip),
        }
    }

    /// A packet that was built and not sent.
    pub fn unsent(source: SocketAddr, destination: IpAddr, header: Header, payload: u32) -> Self {
        Self {
            frame: 0,
            carrier: Carrier::RoceV2,
            tunnel: None,
            psn: Some(header.bth.psn),
            source,
            destination,
            traffic_class: 0,
            vlan: None,
            dest_qp: Some(header.bth.dest_qp),
            header: Ok(header),
            payload,
            data: Box::default(),
            icrc: Icrc::Unchecked,
            hidden: Hidden::Nothing,
            cm: None,
            comment: Box::default(),
        }
    }

    /// Reads a packet of `length` bytes, of which `bytes` were captured.
    fn read(datagram: &Datagram<'_>, bytes: &[u8], length: usize, icrc: Icrc) -> Self {
        let mut seen = Self {
            frame: 0,
            carrier: datagram.carrier,
            tunnel: datagram.tunnel,
            psn: bytes.first_chunk().map(segments::psn),
            source: datagram.source,
            destination: datagram.destination,
            traffic_class: datagram.traffic_class,
            vlan: datagram.vlan,
            dest_qp: Packet::dest_qp(bytes),
            header: Err(Unreadable::Cut),
            payload: 0,
            data: Box::default(),
            icrc,
            hidden: if bytes.len() < length { Hidden::Payload } else { Hidden::Nothing },
            cm: None,
            comment: Box::default(),
        };
        if bytes.len() < BTH_LEN.min(length) {
            return seen;
        }
        let mut whole = std::borrow::Cow::Borrowed(bytes);
        if bytes.len() < length {
            whole.to_mut().resize(length, 0);
        }
        let Packet { header, payload } = match Packet::parse(&whole) {
            Ok(packet) => packet,
            Err(why) => return Self { header: Err(Unreadable::Malformed(why)), ..seen },
        };
        let headers = header.packet_len(0) - ICRC_LEN;
        if bytes.len() < headers {
            if header.has(Headers::AETH) && bytes.len() < BTH_LEN + 4 || header.has(Headers::DETH) {
                return seen;
            }
            seen.hidden = Hidden::Headers;
        }
        if seen.is_for_manager(&header) && bytes.len() >= headers + payload.len() {
            seen.cm = payload.try_into().ok().and_then(Digest::of).map(Box::new);
        }
        Self { header: Ok(header), payload: payload.len() as u32, ..seen }
    }

    pub fn kind(&self) -> Option<Kind> {
        self.header.as_ref().ok().map(|header| header.operation().kind())
    }

    /// The headers of a packet that has a place in its connection's run of PSNs.
    pub fn sequenced(&self) -> Option<&Header> {
        let header = self.header.as_ref().ok()?;
        (!self.is_for_manager(header) && self.kind() != Some(Kind::Cnp)).then_some(header)
    }

    /// The fewest and the most PSNs that a request may stand for, by what is known of the path MTU.
    pub fn psns(&self, mtu: Option<Mtu>) -> RangeInclusive<u32> {
        let Some(header) = self.sequenced() else { return 1..=1 };
        let packets =
            |otherwise, length: u32| mtu.unwrap_or(otherwise).packets(length.min(1 << 30));
        match (header.operation().kind(), self.hidden) {
            (_, Hidden::Packets) | (Kind::Read, Hidden::Headers) => 1..=1 << 16,
            (Kind::Read, _) => {
                packets(Mtu::Mtu4096, header.reth.length)..=packets(Mtu::Mtu256, header.reth.length)
            }
            _ => 1..=1,
        }
    }

    pub fn is_damaged(&self) -> bool {
        matches!(self.icrc, Icrc::Wrong { .. })
    }

    pub fn is_marked(&self) -> bool {
        self.carrier == Carrier::RoceV2
            && self.traffic_class & IpHeader::CONGESTION == IpHeader::CONGESTION
    }

    /// The fault rules that touched it, by its comment.
    pub fn faults(&self) -> impl Iterator<Item = &str> {
        self.comment.strip_prefix("fault: ").into_iter().flat_map(|rules| rules.split("; "))
    }

    pub fn met_fault(&self, action: &str) -> bool {
        self.faults().any(|rule| rule.split([',', '=', ' ']).next() == Some(action))
    }

    /// Where the network dropped it, such as `at s1`, if its comment says so.
    pub fn place_of_drop(&self) -> Option<&str> {
        self.faults().find_map(|rule| rule.strip_prefix("drop "))
    }

    /// Whether it is known never to have arrived.
    pub fn is_lost(&self) -> bool {
        self.frame == 0 || self.met_fault("drop")
    }
}
