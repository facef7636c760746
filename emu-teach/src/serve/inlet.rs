//! The way in for the peer's packets. The scenario's faults for its side happen here.

use std::time::Duration;

use emu_core::fault::{FlowFaults, Installed, Sighting, Verdict};
use emu_core::types::Time;
use emu_core::wire::{IpHeader, Packet};
use emu_transport::sim::{Delivery, Network};

use crate::play::Card;
use crate::scenario::HostSetup;
use crate::{Scenario, Side};

/// A real peer sends its next packet far later than a simulated one, so this much is allowed for
/// it to overtake.
const REORDER_WAIT: Duration = Duration::from_millis(20);

pub(super) struct Inlet {
    rules: Vec<Installed>,
    /// For each pair: the peer's card, ours, and the state of the rules.
    flows: Vec<(Card, Card, FlowFaults)>,
    /// Packets that wait to be overtaken, each until its time.
    held: Vec<(Delivery, Verdict)>,
}

pub(super) fn rules(host: &HostSetup) -> Vec<Installed> {
    let install = |(rule, serial)| Installed::new(rule, (serial, Duration::ZERO), ["emu0"]);
    host.faults.iter().cloned().zip(0..).map(install).collect()
}

impl Inlet {
    pub fn new(scenario: &Scenario, peer: Side, cards: &[Vec<Card>; 2]) -> Self {
        let pairs = cards[peer as usize].iter().zip(&cards[peer.other() as usize]).zip(0..);
        Self {
            rules: rules(&scenario.hosts[peer as usize]),
            flows: pairs
                .map(|((&theirs, &ours), index)| {
                    (theirs, ours, FlowFaults::new(scenario.preface.seed, [0, index]))
                })
                .collect(),
            held: Vec::new(),
        }
    }

    fn judge(&mut self, packet: &Delivery) -> Option<Verdict> {
        let header = &Packet::parse(&packet.bytes).ok()?.header;
        let (theirs, ours, faults) =
            self.flows.iter_mut().find(|flow| flow.1.qpn == header.bth.dest_qp)?;
        let first_psn = if header.operation().kind().is_response() { ours.psn } else { theirs.psn };
        let time = packet.time - Time(0);
        let sighting = Sighting {
            header,
            source: theirs.qpn,
            device: 0,
            pipeline: None,
            port: 1,
            destination: packet.flow.destination.into(),
            first_psn,
            time,
        };
        Some(faults.judge(&self.rules, &sighting))
    }

    /// Records a packet as the peer sent it, and passes on what the faults leave of it.
    pub fn admit(&mut self, network: &Network, mut packet: Delivery) {
        let (verdict, now) = (self.judge(&packet).unwrap_or_default(), packet.time);
        if verdict.ecn {
            packet.traffic_class |= IpHeader::CONGESTION;
        }
        network.record_raw(&packet, verdict.comment.clone());
        if verdict.drop {
            return;
        }
        if let Some(last) = packet.bytes.last_mut().filter(|_| verdict.corrupt.is_some()) {
            *last ^= 1;
        }
        packet.time = now + verdict.delay;
        if verdict.reorder {
            packet.time = packet.time + REORDER_WAIT;
            return self.held.push((packet, verdict));
        }
        deliver(network, packet, &verdict);
        for (packet, verdict) in self.held.drain(..) {
            deliver(network, Delivery { time: now + verdict.delay, ..packet }, &verdict);
        }
    }

    /// Passes on the packets that nothing has overtaken by `now`.
    pub fn release(&mut self, network: &Network, now: Time) {
        for (packet, verdict) in self.held.extract_if(.., |(packet, _)| packet.time <= now) {
            deliver(network, packet, &verdict);
        }
    }
}

fn deliver(network: &Network, packet: Delivery, verdict: &Verdict) {
    std::iter::repeat_n(packet, 1 + usize::from(verdict.duplicate))
        .for_each(|copy| network.deliver_raw(copy));
}
