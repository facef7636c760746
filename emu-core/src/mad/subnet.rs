//! A host's ports as one subnet: who answers a MAD, and the built-in manager.

use std::ops::Range;

use super::{Mad, MadHeader, PERMISSIVE_LID, Refusal, Smp, class, method};
use crate::counter::{Counter, Counters};
use crate::port::{Interface, PhysState, Port, PortEvent, PortState, Speed, Width};
use crate::profile::Traits;
use crate::types::Time;

/// The ports' counters. Ports are numbered over the whole host, from 0.
pub trait Meters {
    /// Their values now.
    fn read(&self, port: usize) -> Counters;
    /// Starts one from zero again.
    fn clear(&self, port: usize, counter: Counter);
}

/// A device, as subnet management sees it.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its GUID.
    pub guid: u64,
    /// Its NodeDescription.
    pub description: String,
    /// What kind of device it is.
    pub traits: Traits,
    /// Which of the subnet's ports are its own.
    pub ports: Range<usize>,
}

/// Every port of a host, and all that can change them.
#[derive(Debug)]
pub struct Subnet {
    pub(super) nodes: Vec<Node>,
    pub(super) ports: Vec<Port>,
    /// By port: when its M_Key lease runs out.
    pub(super) leases: Vec<Option<Time>>,
    managed: bool,
    events: Vec<(usize, PortEvent)>,
}

impl Subnet {
    /// With `managed`, each link that trains is taken to Active.
    pub fn new(nodes: Vec<Node>, ports: Vec<Port>, managed: bool) -> Self {
        Self { nodes, leases: vec![None; ports.len()], ports, managed, events: Vec::new() }
    }

    /// All its ports.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// What has happened to which port since the last call.
    pub fn take_events(&mut self) -> Vec<(usize, PortEvent)> {
        std::mem::take(&mut self.events)
    }

    /// Disables a port, or has one that has no link train.
    pub fn switch(&mut self, port: usize, on: bool) {
        self.change(port, |port, events| match on {
            false => port.restart(PhysState::Disabled, events),
            true if port.state == PortState::Down => port.restart(PhysState::Polling, events),
            true => {}
        });
    }

    /// Gives a port another width and speed, without taking its link down.
    pub fn set_link(&mut self, port: usize, link: (Width, Speed)) {
        self.change(port, |port, _| port.fit(link));
    }

    /// Has a port take on a change of its network interface.
    pub fn follow(&mut self, port: usize, interface: Interface) {
        self.change(port, |port, events| port.follow(interface, events));
    }

    /// Takes a port away with its device. That raises no event.
    pub fn unplug(&mut self, port: usize) {
        self.ports[port].restart(PhysState::Disabled, &mut Vec::new());
        self.ports[port].is_unplugged = true;
    }

    /// Puts a new port in the place of one that was unplugged, on the same network interface.
    pub fn plug(&mut self, port: usize, new: Port) {
        let interface = std::mem::replace(&mut self.ports[port], new).interface();
        self.follow(port, interface);
    }

    pub(super) fn node_of(&self, port: usize) -> &Node {
        self.nodes.iter().find(|node| node.ports.contains(&port)).expect("each port has a node")
    }

    /// Hosts number their ports apart. Else a peer's LID and QP number, given to another host, would
    /// name that host's own QP, and a test would pass by talking to itself.
    fn first_lid(&self) -> u16 {
        let number = (self.nodes[0].guid & 0xff_ffff).saturating_sub(1);
        1 + (number * 257 % 0xbe00) as u16
    }

    /// Applies a change, lets the manager act on it, and records the events.
    pub(super) fn change<R>(
        &mut self,
        index: usize,
        change: impl FnOnce(&mut Port, &mut Vec<PortEvent>) -> R,
    ) -> R {
        let seen = |port: &Port| (port.link, port.state == PortState::Down);
        let (before, mut events) = (seen(&self.ports[index]), Vec::new());
        let result = change(&mut self.ports[index], &mut events);
        if self.managed && self.ports[index].state == PortState::Init {
            let free = |&lid: &u16| !self.ports.iter().any(|port| port.has_lid(lid));
            let lid = (self.first_lid() + index as u16..).find(free).unwrap_or_default();
            let sm_lid = self.ports.iter().map(|port| port.info().sm_lid).find(|&lid| lid != 0);
            let own = Some(self.ports[index].lid()).filter(|&lid| lid != 0).unwrap_or(lid);
            self.ports[index].activate(lid, sm_lid.unwrap_or(own), &mut events);
        }
        let (after, traits) = (seen(&self.ports[index]), &self.node_of(index).traits);
        let flapped = after.1 != before.1 && traits.quirks.speed_event_on_flap;
        if traits.features.port_speed && (after.0 != before.0 || flapped) {
            events.push(PortEvent::SpeedChange);
        }
        self.events.extend(events.into_iter().map(|event| (index, event)));
        result
    }

    /// The port that a MAD arrives at. There is no switch, so a directed route has no hops.
    fn destination(&self, from: usize, lid: u16, header: &MadHeader) -> Option<usize> {
        if header.class == class::DIRECTED {
            return (header.hop_count == 0 && !header.returning).then_some(from);
        }
        if matches!(lid, 0 | PERMISSIVE_LID) || self.ports[from].has_lid(lid) {
            return Some(from);
        }
        let carries = |port: &Port| match header.class {
            class::SMI => port.phys_state == PhysState::LinkUp,
            _ => port.state == PortState::Active,
        };
        let to = self.ports.iter().position(|port| port.has_lid(lid) && carries(port));
        to.filter(|_| carries(&self.ports[from]))
    }

    /// Sends a MAD from one port to a LID, and returns the response if there is one.
    pub fn exchange(
        &mut self,
        now: Time,
        (from, lid): (usize, u16),
        request: &Mad,
        meters: &impl Meters,
    ) -> Option<Mad> {
        let Smp { header, m_key, .. } = Smp::from_bytes(request);
        let mut response = *request;
        let data = &mut response[64..];
        let header = MadHeader::from_bytes(&header);
        let port = self.destination(from, lid, &header)?;
        if header.base_version != 1 || header.method & method::RESPONSE != 0 {
            return None;
        }
        let outcome = match (header.class, header.method) {
            (_, method::SEND) => return None,
            _ if header.class_version != 1 => Err(Refusal::Version),
            (class::SMI | class::DIRECTED, method::GET | method::SET) => {
                self.manage(now, port, &header, m_key, data.first_chunk_mut()?, meters)?
            }
            (class::PERFORMANCE, method::GET | method::SET) => {
                self.measure(port, &header, data, meters)
            }
            (_, method::GET | method::SET) => Err(Refusal::Attribute),
            _ => Err(Refusal::Method),
        };
        let header = MadHeader {
            method: method::GET | method::RESPONSE,
            returning: header.class == class::DIRECTED,
            status: outcome.map_or_else(|refusal| refusal as u16, |()| 0),
            ..header
        };
        response[..24].copy_from_slice(&header.to_bytes());
        Some(response)
    }
}
