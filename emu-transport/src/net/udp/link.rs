//! A pipeline's sockets, as its link.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use emu_core::counter::Counter;
use emu_core::fault::corrupt;
use emu_core::qp::excuses::Fate;
use emu_core::reason::Dropped;
use emu_core::types::Gid;
use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{Packet, UDP_PORT};
use zerocopy::IntoBytes;

use super::flow_control::{CreditReceiver, CreditSender, Payee, cost};
use super::inbox::{Inbox, relay};
use super::outbox::{Outbox, Route};
use super::sys::{self, Envelope};
use crate::device::link::{
    Arrival, Bottleneck, CreditMark, Fill, Receive, Refused, Target, Transmit,
};
use crate::net::progress_thread::Poller;
use crate::os::fd_guard::LocalFd;
use crate::shared::SocketState;
use crate::shared::deferred_ack::ACK_LEN;
use crate::shared::ranges::range_of;
use crate::shared::view::Netdev;

struct Port {
    socket: LocalFd,
    address: SocketAddr,
    interface: u32,
    /// The cost of a full packet.
    full_packet: u64,
    inbox: Inbox,
    credits: CreditReceiver,
    /// The last read left the socket empty.
    emptied: bool,
    /// It has been read since it was last credited.
    has_read: bool,
}

pub(crate) struct UdpLink {
    ports: Vec<Port>,
    outbox: Outbox,
    credits: CreditSender,
    poller: Arc<Poller>,
    held: Option<(Route, [u8; ACK_LEN])>,
    /// The outbox's route may charge a node that is out of reach, or not charge one that is back.
    is_route_stale: bool,
}

impl UdpLink {
    pub fn new(
        ports: &[Netdev],
        sockets: Vec<LocalFd>,
        credits: CreditSender,
        poller: Arc<Poller>,
        segmenting: bool,
    ) -> io::Result<Self> {
        let ports = (1..).zip(ports).zip(sockets).map(|((number, info), socket)| {
            poller.watch_socket(&socket)?;
            Ok(Port {
                address: rustix::net::getsockname(&socket)?.try_into()?,
                socket,
                interface: info.interface,
                full_packet: cost(info.state.mtu.bytes() as usize + 32),
                inbox: Inbox::new(number, info.address),
                credits: CreditReceiver::default(),
                emptied: false,
                has_read: false,
            })
        });
        let ports: Vec<_> = ports.collect::<io::Result<_>>()?;
        // No packet has port 0, so the first one gets a route of its own.
        let outbox = Outbox::new(ports[0].route(&Target::default(), None), segmenting);
        Ok(Self { ports, outbox, credits, poller, held: None, is_route_stale: false })
    }

    fn port(&self, number: u8) -> &Port {
        &self.ports[usize::from(number) - 1]
    }

    pub fn port_count(&self) -> u8 {
        self.ports.len() as u8
    }

    /// Whether an address is one of our own host's.
    pub fn is_local(&self, gid: Gid) -> bool {
        self.credits.is_local(gid)
    }

    /// Whether it has nothing to send.
    pub fn is_idle(&self) -> bool {
        self.outbox.is_empty() && self.held.is_none()
    }

    pub fn has_fetched_from_other_hosts(&self) -> bool {
        let mut datagrams = self.ports.iter().flat_map(|port| port.inbox.datagrams());
        datagrams.any(|datagram| !self.is_local(datagram.origin.ip.source))
    }

    /// If all that is queued is one ACK, keeps it for the next flush, and returns it with its target.
    pub fn take_ack(&mut self) -> Option<(Target, [u8; ACK_LEN])> {
        self.credits.abandon();
        let (route, ack) =
            (*self.outbox.route(), self.held.is_none().then(|| self.outbox.take_only())??);
        self.credits.settle(true);
        self.held = Some((route, ack));
        Some((route.target, ack))
    }

    fn route(&mut self, target: &Target) -> Option<Route> {
        let own = Gid::from(self.port(target.port).address.ip());
        own.reaches(target.gid, self.is_local(target.gid)).then(|| {
            let payee = self.credits.find(target.gid, target.range, false);
            self.port(target.port).route(target, payee)
        })
    }

    fn send_outbox(&mut self) -> bool {
        let port = self.outbox.route().target.port;
        let Some(result) = self.outbox.send(&self.ports[usize::from(port) - 1].socket) else {
            return false;
        };
        self.credits.settle(result.is_ok());
        if let Err(lost) = result {
            self.credits
                .socket_states()
                .on(port)
                .add(Counter::TransmitDiscards, lost.packets as u64);
        }
        true
    }
}

impl Port {
    fn route(&self, target: &Target, payee: Option<Payee>) -> Route {
        let (destination, Target { traffic_class, hop_limit, .. }) = (target.gid.ip(), *target);
        let peer = sys::socket_address(destination, UDP_PORT, self.interface);
        let envelope = Envelope { peer, traffic_class, hop_limit, segment: 0 };
        Route {
            target: *target,
            envelope,
            sealer: Sealer::new(&Flow { source: self.address, destination }),
            payee,
        }
    }

    /// Passes over probes, and relays packets that an interface merged with ours, but that belong
    /// to another range.
    fn skip_to_ours(&mut self, range: u32) {
        while let Some((arrival, datagram)) = self.inbox.peek().zip(self.inbox.datagram()) {
            let stray = arrival.id > 0
                && Packet::dest_qp(arrival.bytes).is_some_and(|qpn| range_of(qpn) != range);
            let group = || sys::socket_address(self.address.ip(), UDP_PORT, self.interface);
            if datagram.probe.is_none()
                && !(stray && relay(&self.socket, &arrival, group()).is_ok())
            {
                return;
            }
            self.inbox.advance(0);
        }
    }
}

