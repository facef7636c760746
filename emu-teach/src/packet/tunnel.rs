//! The tunnels that mirrors and overlays put around a frame: GRE, ERSPAN and VXLAN.

use pnet_packet::gre::GrePacket;
use pnet_packet::vxlan::VxlanPacket;

use super::frame::{Foreign, IPV4, IPV6, Link, after, word};

/// IANA's, and the one that Linux takes by default.
pub(super) const VXLAN_PORTS: [u16; 2] = [4789, 8472];
/// GRE's protocol types.
const BRIDGED_ETHERNET: u16 = 0x6558;
const ERSPAN_I_OR_II: u16 = 0x88be;
const ERSPAN_III: u16 = 0x22eb;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tunnel {
    Gre,
    ErspanI,
    ErspanII,
    ErspanIII,
    Vxlan,
}

impl Tunnel {
    pub fn name(self) -> &'static str {
        ["GRE", "ERSPAN type I", "ERSPAN type II", "ERSPAN type III", "VXLAN"][self as usize]
    }
}

/// A frame that was inside another.
pub(super) struct Inner<'a> {
    pub tunnel: Option<Tunnel>,
    pub link: Link,
    pub frame: &'a [u8],
    /// What the wrapping says of where the frame was seen.
    pub place: u64,
}

pub(super) fn vxlan(bytes: &[u8]) -> Result<Inner<'_>, Foreign> {
    let place = VxlanPacket::new(bytes).ok_or(Foreign::Cut)?.get_vni().into();
    let frame = after(bytes, VxlanPacket::minimum_packet_size())?;
    Ok(Inner { tunnel: Some(Tunnel::Vxlan), link: Link::Ethernet, frame, place })
}

pub(super) fn gre(bytes: &[u8]) -> Result<Inner<'_>, Foreign> {
    let gre = GrePacket::new(bytes).ok_or(Foreign::Cut)?;
    if gre.get_version() != 0 || gre.get_routing_present() != 0 {
        return Err(Foreign::Unknown);
    }
    let options = gre.get_checksum_present() + gre.get_key_present() + gre.get_sequence_present();
    let rest = after(bytes, 4 + 4 * usize::from(options))?;
    let field = |at| word(rest, at).map(u64::from);
    let session = || field(2).map(|word| word & 0x3ff);
    let (tunnel, link, length, place) = match gre.get_protocol_type() {
        IPV4 | IPV6 => (Tunnel::Gre, Link::Ip, 0, 0),
        BRIDGED_ETHERNET => (Tunnel::Gre, Link::Ethernet, 0, 0),
        // Type I has no header of its own, and only GRE's sequence number tells it from type II.
        ERSPAN_I_OR_II if gre.get_sequence_present() == 0 => {
            (Tunnel::ErspanI, Link::Ethernet, 0, 0)
        }
        // With the index of the mirrored port.
        ERSPAN_I_OR_II => {
            (Tunnel::ErspanII, Link::Ethernet, 8, session()? << 32 | field(4)? << 16 | field(6)?)
        }
        ERSPAN_III => {
            let flags = field(10)?;
            let link = match flags >> 10 & 0x1f {
                0 => Link::Ethernet,
                2 => Link::Ip,
                _ => return Err(Foreign::Unknown),
            };
            // The last bit announces the platform's subheader. Bits 3 to 9 are the direction and the engine.
            let length = if flags & 1 == 0 { 12 } else { 20 };
            (Tunnel::ErspanIII, link, length, session()? << 16 | flags & 0x3f8)
        }
        _ => return Err(Foreign::Unknown),
    };
    Ok(Inner { tunnel: Some(tunnel), link, frame: after(rest, length)?, place })
}
