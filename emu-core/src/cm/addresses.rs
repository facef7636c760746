//! Binding, listening, and finding the way to an address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use super::{
    CmError, DATAGRAM_QKEY, Entry, EventKind, Id, Manager, Offer, Place, PortSpace, Route, State,
};
use crate::port::{LinkLayer, MULTICAST_LIDS};
use crate::qp::AddressVector;
use crate::types::{Gid, Qpn};

/// Linux's default `ip_local_port_range`.
pub(super) const EPHEMERAL: Range<u16> = 32_768..61_000;
const MAX_BACKLOG: u32 = 1024;
/// Linux takes a RoCE packet to live for 4.096 µs times 2^16, and waits twice that for an ACK.
const ACK_TIMEOUT: u8 = 17;

type IsAlias<'a> = &'a dyn Fn(IpAddr) -> bool;

fn wildcard(like: IpAddr) -> SocketAddr {
    SocketAddr::new(
        if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() },
        0,
    )
}

impl Manager {
    fn places(&self) -> impl DoubleEndedIterator<Item = Place> {
        let devices = self.devices.iter().enumerate();
        devices.flat_map(|(device, own)| {
            (1..=own.ports().len() as u8).map(move |port| Place { device, port })
        })
    }

    fn place_of(&self, address: IpAddr) -> Option<Place> {
        self.places().find(|&place| self.port(place).address == address.into())
    }

    /// The port that an address of this host stands for.
    fn locate(&self, address: IpAddr, is_alias: IsAlias<'_>) -> Option<Place> {
        self.place_of(address)
            .or_else(|| self.places().next().filter(|_| is_alias(address.to_canonical())))
    }

    /// The identifiers that have bound this port number.
    fn holders(&self, space: PortSpace, port: u16) -> impl Iterator<Item = Id> {
        self.bindings.get(&(space, port)).into_iter().flatten().copied()
    }