impl Transmit for UdpLink {
    fn start(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Refused> {
        self.credits.abandon();
        if self.credits.cluster_has_changed() {
            self.is_route_stale = true;
        }
        let same_route = *target == self.outbox.route().target && !self.is_route_stale;
        let joins = same_route && self.outbox.has_room(length);
        if !joins && !self.flush() {
            return Err(Refused::Full(Bottleneck::SendBuffer));
        }
        if !same_route {
            let route = self.route(target).ok_or(Refused::Lost(Dropped::Unroutable(target.gid)))?;
            self.outbox.set_route(route);
            self.is_route_stale = false;
        }
        if let Some(payee) = self.outbox.route().payee {
            self.credits.charge(payee, cost(length), urgent)?;
        }
        Ok(self.outbox.start(length))
    }

    fn started(&mut self) -> &mut [u8] {
        self.outbox.started()
    }

    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        self.outbox.commit();
        if let Some(random) = damage {
            corrupt(self.outbox.last_packet(), random);
        }
        self.credits.commit(0)
    }

    fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        let (length, room) = self.outbox.room_for_more();
        let mut left = Some(u64::from(most.min(room))).filter(|&count| count > 0)?;
        if let Some(payee) = self.outbox.route().payee {
            self.credits.charge(payee, left * cost(length), false).ok()?;
        }
        while left > 0 && fill(self.outbox.start(length)) {
            self.outbox.commit();
            left -= 1;
        }
        self.credits.commit(left * cost(length))
    }

    #[inline]
    fn flush(&mut self) -> bool {
        self.credits.abandon();
        if let Some((route, ack)) = self.held.take() {
            let rides = route.target == self.outbox.route().target && self.outbox.has_room(ACK_LEN);
            if rides {
                self.outbox.start(ACK_LEN).copy_from_slice(&ack);
                self.outbox.commit();
            } else {
                // It goes first: a peer expects a send to complete before the reply to it.
                let _ = sys::send(
                    &self.port(route.target.port).socket,
                    &route.envelope,
                    &[IoSlice::new(&ack)],
                );
            }
        }
        self.outbox.is_empty() || self.send_outbox()
    }

    fn connect(&mut self, gid: Gid) {
        let before = self.outbox.route().payee;
        let (target, _) = (self.outbox.route().target, self.credits.find(gid, 0, true));
        // The host at the last route's address may be a new one.
        if target.gid == gid
            && self.credits.find(gid, target.range, false) != before
            && self.flush()
        {
            self.outbox.set_route(self.ports[0].route(&Target::default(), None));
        }
    }

    fn other_hosts_socket(&self, target: &Target) -> Option<&SocketState> {
        self.credits.other_hosts_socket(target.gid, target.range)
    }

    /// The buffer of a peer that shares no credits is unknown, so we take it to be like ours, and use half.
    #[inline]
    fn window(&self, port: u8, gid: Gid) -> Option<u32> {
        let buffer = || self.credits.own_terms().buffer.load(Relaxed).min(4 << 20);
        let packets = || buffer() / 2 / self.port(port).full_packet;
        (!self.credits.charges(gid)).then(|| packets().max(2) as u32)
    }

    fn fate(&mut self, credit_mark: CreditMark) -> Fate {
        self.credits.fate(credit_mark)
    }
}

impl Receive for UdpLink {
    fn fetch(&mut self) -> bool {
        self.ports.iter_mut().fold(false, |more, port| {
            port.emptied = !port.inbox.fill(&port.socket);
            port.credits.read(port.inbox.datagrams(), self.credits.own_terms());
            port.has_read = true;
            port.skip_to_ours(self.credits.socket_states().range);
            more || !port.emptied
        })
    }

    #[inline]
    fn peek(&self) -> Option<Arrival<'_>> {
        self.ports.iter().find_map(|port| port.inbox.peek())
    }

    fn consume(&mut self, followers: usize) {
        let Some(port) = self.ports.iter_mut().find(|port| port.inbox.datagram().is_some()) else {
            return;
        };

        port.inbox.advance(followers);
        port.skip_to_ours(self.credits.socket_states().range);
    }

    #[inline]
    fn credit(&mut self, _: bool) -> bool {
        if let Some((gid, probe)) = self.credits.probe()
            && let Some(port) =
                self.ports.iter().find(|port| port.address.is_ipv4() == gid.ip().is_ipv4())
        {
            let peer = sys::socket_address(gid.ip(), UDP_PORT, port.interface);
            let _ = sys::send(&port.socket, &Envelope::to(peer), &[IoSlice::new(probe.as_bytes())]);
        }
        let mut has_overflowed = false;
        for (number, port) in (1..).zip(&mut self.ports) {
            if port.has_read && port.inbox.datagram().is_none() {
                let socket_state = self.credits.socket_states().on(number);
                let socket = (self.credits.own_terms().buffer.load(Relaxed), port.emptied);
                port.credits.return_credits(socket_state, false);
                has_overflowed |=
                    port.credits.count_overflows(socket_state, socket, || sys::drops(&port.socket));
                port.has_read = false;
            }
        }
        has_overflowed
    }

    fn set_interrupts(&mut self, enabled: bool) {
        for port in &self.ports {
            // These fail only if the program has closed our descriptors.
            let _ = if enabled {
                self.poller.watch_socket(&port.socket)
            } else {
                self.poller.unwatch(&port.socket)
            };
        }
    }
}

impl Drop for UdpLink {
    fn drop(&mut self) {
        // The host holds the same sockets, so closing ours would leave them watched.
        self.set_interrupts(false);
        self.flush();
    }
}
