//! Between the paths that programs give and the IP headers that packets have.
//!
//! Every packet is RoCEv2. A LID, or a GID that is not an IP address of RoCEv2, is looked up among
//! the host's own ports, and so reaches no further.

use super::Device;
use crate::port::{GidKind, LinkLayer, Port, PortState};
use crate::qp::AddressVector;
use crate::reason::Dropped;
use crate::types::Gid;
use crate::wire::{GRH_LEN, IpHeader};
use crate::work::Sender;

/// From an InfiniBand port, the hop limit stands in for what the LRH would say: it has the
/// service level, and this bit if there is a GRH.
const GLOBAL: u8 = 0x10;
const LRH: u8 = 0x40;
/// What follows InfiniBand's GRH, where RoCEv2 has UDP.
const NEXT_HEADER_BTH: u8 = 0x1b;

/// How the packets of a path are addressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    /// The IP address to send to.
    pub address: Gid,
    /// For the IP header.
    pub hop_limit: u8,
}

impl Device {
    /// Where a path leads, whatever the state of its ports.
    #[inline]
    pub fn resolve(&self, path: &AddressVector) -> Option<Hop> {
        let kind = *self.port(path.port)?.gid_kinds().get(usize::from(path.sgid_index))?;
        if kind == GidKind::Address || path.global && path.dgid.is_multicast() {
            return Some(Hop { address: path.dgid, hop_limit: path.hop_limit });
        }
        let is_end = |port: &&Port| {
            port.gid_kinds().contains(&kind)
                && (!path.global || port.gid(kind) == path.dgid)
                && (kind != GidKind::Guid || port.has_lid(path.dlid))
        };
        let hop_limit = match kind {
            GidKind::Guid => LRH | (u8::from(path.global) * GLOBAL) | path.service_level,
            _ => path.hop_limit,
        };
        self.subnet.iter().find(is_end).map(|port| Hop { address: port.address, hop_limit })
    }

    /// Where a packet on this path goes now, or why it goes nowhere.
    #[inline]
    pub fn next_hop(&self, path: &AddressVector) -> Result<Hop, Dropped> {
        if let Some(port) = self.port(path.port) {
            if port.state != PortState::Active {
                return Err(Dropped::NotSending(port.state));
            }
            let kind = port.gid_kinds().get(usize::from(path.sgid_index));
            if kind.is_some_and(|&kind| port.has_lost(kind)) {
                return Err(Dropped::AddressLost);
            }
        }
        self.resolve(path).ok_or(match path.global {
            true => Dropped::Unroutable(path.dgid),
            false => Dropped::NoSuchLid(path.dlid),
        })
    }

    /// The path from a port to a GID, from the entry that reaches furthest.
    pub fn path_to(&self, number: u8, gid: Gid) -> Option<AddressVector> {
        let (port, mut path) = (self.port(number)?, AddressVector::new(gid));
        (path.port, path.sgid_index) = (number, port.best_gid().0);
        if port.link_layer == LinkLayer::InfiniBand {
            let end =
                self.subnet.iter().find(|end| end.gid(GidKind::Guid) == gid || end.address == gid);
            (path.dlid, path.dgid) =
                end.map_or((0, gid), |end| (end.lid(), end.gid(GidKind::Guid)));
        }
        Some(path)
    }

    /// What a UD receive on this port says of its sender, and the header before its data.
    pub(crate) fn origin(&self, number: u8, ip: &IpHeader) -> (Sender, Option<[u8; GRH_LEN]>) {
        let sender = Sender { ipv6: !ip.is_ipv4(), grh: true, ..Sender::default() };
        let own = self.port(number).filter(|port| port.link_layer == LinkLayer::InfiniBand);
        let far = || self.subnet.iter().find(|port| port.address == ip.source);
        let Some((own, far)) = own.and_then(|own| Some((own, far()?))) else {
            return (sender, Some(ip.to_grh()));
        };
        let group = Some(ip.destination).filter(|gid| gid.is_multicast());
        let grh = (ip.hop_limit & GLOBAL != 0 || group.is_some()).then(|| {
            let (source, destination) =
                (far.gid(GidKind::Guid), group.unwrap_or(own.gid(GidKind::Guid)));
            let payload_length = ip.payload_length.saturating_sub(8);
            let mut grh =
                IpHeader { source, destination, payload_length, hop_limit: 1, ..*ip }.to_grh();
            grh[6] = NEXT_HEADER_BTH;
            grh
        });
        let (lid, service_level) = (far.lid(), ip.hop_limit & 0xf);
        (Sender { ipv6: false, grh: grh.is_some(), lid, service_level, ..sender }, grh)
    }
}
