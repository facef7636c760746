//! Finding and claiming a port's address.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;

use emu_core::port::Interface;
use emu_core::types::Mtu;

use super::interfaces::{has_address, link_of};
use crate::host::{HostConfig, HostError};
use crate::net::control;
use crate::net::udp::steering::Group;
use crate::net::udp::sys;
use crate::shared::view::Netdev;

/// An address that is ours.
pub(super) struct Claim {
    pub info: Netdev,
    pub control: OwnedFd,
    pub group: Group,
}

/// Claims a random address in 127.0.0.0/8, so that no peer of an earlier host finds us.
pub(super) fn claim_free(config: &HostConfig) -> Result<Claim, HostError> {
    let random = RandomState::new();
    let attempt = |turn: u32| {
        // 127.0.0.0/16 is left to programs that choose their own.
        let [b, c, d, ..] = random.hash_one(turn).to_le_bytes();
        claim(Ipv4Addr::new(127, 1 + b % 254, c, 1 + d % 254).into(), config)
    };
    let mut attempts = (1..16).map(attempt);
    let busy = |result: &Result<_, _>| {
        matches!(result, Err(HostError::Claimed(_) | HostError::PortBusy(_)))
    };
    attempts.find(|result| !busy(result)).unwrap_or_else(|| attempt(0))
}

pub(super) fn claim(address: IpAddr, config: &HostConfig) -> Result<Claim, HostError> {
    let address = address.to_canonical();
    let failed = |error| HostError::Io { action: format!("use {address}"), error };
    let in_use = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    let control = control::claim(address).map_err(|error| {
        if in_use(&error) { HostError::Claimed(address) } else { failed(error) }
    })?;

    let interfaces = pnet_datalink::interfaces();
    let interface = interfaces.iter().find(|interface| has_address(interface, address));
    let interface = interface.filter(|interface| interface.is_up());
    let interface = interface.ok_or_else(|| {
        let loopback_up =
            interfaces.iter().any(|interface| interface.is_loopback() && interface.is_up());
        if address.is_loopback() && !loopback_up {
            HostError::LoopbackDown
        } else {
            HostError::NotLocal(address)
        }
    })?;
    let interface_mtu = sys::interface_mtu(&control, &interface.name).map_err(failed)?;
    let Some(mtu) = Mtu::within(interface_mtu) else {
        return Err(failed(io::Error::other(format!(
            "the MTU of {}, {interface_mtu}, is too small for RoCE",
            interface.name
        ))));
    };
    let state = Interface { link: link_of(interface.flags), ..Interface::up(mtu) };
    let info = Netdev { address, interface: interface.index, name: interface.name.clone(), state };
    let group = Group::bind(&info, config.socket_buffer).map_err(|error| {
        if in_use(&error) { HostError::PortBusy(address) } else { failed(error) }
    })?;
    Ok(Claim { info, control, group })
}
