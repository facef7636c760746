//! Finding the way to a peer, or to a multicast group.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::bindings::wildcard;
use super::{
    AddressQuery, CmError, CmState, DATAGRAM_QKEY, Entry, EventKind, Id, Locality, Manager, Offer,
    Place, Reach, Route,
};
use crate::port::{LinkLayer, MULTICAST_LIDS};
use crate::qp::AddressVector;
use crate::types::{Gid, Qpn};

/// Linux takes a RoCE packet to live for 4.096 µs times 2 to this power.
const PACKET_LIFETIME: u8 = 16;
/// How often to look whether a neighbour has answered: soon at first, and then at leisure.
const FIRST_LOOK: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

impl Manager {
    /// The way from a port to an IP address, if their kinds allow one. Its hop limit is the default.
    pub(super) fn route(&self, place: Place, address: Gid) -> Option<Route> {
        let (port, far) = (self.port(place), self.place_of(address.ip()).map(|far| self.port(far)));
        let reaches = match far {
            Some(far) => far.link_layer == port.link_layer && port.address.reaches(address, true),
            None => port.link_layer == LinkLayer::Ethernet && port.address.reaches(address, false),
        };
        let reaches = reaches && port.interface().has_address;
        let path = self.devices[place.device].path_to(place.port, address).filter(|_| reaches)?;
        // Only InfiniBand has a subnet administrator, which knows both ends.
        let far = far.filter(|far| far.link_layer == LinkLayer::InfiniBand);
        let mtu = far.unwrap_or(port).active_mtu.min(port.active_mtu);
        let (pkey, packet_lifetime) = (port.pkeys[0], PACKET_LIFETIME);
        Some(Route { address, path, mtu, pkey, pkey_index: 0, packet_lifetime })
    }

