//! Binding and listening.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use super::{CmError, CmState, Entry, Id, Locality, Manager, Place, PortSpace};
use crate::port::{LinkLayer, Port};

/// Linux's default `ip_local_port_range`.
pub(super) const EPHEMERAL: Range<u16> = 32_768..61_000;
/// The port numbers that need `CAP_NET_BIND_SERVICE`.
pub const PRIVILEGED_PORTS: Range<u16> = 1..1024;
const MAX_BACKLOG: u32 = 1024;

pub(super) fn wildcard(like: IpAddr) -> SocketAddr {
    let ip =
        if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    SocketAddr::new(ip, 0)
}

fn check_scope(address: SocketAddr) -> Result<(), CmError> {
    match address {
        SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() && v6.scope_id() == 0 => {
            Err(CmError::NoScope(address.ip()))
        }
        _ => Ok(()),
    }
}

impl Entry {
    /// Whether a wildcard leaves the other IP version to others. IPv4's does by default.
    fn is_family_only(&self, bound: IpAddr) -> bool {
        self.options.family_only.unwrap_or(bound.is_ipv4())
    }
}

impl Manager {
    pub(super) fn places(&self) -> impl DoubleEndedIterator<Item = Place> {
        let devices = self.devices.iter().enumerate();
        let devices = devices.filter(|(device, _)| !self.unplugged.contains(device));
        devices.flat_map(|(device, own)| {
            (1..=own.ports().len() as u8).map(move |port| Place { device, port })
        })
    }

    pub(super) fn place_of(&self, address: IpAddr) -> Option<Place> {
        let has_it = |port: &Port| port.address.ip() == address && port.interface().has_address;
        self.places().find(|&place| has_it(self.port(place)))
    }

    /// The port that an address stands for, or else what the address is.
    pub(super) fn locate(&self, address: IpAddr) -> Result<Place, Locality> {
        self.place_of(address).ok_or(()).or_else(|()| match self.machine.locality(address) {
            Locality::Alias => self
                .places()
                .next()
                .filter(|first| {
                    !address.is_loopback()
                        || self.devices[first.device].traits.quirks.takes_localhost
                })
                .ok_or(Locality::NoDevice),
            other => Err(other),
        })
    }

    /// Whether a bind of this address takes the port number on every address. Linux treats
    /// loopback addresses so, but those of our ports stand for ordinary ones.
    pub(super) fn is_wildcard(&self, address: IpAddr) -> bool {
        address.is_unspecified() || address.is_loopback() && self.place_of(address).is_none()
    }

    /// Whether two names of one port mean the same. Its own address and `localhost` stand for any of
    /// the machine's, but the addresses of two interfaces differ.
    fn are_synonyms(&self, first: IpAddr, second: IpAddr) -> bool {
        let is_generic = |name: IpAddr| name.is_loopback() || self.place_of(name).is_some();
        first == second
            || first.is_ipv4() == second.is_ipv4() && (is_generic(first) || is_generic(second))
    }

    /// The identifiers that have bound this port number.
    fn holders(&self, space: PortSpace, port: u16) -> impl Iterator<Item = (Id, &Entry)> {
        let ids = self.bindings.get(&(space, port)).into_iter().flatten();
        ids.map(|id| (*id, &self.entries[id]))
    }

    fn check_free(
        &self,
        id: Id,
        (address, place): (SocketAddr, Option<Place>),
        reuse: bool,
    ) -> Result<(), CmError> {
        let (entry, ours) = (&self.entries[&id], address.ip());
        for (other_id, other) in self.holders(entry.about.space, address.port()) {
            let Some(theirs) = other.about.local.map(|local| local.ip()) else { continue };
            let other_family = ours.is_ipv4() != theirs.is_ipv4()
                && entry.is_family_only(ours)
                && other.is_family_only(theirs);
            if other_id == id || reuse && other.options.reuse || other_family {
                continue;
            }
            if place.is_some() && place == other.about.place && self.are_synonyms(ours, theirs) {
                return Err(CmError::InUse(address));
            } else if self.is_wildcard(ours) || self.is_wildcard(theirs) {
                return Err(CmError::PortTaken(address.port()));
            }
        }
        Ok(())
    }

    fn free_port(&mut self, space: PortSpace) -> Result<u16, CmError> {
        let (count, last) = (EPHEMERAL.len() as u32, u32::from(self.last_port));
        let mut steps = (1..=count).map(|step| ((last + step) % count) as u16);
        self.last_port = steps
            .find(|step| !self.bindings.contains_key(&(space, EPHEMERAL.start + step)))
            .ok_or(CmError::NoFreePort)?;
        Ok(EPHEMERAL.start + self.last_port)
    }

    pub(super) fn check_space(&self, space: PortSpace, place: Place) -> Result<(), CmError> {
        match (space, self.port(place).link_layer) {
            (PortSpace::Ipoib, LinkLayer::Ethernet) => Err(CmError::IpoibOnEthernet),
            _ => Ok(()),
        }
    }

