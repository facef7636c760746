//! Linux Soft-RoCE's own packets, as the judge of our codec and ICRC.

use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{Packet, UDP_PORT};
use pcap_file::pcap::PcapReader;
use pnet_packet::Packet as _;
use pnet_packet::ethernet::{EtherTypes, EthernetPacket};
use pnet_packet::ipv4::Ipv4Packet;
use pnet_packet::ipv6::Ipv6Packet;
use pnet_packet::udp::UdpPacket;

struct Captured {
    place: String,
    flow: Flow,
    id: u16,
    bytes: Vec<u8>,
}

fn unwrap_frame(place: String, frame: &[u8]) -> Captured {
    let ethernet = EthernetPacket::new(frame).unwrap();
    let (source, destination, id, udp): (IpAddr, IpAddr, _, _) = match ethernet.get_ethertype() {
        EtherTypes::Ipv4 => {
            let ip = Ipv4Packet::new(ethernet.payload()).unwrap();
            (
                ip.get_source().into(),
                ip.get_destination().into(),
                ip.get_identification(),
                ip.payload().to_vec(),
            )
        }
        _ => {
            let ip = Ipv6Packet::new(ethernet.payload()).unwrap();
            (ip.get_source().into(), ip.get_destination().into(), 0, ip.payload().to_vec())
        }
    };
    let udp = UdpPacket::new(&udp).unwrap();
    assert_eq!(udp.get_destination(), UDP_PORT, "{place}");
    let flow = Flow { source: SocketAddr::new(source, udp.get_source()), destination };
    Captured { place, flow, id, bytes: udp.payload().to_vec() }
}

fn captured() -> Vec<Captured> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("captures/soft-roce");
    let mut files: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "pcap"));
    assert_eq!(files.len(), 17);
    let mut packets = Vec::new();
    for path in files {
        let mut reader = PcapReader::new(File::open(&path).unwrap()).unwrap();
        while let Some(frame) = reader.next_packet() {
            packets.push(unwrap_frame(
                format!("{}, packet {}", path.display(), packets.len()),
                &frame.unwrap().data,
            ));
        }
    }
    assert_eq!(packets.iter().filter(|packet| packet.flow.destination.is_ipv4()).count(), 67);
    packets
}

#[test]
fn every_packet_decodes_and_encodes_back_to_the_same_bytes() {
    for Captured { place, flow, id, bytes } in captured() {
        let mut encoded =
            Packet::parse(&bytes).unwrap_or_else(|error| panic!("{place}: {error}")).to_vec();
        Sealer::new(&flow).seal(id, &mut encoded);
        assert_eq!(encoded, bytes, "{place}");
    }
}

#[test]
fn every_icrc_passes_and_yields_the_ipv4_id_that_a_socket_cannot_read() {
    for Captured { place, flow, id, bytes } in captured() {
        assert_eq!(Sealer::new(&flow).verify(0, &bytes), Some(id), "{place}");
    }
}

#[test]
fn the_icrc_covers_every_byte_but_the_congestion_marks() {
    for Captured { place, flow, id, mut bytes } in captured() {
        for index in 0..bytes.len().min(80) {
            bytes[index] ^= 0x40;
            assert_eq!(
                Sealer::new(&flow).verify(id, &bytes) == Some(id),
                index == 4,
                "{place}, byte {index}"
            );
            bytes[index] ^= 0x40;
        }
    }
}
