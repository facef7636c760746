//! The headers that a UDP socket hides, put back for a capture.

use std::net::IpAddr;

use emu_core::types::Gid;
use emu_core::wire::{UDP_HEADER_LEN, UDP_PORT};
use pnet_packet::ethernet::EtherTypes;
use pnet_packet::udp::{self, MutableUdpPacket};
use smallvec::SmallVec;

use crate::device::link::Arrival;

const ETHERNET_LEN: usize = 14;

/// A locally administered address that ends as the IP address does.
fn mac(address: IpAddr) -> [u8; 6] {
    let [.., a, b, c, d] = Gid::from(address).0;
    [2, 0, a, b, c, d]
}

/// What comes before a packet in its Ethernet frame. Its IPv4 ID is `packet.id`.
pub(crate) fn headers(packet: &Arrival<'_>) -> SmallVec<[u8; 64]> {
    let (origin, ip) = (packet.origin, packet.ip_header());
    let (grh, (ether_type, start)) =
        (ip.to_grh(), if ip.is_ipv4() { (EtherTypes::Ipv4, 20) } else { (EtherTypes::Ipv6, 0) });

    let parts: [&[u8]; 5] = [
        &mac(origin.flow.destination),
        &mac(origin.flow.source.ip()),
        &ether_type.0.to_be_bytes(),
        &grh[start..],
        &[0; UDP_HEADER_LEN],
    ];
    let mut frame = SmallVec::new();
    for part in parts {
        frame.extend_from_slice(part);
    }
    let mut udp =
        MutableUdpPacket::new(&mut frame[ETHERNET_LEN + grh.len() - start..]).expect("8 bytes");
    udp.set_source(origin.flow.source.port());
    udp.set_destination(UDP_PORT);
    udp.set_length(ip.payload_length);
    // On IPv4, zero stands for no checksum.
    if let (IpAddr::V6(source), IpAddr::V6(destination)) =
        (origin.flow.source.ip(), origin.flow.destination)
    {
        let checksum =
            udp::ipv6_checksum_adv(&udp.to_immutable(), packet.bytes, &source, &destination);
        udp.set_checksum(if checksum == 0 { u16::MAX } else { checksum });
    }
    frame
}

/// The whole of that frame.
pub(crate) fn frame(packet: &Arrival<'_>) -> Vec<u8> {
    [&headers(packet), packet.bytes].concat()
}
