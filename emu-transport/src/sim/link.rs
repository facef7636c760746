//! A simulated pipeline's link, and what stands in for its progress thread.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use emu_core::fault::corrupt;
use emu_core::reason::Dropped;
use emu_core::types::{Gid, Time};
use emu_core::wire::ICRC_LEN;
use emu_core::wire::icrc::{Flow, Sealer};

use super::packet::Packet;
use super::{Network, Station};
use crate::device::link::{
    Arrival, Bottleneck, CreditMark, DEFAULT_HOP_LIMIT, Fill, Hold, Origin, Receive, Refused,
    Target, Transmit,
};
use crate::device::pipeline::Pipeline;
use crate::device::runtime::ProgressThread;
use crate::shared::deferred_ack::ACK_LEN;
use crate::shared::view::{DeviceInfo, Netdev, Snapshot};

/// The most packets in one run of [`Transmit::repeat`].
const MAX_RUN: u32 = 8;

struct Port {
    address: IpAddr,
    nic: usize,
    /// What a direct link sends at.
    rate: u64,
}

pub(super) struct SimLink {
    network: Arc<Network>,
    node: usize,
    /// The host's number for the device's port 1.
    first_port: usize,
    ports: Vec<Port>,
    /// The packet that was started last, and its target.
    started: Vec<u8>,
    target: Target,
    /// The packet that was committed last and the number of its port, until the next is started or the link is flushed.
    committed: Option<(u8, Box<Packet>)>,
    held_ack: Option<(u8, Box<Packet>)>,
    inbox: VecDeque<(u8, Box<Packet>)>,
    /// The oldest packet that has been fetched, with its bytes in `arrived`.
    origin: Option<Origin>,
    arrived: Vec<u8>,
}

impl SimLink {
    /// `nics` are those of the device's ports.
    pub fn new(network: Arc<Network>, node: usize, device: &DeviceInfo, nics: Vec<usize>) -> Self {
        let port = |(port, nic): (&Netdev, usize)| Port { address: port.address, nic, rate: 0 };
        let (started, target, committed, held_ack, inbox, origin, arrived) = Default::default();
        let (first_port, ports) =
            (device.first_port, device.ports.iter().zip(nics).map(port).collect());
        Self {
            network,
            node,
            first_port,
            ports,
            started,
            target,
            committed,
            held_ack,
            inbox,
            origin,
            arrived,
        }
    }

    fn port(&self, number: u8) -> &Port {
        &self.ports[usize::from(number) - 1]
    }

    fn flow(&self, target: &Target) -> Flow {
        let source = SocketAddr::new(self.port(target.port).address, target.source_port());
        Flow { source, destination: target.gid.ip() }
    }

    fn send_committed(&mut self) {
        if let Some((number, packet)) = self.committed.take() {
            let Port { nic, rate, .. } = *self.port(number);
            self.network.state.lock().send(nic, rate, packet);
        }
    }

    fn unpack_next(&mut self) {
        self.origin =
            self.inbox.pop_front().map(|(port, packet)| packet.unpack(port, &mut self.arrived));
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
        let Flow { source, destination } = self.flow(target);
        if source.is_ipv4() != destination.is_ipv4() || destination.is_unspecified() {
            return Err(Refused::Lost(Dropped::Unroutable(target.gid)));
        }
        if !urgent {
            self.admits(target).map_err(Refused::Full)?;
        }
        self.target = *target;
        self.started.resize(length, 0);
        Ok(&mut self.started)
    }

    fn started(&mut self) -> &mut [u8] {
        &mut self.started
    }

    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        let (flow, Target { port, traffic_class, hop_limit, .. }) =
            (self.flow(&self.target), self.target);
        let has_icrc = damage.is_some() || !self.network.config.settings.has_switches;
        match has_icrc {
            true => Sealer::new(&flow).seal(0, &mut self.started),
            false => *self.started.last_chunk_mut()? = [0; ICRC_LEN],
        }
        if let Some(random) = damage {
            corrupt(&mut self.started, random);
        }
        let hop_limit = if hop_limit == 0 { DEFAULT_HOP_LIMIT } else { hop_limit };
        let mut packet = Packet::new(flow, traffic_class, hop_limit, &self.started);
        packet.has_icrc = has_icrc;
        self.committed = Some((port, packet));
        None
    }

    /// The same shortcut as on UDP, so that the simulator tests it. A port that takes one packet at a time has no use for it.
    fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        if self.network.config.batch > 0 || self.port(self.target.port).rate == 0 {
            for _ in 0..most.min(MAX_RUN) {
                if !fill(&mut self.started) {
                    break;
                }
                self.send_committed();
                self.commit(None);
            }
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
        self.held_ack = self.committed.take_if(|(_, packet)| packet.payload_length() == ACK_LEN);
        self.held_ack.is_some()
    }

    fn admits(&mut self, target: &Target) -> Result<(), Bottleneck> {
        self.send_committed();
        let (nic, batch) = (self.port(target.port).nic, self.network.config.batch);
        self.network.state.lock().fabric.admits(
            nic,
            (self.node, target.port),
            target.traffic_class,
            batch,
        )
    }

    fn lose(&mut self, target: &Target, length: usize) {
        self.send_committed();
        let Port { nic, rate, .. } = *self.port(target.port);
        self.network.state.lock().fabric.lose(nic, rate, &self.flow(target), length);
    }

    fn contend(&mut self, port: u8, qps: usize) {
        self.network.state.lock().fabric.enlist(self.port(port).nic, self.node, Some(qps));
    }

    fn window(&self, _: u8, _: Gid) -> Option<u32> {
        self.network.config.window
    }

    fn follow(&mut self, snapshot: &Snapshot) {
        for (own, port) in self.ports.iter_mut().zip(&snapshot.ports[self.first_port..]) {
            own.rate = self.network.config.rate.unwrap_or(port.rate());
        }
    }
}

impl Receive for SimLink {
    fn fetch(&mut self) -> bool {
        let mut state = self.network.state.lock();
        self.inbox.append(&mut state.nodes[self.node].inbox);
        state.nodes[self.node].missed_interrupt = false;
        drop(state);
        if self.origin.is_none() {
            self.unpack_next();
        }
        false
    }

    fn peek(&self) -> Option<Arrival<'_>> {
        self.origin.as_ref().map(|origin| Arrival::new(origin, 0, &self.arrived))
    }

    fn consume(&mut self, _: usize) {
        self.unpack_next();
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
        for Port { address, .. } in &self.ports {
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
