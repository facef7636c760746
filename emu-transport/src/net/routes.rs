//! The way from a port to an IP address: the route, and the neighbour that it leads through.
//!
//! Nothing here waits or needs privilege. Where the kernel will not say, as in a sandbox that has no
//! netlink, the address counts as reachable: only a lost packet can then show that it is not.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use emu_core::device::RouteError;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

use super::netlink::{self, Neighbour};
use crate::device::link::DEFAULT_HOP_LIMIT;
use crate::net::udp::sys::socket_address;
use crate::shared::view::Netdev;

/// Where the datagram goes that makes the kernel ask for a neighbour. libibverbs uses the same port.
const DISCARD_PORT: u16 = 9;

/// The hop limit for packets from `port` to the ports of its own host.
pub fn local_hop_limit(port: &Netdev) -> u8 {
    bind(port).map_or(DEFAULT_HOP_LIMIT, |socket| default_hop_limit(&socket, port.address))
}

/// Returns the hop limit for packets from `port` to `to`, an address of its IP version that is not
/// its host's own.
///
/// After [`RouteError::NoAnswer`] the neighbour is being asked, so a later call may succeed.
pub fn look_up(port: &Netdev, to: IpAddr) -> Result<u8, RouteError> {
    // This comes before any socket, so that a host on loopback sends nothing off the machine.
    if port.address.is_loopback() != to.is_loopback() {
        return Err(RouteError::Loopback { from: port.address, to });
    }
    let (from, peer) = (port.address, socket_address(to, DISCARD_PORT, port.interface));
    if to.is_loopback() {
        return Ok(local_hop_limit(port));
    }
    let Ok(socket) = bind(port) else { return Ok(DEFAULT_HOP_LIMIT) };
    // This sends nothing, and finds the route as the port's own sockets will.
    net::connect(&socket, &peer).map_err(|error| RouteError::NoRoute {
        from,
        to,
        errno: error.raw_os_error(),
    })?;
    let hop_limit = default_hop_limit(&socket, to);
    let scope = if let SocketAddr::V6(peer) = peer { peer.scope_id() } else { 0 };
    let Ok(route) = netlink::route(from, to, scope) else { return Ok(hop_limit) };
    if let Some((interface, neighbour)) = route.next_hop {
        let is_awaited = match netlink::neighbour(interface, neighbour) {
            Ok(Neighbour::Known) | Err(_) => false,
            Ok(Neighbour::BeingAsked) => true,
            Ok(Neighbour::Unknown) => has_neighbours(interface) && probe(&socket, to).is_ok(),
        };
        if is_awaited {
            return Err(RouteError::NoAnswer { neighbour, to });
        }
    }
    Ok(route.hop_limit.unwrap_or(hop_limit))
}

/// A UDP socket on the port's address. Its calls are not the C library's, which a program may wrap.
fn bind(port: &Netdev) -> io::Result<OwnedFd> {
    let family = if port.address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_broadcast(&socket, true)?;
    net::bind(&socket, &socket_address(port.address, 0, port.interface))?;
    Ok(socket)
}

/// The system's hop limit or, on a connected IPv6 socket, the interface's.
fn default_hop_limit(socket: &OwnedFd, like: IpAddr) -> u8 {
    let limit = match like {
        IpAddr::V4(_) => sockopt::ip_ttl(socket).map(|ttl| ttl as u8),
        IpAddr::V6(_) => sockopt::ipv6_unicast_hops(socket),
    };
    limit.unwrap_or(DEFAULT_HOP_LIMIT)
}

/// Whether an interface uses ARP and neighbour discovery. A tunnel does not.
fn has_neighbours(interface: u32) -> bool {
    let without = (libc::IFF_NOARP | libc::IFF_POINTOPOINT | libc::IFF_LOOPBACK) as u32;
    let interfaces = pnet_datalink::interfaces();
    interfaces.iter().any(|found| found.index == interface && found.flags & without == 0)
}

/// Sends an empty datagram that no router passes on. Without privilege, only a packet starts ARP.
fn probe(socket: &OwnedFd, to: IpAddr) -> io::Result<()> {
    match to {
        IpAddr::V4(_) => sockopt::set_ip_ttl(socket, 1)?,
        IpAddr::V6(_) => sockopt::set_ipv6_unicast_hops(socket, Some(1))?,
    }
    net::send(socket, &[], SendFlags::DONTWAIT)?;
    Ok(())
}
