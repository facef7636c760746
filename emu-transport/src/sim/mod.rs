//! A simulated network: any number of hosts on a virtual clock, with no threads or sockets.
//!
//! The pipelines are the ones that run on UDP. Only their link and their clock differ:
//! nothing happens until a caller takes a [`Network::step`].

mod capture;
mod fabric;
mod host;
mod link;
mod nic;
mod observe;
mod packet;
mod runtime;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use emu_core::port::Port;
use emu_core::switch::{NodeId, Topology};
use emu_core::types::Time;
use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{self, BTH_LEN, ICRC_LEN, UDP_PORT};
use parking_lot::Mutex;

use crate::device::link::DEFAULT_HOP_LIMIT;
pub use crate::device::link::Delivery;
use crate::device::pcap::write_pcapng;
use crate::device::pipeline::Pipeline;
use crate::device::runtime::Settings;
use crate::host::HostError;
use crate::os::scheduling::ScriptedScheduler;
use crate::shared::ranges::range_of;
pub use fabric::QueueReport;
use fabric::{Fabric, Handover};
use host::SimHost;
use packet::Packet;

/// What a network is like.
#[derive(Clone, Debug)]
pub struct NetworkConfig {
    /// With one, its links have their own delays and rates. It must have passed its check.
    pub topology: Option<Topology>,
    /// How long a bit takes from one port to another.
    pub delay: Duration,
    /// In bits a second, in place of each port's own. With 0, sending takes no time.
    pub rate: Option<u64>,
    /// How many packets a pipeline's QPs may together have unacknowledged, as between real hosts.
    /// With none, links are lossless.
    pub window: Option<u32>,
    /// Those of every device.
    pub settings: Settings,
    /// Seeds the faults of the hosts that have no seed of their own.
    pub seed: u64,
    /// The bytes that a port takes from a pipeline while it is still sending.
    pub batch: u64,
    /// How many packets are kept for a capture.
    pub most_records: usize,
}

impl NetworkConfig {
    /// More packets than can leave before the first of them is acknowledged, so that a QP's window holds no one back.
    fn round_trip(&self) -> u32 {
        // The fastest port, and a full packet at the smallest MTU.
        let (rate, bits) = (self.rate.unwrap_or(800_000_000_000) as f64, 8.0 * 272.0);
        match self.topology {
            _ if self.batch > 0 => 0,
            Some(_) => u32::MAX,
            None => (2.2 * self.delay.as_secs_f64() * rate / bits) as u32,
        }
    }
}

/// What is at an address.
enum Station {
    /// A port of a device: its number there, its host and that host's number for it, and the
    /// pipeline that serves each range.
    Port { number: u8, host: Weak<SimHost>, index: usize, ranges: BTreeMap<u32, usize> },
    /// A caller who reads and writes packets itself.
    Raw(VecDeque<Delivery>),
}

#[derive(Default)]
struct Node {
    pipeline: Option<Arc<Pipeline>>,
    /// Each with the number of its port.
    inbox: VecDeque<(u8, Box<Packet>)>,
    /// Its entry among the events.
    wake_up: Option<(Time, u64)>,
    /// Its link's interrupts are off, so packets do not run it.
    is_masked: bool,
    /// A packet has come while it was masked, and is still unread.
    missed_interrupt: bool,
    /// Its link is gone, so it has no more timers.
    is_unplugged: bool,
}

/// Who has work to do after an event.
enum Due {
    /// With the NIC, if this is its turn there.
    Node(usize, Option<usize>),
    /// With the port and the packet, unless its timer is the cause.
    Host(Weak<SimHost>, Option<(usize, Box<Packet>)>),
}

enum Event {
    Arrive(Box<Packet>),
    Wake(usize),
    WakeHost(Weak<SimHost>),
}

struct State {
    /// It has the clock, and the events of ports and links.
    fabric: Fabric,
    /// The other events: by time, and then in the order that they were made.
    events: BTreeMap<(Time, u64), Event>,
    /// Each with its NIC.
    stations: BTreeMap<IpAddr, (Station, usize)>,
    nodes: Vec<Node>,
    hosts: u64,
    trace: Option<Vec<crate::device::trace::Entry>>,
}

impl State {
    fn schedule(&mut self, time: Time, event: Event) -> (Time, u64) {
        self.fabric.serial += 1;
        self.events.insert((time, self.fabric.serial), event);
        (time, self.fabric.serial)
    }

