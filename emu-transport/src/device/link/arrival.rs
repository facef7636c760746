//! A packet as a link hands it over, and the checks that it must pass before any QP sees it.

use emu_core::port::Port;
use emu_core::reason::Dropped;
use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{BTH_LEN, ICRC_LEN, IpHeader, Packet, UDP_HEADER_LEN};

/// The most packets in one segmented send, and so the bound on IPv4 IDs from a sender like us.
pub(crate) const MAX_SEGMENTS: u16 = 64;

/// Where a datagram came from, and how.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    /// The local port, counted from 1.
    pub port: u8,
    pub flow: Flow,
    pub sealer: Sealer,
    /// What all its packets share: there is no ID or length in it.
    pub ip: IpHeader,
    /// Packets in shared memory have none, unless a fault has damaged them.
    pub has_icrc: bool,
}

impl Origin {
    pub fn new(port: u8, flow: Flow, traffic_class: u8, hop_limit: u8) -> Self {
        let mut ip = IpHeader::new(flow.source.ip().into(), flow.destination.into());
        (ip.traffic_class, ip.hop_limit) = (traffic_class, hop_limit);
        Self { port, flow, sealer: Sealer::new(&flow), ip, has_icrc: true }
    }

    /// The IPv4 ID with which a packet's ICRC holds. Solving for it weakens the check, so from
    /// loopback only the IDs count that a local socket can send.
    #[inline]
    pub fn verify(&self, likeliest: u16, packet: &[u8]) -> Option<u16> {
        if !self.has_icrc {
            return Some(0);
        }
        let id = self.sealer.verify(likeliest, packet)?;
        (id < MAX_SEGMENTS || !self.flow.source.ip().is_loopback()).then_some(id)
    }
}

/// A UDP payload that has arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival<'a> {
    pub origin: &'a Origin,
    /// The likeliest IPv4 ID.
    pub id: u16,
    pub bytes: &'a [u8],
    /// The later packets of its datagram. All but the last are of its length.
    pub followers: &'a [u8],
}

impl<'a> Arrival<'a> {
    /// A packet that came alone.
    pub fn new(origin: &'a Origin, id: u16, bytes: &'a [u8]) -> Self {
        Self { origin, id, bytes, followers: &[] }
    }

    #[inline]
    pub fn ip_header(&self) -> IpHeader {
        let mut ip = self.origin.ip;
        (ip.id, ip.payload_length) = (self.id, (self.bytes.len() + UDP_HEADER_LEN) as u16);
        ip
    }

    /// Checks that the port takes packets and that the ICRC holds, and parses the packet.
    #[inline]
    pub fn admit(&self, port: &Port) -> Result<(IpHeader, Packet<'a>), Dropped> {
        if !port.receives() {
            return Err(Dropped::NotReceiving(port.state));
        }
        let id = self.origin.verify(self.id, self.bytes);
        if id.is_none() && self.bytes.len() >= BTH_LEN + ICRC_LEN {
            return Err(Dropped::Icrc);
        }
        let packet = Packet::parse(self.bytes).map_err(Dropped::Malformed)?;
        Ok((Self { id: id.unwrap_or(0), ..*self }.ip_header(), packet))
    }
}
