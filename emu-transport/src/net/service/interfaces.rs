//! Watching the network interfaces that have the ports' addresses.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use emu_core::port::{Interface, OperState};
use emu_core::types::Mtu;
use netlink_packet_core::{NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::AddressAttribute;
use pnet_datalink::NetworkInterface;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::waiting::watch;
use crate::net::udp::sys;
use crate::shared::view::{HostView, Netdev};

pub(super) fn has_address(interface: &NetworkInterface, address: IpAddr) -> bool {
    interface.ips.iter().any(|net| {
        net.ip() == address
            || address.is_loopback() && net.contains(address) && address != net.broadcast()
    })
}

/// Reads an interface's `IFF_*` flags.
pub(super) fn link_of(flags: u32) -> OperState {
    let has = |flag: libc::c_int| flags & flag.cast_unsigned() != 0;
    match (has(libc::IFF_UP), has(libc::IFF_LOWER_UP | libc::IFF_RUNNING)) {
        (false, _) => OperState::Down,
        (true, false) => OperState::NoCarrier,
        (true, true) => OperState::Up,
    }
}

/// A socket on which the kernel announces changes of links and addresses.
pub(super) fn subscribe() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
    net::bind(&socket, &SocketAddrNetlink::new(0, groups.cast_unsigned()))?;
    Ok(socket)
}

/// What an announcement says that a port has lost. It may be back by the time that we look, and
/// programs must hear of the loss all the same.
fn after_loss(message: &RouteNetlinkMessage, port: &Netdev, before: Interface) -> Interface {
    match message {
        RouteNetlinkMessage::NewLink(link) if link.header.index == port.interface => {
            match link_of(link.header.flags.bits()) {
                OperState::Up => before,
                link => Interface { link, ..before },
            }
        }
        RouteNetlinkMessage::DelAddress(gone)
            if gone.header.index == port.interface
                && gone.attributes.contains(&AddressAttribute::Address(port.address)) =>
        {
            Interface { has_address: false, ..before }
        }
        _ => before,
    }
}

fn present(
    socket: &OwnedFd,
    all: &[NetworkInterface],
    port: &Netdev,
    before: Interface,
) -> Interface {
    let Some(interface) = all.iter().find(|interface| interface.index == port.interface) else {
        return Interface { link: OperState::Down, has_address: false, ..before };
    };
    let mtu = sys::interface_mtu(socket, &interface.name);
    Interface {
        link: link_of(interface.flags),
        mtu: mtu.map_or(before.mtu, |mtu| Mtu::within(mtu).unwrap_or(Mtu::ALL[0])),
        has_address: has_address(interface, port.address),
    }
}

/// Calls `changed` with the host's number for a port, whenever that port's interface changes.
pub(super) async fn follow(
    socket: OwnedFd,
    view: &HostView,
    changed: impl Fn(usize, Interface),
) -> io::Result<()> {
    let ports: Vec<_> = view.info.devices.iter().flat_map(|device| &device.ports).collect();
    let mut known: Vec<_> = ports.iter().map(|port| port.state).collect();
    let mut update = |next: &dyn Fn(&Netdev, Interface) -> Interface| {
        for (index, (port, known)) in ports.iter().zip(&mut known).enumerate() {
            let now = next(port, *known);
            if std::mem::replace(known, now) != now {
                changed(index, now);
            }
        }
    };
    let (socket, mut bytes) = (watch(socket)?, vec![0; 1 << 14]);
    loop {
        let mut ready = socket.readable().await?;
        loop {
            match net::recv(&socket, &mut bytes[..], RecvFlags::empty()) {
                Ok((length, _)) => {
                    if let Ok(NetlinkMessage {
                        payload: NetlinkPayload::InnerMessage(message),
                        ..
                    }) = NetlinkMessage::deserialize(&bytes[..length])
                    {
                        update(&|port, before| after_loss(&message, port, before));
                    }
                }
                // Announcements were lost, and the look below makes up for them.
                Err(Errno::NOBUFS) => {}
                Err(Errno::AGAIN) => break ready.clear_ready(),
                Err(error) => return Err(error.into()),
            }
        }
        // There is always a loopback interface, so an empty list means that the look has failed.
        let all = pnet_datalink::interfaces();
        if !all.is_empty() {
            update(&|port, before| present(socket.get_ref(), &all, port, before));
        }
    }
}