    pub(super) fn reach(&self, place: Place, address: Gid) -> Reach {
        match self.place_of(address.ip()) {
            Some(_) => Reach::HopLimit(self.machine.local_hop_limit(place)),
            None => self.machine.reach(place, address.ip()),
        }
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

    pub(super) fn resolve_address(&mut self, id: Id, query: AddressQuery) -> Result<(), CmError> {
        let AddressQuery { source, destination, timeout, privileged } = query;
        let state = self.entry_in(id, &[CmState::Idle, CmState::Bound])?.about.state;
        // Linux keeps this even if the call fails.
        self.entry(id).about.peer = Some(destination);
        if state == CmState::Idle {
            self.bind(id, source.unwrap_or(wildcard(destination.ip())), privileged)?;
        }
        let (now, scale, about) = (self.now, self.timeout_scale, &mut self.entry(id).about);
        if about.local.is_some_and(|local| local.is_ipv4() != destination.is_ipv4()) {
            return Err(CmError::WrongAddress);
        }
        self.entry(id).query_deadline = now + timeout.saturating_mul(scale);
        self.look_up(id, destination, FIRST_LOOK)
    }

    /// Looks again for the neighbour of an identifier whose timer has expired.
    pub(super) fn repeat_look_up(&mut self, id: Id, last_pause: Duration) {
        self.enter(id, CmState::Bound);
        let Some(peer) = self.entry(id).about.peer else { return };
        if let Err(error) = self.look_up(id, peer, LONGEST_PAUSE.min(last_pause * 2)) {
            self.raise(id, EventKind::AddressError(error), None);
        }
    }

    /// Raises the event that ends the resolution, or sets a timer to try again after `pause`.
    fn look_up(&mut self, id: Id, peer: SocketAddr, pause: Duration) -> Result<(), CmError> {
        let (Entry { about, query_deadline, .. }, ip) = (&self.entries[&id], peer.ip());
        let (bound, space, deadline) = (about.place, about.space, *query_deadline);
        let (first, no_route) = (self.places().next(), CmError::NoRoute(ip));
        let own = if ip.is_unspecified() { Err(Locality::NoDevice) } else { self.locate(ip) };
        let found = match own {
            _ if ip != ip.to_canonical() => return Err(no_route),
            _ if first.is_none() || self.is_unplugged(ip) => Err(CmError::Unplugged(ip)),
            // Linux resolves these to a device, and fails only when it is asked for a route.
            Err(Locality::NoDevice) if ip.is_loopback() || ip.is_unspecified() => {
                Ok((bound.or(first).ok_or(no_route)?, None))
            }
            Err(Locality::NoDevice) => Err(CmError::NoDevice(ip)),
            _ if ip.is_multicast() => Ok((bound.or(first).ok_or(no_route)?, None)),
            _ => {
                let address = own.map_or(ip.into(), |own| self.port(own).address);
                let place = bound.or(own.ok()).or_else(|| self.nearest(address)).ok_or(no_route)?;
                let mut route = self.route(place, address).ok_or(no_route)?;
                match self.reach(place, address) {
                    Reach::HopLimit(limit) => {
                        route.path.hop_limit = limit;
                        self.check_space(space, place).map(|()| (place, Some(route)))
                    }
                    Reach::NoRoute => return Err(no_route),
                    Reach::NoNeighbour if self.now >= deadline => Err(CmError::NoNeighbour(ip)),
                    Reach::NoNeighbour => {
                        self.enter(id, CmState::AddressQuery);
                        self.wake_after(id, pause.min(deadline - self.now));
                        return Ok(());
                    }
                }
            }
        };
        let kind = match found {
            Ok((place, route)) => {
                let source = match ip {
                    _ if own.is_ok() || ip.is_loopback() => ip,
                    IpAddr::V4(_) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
                    IpAddr::V6(_) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
                    IpAddr::V4(_) => self.port(place).address.ip(),
                    IpAddr::V6(_) => Ipv6Addr::from(self.port(place).address.0).into(),
                };
                let about = &mut self.entry(id).about;
                if let Some(local) =
                    about.local.as_mut().filter(|local| local.ip().is_unspecified())
                {
                    local.set_ip(source);
                }
                (about.state, about.place, about.route) =
                    (CmState::AddressResolved, Some(place), route);
                EventKind::AddressResolved
            }
            Err(error) => EventKind::AddressError(error),
        };
        self.raise(id, kind, None);
        Ok(())
    }

    pub(super) fn resolve_route(&mut self, id: Id, timeout: Duration) -> Result<(), CmError> {
        let Entry { about, options, .. } = self.entry_in(id, &[CmState::AddressResolved])?;
        let (Some(local), Some(peer), false) = (about.local, about.peer, timeout.is_zero()) else {
            return Err(CmError::ZeroTimeout);
        };
        let route = about.route.as_mut().ok_or(match peer.ip() {
            group if group.is_multicast() => CmError::WrongAddress,
            other => CmError::NoDevice(other),
        })?;
        route.path.traffic_class = options.traffic_class;
        route.path.flow_label = (u32::from(local.port()) * 31 + u32::from(peer.port())) & 0xf_ffff;
        if let Some(timeout @ 1..) = about.ack_timeout {
            route.packet_lifetime = timeout.min(32) - 1;
        }
        about.state = CmState::RouteResolved;
        self.raise(id, EventKind::RouteResolved, None);
        Ok(())
    }

    /// Only gives the group's path: the program attaches its QP.
    pub(super) fn join(&mut self, id: Id, group: IpAddr, tag: u64) -> Result<Id, CmError> {
        let Entry { about, channel, .. } =
            *self.entry_in(id, &[CmState::Bound, CmState::AddressResolved])?;
        let place = about.place.filter(|_| about.datagram).ok_or(CmError::CannotJoin)?;
        if let (None, Some(peer)) =
            (about.route, about.peer.filter(|peer| !peer.ip().is_multicast()))
            && about.state == CmState::AddressResolved
        {
            return Err(CmError::NoDevice(peer.ip()));
        }
        let dgid =
            Some(Gid::from(group)).filter(|gid| gid.is_multicast()).ok_or(CmError::WrongAddress)?;
        let port = self.port(place);
        let dlid = match port.link_layer {
            LinkLayer::InfiniBand => MULTICAST_LIDS,
            _ if group.is_ipv6() => return Err(CmError::Ipv6Group),
            _ => 0,
        };
        let path = AddressVector {
            port: place.port,
            sgid_index: port.best_gid().0,
            dlid,
            ..AddressVector::new(dgid)
        };
        let member = self.create(channel, Some(tag), about.space, true);
        let entry = self.entry(member);
        (entry.about.state, entry.owner) = (CmState::Member, Some(id));
        self.entry(id).members.push(member);
        let offer = Offer { qpn: Qpn::MULTICAST, qkey: DATAGRAM_QKEY, ..Offer::default() };
        self.raise(member, EventKind::Joined(path), Some(offer));
        Ok(member)
    }
}
