//! A simulated network: any number of hosts on a virtual clock, with no threads or sockets.
//!
//! The pipelines are the ones that run on UDP. Only their link and their clock differ:
//! nothing happens until a caller takes a [`Network::step`].

mod host;
mod link;
mod observe;
mod runtime;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use emu_core::port::Port;
use emu_core::types::Time;
use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{BTH_LEN, ICRC_LEN, Packet, UDP_PORT};
use parking_lot::Mutex;

pub use crate::device::link::Delivery;
use crate::device::link::{DEFAULT_HOP_LIMIT, Origin};
use crate::device::pcap::{Record, write_pcapng};
use crate::device::pipeline::Pipeline;
use crate::device::runtime::Settings;
use crate::host::HostError;
use crate::os::scheduling::ScriptedScheduler;
use crate::shared::ranges::range_of;
use host::SimHost;

/// What a network is like.
#[derive(Clone, Copy, Debug)]
pub struct NetworkConfig {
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
    /// Whether every packet is kept.
    pub capturing: bool,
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
    inbox: VecDeque<(Origin, Vec<u8>)>,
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
    Node(usize),
    /// With the port and the packet, unless its timer is the cause.
    Host(Weak<SimHost>, Option<(usize, Delivery)>),
}

enum Event {
    Arrive(Delivery),
    Wake(usize),
    WakeHost(Weak<SimHost>),
}

#[derive(Default)]
struct State {
    now: Time,
    /// By time, and then in the order that they were made.
    events: BTreeMap<(Time, u64), Event>,
    serial: u64,
    /// Each with the time until which it is sending.
    stations: BTreeMap<IpAddr, (Station, Time)>,
    nodes: Vec<Node>,
    hosts: u64,
    records: Vec<Record>,
    trace: Option<Vec<crate::device::trace::Entry>>,
}

impl State {
    fn schedule(&mut self, time: Time, event: Event) -> (Time, u64) {
        self.serial += 1;
        self.events.insert((time, self.serial), event);
        (time, self.serial)
    }

    fn wake(&mut self, node: usize, time: Option<Time>) {
        if let Some(old) = self.nodes[node].wake_up.take() {
            self.events.remove(&old);
        }
        self.nodes[node].wake_up =
            time.map(|time| self.schedule(time.max(self.now), Event::Wake(node)));
    }

    /// Takes `address`, or else the next free one in 10.0.0.0/8.
    fn claim(&mut self, address: Option<IpAddr>, station: Station) -> Result<IpAddr, HostError> {
        let mut free = (0x0a00_0001..).map(|bits| IpAddr::from(Ipv4Addr::from_bits(bits)));
        let address = address
            .or_else(|| free.find(|address| !self.stations.contains_key(address)))
            .expect("there are enough");
        if self.stations.contains_key(&address) {
            return Err(HostError::Claimed(address));
        }
        self.stations.insert(address, (station, Time(0)));
        Ok(address)
    }

    fn deliver(&mut self, delivery: Delivery) -> Option<Due> {
        match &mut self.stations.get_mut(&delivery.flow.destination)?.0 {
            Station::Raw(inbox) => {
                inbox.push_back(delivery);
                None
            }
            Station::Port { number, host, index, ranges } => {
                let range = Packet::dest_qp(&delivery.bytes).map(range_of);
                let Some(&node) = range.and_then(|range| ranges.get(&range)) else {
                    return Some(Due::Host(host.clone(), Some((*index, delivery))));
                };
                let Node { inbox, is_masked, missed_interrupt, .. } = &mut self.nodes[node];
                inbox.push_back((delivery.origin(*number), delivery.bytes));
                *missed_interrupt |= *is_masked;
                (!*is_masked).then_some(Due::Node(node))
            }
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
    pub fn new(config: NetworkConfig) -> Arc<Self> {
        Arc::new(Self { config, state: Mutex::default(), scheduler: Arc::default() })
    }

    /// What the programs' threads are doing, as a test tells it.
    pub fn scripted_scheduler(&self) -> &ScriptedScheduler {
        &self.scheduler
    }

    /// The virtual time.
    pub fn now(&self) -> Time {
        self.state.lock().now
    }

    /// Moves the clock to the next event and acts on it, if there is one by `deadline`.
    /// If not, it moves the clock to the deadline and returns false.
    pub fn step(&self, deadline: Option<Time>) -> bool {
        let mut state = self.state.lock();
        let next = state
            .events
            .first_entry()
            .filter(|entry| deadline.is_none_or(|deadline| entry.key().0 <= deadline));
        let Some(((time, _), event)) = next.map(|entry| entry.remove_entry()) else {
            state.now = state.now.max(deadline.unwrap_or_default());
            return false;
        };
        state.now = time;
        let due = match event {
            Event::Arrive(delivery) => state.deliver(delivery),
            Event::Wake(node) => Some(Due::Node(node)),
            Event::WakeHost(host) => Some(Due::Host(host, None)),
        };
        match due {
            Some(Due::Node(node)) => {
                let pipeline = state.nodes[node].pipeline.clone();
                drop(state);
                if let Some(pipeline) = pipeline {
                    pipeline.serve(false);
                }
            }
            Some(Due::Host(host, arrival)) => {
                drop(state);
                if let Some(host) = host.upgrade() {
                    host.wake(arrival.as_ref());
                }
            }
            None => {}
        }
        true
    }

    /// Whether nothing more will ever happen by itself.
    pub fn is_idle(&self) -> bool {
        self.state.lock().events.is_empty()
    }

    /// Puts a packet on the wire, behind those that its port is still sending.
    fn send(&self, mut delivery: Delivery, port_rate: u64) {
        let rate = self.config.rate.unwrap_or(port_rate);
        let mut state = self.state.lock();
        let (now, bits) = (state.now, 8 * delivery.bytes.len() as u64);
        let Some((_, busy_until)) = state.stations.get_mut(&delivery.flow.source.ip()) else {
            return;
        };
        *busy_until = now.max(*busy_until)
            + Duration::from_nanos(if rate == 0 {
                0
            } else {
                (bits * 1_000_000_000).div_ceil(rate)
            });
        delivery.time = *busy_until + self.config.delay;
        state.schedule(delivery.time, Event::Arrive(delivery));
    }

    /// Adds a port whose packets the caller reads and writes itself.
    pub fn add_raw_port(&self, ipv6: bool) -> Result<IpAddr, HostError> {
        let mut state = self.state.lock();
        let mut local = (1..).map(|host| IpAddr::from(Ipv6Addr::from_bits(0xfd00 << 112 | host)));
        let address =
            ipv6.then(|| local.find(|address| !state.stations.contains_key(address))).flatten();
        state.claim(address, Station::Raw(VecDeque::new()))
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
        if self.config.capturing {
            let frame = delivery.frame();
            self.keep(Record { time: delivery.time - Time(0), comment: String::new(), frame });
        }
        self.send(delivery, Port::DEFAULT_RATE);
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
        let mut records = self.state.lock().records.clone();
        records.sort_by_key(|record| record.time);
        self.config.capturing.then(|| write_pcapng(out, records))
    }
}
