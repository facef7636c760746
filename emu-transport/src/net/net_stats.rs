//! What the kernel has counted that bears on lost packets, from `/proc/net`.

use std::net::IpAddr;

use emu_core::cluster::Node;
use emu_core::diagnosis::{NetStats, SocketStats};
use emu_core::types::Gid;
use emu_core::wire::UDP_PORT;

use crate::os::cluster;
use crate::os::scheduling::procfs::read_file;

/// A file about our own network, or about that of another node.
fn table(node: Option<Node>, name: &str) -> String {
    let process = node.map_or("/proc/self".into(), cluster::init_of);
    read_file(&format!("{}/net/{name}", process.display())).unwrap_or_default()
}

/// Reads the counts for a path between two addresses. The peer may be on another node.
pub(super) fn read(own: Gid, peer: Gid, node: Option<Node>) -> NetStats {
    let file = |name| table(None, name);
    let (sockets, icmp) = match peer.ip() {
        IpAddr::V4(_) => (file("udp"), icmp_counts(&file("snmp"))),
        IpAddr::V6(_) => (file("udp6"), icmp6_counts(&file("snmp6"))),
    };
    let [time_exceeded, unreachable] = icmp.map(Option::unwrap_or_default);
    NetStats {
        own: sockets_at(&sockets, own.ip()),
        peer: sockets_at(&node.map_or(sockets, |_| table(node, "udp")), peer.ip()),
        time_exceeded,
        unreachable,
    }
}

/// Whether any of the sockets at an address has packets waiting.
pub(super) fn has_unread(address: Gid, node: Option<Node>) -> bool {
    let name = if address.ip().is_ipv4() { "udp" } else { "udp6" };
    sockets_at(&table(node, name), address.ip()).has_unread
}

/// Sums the rows of a table of UDP sockets that are bound to RoCE's port at an address.
fn sockets_at(table: &str, address: IpAddr) -> SocketStats {
    let octets = match address {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    // The kernel prints an address as words in the machine's byte order.
    let words =
        octets.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
    let local = format!("{}:{UDP_PORT:04X}", words.collect::<String>());
    let mut sum = SocketStats::default();
    for row in table.lines() {
        if let [_, bound, _, _, queues, .., drops] = row.split_whitespace().collect::<Vec<_>>()[..]
            && bound == local
        {
            sum.has_unread |= !queues.ends_with(":00000000");
            sum.overflows += drops.parse().unwrap_or(0);
        }
    }
    sum
}

/// `snmp` has a line of names and then a line of values.
fn icmp_counts(snmp: &str) -> [Option<u64>; 2] {
    let mut lines = snmp.lines().filter(|line| line.starts_with("Icmp:"));
    let (names, values) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    ["InTimeExcds", "InDestUnreachs"].map(|wanted| {
        names.split(' ').zip(values.split(' ')).find(|(name, _)| *name == wanted)?.1.parse().ok()
    })
}

/// `snmp6` has a name and its value on each line.
fn icmp6_counts(snmp6: &str) -> [Option<u64>; 2] {
    ["Icmp6InTimeExcds", "Icmp6InDestUnreachs"]
        .map(|name| snmp6.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok())
}
