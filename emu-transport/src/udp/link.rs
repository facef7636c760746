//! A pipeline's sockets, as its [`Link`].

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use emu_core::counter::Counter;
use emu_core::diagnosis::NetStats;
use emu_core::reason::Dropped;
use emu_core::types::{Gid, Time};
use emu_core::wire::{Packet, UDP_PORT};

use super::deferred_ack::{ACK_LEN, Watchdog};
use super::flow::{Meter, Throttle, cost};
use super::inbox::{Inbox, relay};
use super::kernel_features;
use super::line::Line;
use super::net_stats;
use super::other_hosts::OtherHosts;
use super::outbox::{Outbox, Route};
use super::poller::Poller;
use super::sys::{self, Envelope};
use crate::link::{Arrival, Bottleneck, Fate, Link, Receipt, Refused, Target};
use crate::local_fd::LocalFd;
use crate::range_of;
use crate::scheduling::{ProcFs, Scheduler};
use crate::shared_memory::SocketId;
use crate::view::Netdev;
use emu_core::wire::icrc::{Flow, Sealer};

const SOON: Duration = Duration::from_micros(400);
/// Stands for our own socket's send buffer.
const SEND_BUFFER: Bottleneck = Bottleneck(u32::MAX);
/// Less the number of a port, stands for its line.
const LINES: u32 = u32::MAX - 8;

struct Port {
    socket: LocalFd,
    address: SocketAddr,
    interface: u32,
    /// The cost of a full packet.
    full_packet: u64,
    inbox: Inbox,
    meter: Meter,
    line: Line,
    /// The last read left the socket empty.
    emptied: bool,
}

pub(super) struct UdpLink {
    ports: Vec<Port>,
    outbox: Outbox,
    throttle: Throttle,
    poller: Arc<Poller>,
    /// When the poller's timer is set to fire.
    wake_at: Time,
    /// Present if the host is another process, and so can send a held ACK for this one.
    watchdog: Option<Watchdog>,
    held: Option<(Route, [u8; ACK_LEN])>,
    other_hosts: OtherHosts,
    /// For each peer: the kernel's counts that were read last, and when.
    net_stats: HashMap<Gid, (Time, NetStats)>,
}

impl UdpLink {
    pub fn new(
        ports: &[Netdev],
        sockets: Vec<LocalFd>,
        throttle: Throttle,
        poller: Arc<Poller>,
        watchdog: Option<Watchdog>,
    ) -> io::Result<Self> {
        let ports = (1..).zip(ports).zip(sockets).map(|((number, info), socket)| {
            poller.watch(&socket)?;
            throttle.socket_states.on(number).set_address(info.address.into());
            Ok(Port {
                address: rustix::net::getsockname(&socket)?.try_into()?,
                socket,
                interface: info.interface,
                full_packet: cost(info.mtu.bytes() as usize + 32),
                inbox: Inbox::new(number, info.address),
                meter: Meter::default(),
                line: Line::new(),
                emptied: false,
            })
        });
        let ports: Vec<_> = ports.collect::<io::Result<_>>()?;
        let segmenting = kernel_features::can_segment(ports[0].address);
        // No packet has port 0, so the first one gets a route of its own.
        let outbox = Outbox::new(ports[0].route(&Target::default(), None), segmenting);
        Ok(Self {
            ports,
            outbox,
            throttle,
            poller,
            wake_at: Time(0),
            watchdog,
            held: None,
            other_hosts: OtherHosts::default(),
            net_stats: HashMap::new(),
        })
    }

    fn port(&self, number: u8) -> &Port {
        &self.ports[usize::from(number) - 1]
    }

    fn route(&self, target: &Target) -> Option<Route> {
        let (port, local_port) = (self.port(target.port), self.throttle.local_port(target.gid));
        Gid::from(port.address.ip())
            .reaches(target.gid, local_port.is_some())
            .then(|| port.route(target, local_port))
    }

    /// Counts packets like the last one in the outbox against their port's rate.
    fn occupy_line(&mut self, packets: usize) {
        let (port, socket_states) =
            (usize::from(self.outbox.route().target.port) - 1, &self.throttle.socket_states);
        let busy_until = &socket_states.shared_memory.host_state().ports
            [socket_states.first_port + port]
            .busy_until;
        self.ports[port].line.take(packets * self.outbox.last_length(), busy_until, super::now);
    }

