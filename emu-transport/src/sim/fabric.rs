//! What lies between the hosts: their ports, and the links and switches of a topology. With no
//! topology, each port reaches every other directly.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use emu_core::chance::mix;
use emu_core::switch::{
    Frame, Line, NodeId, Outgoing, PauseFrame, QueueCounters, Routes, Switch, Topology,
    find_deadlock, priority_of,
};
use emu_core::types::Time;
use emu_core::wire::icrc::Flow;

use super::capture::Records;
use super::nic::Nic;
use super::packet::{FRAMING_LEN, Packet, frame_length};
use crate::device::link::Bottleneck;

/// The shortest Ethernet frame, which a pause frame is.
const PAUSE_FRAME_LEN: u32 = 64;

/// One queue of a simulation's topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueReport {
    /// The host or switch that has it.
    pub from: NodeId,
    /// The neighbour that it sends to.
    pub to: NodeId,
    /// The place of that link among the topology's.
    pub link: usize,
    /// Its priority.
    pub priority: u8,
    /// What has happened in it.
    pub counters: QueueCounters,
}

#[derive(Clone, Copy)]
enum Owner {
    Nic(usize),
    /// With the port's number there.
    Switch(usize, usize),
}

enum Carried {
    Data(Box<Packet>),
    Pause(PauseFrame),
}

/// One end of a link, and the wire that leads away from it. In a topology its number is that of its
/// [end](Topology::ends).
struct Port {
    owner: Owner,
    line: Line,
    /// In bits a second. With 0, sending takes no time.
    rate: u64,
    delay: Duration,
    wire: VecDeque<Carried>,
    /// It has a [`Step::Free`] to come.
    is_due: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// The oldest frame on this port's wire reaches the far end.
    Arrive(u32),
    /// This port may start a frame.
    Free(u32),
}

/// What a step leaves for the hosts to do.
pub(super) enum Handover {
    Deliver(Box<Packet>),
    /// A pipeline has its turn at a NIC. [`Fabric::end_turn`] must follow.
    Turn {
        nic: usize,
        node: usize,
    },
}

struct Switching {
    topology: Topology,
    routes: Routes,
    switches: Vec<Switch<Box<Packet>>>,
    /// By switch: its node, and its ports.
    places: Vec<(NodeId, Vec<usize>)>,
    /// How many of the NICs have been given to hosts.
    taken: usize,
}

#[derive(Default)]
pub(super) struct Fabric {
    pub now: Time,
    /// Counts the events, so that those of one moment keep the order in which they were made.
    pub serial: u64,
    steps: BinaryHeap<Reverse<(Time, u64, Step)>>,
    ports: Vec<Port>,
    /// Each with its port.
    nics: Vec<(Nic, usize)>,
    switching: Option<Switching>,
    pub records: Records,
}

impl Fabric {
    /// The topology must have passed its check.
    pub fn switched(topology: &Topology, seed: u64) -> Self {
        let (mut fabric, mut switches, mut places) = (Self::default(), Vec::new(), Vec::new());
        let mut owners = vec![Owner::Nic(0); 2 * topology.links().len()];
        for (node, ends) in topology.nodes().zip(topology.ends()) {
            let Some(&settings) = topology.settings(node) else {
                owners[ends[0]] = Owner::Nic(fabric.nics.len());
                fabric.nics.push((Nic::default(), ends[0]));
                continue;
            };
            for (port, &end) in ends.iter().enumerate() {
                owners[end] = Owner::Switch(switches.len(), port);
            }
            switches.push(Switch::new(settings, ends.len(), mix([seed, node.index() as u64])));
            places.push((node, ends));
        }
        for (end, owner) in owners.into_iter().enumerate() {
            let cable = topology.links()[end / 2].cable;
            fabric.add_port(owner, cable.rate, cable.delay);
        }
        let (topology, routes) = (topology.clone(), Routes::new(topology));
        Self {
            switching: Some(Switching { topology, routes, switches, places, taken: 0 }),
            ..fabric
        }
    }

    fn add_port(&mut self, owner: Owner, rate: u64, delay: Duration) {
        self.ports.push(Port {
            owner,
            line: Line::default(),
            rate,
            delay,
            wire: VecDeque::new(),
            is_due: false,
        });
    }

    pub fn is_switched(&self) -> bool {
        self.switching.is_some()
    }

    /// Returns a NIC for a new port: the topology's next, or else one with this delay. An error has the
    /// number of the topology's.
    pub fn add_nic(&mut self, delay: Duration) -> Result<usize, usize> {
        let count = self.nics.len();
        match &mut self.switching {
            Some(Switching { taken, .. }) if *taken == count => Err(count),
            Some(Switching { taken, .. }) => Ok(std::mem::replace(taken, *taken + 1)),
            None => {
                self.nics.push((Nic::default(), self.ports.len()));
                self.add_port(Owner::Nic(count), 0, delay);
                Ok(count)
            }
        }
    }

