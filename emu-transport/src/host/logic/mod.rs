//! What the host decides. It does no I/O, so that tokio and the simulator can both drive it.

mod hotplug;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use emu_core::cm::{Machine, Manager};
use emu_core::counter::Counter;
use emu_core::fault::{Installed, Rule};
use emu_core::mad::{Node, Subnet};
use emu_core::multicast::Member;
use emu_core::port::{Port, PortEvent};
use emu_core::reason::{Dropped, Note};
use emu_core::types::Time;

use super::HostConfig;
use super::gsi::{GsiPacket, GsiQp};
use super::listener_wait::ListenerWait;
use crate::device::host_client::{Answer, Notice, Order};
use crate::device::link::Arrival;
use crate::device::pcap::Recorder;
use crate::device::pipeline::report_stray;
use crate::device::runtime::Runtime;
use crate::shared::SocketId;
use crate::shared::view::{DeviceInfo, HostView, Plug, Presence, Snapshot};

/// The most fault rules that a host has at a time.
pub const MAX_FAULTS: usize = 64;

/// So many fit one message of the control socket.
const IDENTIFIERS_PER_ANSWER: usize = 256;

/// What a host runs on: a real machine, or a simulated one.
pub(crate) struct Platform {
    pub runtime: Arc<dyn Runtime>,
    pub machine: Box<dyn Machine>,
    /// It is there if the host has a capture.
    pub recorder: Option<Arc<dyn Recorder>>,
    /// In bits a second, in place of the rate that each port's width and speed give.
    pub fixed_rate: Option<u64>,
    pub observer: Option<Observer>,
}

/// Is called after each change to a host's snapshot, before anyone is told of that. It must ask the host nothing.
pub type Observer = Box<dyn Fn() + Send>;

pub(crate) struct Logic {
    view: Arc<HostView>,
    subnet: Subnet,
    /// The ports as they started, for the devices that are plugged in later.
    first_ports: Vec<Port>,
    plugs: Vec<Plug>,
    /// How many are open, by device.
    contexts: Vec<usize>,
    has_power: bool,
    observer: Option<Observer>,
    faults: Vec<Installed>,
    /// How many rules it has ever been given.
    serial: u64,
    members: Vec<Member>,
    gsi: GsiQp,
    /// Whoever uses it must then call [`Logic::settle`].
    pub manager: Manager,
    pub listener_wait: ListenerWait,
    /// By device, for the caller to deliver.
    pub notices: Vec<(usize, Notice)>,
}

impl Logic {
    /// Brings the ports up, and publishes the first snapshot.
    pub fn new(
        view: Arc<HostView>,
        config: &HostConfig,
        platform: Platform,
    ) -> std::io::Result<Self> {
        let Platform { runtime, machine, recorder, fixed_rate, observer } = platform;
        let (mut nodes, mut ports, mut up) = (Vec::new(), Vec::new(), Vec::new());
        for (info, device) in view.info.devices.iter().zip(&config.devices) {
            let (guid, description, traits) =
                (info.guid(), info.description(), device.traits.clone());
            nodes.push(Node { guid, description, traits, ports: info.port_numbers() });
            for (netdev, (_, setup)) in info.ports.iter().zip(&device.ports) {
                let mut port =
                    Port::new(netdev.address.into(), netdev.state, &device.traits, setup);
                port.fixed_rate = fixed_rate;
                ports.push(port);
                up.push(setup.up);
            }
        }
        let mut subnet = Subnet::new(nodes, ports, config.manager);
        up.into_iter().enumerate().for_each(|(port, up)| subnet.switch(port, up));
        subnet.take_events();
        let started = view.info.started;
        let gsi = GsiQp::new(view.clone(), &runtime, recorder);
        let listener_wait = ListenerWait::new(runtime.scheduler());
        let manager = Manager::new(
            machine,
            (view.info.seed ^ view.info.seed >> 32 ^ started.0) as u32,
            view.info.debugging.timeout_scale,
        );
        let plug = |(serial, device): (u32, &DeviceInfo)| Plug {
            name: device.name.clone(),
            serial,
            presence: Presence::Present,
        };
        let mut logic = Self {
            first_ports: subnet.ports().into(),
            plugs: (0..).zip(&view.info.devices).map(plug).collect(),
            contexts: vec![0; view.info.devices.len()],
            has_power: true,
            observer,
            view,
            subnet,
            members: Vec::new(),
            gsi,
            manager,
            listener_wait,
            faults: Vec::new(),
            serial: 0,
            notices: Vec::new(),
        };
        config.faults.iter().for_each(|rule| logic.install(started, rule.clone()));
        logic
            .publish()
            .then_some(logic)
            .ok_or(std::io::Error::other("the fault rules are too long"))
    }