    fn send_outbox(&mut self) -> bool {
        if self.outbox.is_empty() {
            return true;
        }
        let port = self.outbox.route().target.port;
        let Some(result) = self.outbox.send(&self.ports[usize::from(port) - 1].socket) else {
            return false;
        };
        self.throttle.settle(result.is_ok());
        if let Err(lost) = result {
            self.throttle
                .socket_states
                .on(port)
                .add(Counter::TransmitDiscards, lost.packets as u64);
        }
        true
    }
}

impl Port {
    fn route(&self, target: &Target, local_port: Option<usize>) -> Route {
        let (destination, Target { traffic_class, hop_limit, .. }) = (target.gid.ip(), *target);
        let peer = sys::socket_address(destination, UDP_PORT, self.interface);
        let envelope = Envelope { peer, traffic_class, hop_limit, segment: 0 };
        Route {
            target: *target,
            envelope,
            sealer: Sealer::new(&Flow { source: self.address, destination }),
            local_port,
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

impl Link for UdpLink {
    fn now(&self) -> Time {
        super::now()
    }

    fn start(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Refused> {
        self.throttle.abandon();
        if !urgent && !self.ports[usize::from(target.port) - 1].line.is_clear(super::now) {
            return Err(Refused::Full(Bottleneck(LINES - u32::from(target.port))));
        }
        let same_route = *target == self.outbox.route().target;
        let joins = same_route && self.outbox.has_room(length);
        if !joins && !self.flush() {
            return Err(Refused::Full(SEND_BUFFER));
        }
        if !same_route {
            let route = self.route(target).ok_or(Refused::Lost(Dropped::Unroutable(target.gid)))?;
            self.outbox.set_route(route);
        }
        if let Some(port) = self.outbox.route().local_port {
            self.throttle.charge(SocketId::new(port, target.range), cost(length), urgent)?;
        }
        Ok(self.outbox.start(length))
    }

    fn commit(&mut self) -> Option<Receipt> {
        self.outbox.commit();
        self.occupy_line(1);
        self.throttle.commit(0)
    }

    fn repeat(&mut self, most: u32, fill: &mut dyn FnMut(&mut [u8]) -> bool) -> Option<Receipt> {
        let (length, room) = self.outbox.room_for_more();
        let planned = Some(u64::from(most.min(room))).filter(|&count| count > 0)?;
        let mut left = planned;
        let Route { target, local_port, .. } = self.outbox.route();
        if let Some(port) = *local_port {
            self.throttle
                .charge(SocketId::new(port, target.range), left * cost(length), false)
                .ok()?;
        }
        while left > 0 && fill(self.outbox.start(length)) {
            self.outbox.commit();
            left -= 1;
        }
        self.occupy_line((planned - left) as usize);
        self.throttle.commit(left * cost(length))
    }

    fn flush(&mut self) -> bool {
        self.throttle.abandon();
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
            let sent = self.send_outbox();
            self.throttle.socket_states.on(route.target.port).deferred_ack.cancel();
            return sent;
        }
        self.send_outbox()
    }

    fn last_packet(&mut self) -> &mut [u8] {
        self.outbox.last_packet()
    }

    fn hold_ack(&mut self) -> bool {
        self.throttle.abandon();
        let route = *self.outbox.route();
        let Some(ack) = (self.watchdog.is_some() && self.held.is_none())
            .then(|| self.outbox.take_only())
            .flatten()
        else {
            return false;
        };
        self.throttle
            .socket_states
            .on(route.target.port)
            .deferred_ack
            .write(route.target.gid, &ack);
        self.watchdog.iter_mut().for_each(Watchdog::feed);
        self.throttle.settle(true);
        self.held = Some((route, ack));
        true
    }

    fn fetch(&mut self) -> bool {
        self.ports.iter_mut().fold(false, |more, port| {
            port.emptied = !port.inbox.fill(&port.socket);
            port.meter.read(port.inbox.datagrams(), |address| {
                self.throttle.local_port(address).is_some()
            });
            port.skip_to_ours(self.throttle.socket_states.range);
            more || !port.emptied
        })
    }

    fn peek(&self) -> Option<Arrival<'_>> {
        self.ports.iter().find_map(|port| port.inbox.peek())
    }

    fn consume(&mut self, followers: usize) {
        let Some(port) = self.ports.iter_mut().find(|port| port.inbox.datagram().is_some()) else {
            return;
        };

        port.inbox.advance(followers);
        port.skip_to_ours(self.throttle.socket_states.range);
    }

    fn acknowledge(&mut self, owing: bool) {
        if let Some((gid, range, probe)) = self.throttle.probe()
            && let Some(port) =
                self.ports.iter().find(|port| port.address.is_ipv4() == gid.ip().is_ipv4())
        {
            let peer = sys::socket_address(gid.ip(), UDP_PORT, port.interface);
            let _ =
                sys::send(&port.socket, &Envelope::to(peer), &[IoSlice::new(&probe.encode(range))]);
        }
        for (number, port) in (1..).zip(&mut self.ports) {
            let socket_state = self.throttle.socket_states.on(number);
            if socket_state.owing.load(Relaxed) != owing {
                socket_state.owing.store(owing, Release);
            }
            if port.inbox.datagram().is_some() {
                continue;
            }
            port.meter.pay(socket_state, false);
            if std::mem::take(&mut port.emptied) {
                port.meter.emptied(socket_state, self.throttle.buffer, || sys::drops(&port.socket));
            }
        }
    }

    /// Another host's buffer is unknown, so we take it to be like ours, and use half.
    fn window(&self, port: u8, gid: Gid) -> Option<u32> {
        let packets = || self.throttle.buffer.min(4 << 20) / 2 / self.port(port).full_packet;
        self.throttle.local_port(gid).is_none().then(|| packets().max(2) as u32)
    }

    fn fate(&mut self, receipt: Receipt) -> Fate {
        self.throttle.fate(receipt)
    }

    fn stopped_peer(&mut self, gid: Gid, range: u32) -> Option<u32> {
        let pid = match self.throttle.local_port(gid) {
            Some(port) => self
                .throttle
                .socket_states
                .shared_memory
                .get(SocketId::new(port, range))?
                .reader
                .load(Acquire),
            None => self.other_hosts.reader(gid, range)?,
        };
        ProcFs.is_stopped(pid).then_some(pid)
    }

    fn net_stats(&mut self, port: u8, gid: Gid, max_age: Duration) -> NetStats {
        let (own, now) = (self.port(port).address.ip().into(), super::now());
        let last = self.net_stats.entry(gid).or_default();
        if now - last.0 >= max_age {
            *last = (now, net_stats::read(own, gid));
        }
        last.1
    }

    fn wake_at(&mut self, now: Time, deadline: Option<Time>) {
        let lines =
            self.ports.iter().filter_map(|port| port.line.clear_at).filter(|&time| time > now);
        let deadline = deadline.map(|deadline| lines.fold(deadline, Time::min));
        // Setting the timer for every ACK would cost more than waking too early, but setting it
        // just before it fires for nothing costs less.
        let due = |&deadline: &Time| {
            deadline < self.wake_at
                || self.wake_at <= now
                || self.wake_at < now + SOON && deadline > self.wake_at + SOON
        };
        if let Some(deadline) = deadline.filter(due) {
            self.wake_at = deadline;
            self.poller.set(deadline);
        }
    }

    fn set_rate(&mut self, port: u8, rate: u64) {
        self.ports[usize::from(port) - 1].line.rate = rate;
    }

    fn has_thread(&self) -> bool {
        true
    }

    fn watch(&mut self, watched: bool) {
        for port in &self.ports {
            // These fail only if the program has closed our descriptors.
            let _ = if watched {
                self.poller.watch(&port.socket)
            } else {
                self.poller.unwatch(&port.socket)
            };
        }
    }
}

impl Drop for UdpLink {
    fn drop(&mut self) {
        // The host holds the same sockets, so closing ours would leave them watched.
        self.watch(false);
        self.flush();
    }
}
