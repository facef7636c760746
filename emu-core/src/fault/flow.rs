//! Applying the rules to the packets that one QP sends.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Action, Class, Installed, Rule};
use crate::chance::{happens, mix};
use crate::types::{Gid, Psn, Qpn};
use crate::wire::Header;

/// How many packets' transmissions are remembered, for each QP.
const HISTORY: usize = 4096;

/// A packet on its way out.
#[derive(Clone, Copy, Debug)]
pub struct Sighting<'a> {
    /// Its headers.
    pub header: &'a Header,
    /// The QP that sends it.
    pub source: Qpn,
    /// The index of that QP's device.
    pub device: usize,
    /// That QP's pipeline. The host's own QP has none.
    pub pipeline: Option<usize>,
    /// The port that it leaves from.
    pub port: u8,
    /// The address that it goes to.
    pub destination: Gid,
    /// The first PSN of the requests that it belongs to, or answers.
    pub first_psn: Psn,
    /// The time since the host started.
    pub time: Duration,
}

/// What the rules do to a packet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// It is lost.
    pub drop: bool,
    /// It is sent twice.
    pub duplicate: bool,
    /// It falls behind the QP's next packet.
    pub reorder: bool,
    /// One bit is flipped after the ICRC is made. This random number picks it.
    pub corrupt: Option<u64>,
    /// It is marked as having met congestion.
    pub ecn: bool,
    /// It leaves this much later.
    pub delay: Duration,
    /// The rules that touched it, as they were written, or nothing.
    pub comment: String,
}

/// The state of the rules for one QP.
#[derive(Debug)]
pub struct FlowFaults {
    seed: u64,
    /// By a rule's serial number.
    matches: BTreeMap<u64, u64>,
    /// For requests and for responses: the latest place, which extends PSNs past their wrap.
    latest: [u64; 2],
    /// How often each place has been sent, by class of packet.
    sent: BTreeMap<(u64, u8), u64>,
    /// The places below this may have been forgotten.
    forgotten: u64,
    packets: u64,
}

impl FlowFaults {
    /// `identity` tells the QP from others in a way that is the same in every run.
    pub fn new(seed: u64, identity: [u64; 2]) -> Self {
        let seed = mix([seed, identity[0], identity[1]]);
        Self {
            seed,
            matches: BTreeMap::new(),
            latest: [0; 2],
            sent: BTreeMap::new(),
            forgotten: 0,
            packets: 0,
        }
    }

    /// The packet's PSN, counted from the first, and which transmission of it this is.
    fn place(&mut self, sighting: &Sighting<'_>) -> (u64, u64) {
        let bth = &sighting.header.bth;
        let latest = &mut self.latest[usize::from(bth.opcode.operation.kind().is_response())];
        let place = latest
            .saturating_add_signed(bth.psn.since(sighting.first_psn.plus(*latest as u32)).into());
        (*latest, self.packets) = (place, self.packets + 1);
        // A forgotten packet must not meet the same fate for ever.
        let unknown = if place < self.forgotten { self.packets } else { 0 };
        let sent = self.sent.entry((place, bth.opcode.operation.kind() as u8)).or_insert(unknown);
        *sent += 1;
        let transmission = *sent;
        if self.sent.len() > HISTORY
            && let Some(((oldest, _), _)) = self.sent.pop_first()
        {
            self.forgotten = self.forgotten.max(oldest + 1);
        }
        (place, transmission)
    }

    /// Every rule that matches has its effect.
    pub fn judge(&mut self, rules: &[Installed], sighting: &Sighting<'_>) -> Verdict {
        let (place, transmission) = self.place(sighting);
        let kind = sighting.header.operation().kind() as u64;

        let mut verdict = Verdict::default();
        for installed @ Installed { serial, rule, .. } in rules {
            let covered = installed.covers((sighting.device, sighting.pipeline), sighting.time);
            if !(covered && rule.selects(sighting, place)) {
                continue;
            }
            let matches = self.matches.entry(*serial).or_default();
            *matches += 1;
            let random = mix([self.seed, *serial, place, kind, transmission]);
            if !rule.nth.contains(matches) || !happens(random, rule.chance) {
                continue;
            }
            match rule.action {
                Action::Stall | Action::Fail(_) | Action::Status(_) | Action::Fatal(_) => continue,
                Action::Drop => verdict.drop = true,
                Action::Duplicate => verdict.duplicate = true,
                Action::Reorder => verdict.reorder = true,
                Action::Corrupt => verdict.corrupt = Some(mix([random])),
                Action::Ecn => verdict.ecn = true,
                Action::Delay(delay) => verdict.delay = verdict.delay.saturating_add(delay),
            }
            verdict.comment += if verdict.comment.is_empty() { "fault: " } else { "; " };
            verdict.comment += &rule.text;
        }
        verdict
    }
}

impl Rule {
    fn selects(&self, sighting: &Sighting<'_>, place: u64) -> bool {
        self.class.is_none_or(|class| class == Class::of(sighting.header))
            && self.qp.is_none_or(|qp| qp == sighting.source || qp == sighting.header.bth.dest_qp)
            && self.port.is_none_or(|port| port == sighting.port)
            && self.peer.is_none_or(|peer| peer.has(sighting.destination))
            && self.psn.contains(&place)
    }
}

/// Flips the bit of a packet that `random` picks. The BTH's second word is spared: the ICRC leaves
/// part of it out, and the rest chooses the socket that the packet was charged to.
pub fn corrupt(packet: &mut [u8], random: u64) {
    let bit = (random % (8 * (packet.len() as u64 - 4))) as usize;
    packet[bit / 8 + if bit / 8 < 4 { 0 } else { 4 }] ^= 1 << (bit % 8);
}
