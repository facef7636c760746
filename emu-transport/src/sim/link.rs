//! A simulated pipeline's link, and what stands in for its progress thread.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use emu_core::fault::corrupt;
use emu_core::reason::Dropped;
use emu_core::types::{Gid, Time};
use emu_core::wire::UDP_PORT;
use emu_core::wire::icrc::{Flow, Sealer};

use super::{Delivery, Network, Station};
use crate::device::link::{
    Arrival, Bottleneck, CreditMark, DEFAULT_HOP_LIMIT, Fill, Hold, Origin, Receive, Refused,
    Target, Transmit,
};
use crate::device::pipeline::Pipeline;
use crate::device::runtime::ProgressThread;
use crate::shared::deferred_ack::ACK_LEN;
use crate::shared::view::{DeviceInfo, Snapshot};

/// A port takes packets until it has this much to send.
const MAX_PORT_BACKLOG: Duration = Duration::from_micros(50);
/// The most packets in one run of [`Transmit::repeat`].
const MAX_RUN: u32 = 8;

/// A packet, and the rate of the port that it leaves from.
type Outgoing = (Delivery, u64);

pub(super) struct SimLink {
    network: Arc<Network>,
    node: usize,
    /// The host's number for the device's port 1.
    first_port: usize,
    /// By port.
    addresses: Vec<IpAddr>,
    rates: Vec<u64>,
    started: Option<Outgoing>,
    /// The packet that was committed last, until the next is started or the link is flushed.
    committed: Option<Outgoing>,
    held_ack: Option<Outgoing>,
    /// When a port that has refused a packet will have room.
    room_at: Option<Time>,
    inbox: VecDeque<(Origin, Vec<u8>)>,
}

impl SimLink {
    pub fn new(network: Arc<Network>, node: usize, device: &DeviceInfo) -> Self {
        Self {
            network,
            node,
            first_port: device.first_port,
            addresses: device.ports.iter().map(|port| port.address).collect(),
            rates: vec![0; device.ports.len()],
            started: None,
            committed: None,
            held_ack: None,
            room_at: None,
            inbox: VecDeque::new(),
        }
    }

    fn send_committed(&mut self) {
        if let Some((packet, rate)) = self.committed.take() {
            self.network.send(packet, rate);
        }
    }
}

impl Transmit for SimLink {
    fn start(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Refused> {
        self.send_committed();
        let port = usize::from(target.port) - 1;
        let (source, destination) = (self.addresses[port], target.gid.ip());
        if source.is_ipv4() != destination.is_ipv4() || destination.is_unspecified() {
            return Err(Refused::Lost(Dropped::Unroutable(target.gid)));
        }
        let state = self.network.state.lock();
        let busy_until =
            state.stations.get(&source).map_or(state.now, |(_, busy_until)| *busy_until);
        if !urgent && busy_until - state.now > MAX_PORT_BACKLOG {
            let room_at = state.now + (busy_until - state.now - MAX_PORT_BACKLOG / 2);
            self.room_at = Some(self.room_at.map_or(room_at, |other| other.min(room_at)));
            return Err(Refused::Full(Bottleneck::Wire(target.port)));
        }
        let packet = Delivery {
            time: state.now,
            flow: Flow { source: SocketAddr::new(source, UDP_PORT), destination },
            traffic_class: target.traffic_class,
            hop_limit: if target.hop_limit == 0 { DEFAULT_HOP_LIMIT } else { target.hop_limit },
            bytes: vec![0; length],
        };
        Ok(&mut self.started.insert((packet, self.rates[port])).0.bytes)
    }

    fn started(&mut self) -> &mut [u8] {
        self.started.as_mut().map(|(packet, _)| &mut packet.bytes[..]).unwrap_or_default()
    }

    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        self.committed = self.started.take();
        let (packet, _) = self.committed.as_mut()?;
        Sealer::new(&packet.flow).seal(0, &mut packet.bytes);
        if let Some(random) = damage {
            corrupt(&mut packet.bytes, random);
        }
        None
    }

    /// The same shortcut as on UDP, so that the simulator tests it.
    fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        for _ in 0..most.min(MAX_RUN) {
            let mut next = self.committed.clone()?;
            if !fill(&mut next.0.bytes) {
                break;
            }
            self.send_committed();
            self.started = Some(next);
            self.commit(None);
        }
        None
    }

    /// As on UDP, an ACK that was held travels behind the reply.
    fn flush(&mut self) -> bool {
        self.send_committed();
        self.committed = self.held_ack.take();
        self.send_committed();
        true
    }

    fn hold_ack(&mut self, _: Hold) -> bool {
        debug_assert!(self.held_ack.is_none(), "an ACK that was held is flushed before the next");
        self.held_ack = self.committed.take_if(|(packet, _)| packet.bytes.len() == ACK_LEN);
        self.held_ack.is_some()
    }

    fn deadline(&mut self) -> Option<Time> {
        self.room_at.take()
    }

    fn window(&self, _: u8, _: Gid) -> Option<u32> {
        self.network.config.window
    }

    fn follow(&mut self, snapshot: &Snapshot) {
        for (rate, port) in self.rates.iter_mut().zip(&snapshot.ports[self.first_port..]) {
            *rate = port.rate();
        }
    }
}

impl Receive for SimLink {
    fn fetch(&mut self) -> bool {
        let node = &mut self.network.state.lock().nodes[self.node];
        self.inbox.append(&mut node.inbox);
        node.missed_interrupt = false;
        false
    }

    fn peek(&self) -> Option<Arrival<'_>> {
        self.inbox.front().map(|(origin, bytes)| Arrival::new(origin, 0, bytes))
    }

    fn consume(&mut self, _: usize) {
        self.inbox.pop_front();
    }

    fn set_interrupts(&mut self, enabled: bool) {
        self.network.state.lock().nodes[self.node].is_masked = !enabled;
    }
}

impl Drop for SimLink {
    fn drop(&mut self) {
        self.flush();
        let mut state = self.network.state.lock();
        state.wake(self.node, None);
        state.nodes[self.node].is_unplugged = true;
        for address in &self.addresses {
            if let Some((Station::Port { ranges, .. }, _)) = state.stations.get_mut(address) {
                ranges.retain(|_, node| *node != self.node);
            }
        }
    }
}

pub(super) struct SimThread {
    pub network: Arc<Network>,
    pub node: usize,
}

impl ProgressThread for SimThread {
    fn start(self: Arc<Self>, pipeline: Arc<Pipeline>) -> io::Result<()> {
        self.network.state.lock().nodes[self.node].pipeline = Some(pipeline);
        Ok(())
    }

    fn wake(&self) -> bool {
        self.network.state.lock().wake(self.node, Some(Time(0)));
        true
    }

    fn wake_at(&self, now: Time, deadline: Option<Time>) {
        let mut state = self.network.state.lock();
        let node = &mut state.nodes[self.node];
        let is_interrupted = !node.is_masked && std::mem::take(&mut node.missed_interrupt);
        if !node.is_unplugged {
            state.wake(self.node, if is_interrupted { Some(now) } else { deadline });
        }
    }

    fn stop(&self) {
        // Dropping the pipeline takes the lock.
        let pipeline = self.network.state.lock().nodes[self.node].pipeline.take();
        drop(pipeline);
    }
}
