//! The connection manager's view of the real machine.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use emu_core::cm::{Locality, Machine, Place, Reach};
use emu_core::types::Time;
use emu_core::wire::UDP_PORT;

use crate::net::{control, machine, routes};
use crate::shared::view::HostView;

/// How long a count of overflows is reused, since a process may leave thousands of connections.
const OVERFLOW_CACHE_TIME: Duration = Duration::from_millis(50);

/// Reads an address as `/proc/net/udp` has it: 32-bit words in hexadecimal, and then the port.
fn parse_socket_address(text: &str) -> Option<(IpAddr, u16)> {
    let (words, port) = text.split_once(':')?;
    let word = |index: usize| {
        u32::from_str_radix(words.get(8 * index..8 * index + 8)?, 16).ok().map(u32::to_ne_bytes)
    };
    let ip = match words.len() {
        8 => Ipv4Addr::from(word(0)?).into(),
        _ => {
            let bytes = [word(0)?, word(1)?, word(2)?, word(3)?];
            Ipv6Addr::from(<[u8; 16]>::try_from(bytes.as_flattened()).ok()?).to_canonical()
        }
    };
    Some((ip, u16::from_str_radix(port, 16).ok()?))
}

/// The address of each of this machine's sockets on the RoCE port, and the packets that it has dropped.
/// There is no list where `/proc` cannot be read.
fn roce_sockets() -> Option<Vec<(IpAddr, u64)>> {
    let tables = std::fs::read_to_string("/proc/net/udp").ok()?
        + &std::fs::read_to_string("/proc/net/udp6").unwrap_or_default();
    let socket = |line: &str| {
        let mut columns = line.split_whitespace();
        let (ip, port) = parse_socket_address(columns.nth(1)?)?;
        Some((ip, columns.last()?.parse().ok()?)).filter(|_| port == UDP_PORT)
    };
    Some(tables.lines().filter_map(socket).collect())
}

/// Each run stands for a machine, so a loopback address that nothing serves is an absent one.
fn is_served(address: IpAddr) -> bool {
    let serves = |(ip, _): &(IpAddr, u64)| *ip == address || ip.is_unspecified();
    control::connect(address).is_ok()
        || roce_sockets().is_none_or(|sockets| sockets.iter().any(serves))
}

pub(super) struct RealMachine {
    view: Arc<HostView>,
    /// By address, and until when they hold.
    overflows: (HashMap<IpAddr, u64>, Time),
}

impl RealMachine {
    pub fn new(view: Arc<HostView>) -> Self {
        Self { view, overflows: (HashMap::new(), Time(0)) }
    }
}

impl Machine for RealMachine {
    /// A host on loopback has no interface of its own, so it takes the machine's addresses as its
    /// names. One on a real interface has only its own, as on Linux.
    fn locality(&self, address: IpAddr) -> Locality {
        let on_loopback = self.view.info.devices[0].ports[0].address.is_loopback();
        match (on_loopback, machine::is_alias(address)) {
            (true, true) => Locality::Alias,
            (false, is_own) if is_own || address.is_loopback() => Locality::NoDevice,
            _ => Locality::Foreign,
        }
    }

    fn reach(&self, from: Place, to: IpAddr) -> Reach {
        match routes::look_up(self.view.info.netdev(from), to).into() {
            Reach::HopLimit(_) if to.is_loopback() && !is_served(to) => Reach::NoNeighbour,
            other => other,
        }
    }

    fn local_hop_limit(&self, from: Place) -> u8 {
        routes::local_hop_limit(self.view.info.netdev(from))
    }

    fn overflows(&mut self, now: Time, host: IpAddr) -> u64 {
        let (counts, expiry) = &mut self.overflows;
        if now >= *expiry {
            counts.clear();
            for (address, drops) in roce_sockets().unwrap_or_default() {
                *counts.entry(address).or_default() += drops;
            }
            *expiry = now + OVERFLOW_CACHE_TIME;
        }
        counts.get(&host).copied().unwrap_or(0)
    }
}