    /// The host of the topology that a NIC is, and the rate of its link.
    pub fn place_of(&self, nic: usize) -> Option<(NodeId, u64)> {
        let port = self.nics[nic].1;
        Some((self.switching.as_ref()?.topology.node_at(port), self.ports[port].rate))
    }

    /// When the next step is due, and its place among the events of that moment.
    pub fn next_step(&self) -> Option<(Time, u64)> {
        self.steps.peek().map(|Reverse((time, serial, _))| (*time, *serial))
    }

    fn schedule(&mut self, time: Time, step: Step) {
        self.serial += 1;
        self.steps.push(Reverse((time, self.serial, step)));
    }

    /// Whether a pipeline may hand a NIC a packet now. If not, it is woken when it may. A NIC takes
    /// `batch` bytes beyond the packet that it is sending.
    pub fn admits(
        &mut self,
        nic: usize,
        (node, number): (usize, u8),
        traffic_class: u8,
        batch: u64,
    ) -> Result<(), Bottleneck> {
        let ((own, port), priority) = (&mut self.nics[nic], priority_of(traffic_class));
        if own.egress.is_paused(priority) {
            own.enlist_for_resume(node);
            return Err(Bottleneck::Pause(number, priority));
        }
        let is_free = self.ports[*port].line.free_at <= self.now && !own.egress.has_work();
        if own.is_next(node) && (is_free || own.egress.depth(priority) < batch) {
            return Ok(());
        }
        self.enlist(nic, node, None);
        Err(Bottleneck::Turn(number))
    }

    pub fn enlist(&mut self, nic: usize, node: usize, qps: Option<usize>) {
        self.nics[nic].0.enlist(node, qps);
        self.attend(self.nics[nic].1);
    }

    pub fn end_turn(&mut self, nic: usize) {
        self.nics[nic].0.end_turn();
        self.attend(self.nics[nic].1);
    }

    /// A link of a topology has its own rate. Otherwise the NIC sends at this one from now on.
    fn port_at_rate(&mut self, nic: usize, rate: u64) -> usize {
        let port = self.nics[nic].1;
        if !self.is_switched() {
            self.ports[port].rate = rate;
        }
        port
    }

    /// The bytes for which a packet takes a link. A direct one counts only the UDP payload, as a real run does.
    fn wire_length(&self, flow: &Flow, payload: usize) -> u32 {
        if self.is_switched() { frame_length(flow, payload) + FRAMING_LEN } else { payload as u32 }
    }

    /// Has a NIC send a packet, behind those that it has.
    pub fn send(&mut self, nic: usize, rate: u64, packet: Box<Packet>) {
        self.nics[nic].0.egress.push(priority_of(packet.traffic_class), packet.length(), packet);
        let port = self.port_at_rate(nic, rate);
        self.kick(port);
    }

    /// Takes a NIC's time for a packet that goes nowhere.
    pub fn lose(&mut self, nic: usize, rate: u64, flow: &Flow, payload: usize) {
        let (port, bytes) = (self.port_at_rate(nic, rate), self.wire_length(flow, payload));
        let Port { line, rate, .. } = &mut self.ports[port];
        line.send(self.now, bytes, *rate);
    }

    fn switch(&mut self, switch: usize) -> &mut Switch<Box<Packet>> {
        &mut self.switching.as_mut().expect("only a topology has switches").switches[switch]
    }

    /// Has a port that has something to do be looked at when it is free.
    fn attend(&mut self, port: usize) {
        let Port { owner, line, is_due: false, .. } = self.ports[port] else { return };
        let has_work = match owner {
            Owner::Nic(nic) => self.nics[nic].0.egress.has_work() || self.nics[nic].0.is_wanted(),
            Owner::Switch(switch, number) => self.switch(switch).egress(number).has_work(),
        };
        if has_work {
            self.ports[port].is_due = true;
            self.schedule(line.free_at.max(self.now), Step::Free(port as u32));
        }
    }

    /// Has a port start its next frame, now if it is free.
    fn kick(&mut self, port: usize) {
        while self.ports[port].line.free_at <= self.now
            && let Some(carried) = self.next_frame(port)
        {
            let bytes = match &carried {
                Carried::Data(packet) => self.wire_length(&packet.flow, packet.payload_length()),
                Carried::Pause(_) => PAUSE_FRAME_LEN + FRAMING_LEN,
            };
            let Port { line, rate, delay, wire, .. } = &mut self.ports[port];
            let arrival = line.send(self.now, bytes, *rate) + *delay;
            wire.push_back(carried);
            self.schedule(arrival, Step::Arrive(port as u32));
        }
        self.attend(port);
    }