    pub(super) fn bind(
        &mut self,
        id: Id,
        mut address: SocketAddr,
        privileged: bool,
    ) -> Result<(), CmError> {
        let entry = self.entry_in(id, &[CmState::Idle])?;
        let (space, reuse, ip) = (entry.about.space, entry.options.reuse, address.ip());
        check_scope(address)?;
        let place = match (!ip.is_unspecified()).then(|| self.locate(ip)) {
            None => None,
            _ if self.is_unplugged(ip) => return Err(CmError::Unplugged(ip)),
            Some(Ok(place)) => self.check_space(space, place).map(|()| Some(place))?,
            Some(Err(Locality::NoDevice)) if ip.is_loopback() => None,
            Some(Err(Locality::NoDevice)) => return Err(CmError::NoDevice(ip)),
            Some(Err(_)) => return Err(CmError::NotLocal(ip)),
        };
        if address.port() == 0 {
            address.set_port(self.free_port(space)?);
        } else if PRIVILEGED_PORTS.contains(&address.port()) && !privileged {
            return Err(CmError::PrivilegedPort(address.port()));
        }
        self.check_free(id, (address, place), reuse)?;
        self.bindings.entry((space, address.port())).or_default().push(id);
        let about = &mut self.entry(id).about;
        (about.state, about.local, about.place) = (CmState::Bound, Some(address), place);
        // Linux gives the peer this address's family, which leaves only its port number.
        if let Some(peer) = about.peer.as_mut().filter(|peer| peer.is_ipv4() != address.is_ipv4()) {
            peer.set_ip(wildcard(address.ip()).ip());
        }
        Ok(())
    }

    pub(super) fn unbind(&mut self, id: Id) {
        let about = self.entry(id).about;
        let key = (about.space, about.local.map_or(0, |local| local.port()));
        if let Some(holders) = self.bindings.get_mut(&key) {
            holders.retain(|&holder| holder != id);
            if holders.is_empty() {
                self.bindings.remove(&key);
            }
        }
    }

    pub(super) fn listen(&mut self, id: Id, backlog: u32) -> Result<(), CmError> {
        // Linux sets this before it looks at the state.
        self.entry(id).backlog_room =
            if backlog == 0 { MAX_BACKLOG } else { backlog.min(MAX_BACKLOG) };
        if self.entry(id).about.state == CmState::Idle {
            self.bind(id, wildcard(Ipv4Addr::UNSPECIFIED.into()), false)?;
        }
        let Entry { about, options, .. } = *self.entry_in(id, &[CmState::Bound])?;
        if let Some(local) = about.local.filter(|_| options.reuse) {
            self.check_free(id, (local, about.place), false)?;
        }
        let entry = self.entry(id);
        (entry.options.reuse, entry.about.state) = (false, CmState::Listening);
        Ok(())
    }

    /// Those that listen on a port number and on this device, whatever their addresses.
    pub(super) fn listeners_on(
        &self,
        device: usize,
        space: PortSpace,
        port: u16,
    ) -> impl Iterator<Item = (Id, &Entry)> {
        self.holders(space, port).filter(move |(_, Entry { about, .. })| {
            about.state == CmState::Listening && about.place.is_none_or(|own| own.device == device)
        })
    }

    /// The listener for a request that came to a port, and asks for this address.
    pub(super) fn listener(
        &self,
        place: Place,
        (space, datagram): (PortSpace, bool),
        address: SocketAddr,
    ) -> Option<Id> {
        let takes = |entry: &Entry| match entry.about.local.map(|local| local.ip()) {
            Some(local) if self.is_wildcard(local) => {
                local.is_ipv4() == address.is_ipv4() || !entry.is_family_only(local)
            }
            Some(local) => {
                entry.about.place == Some(place) && self.are_synonyms(local, address.ip())
            }
            None => false,
        };
        let mut listeners = self.listeners_on(place.device, space, address.port());
        listeners
            .find(|(_, entry)| entry.about.datagram == datagram && takes(entry))
            .map(|(id, _)| id)
    }

    /// What listens: whether for UD, and where.
    pub fn listeners(&self) -> Vec<(bool, SocketAddr)> {
        let all = self.entries.values().map(|entry| entry.about);
        let listeners = all.filter(|about| about.state == CmState::Listening);
        listeners.filter_map(|about| Some((about.datagram, about.local?))).collect()
    }

    /// The address at which another host reaches a listener on this port number.
    pub fn listening_address(&self, space: PortSpace, port: u16) -> Option<IpAddr> {
        let mut holders = self.holders(space, port).map(|(_, entry)| entry.about);
        let listener = holders.find(|about| about.state == CmState::Listening)?;
        Some(self.port(listener.place.or(self.places().next())?).address.ip())
    }
}
