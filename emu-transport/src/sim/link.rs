//! A simulated pipeline's link, and what stands in for its thread.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use emu_core::reason::Dropped;
use emu_core::types::{Gid, Time};
use emu_core::wire::UDP_PORT;
use emu_core::wire::icrc::{Flow, Sealer};

use super::{Delivery, Network, Station};
use crate::host_client::Driver;
use crate::link::{Arrival, Bottleneck, DEFAULT_HOP_LIMIT, Link, Origin, Receipt, Refused, Target};
use crate::pipeline::Pipeline;
use crate::scheduling::Scheduler;

/// A port takes packets until it has this much to send.
const MAX_PORT_BACKLOG: Duration = Duration::from_micros(50);

pub(super) struct SimLink {
    network: Arc<Network>,
    node: usize,
    /// By port.
    addresses: Vec<IpAddr>,
    rates: Vec<u64>,
    /// That of the port that sent last.
    rate: u64,
    started: Option<Delivery>,
    /// The packet that was committed last. It waits here because a fault may yet damage it.
    committed: Option<Delivery>,
    /// When a port that refused a packet in this turn will have room.
    room_at: Option<Time>,
    inbox: VecDeque<(Origin, Vec<u8>)>,
}

impl SimLink {
    pub fn new(network: Arc<Network>, node: usize, addresses: Vec<IpAddr>) -> Self {
        let (rates, (rate, started, committed, room_at, inbox)) =
            (vec![0; addresses.len()], Default::default());
        Self { network, node, addresses, rates, rate, started, committed, room_at, inbox }
    }
}

impl Link for SimLink {
    fn now(&self) -> Time {
        self.network.now()
    }

    fn start(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Refused> {
        self.flush();
        self.rate = self.rates[usize::from(target.port) - 1];
        let (source, destination) = (self.addresses[usize::from(target.port) - 1], target.gid.ip());
        if source.is_ipv4() != destination.is_ipv4() || destination.is_unspecified() {
            return Err(Refused::Lost(Dropped::Unroutable(target.gid)));
        }
        let state = self.network.state.lock();
        let busy_until =
            state.stations.get(&source).map_or(state.now, |(_, busy_until)| *busy_until);
        if !urgent && busy_until - state.now > MAX_PORT_BACKLOG {
            let room_at = state.now + (busy_until - state.now - MAX_PORT_BACKLOG / 2);
            self.room_at = Some(self.room_at.map_or(room_at, |other| other.min(room_at)));
            return Err(Refused::Full(Bottleneck(target.port.into())));
        }
        Ok(&mut self
            .started
            .insert(Delivery {
                time: state.now,
                flow: Flow { source: SocketAddr::new(source, UDP_PORT), destination },
                traffic_class: target.traffic_class,
                hop_limit: if target.hop_limit == 0 { DEFAULT_HOP_LIMIT } else { target.hop_limit },
                bytes: vec![0; length],
            })
            .bytes)
    }

    fn commit(&mut self) -> Option<Receipt> {
        self.committed = self.started.take();
        let packet = self.committed.as_mut()?;
        Sealer::new(&packet.flow).seal(0, &mut packet.bytes);
        None
    }

    /// The same shortcut as on UDP, so that the simulator tests it.
    fn repeat(&mut self, most: u32, fill: &mut dyn FnMut(&mut [u8]) -> bool) -> Option<Receipt> {
        for _ in 0..most.min(8) {
            let mut next = self.committed.clone()?;
            if !fill(&mut next.bytes) {
                break;
            }
            self.flush();
            self.started = Some(next);
            self.commit();
        }
        None
    }

    fn last_packet(&mut self) -> &mut [u8] {
        self.committed.as_mut().map(|packet| &mut packet.bytes[..]).unwrap_or_default()
    }

    fn flush(&mut self) -> bool {
        self.committed.take().into_iter().for_each(|packet| self.network.send(packet, self.rate));
        true
    }

    fn set_rate(&mut self, port: u8, rate: u64) {
        self.rates[usize::from(port) - 1] = rate;
    }

    fn fetch(&mut self) -> bool {
        self.inbox.append(&mut self.network.state.lock().nodes[self.node].inbox);
        false
    }

    fn peek(&self) -> Option<Arrival<'_>> {
        self.inbox.front().map(|(origin, bytes)| Arrival::new(origin, 0, bytes))
    }

    fn consume(&mut self, _: usize) {
        self.inbox.pop_front();
    }

    fn scheduler(&self) -> Arc<dyn Scheduler> {
        self.network.scheduler().clone()
    }

    /// Every simulated program is this process.
    fn stopped_peer(&mut self, _: Gid, _: u32) -> Option<u32> {
        Some(std::process::id()).filter(|&pid| self.network.scheduler().is_stopped(pid))
    }

    fn wake_at(&mut self, _: Time, deadline: Option<Time>) {
        self.network
            .state
            .lock()
            .wake(self.node, deadline.into_iter().chain(self.room_at.take()).min());
    }
}

impl Drop for SimLink {
    fn drop(&mut self) {
        self.flush();
        let mut state = self.network.state.lock();
        state.wake(self.node, None);
        for address in &self.addresses {
            if let Some((Station::Port { ranges, .. }, _)) = state.stations.get_mut(address) {
                ranges.retain(|_, node| *node != self.node);
            }
        }
    }
}

pub(super) struct SimDriver {
    pub network: Arc<Network>,
    pub node: usize,
}

impl Driver for SimDriver {
    fn start(self: Arc<Self>, pipeline: Arc<Pipeline>) -> io::Result<()> {
        self.network.state.lock().nodes[self.node].pipeline = Some(pipeline);
        Ok(())
    }

    fn wake(&self) -> bool {
        self.network.state.lock().wake(self.node, Some(Time(0)));
        true
    }

    fn stop(&self) {
        let node = std::mem::take(&mut self.network.state.lock().nodes[self.node].pipeline);
        drop(node);
    }
}