    fn install(&mut self, now: Time, rule: Rule) {
        let names = self.plugs.iter().map(|plug| plug.name.as_str());
        self.faults.push(Installed::new(rule, (self.serial, now - self.view.info.started), names));
        self.serial += 1;
    }

    /// Publishes a snapshot to the shared memory. Returns false if it is too long.
    fn publish(&mut self) -> bool {
        let snapshot = Snapshot {
            ports: self.subnet.ports().into(),
            plugs: self.plugs[..].into(),
            faults: self.faults[..].into(),
            members: self.members[..].into(),
        };
        if !serde_json::to_vec(&snapshot)
            .is_ok_and(|text| self.view.shared_memory.host_state().publish(&text))
        {
            return false;
        }
        self.view
            .shared_memory
            .host_state()
            .has_verb_faults
            .store(self.faults.iter().any(Installed::touches_verbs), Release);
        self.gsi.follow(&snapshot);
        self.manager.devices =
            (0..self.view.info.devices.len()).map(|index| self.view.device(index)).collect();
        self.observer.iter().for_each(|observe| observe());
        true
    }

    pub fn obey(&mut self, now: Time, order: Order) -> Answer {
        let before = (self.subnet.ports().to_vec(), self.faults.clone(), self.members.clone());
        let (plugs, answer) = (self.plugs.clone(), self.carry_out(now, order));
        if (self.subnet.ports(), &self.faults, &self.members, &self.plugs)
            != (&before.0, &before.1, &before.2, &plugs)
            && !self.publish()
        {
            (self.faults, self.members) = (before.1, before.2);
            return Answer::Refused;
        }
        self.inject_fatal(now);
        if self.faults != before.1 {
            self.notices
                .extend((0..self.view.info.devices.len()).map(|device| (device, Notice::Faults)));
        }
        for (port, event) in self.subnet.take_events() {
            let (device, number) = self.view.locate(port);
            self.notices.push((device, Notice::Port(number, event)));
            self.view.shared_memory[SocketId::new(port, 0)]
                .add(Counter::LinkDowned, (event == PortEvent::Error).into());
        }
        answer
    }

    fn carry_out(&mut self, now: Time, order: Order) -> Answer {
        match order {
            Order::Mad(port, ..)
            | Order::Switch(port, _)
            | Order::Link(port, ..)
            | Order::Follow(port, _)
                if port >= self.subnet.ports().len() =>
            {
                return Answer::Refused;
            }
            Order::Mad(port, ..) | Order::Switch(port, _) | Order::Link(port, ..)
                if self.subnet.ports()[port].is_unplugged =>
            {
                return Answer::Refused;
            }
            Order::Unplug(device) => return self.unplug(now, device),
            Order::Plug(device, name) => return self.plug(device, name),
            Order::PowerOff => self.has_power = false,
            Order::Mad(port, lid, mad) => {
                let Ok(mad) = mad.try_into() else { return Answer::Refused };
                let response =
                    self.subnet.exchange(now, (port, lid), &mad, &*self.view.shared_memory);
                return response.map_or(Answer::Done, |response| Answer::Mad(response.into()));
            }
            Order::Switch(port, on) => self.subnet.switch(port, on),
            Order::Link(port, width, speed) => self.subnet.set_link(port, (width, speed)),
            Order::Follow(port, interface) => self.subnet.follow(port, interface),
            Order::Identifiers(after) => {
                let page = self.manager.identifiers(after).take(IDENTIFIERS_PER_ANSWER);
                return Answer::Identifiers(page.collect());
            }
            Order::Listeners => return Answer::Listeners(self.manager.listeners()),
            Order::Attach(member) if self.members.contains(&member) => {}
            Order::Attach(member) if !member.fits(&self.members) => return Answer::Refused,
            Order::Attach(member) => self.members.push(member),
            Order::Detach(member) => self.members.retain(|other| *other != member),
            Order::AddFaults(rules) if self.faults.len() + rules.len() > MAX_FAULTS => {
                return Answer::Refused;
            }
            Order::AddFaults(rules) => rules.into_iter().for_each(|rule| self.install(now, rule)),
            Order::RemoveFaults(rule) => {
                self.faults.retain(|other| rule.as_ref().is_some_and(|rule| *rule != other.rule))
            }
        }
        Answer::Done
    }