    fn wake(&mut self, node: usize, time: Option<Time>) {
        let (time, old) = (time.map(|time| time.max(self.fabric.now)), self.nodes[node].wake_up);
        if time != old.map(|(time, _)| time) {
            old.map(|old| self.events.remove(&old));
            self.nodes[node].wake_up = time.map(|time| self.schedule(time, Event::Wake(node)));
        }
    }

    /// Takes `address`, or else the next free one in 10.0.0.0/8, for a port whose direct link has this delay.
    fn claim(&mut self, address: Option<IpAddr>, delay: Duration) -> Result<IpAddr, HostError> {
        let mut free = (0x0a00_0001..).map(|bits| IpAddr::from(Ipv4Addr::from_bits(bits)));
        let address = address
            .or_else(|| free.find(|address| !self.stations.contains_key(address)))
            .expect("there are enough");
        if self.stations.contains_key(&address) {
            return Err(HostError::Claimed(address));
        }
        let nic = self.fabric.add_nic(delay).map_err(HostError::NoPlace)?;
        self.stations.insert(address, (Station::Raw(VecDeque::new()), nic));
        Ok(address)
    }

    /// Has a NIC send a packet. A direct link sends it at `rate`.
    fn send(&mut self, nic: usize, rate: u64, mut packet: Box<Packet>) {
        if self.fabric.is_switched() {
            let host = self
                .stations
                .get(&packet.flow.destination)
                .and_then(|(_, nic)| self.fabric.place_of(*nic));
            packet.route = host.map(|(host, _)| (host, packet.flow_hash()));
            packet.record = self.fabric.records.claim(packet.flow.source.ip(), packet.start());
        }
        self.fabric.send(nic, rate, packet);
    }

    fn deliver(&mut self, packet: Box<Packet>) -> Option<Due> {
        match &mut self.stations.get_mut(&packet.flow.destination)?.0 {
            Station::Raw(inbox) => {
                let mut delivery = packet.delivery(self.fabric.now);
                if !packet.has_icrc {
                    Sealer::new(&packet.flow).seal(0, &mut delivery.bytes);
                }
                inbox.push_back(delivery);
                None
            }
            Station::Port { number, host, index, ranges } => {
                let range = wire::Packet::dest_qp(packet.start()).map(range_of);
                let Some(&node) = range.and_then(|range| ranges.get(&range)) else {
                    return Some(Due::Host(host.clone(), Some((*index, packet))));
                };
                let Node { inbox, is_masked, missed_interrupt, .. } = &mut self.nodes[node];
                inbox.push_back((*number, packet));
                *missed_interrupt |= *is_masked;
                (!*is_masked).then_some(Due::Node(node, None))
            }
        }
    }

    /// When the next event is due, and whether it is the fabric's.
    fn next_event(&self) -> Option<(Time, bool)> {
        let own = self.events.first_key_value().map(|(key, _)| (*key, false));
        let next = own.into_iter().chain(self.fabric.next_step().map(|key| (key, true))).min();
        next.map(|((time, _), is_step)| (time, is_step))
    }

    fn take_event(&mut self, is_step: bool) -> Option<Due> {
        if is_step {
            return match self.fabric.step()? {
                Handover::Deliver(packet) => self.deliver(packet),
                Handover::Turn { nic, node } => Some(Due::Node(node, Some(nic))),
            };
        }
        let ((time, _), event) = self.events.pop_first()?;
        self.fabric.now = time;
        match event {
            Event::Arrive(packet) => self.deliver(packet),
            Event::Wake(node) => {
                self.nodes[node].wake_up = None;
                Some(Due::Node(node, None))
            }
            Event::WakeHost(host) => Some(Due::Host(host, None)),
        }
    }
}

/// A simulated network and its clock.
pub struct Network {
    config: NetworkConfig,
    state: Mutex<State>,
    scheduler: Arc<ScriptedScheduler>,
}

impl Network {
    /// A network with nothing on it, at time zero.
    pub fn new(mut config: NetworkConfig) -> Arc<Self> {
        let switched =
            config.topology.as_ref().map(|topology| Fabric::switched(topology, config.seed));
        let mut fabric = switched.unwrap_or_default();
        (fabric.records.room, config.settings.has_switches) =
            (config.most_records, fabric.is_switched());
        config.settings.window = config.settings.window.max(config.round_trip());
        config.settings.excuses_pauses |= config.window.is_some();
        let (events, stations, nodes, hosts, trace) = Default::default();
        let state = Mutex::new(State { fabric, events, stations, nodes, hosts, trace });
        Arc::new(Self { config, state, scheduler: Arc::default() })
    }

