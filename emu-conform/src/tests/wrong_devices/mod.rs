//! Our device, made wrong by changes to what passes in and out of it.
//!
//! The example stack has a bug for each rule that it supports. `table.rs` has one for each of the rest.

mod table;

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use emu_agent::protocol::{Feature, Flag, Opcode, Order, QpType, Reply, State};
use emu_core::cm::messages::Message;
use emu_core::wire::icrc::Sealer;
use emu_core::wire::{self, Headers, Kind, Service};
use emu_transport::sim::Delivery;
use emu_verbs::Simulation;
use emu_verbs::conformance::Packet;

use super::simulator;
use crate::rig::{Device, Rig, Wire};
use crate::{Rule, Verdict};

/// What a fault may need to know of the case so far.
#[derive(Default)]
struct Notes {
    state: Option<State>,
    window_key: u32,
    /// How many messages the tester's CM has sent.
    cm_messages: u32,
    /// What the device offers, where it is held to that.
    features: Option<Vec<Feature>>,
}

/// A function on packets or messages returns whether to pass them on.
#[derive(Clone, Copy)]
enum Fault {
    /// These orders are carried out in its place, and the last one's reply counts.
    Orders(fn(Order, &Notes) -> Vec<Order>),
    Replies(fn(&mut Reply)),
    Inbound(fn(&mut Packet, &Notes) -> bool),
    Outbound(fn(&mut Packet) -> bool),
    CmInbound(fn(&mut Message, &Notes) -> bool),
    CmOutbound(fn(&mut Message) -> bool),
    /// Nothing passes in either direction.
    Unplugged,
}

struct Faulty<T: ?Sized> {
    inner: Box<T>,
    fault: Fault,
    notes: Rc<RefCell<Notes>>,
}

impl Notes {
    #[track_caller]
    fn require(&self, needs: &[(bool, Feature)]) {
        for (_, feature) in needs.iter().filter(|(is_needed, _)| *is_needed) {
            assert!(
                self.features.as_ref().is_none_or(|all| all.contains(feature)),
                "a rule uses {feature}"
            );
        }
    }

    fn check_order(&self, order: &Order) {
        match order {
            Order::RegMr { pd, .. } | Order::CreateSrq { pd } => {
                self.require(&[(*pd > 0, Feature::Pd)])
            }
            Order::CreateQp { r#type: kind, srq } => {
                self.require(&[
                    (*kind == QpType::Uc, Feature::Uc),
                    (*kind == QpType::Ud, Feature::Ud),
                    (*srq, Feature::Srq),
                ]);
            }
            Order::ModifyQp { attributes, .. } => {
                self.require(&[(
                    !matches!(attributes.state, Some(State::Init | State::Rtr | State::Rts)),
                    Feature::States,
                )]);
            }
            Order::QueryQp { .. } => self.require(&[(true, Feature::States)]),
            Order::PostRecv { sg_list, .. } => {
                self.require(&[
                    (true, Feature::Responder),
                    (true, Feature::Send),
                    (sg_list.len() > 1, Feature::Sge),
                ]);
            }
            Order::PostSend { work, .. } => {
                let kind = match work.opcode {
                    Opcode::Write | Opcode::WriteImmediate => Feature::Write,
                    Opcode::Send | Opcode::SendImmediate => Feature::Send,
                    Opcode::Read => Feature::Read,
                    Opcode::CompareSwap | Opcode::FetchAdd => Feature::Atomic,
                    Opcode::Invalidate | Opcode::Bind | Opcode::SendInvalidate => Feature::Windows,
                };
                let is_inline = work.flags.contains(&Flag::Inline);
                self.require(&[
                    (true, Feature::Requester),
                    (true, kind),
                    (work.immediate.is_some(), Feature::Immediate),
                    (work.sg_list.len() > 1, Feature::Sge),
                    (is_inline, Feature::Inline),
                    (!is_inline && work.flags != [Flag::Signaled], Feature::Flags),
                ]);
            }
            _ => {}
        }
    }

    /// A request that the device is to drop unread needs nothing.
    fn check_packet(&self, header: &wire::Header) {
        let kind = header.operation().kind();
        if header.bth.opcode.service == Service::Rc && !kind.is_response() {
            self.require(&[
                (true, Feature::Responder),
                (kind == Kind::Send, Feature::Send),
                (kind == Kind::Write, Feature::Write),
                (kind == Kind::Read, Feature::Read),
                (kind == Kind::Atomic, Feature::Atomic),
                (header.has(Headers::IMMEDIATE), Feature::Immediate),
            ]);
        }
    }
}

