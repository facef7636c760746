//! The real machine: its addresses, and the other hosts on it.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use emu_core::cm::PortSpace;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::control::{self, Reply, Request};

const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// How long to wait for a host that may be stopped.
const OTHER_HOST_TIMEOUT: Duration = Duration::from_millis(200);

/// Whether an address means "this host" to every host: `localhost`; or, unless some host has made
/// it a port's, that of an interface or one in 127.0.0.0/16, where Debian puts the machine's name.
pub(crate) fn is_alias(address: IpAddr) -> bool {
    let on_interface = || {
        pnet_datalink::interfaces()
            .iter()
            .flat_map(|interface| &interface.ips)
            .any(|net| net.ip() == address)
    };
    let is_near_localhost = matches!(address, IpAddr::V4(ip) if ip.octets().starts_with(&[127, 0]));
    let is_unclaimed = || {
        control::connect(address)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
    };
    LOCALHOST.contains(&address) || (is_near_localhost || on_interface()) && is_unclaimed()
}

/// The addresses at which the user's hosts on this machine listen on a port number.
pub(crate) fn listeners(space: PortSpace, port: u16) -> Vec<IpAddr> {
    let sockets = std::fs::read("/proc/net/unix").unwrap_or_default();
    let sockets = String::from_utf8_lossy(&sockets);
    let hosts = sockets
        .split_whitespace()
        .filter_map(|word| word.strip_prefix('@')?.strip_prefix(control::PREFIX)?.parse().ok());
    let ask = |host| {
        let socket = control::connect(host).ok()?;
        set_socket_timeout(&socket, Timeout::Recv, Some(OTHER_HOST_TIMEOUT)).ok()?;
        control::send(&socket, &Request::Listener(space, port), &[]).ok()?;
        match control::receive(&socket).ok()?.0 {
            Reply::Listener(address) => address.filter(|address| !LOCALHOST.contains(address)),
            _ => None,
        }
    };
    let found: BTreeSet<_> =
        hosts.collect::<BTreeSet<IpAddr>>().into_iter().filter_map(ask).collect();
    found.into_iter().collect()
}