    fn check_free(&self, id: Id, address: SocketAddr, reuse: bool) -> Result<(), CmError> {
        let entry = &self.entries[&id];
        let others = self.holders(entry.about.space, address.port()).filter(|&other| other != id);
        for other in others.map(|other| &self.entries[&other]) {
            let Some(theirs) = other.about.local.filter(|_| !(reuse && other.options.reuse)) else {
                continue;
            };
            let apart = address.is_ipv4() != theirs.is_ipv4()
                && if address.is_ipv4() { other } else { entry }.options.family_only;
            if address.ip() == theirs.ip() && !address.ip().is_unspecified() {
                return Err(CmError::InUse(address));
            } else if !apart && (address.ip().is_unspecified() || theirs.ip().is_unspecified()) {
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

    pub(super) fn bind(
        &mut self,
        id: Id,
        mut address: SocketAddr,
        is_alias: IsAlias<'_>,
    ) -> Result<(), CmError> {
        let entry = self.entry_in(id, &[State::Idle])?;
        let (space, reuse, ip) = (entry.about.space, entry.options.reuse, address.ip());
        let place = (!ip.is_unspecified())
            .then(|| self.locate(ip, is_alias).ok_or(CmError::NotLocal(ip)))
            .transpose()?;
        // As in Linux, `localhost` binds no device that is on a real interface.
        let place =
            place.filter(|&place| !ip.is_loopback() || self.port(place).address.ip().is_loopback());
        if address.port() == 0 {
            address.set_port(self.free_port(space)?);
        }
        self.check_free(id, address, reuse)?;
        self.bindings.entry((space, address.port())).or_default().push(id);
        let entry = self.entry(id);
        (entry.state, entry.about.local, entry.about.place) = (State::Bound, Some(address), place);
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
        if self.entry(id).state == State::Idle {
            self.bind(id, wildcard(Ipv4Addr::UNSPECIFIED.into()), &|_| false)?;
        }
        let local = self.entry_in(id, &[State::Bound])?.about.local.ok_or(CmError::OutOfTurn)?;
        self.check_free(id, local, false)?;
        let entry = self.entry(id);
        entry.options.reuse = false;
        entry.state =
            State::Listening(if backlog == 0 { MAX_BACKLOG } else { backlog.min(MAX_BACKLOG) });
        for (until, arrival, message) in std::mem::take(&mut self.parked) {
            self.dispatch(arrival, message, until);
        }
        Ok(())
    }

    /// The listener for a request that came to a port, and asks for this address.
    pub(super) fn listener(
        &self,
        place: Place,
        (space, datagram): (PortSpace, bool),
        address: SocketAddr,
    ) -> Option<Id> {
        let closeness = |id: Id| {
            let entry = Some(&self.entries[&id]).filter(|entry| {
                matches!(entry.state, State::Listening(_)) && entry.about.datagram == datagram
            })?;
            let local = entry.about.local?.ip();
            let same_family = local.is_ipv4() == address.is_ipv4();
            match entry.about.place {
                _ if local.to_canonical() == address.ip() => Some(0),
                None if !local.is_unspecified() => None,
                None if same_family || local.is_ipv6() && !entry.options.family_only => Some(1),
                // Another name for the same port: one of the two is the machine's.
                Some(own) if own == place => Some(2),
                _ => None,
            }
        };
        self.holders(space, address.port())
            .filter_map(|id| Some((closeness(id)?, id)))
            .min()
            .map(|(_, id)| id)
    }

    /// What listens: whether for UD, and where.
    pub fn listeners(&self) -> Vec<(bool, SocketAddr)> {
        let listeners =
            self.entries.values().filter(|entry| matches!(entry.state, State::Listening(_)));
        listeners.filter_map(|entry| Some((entry.about.datagram, entry.about.local?))).collect()
    }

    /// The address at which another host reaches a listener on this port number.
    pub fn listening_address(&self, space: PortSpace, port: u16) -> Option<IpAddr> {
        let mut entries = self.holders(space, port).map(|id| &self.entries[&id]);
        let is_open = |entry: &&Entry| {
            entry.about.place.is_some()
                || entry.about.local.is_some_and(|local| local.ip().is_unspecified())
        };
        let listener =
            entries.find(|entry| matches!(entry.state, State::Listening(_)) && is_open(entry))?;
        Some(self.port(listener.about.place.or(self.places().next())?).address.ip())
    }

    /// The way from a port to an IP address, if its packets can get there.
    pub(super) fn route(&self, place: Place, address: Gid) -> Option<Route> {
        let (port, far) = (self.port(place), self.place_of(address.ip()).map(|far| self.port(far)));
        let reaches = match far {
            Some(far) => far.link_layer == port.link_layer && port.address.reaches(address, true),
            None => port.link_layer == LinkLayer::Ethernet && port.address.reaches(address, false),
        };
        let path = self.devices[place.device].path_to(place.port, address).filter(|_| reaches)?;
        let mtu = far.unwrap_or(port).active_mtu.min(port.active_mtu);
        Some(Route { address, path, mtu, pkey: port.pkeys[0], pkey_index: 0, timeout: ACK_TIMEOUT })
    }

    /// The first of the ports that reach an address and share the longest prefix with it.
    fn nearest(&self, address: Gid) -> Option<Place> {
        let shared = |place| {
            (u128::from_be_bytes(self.port(place).address.0) ^ u128::from_be_bytes(address.0))
                .leading_zeros()
        };
        self.places()
            .rev()
            .filter(|&place| self.route(place, address).is_some())
            .max_by_key(|&place| shared(place))
    }

    pub(super) fn resolve_address(
        &mut self,
        id: Id,
        source: Option<SocketAddr>,
        mut peer: SocketAddr,
        is_alias: IsAlias<'_>,
    ) -> Result<(), CmError> {
        let entry = self.entry_in(id, &[State::Idle, State::Bound])?;
        let mut local = entry.about.local.or(source).unwrap_or(wildcard(peer.ip()));
        if local.is_ipv4() != peer.is_ipv4() {
            return Err(CmError::WrongAddress);
        } else if entry.state == State::Idle {
            self.bind(id, local, is_alias)?;
        }
        if peer.ip().is_unspecified() {
            peer.set_ip(if peer.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let (about, own) = (self.entry(id).about, self.locate(peer.ip(), is_alias));
        let address = own.map_or(peer.ip().into(), |own| self.port(own).address);
        let (place, route) = match peer.ip().is_multicast() {
            true => (about.place.or(self.places().next()), None),
            false => {
                let place = about.place.or(own).or_else(|| self.nearest(address));
                let route = place.and_then(|place| self.route(place, address));
                (place.filter(|_| route.is_some()), route)
            }
        };
        let Some(place) = place else {
            self.raise(id, EventKind::AddressError(CmError::NoRoute(peer.ip())), None);
            return Ok(());
        };
        local = about.local.unwrap_or(local);
        if local.ip().is_unspecified() {
            let ip = self.port(place).address;
            local.set_ip(match peer {
                _ if own.is_some() => peer.ip(),
                SocketAddr::V6(_) => Ipv6Addr::from(ip.0).into(),
                SocketAddr::V4(_) => ip.ip(),
            });
        }
        let entry = self.entry(id);
        entry.state = State::AddressResolved;
        (entry.about.local, entry.about.peer, entry.about.place, entry.about.route) =
            (Some(local), Some(peer), Some(place), route);
        self.raise(id, EventKind::AddressResolved, None);
        Ok(())
    }

    pub(super) fn resolve_route(&mut self, id: Id) -> Result<(), CmError> {
        let entry = self.entry_in(id, &[State::AddressResolved])?;
        let route = entry.about.route.as_mut().ok_or(CmError::WrongAddress)?;
        route.path.traffic_class = entry.options.traffic_class.unwrap_or(0);
        (entry.state, entry.about.routed) = (State::RouteResolved, true);
        self.raise(id, EventKind::RouteResolved, None);
        Ok(())
    }

    /// Only gives the group's path: the program attaches its QP.
    pub(super) fn join(&mut self, id: Id, group: IpAddr, tag: u64) -> Result<Id, CmError> {
        let entry = self.entry_in(id, &[State::Bound, State::AddressResolved])?;
        let (about, traffic_class) = (entry.about, entry.options.traffic_class.unwrap_or(0));
        let (channel, place) =
            entry.channel.zip(about.place).filter(|_| about.datagram).ok_or(CmError::OutOfTurn)?;
        let dgid =
            Some(Gid::from(group)).filter(|gid| gid.is_multicast()).ok_or(CmError::WrongAddress)?;
        let port = self.port(place);
        let dlid = if port.link_layer == LinkLayer::InfiniBand { MULTICAST_LIDS } else { 0 };
        let path = AddressVector {
            port: place.port,
            sgid_index: port.best_gid().0,
            traffic_class,
            dlid,
            ..AddressVector::new(dgid)
        };
        let member = self.create(channel, Some(tag), about.space, true);
        self.entry(member).state = State::Member(id);
        self.entry(id).members.push(member);
        let offer = Offer { qpn: Qpn::MULTICAST, qkey: DATAGRAM_QKEY, ..Offer::default() };
        self.raise(member, EventKind::Joined(path), Some(offer));
        Ok(member)
    }
}