impl Device for Faulty<dyn Device> {
    fn order(&mut self, order: &Order) -> Result<Reply, String> {
        let mut notes = self.notes.borrow_mut();
        notes.check_order(order);
        let orders = match self.fault {
            Fault::Orders(change) => change(order.clone(), &notes),
            _ => vec![order.clone()],
        };
        let mut reply =
            orders.iter().try_fold(Reply::default(), |_, order| self.inner.order(order))?;
        match order {
            Order::ModifyQp { attributes, .. } => notes.state = attributes.state,
            Order::PostSend { .. } => notes.window_key = reply.rkey.unwrap_or(notes.window_key),
            _ => {}
        }
        if let Fault::Replies(change) = self.fault {
            change(&mut reply);
        }
        Ok(reply)
    }
}

impl Faulty<dyn Wire> {
    fn pass(&self, mut delivery: Delivery, is_inbound: bool) -> Option<Delivery> {
        let Ok(parsed) = wire::Packet::parse(&delivery.bytes) else { return Some(delivery) };
        let (mut notes, bth) = (self.notes.borrow_mut(), parsed.header.bth);
        let mut cm = parsed
            .payload
            .try_into()
            .ok()
            .filter(|_| bth.dest_qp.get() == 1)
            .and_then(Message::parse);
        let original = Packet::decode(&parsed).traffic_class(delivery.traffic_class);
        let mut packet = original.clone();
        if is_inbound {
            notes.check_packet(&parsed.header);
            notes.cm_messages += u32::from(cm.is_some());
        }
        let passes = match (self.fault, is_inbound, &mut cm) {
            (Fault::Unplugged, ..) => false,
            (Fault::Inbound(change), true, _) => change(&mut packet, &notes),
            (Fault::Outbound(change), false, _) => change(&mut packet),
            (Fault::CmInbound(change), true, Some((message, _))) => change(message, &notes),
            (Fault::CmOutbound(change), false, Some((message, _))) => change(message),
            _ => true,
        };
        packet.payload =
            cm.map(|(message, transaction)| message.to_mad(transaction).into()).or(packet.payload);
        if packet != original {
            (delivery.bytes, delivery.traffic_class) =
                (packet.encode(Service::Rc, bth.dest_qp), packet.traffic_class?);
            Sealer::new(&delivery.flow).seal(0, &mut delivery.bytes);
        }
        passes.then_some(delivery)
    }
}

impl Wire for Faulty<dyn Wire> {
    fn address(&self) -> IpAddr {
        self.inner.address()
    }

    fn now(&self) -> Duration {
        self.inner.now()
    }

    fn send(&mut self, packet: &Delivery) -> std::io::Result<()> {
        self.pass(packet.clone(), true).map_or(Ok(()), |packet| self.inner.send(&packet))
    }

    fn receive(&mut self, limit: Duration) -> std::io::Result<Option<Delivery>> {
        Ok(self.inner.receive(limit)?.and_then(|packet| self.pass(packet, false)))
    }
}

fn wrap(rig: Rig, fault: Fault, notes: Notes) -> Rig {
    let notes = Rc::new(RefCell::new(notes));
    let device = Box::new(Faulty { inner: rig.device, fault, notes: notes.clone() });
    Rig { device, wire: Box::new(Faulty { inner: rig.wire, fault, notes }), ..rig }
}

/// Has a rule panic if it uses what the device does not offer.
pub fn confine(rig: Rig) -> Rig {
    let features = Some(rig.offer.features.clone());
    wrap(rig, Fault::Replies(|_| {}), Notes { features, ..Notes::default() })
}

pub fn unplug(rig: Rig) -> Rig {
    wrap(rig, Fault::Unplugged, Notes::default())
}

#[test]
fn each_wrong_device_fails_its_rule() {
    let escapes = table::FAULTS.iter().filter_map(|&(id, fault)| {
        let rule =
            Rule::all().find(|rule| rule.id == id).unwrap_or_else(|| panic!("there is no {id}"));
        let judgement =
            wrap(simulator::rig(Simulation::builder(), false), fault, Notes::default()).judge(rule);
        println!("{id}: {:?}", judgement.finding);
        let due = if rule.is_advice() { Verdict::Advice } else { Verdict::Fail };
        (judgement.verdict != due).then_some((id, judgement.verdict, judgement.reason))
    });
    assert_eq!(escapes.collect::<Vec<_>>(), []);
}

#[test]
fn every_rule_has_a_wrong_device_here_or_a_bug_in_the_example_stack() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/rc-stack/bugs");
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file());
    let bugs: String = files.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let is_covered = |id: &&str| {
        bugs.contains(&format!("@bug(\"{id}\")")) || table::FAULTS.iter().any(|row| row.0 == *id)
    };
    assert_eq!(
        Rule::all().map(|rule| rule.id).filter(|id| !is_covered(id)).collect::<Vec<_>>(),
        [""; 0]
    );
}