    /// What the programs' threads are doing, as a test tells it.
    pub fn scripted_scheduler(&self) -> &ScriptedScheduler {
        &self.scheduler
    }

    /// The virtual time.
    pub fn now(&self) -> Time {
        self.state.lock().fabric.now
    }

    /// Moves the clock to the next event and acts on it, if there is one by `deadline`.
    /// If not, it moves the clock to the deadline and returns false.
    pub fn step(&self, deadline: Option<Time>) -> bool {
        let mut state = self.state.lock();
        let next = state
            .next_event()
            .filter(|(time, _)| deadline.is_none_or(|deadline| *time <= deadline));
        let Some((_, is_step)) = next else {
            state.fabric.now = state.fabric.now.max(deadline.unwrap_or_default());
            return false;
        };
        match state.take_event(is_step) {
            Some(Due::Node(node, nic)) => {
                let pipeline = state.nodes[node].pipeline.clone();
                drop(state);
                if let Some(pipeline) = pipeline {
                    pipeline.serve(false);
                }
                nic.into_iter().for_each(|nic| self.state.lock().fabric.end_turn(nic));
            }
            Some(Due::Host(host, arrival)) => {
                drop(state);
                if let Some(host) = host.upgrade() {
                    host.wake(arrival);
                }
            }
            None => {}
        }
        true
    }

    /// Whether nothing more will ever happen by itself.
    pub fn is_idle(&self) -> bool {
        self.next_event().is_none()
    }

    /// Every queue of its topology that has been used or paused.
    pub fn queues(&self) -> Vec<QueueReport> {
        self.state.lock().fabric.queues()
    }

    /// Starts each queue's `recent_peak` afresh.
    pub fn restart_peaks(&self) {
        self.state.lock().fabric.restart_peaks();
    }

    /// The packets on its links and in its topology's queues.
    pub fn packets_under_way(&self) -> u64 {
        self.state.lock().fabric.packets_under_way()
    }

    /// The switches of a deadlock, each paused by the next and the last by the first.
    pub fn deadlock(&self) -> Option<Vec<NodeId>> {
        self.state.lock().fabric.deadlock()
    }

    /// Has the port of its source address send a packet that waits for no turn.
    fn send(&self, delivery: &Delivery, port_rate: u64) {
        let mut state = self.state.lock();
        if let Some(&(_, nic)) = state.stations.get(&delivery.flow.source.ip()) {
            state.send(nic, self.config.rate.unwrap_or(port_rate), Packet::of(delivery));
        }
    }

    /// Adds a port whose packets the caller reads and writes itself.
    pub fn add_raw_port(&self, ipv6: bool) -> Result<IpAddr, HostError> {
        let mut state = self.state.lock();
        let mut local = (1..).map(|host| IpAddr::from(Ipv6Addr::from_bits(0xfd00 << 112 | host)));
        let address =
            ipv6.then(|| local.find(|address| !state.stations.contains_key(address))).flatten();
        state.claim(address, self.config.delay)
    }

    /// Sends a UDP payload from a raw port. With `seal`, its last four bytes become its ICRC.
    pub fn inject(
        &self,
        (from, to): (IpAddr, IpAddr),
        traffic_class: u8,
        mut bytes: Vec<u8>,
        seal: bool,
    ) {
        let flow = Flow { source: SocketAddr::new(from, UDP_PORT), destination: to };
        if seal && bytes.len() >= BTH_LEN + ICRC_LEN {
            Sealer::new(&flow).seal(0, &mut bytes);
        }
        let delivery =
            Delivery { time: self.now(), flow, traffic_class, hop_limit: DEFAULT_HOP_LIMIT, bytes };
        self.record_raw(&delivery, String::new());
        self.send(&delivery, Port::DEFAULT_RATE);
    }

    /// The oldest packet that has reached a raw port.
    pub fn take_raw(&self, port: IpAddr) -> Option<Delivery> {
        match &mut self.state.lock().stations.get_mut(&port)?.0 {
            Station::Raw(inbox) => inbox.pop_front(),
            Station::Port { .. } => None,
        }
    }

    /// Writes every packet so far as pcapng, if the network is capturing.
    pub fn write_capture(&self, out: impl Write) -> Option<io::Result<()>> {
        let mut records = self.state.lock().fabric.records.all.clone();
        records.sort_by_key(|record| record.time);
        (self.config.most_records > 0).then(|| write_pcapng(out, records))
    }
}