    fn next_frame(&mut self, port: usize) -> Option<Carried> {
        let (switch, number) = match self.ports[port].owner {
            Owner::Nic(nic) => {
                return self.nics[nic].0.egress.pop().map(|(_, packet)| Carried::Data(packet));
            }
            Owner::Switch(switch, number) => (switch, number),
        };
        let Switching { topology, switches, places, .. } = self.switching.as_mut()?;
        let name = |end| topology.name(topology.node_at(end));
        match switches[switch].transmit(number)? {
            Outgoing::Pause(frame) => {
                self.records.add_pause(self.now, port, frame, || [name(port), name(port ^ 1)]);
                Some(Carried::Pause(frame))
            }
            Outgoing::Data { frame, is_marked, resumed } => {
                if let Some(record) = frame.record.filter(|_| is_marked) {
                    self.records.mark(record, name(port));
                }
                if let Some(ingress) = resumed.map(|number| places[switch].1[number]) {
                    self.attend(ingress);
                }
                Some(Carried::Data(frame))
            }
        }
    }

    /// Moves the clock to the next step, and takes it.
    pub fn step(&mut self) -> Option<Handover> {
        let Reverse((time, _, step)) = self.steps.pop()?;
        self.now = time;
        let port = match step {
            Step::Arrive(port) => return self.arrive(port as usize),
            Step::Free(port) => port as usize,
        };
        self.ports[port].is_due = false;
        match self.ports[port] {
            Port { owner: Owner::Nic(nic), line, .. }
                if line.free_at <= time && !self.nics[nic].0.egress.has_work() =>
            {
                Some(Handover::Turn { nic, node: self.nics[nic].0.begin_turn()? })
            }
            _ => {
                self.kick(port);
                None
            }
        }
    }

    fn arrive(&mut self, from: usize) -> Option<Handover> {
        let (carried, port, now) = (self.ports[from].wire.pop_front()?, from ^ 1, self.now);
        match (carried, self.is_switched().then(|| self.ports[port].owner)) {
            (Carried::Data(packet), Some(Owner::Switch(switch, number))) => {
                self.forward((switch, number), packet)
            }
            (Carried::Data(packet), _) => return Some(Handover::Deliver(packet)),
            (Carried::Pause(frame), owner) => {
                match owner? {
                    Owner::Switch(switch, number) => {
                        self.switch(switch).egress_mut(number).obey(now, frame)
                    }
                    Owner::Nic(nic) if frame.pauses => self.nics[nic].0.egress.obey(now, frame),
                    Owner::Nic(nic) => {
                        self.nics[nic].0.egress.obey(now, frame);
                        self.nics[nic].0.resume();
                    }
                }
                self.kick(port);
            }
        }
        None
    }

    /// A packet for an address that no host has goes no further than its first switch.
    fn forward(&mut self, (switch, from): (usize, usize), packet: Box<Packet>) {
        let Some((switching, (host, flow))) = self.switching.as_mut().zip(packet.route) else {
            return;
        };
        let Switching { topology, routes, switches, places, .. } = switching;
        let (node, ports) = &places[switch];
        let to = routes.port(*node, host, flow);
        let (admission, ingress, egress) =
            (switches[switch].receive(from, to, packet), ports[from], ports[to]);
        if let Some(record) = admission.dropped.and_then(|packet| packet.record) {
            self.records.drop_at(record, topology.name(*node));
        }
        if admission.pauses {
            self.kick(ingress);
        }
        self.kick(egress);
    }

    /// Every queue of the topology that has been used or paused.
    pub fn queues(&self) -> Vec<QueueReport> {
        let (Some(Switching { topology, switches, .. }), mut reports) =
            (&self.switching, Vec::new())
        else {
            return Vec::new();
        };
        for (end, port) in self.ports.iter().enumerate() {
            let (from, to) = (topology.node_at(end), topology.node_at(end ^ 1));
            let report =
                |(priority, counters)| QueueReport { from, to, link: end / 2, priority, counters };
            match port.owner {
                Owner::Nic(nic) => {
                    reports.extend(self.nics[nic].0.egress.counters(self.now).map(report))
                }
                Owner::Switch(switch, number) => {
                    reports.extend(switches[switch].egress(number).counters(self.now).map(report))
                }
            }
        }
        reports
    }

    pub fn restart_peaks(&mut self) {
        for port in 0..self.ports.len() {
            match self.ports[port].owner {
                Owner::Nic(nic) => self.nics[nic].0.egress.restart_peaks(),
                Owner::Switch(switch, number) => {
                    self.switch(switch).egress_mut(number).restart_peaks()
                }
            }
        }
    }

    /// The packets on links and in queues.
    pub fn packets_under_way(&self) -> u64 {
        let queued = self.queues().into_iter().map(|queue| queue.counters.waiting);
        self.ports.iter().map(|port| port.wire.len() as u64).chain(queued).sum()
    }

    /// The switches of a deadlock, each paused by the next and the last by the first.
    pub fn deadlock(&self) -> Option<Vec<NodeId>> {
        let Switching { switches, places, .. } = self.switching.as_ref()?;
        let neighbour =
            |switch: usize, number: usize| match self.ports[places[switch].1[number] ^ 1].owner {
                Owner::Switch(far, number) => Some((far, number)),
                Owner::Nic(_) => None,
            };
        Some(
            find_deadlock(switches, neighbour)?
                .iter()
                .map(|queue| places[queue.switch].0)
                .collect(),
        )
    }
}