    /// Forgets the QPs of a range that has been given back.
    pub fn release(&mut self, device: usize, range: u32) {
        if self
            .members
            .extract_if(.., |member| {
                (member.device, crate::shared::ranges::range_of(member.qpn)) == (device, range)
            })
            .count()
            > 0
        {
            self.publish();
        }
    }

    /// Takes a packet for QP 1, or for a QP number that no process owns.
    pub fn receive(&mut self, now: Time, index: usize, arrival: &Arrival<'_>) {
        let (own, port) =
            (&self.view.shared_memory[SocketId::new(index, 0)], &self.subnet.ports()[index]);
        let taken = arrival.admit(port).and_then(|(ip, packet)| {
            own.count_received(None, &ip, 1);
            let (envelope, mad) =
                self.gsi.open((index, port), &ip, &packet).inspect_err(|dropped| {
                    if let Dropped::NoSuchQp(qpn) = *dropped {
                        let existed = (1..own.ranges.load(Acquire))
                            .contains(&crate::shared::ranges::range_of(qpn));
                        report_stray(&self.view, (index, now), (&ip, &packet.header), existed);
                    }
                })?;
            let has_agent = self.plugs[envelope.place.device].presence == Presence::Present;
            (has_agent && self.listener_wait.receive(&mut self.manager, now, envelope, mad))
                .then_some(Counter::CmReceived)
                .ok_or(Dropped::NoAgent)
        });
        own.add(taken.unwrap_or_else(|dropped| Note::Dropped(dropped).counter()), 1);
    }

    /// When a rule is to fail a QP or a device, if it does that by the clock.
    fn fatal_time(started: Time, fault: &Installed) -> Option<Time> {
        Some(started + fault.since + fault.rule.timed_fatal()?.0)
    }

    /// Carries out the rules of that kind that are due, and forgets them.
    fn inject_fatal(&mut self, now: Time) {
        let started = self.view.info.started;
        let is_due = |fault: &mut Installed| {
            Self::fatal_time(started, fault).is_some_and(|time| time <= now)
        };
        let due: Vec<_> = self.faults.extract_if(.., is_due).collect();
        for (fault, (_, victim, qpn)) in
            due.iter().filter_map(|fault| Some((fault, fault.rule.timed_fatal()?)))
        {
            let devices =
                (0..self.view.info.devices.len()).filter(|&device| fault.covers_device(device));
            self.notices.extend(devices.map(|device| (device, Notice::Fatal(victim, qpn))));
        }
        if !due.is_empty() {
            self.publish();
        }
    }

    /// Runs the timers, and returns the packets to send.
    pub fn settle(&mut self, now: Time) -> Vec<GsiPacket> {
        self.inject_fatal(now);
        self.manager.expire(now);
        self.listener_wait.release(&mut self.manager, now);
        self.pass_to_gsi();
        self.gsi.take()
    }

    fn pass_to_gsi(&mut self) {
        for (envelope, mad) in self.manager.outbox.drain(..).filter(|_| self.has_power) {
            self.gsi.send(self.subnet.ports(), envelope, &mad);
        }
    }

    /// When to settle next, if nothing comes before.
    pub fn deadline(&self) -> Option<Time> {
        let fatal_times =
            self.faults.iter().filter_map(|fault| Self::fatal_time(self.view.info.started, fault));
        let timers = [self.manager.deadline(), self.listener_wait.deadline(), self.gsi.deadline()];
        fatal_times.chain(timers.into_iter().flatten()).min()
    }

    /// Whether a fault rule is delaying some of the connection manager's packets.
    pub fn holds_packets(&self) -> bool {
        self.has_power && self.gsi.deadline().is_some()
    }
}
