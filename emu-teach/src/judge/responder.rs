//! The peer as a responder: what it acknowledges, its NAKs and its MSN.

use std::collections::{HashMap, HashSet};

use emu_core::types::{Mtu, Psn};
use emu_core::wire::{Headers, Kind, Nak, Syndrome};

use super::{Breach, Offence, Sighting, Terms};

/// A PSN that the peer has had reason to miss.
#[derive(Default)]
struct Gap {
    /// How many runs of our packets have passed over it. Each may draw one NAK.
    runs: u32,
    /// The number of the latest.
    run: u32,
    sequence_naks: u32,
    is_reported: bool,
}

pub(super) struct Responder {
    mtu: Mtu,
    /// Our first PSN that has not been sent.
    next: Psn,
    /// That of our latest packet.
    latest: Psn,
    /// Counts the times that we have gone back, from 1.
    run: u32,
    /// Our first PSN that has not reached it.
    expected: Psn,
    /// Those beyond it that have, which a responder may keep.
    early: HashSet<Psn>,
    /// The last PSN of each of our messages.
    ends: Vec<Psn>,
    /// The latest request in sequence that needs an answer and has had none.
    unanswered: Option<Psn>,
    gaps: HashMap<Psn, Gap>,
    /// What it first said that each atomic found.
    originals: HashMap<Psn, u64>,
    pub has_answered: bool,
}

impl Responder {
    pub fn new(terms: Terms) -> Self {
        Self {
            mtu: terms.peer_mtu,
            next: terms.own_psn,
            latest: terms.own_psn.previous(),
            run: 1,
            expected: terms.own_psn,
            early: HashSet::new(),
            ends: Vec::new(),
            unanswered: None,
            gaps: HashMap::new(),
            originals: HashMap::new(),
            has_answered: false,
        }
    }

    /// Takes note of a request of ours.
    pub fn asked(&mut self, packet: &Sighting<'_>, arrives: bool) {
        let (psn, end) = (packet.psn(), packet.next_psn(self.mtu));
        self.run += u32::from(psn.since(std::mem::replace(&mut self.latest, psn)) <= 0);
        if end.since(self.next) > 0 {
            self.next = end;
        }
        let last = end.previous();
        let place = self.messages_before(last);
        if packet.header.operation().position().ends() && self.ends.get(place) != Some(&last) {
            self.ends.insert(place, last);
        }
        if !arrives {
            return;
        }
        if psn.since(self.expected) > 0 {
            let gap = self.gaps.entry(self.expected).or_default();
            gap.runs += u32::from(std::mem::replace(&mut gap.run, self.run) != self.run);
            self.early.insert(psn);
            return;
        }
        if end.since(self.expected) > 0 {
            self.expected = end;
        }
        if packet.header.bth.ack_request || matches!(packet.kind(), Kind::Read | Kind::Atomic) {
            self.unanswered = self.unanswered.filter(|later| later.since(end) >= 0).or(Some(last));
        }
    }

    fn messages_before(&self, psn: Psn) -> usize {
        self.ends.partition_point(|end| end.since(psn) < 0)
    }

    pub fn response(&mut self, packet: &Sighting<'_>) -> Option<Breach> {
        let (psn, syndrome) = (packet.psn(), packet.header.aeth.syndrome);
        let (number, is_gap_nak) = (psn.get(), syndrome == Syndrome::Nak(Nak::Sequence));
        if psn.since(self.next) >= i32::from(is_gap_nak) {
            return Offence::FalseAck
                .because(format!("it answers PSN {number}, which was never sent"));
        }
        let is_nak = !matches!(syndrome, Syndrome::Ack { .. });
        // A NAK acknowledges all that comes before its PSN.
        let covered = if is_nak { psn.previous() } else { psn };
        self.has_answered |= is_nak || self.unanswered.is_some_and(|last| covered.since(last) >= 0);
        // After a NAK a responder drops the packets that follow, and need not answer them.
        self.unanswered.take_if(|last| is_nak || covered.since(*last) >= 0);
        self.gaps.values_mut().for_each(|gap| gap.is_reported |= is_nak);
        while covered.since(self.expected) >= 0 && self.early.remove(&self.expected) {
            self.expected = self.expected.plus(1);
        }
        if covered.since(self.expected) >= 0 {
            let claim = match is_nak {
                true => format!("its NAK of PSN {number} acknowledges all before that"),
                false => format!("it acknowledges PSN {number}"),
            };
            let missing = self.expected.get();
            return Offence::FalseAck
                .because(format!("{claim}, though {missing} never reached it"));
        }
        if let Some(gap) = self.gaps.get_mut(&psn).filter(|_| is_gap_nak) {
            gap.sequence_naks += 1;
            if gap.sequence_naks == gap.runs + 1 {
                return Offence::RepeatedNak
                    .because(format!("it reports the same loss of PSN {number} again"));
            }
        }
        self.check_original(packet).or_else(|| self.check_msn(packet, covered))
    }

    fn check_original(&mut self, packet: &Sighting<'_>) -> Option<Breach> {
        if packet.kind() != Kind::AtomicAck {
            return None;
        }
        let (number, now) = (packet.psn().get(), packet.header.original);
        let first = Some(*self.originals.entry(packet.psn()).or_insert(now))
            .filter(|&first| first != now)?;
        Offence::RepeatedAtomic
            .because(format!("the atomic of PSN {number} found {first}, and its duplicate {now}"))
    }

    /// The MSN counts at least the messages that an answer covers, and at most those that have arrived.
    fn check_msn(&self, packet: &Sighting<'_>, covered: Psn) -> Option<Breach> {
        let [least, most] =
            [covered.plus(1), self.expected].map(|psn| self.messages_before(psn) as u32);
        let (number, msn) = (packet.psn().get(), packet.header.aeth.msn.get());
        if !packet.header.has(Headers::AETH) || (least..=most).contains(&msn) {
            return None;
        }
        let right = if least == most { least.to_string() } else { format!("{least} to {most}") };
        Offence::WrongMsn.because(format!(
            "its answer to PSN {number} has MSN {msn}, where the messages come to {right}"
        ))
    }

    pub fn debts(&self) -> [Option<Breach>; 2] {
        let unreported =
            self.gaps.iter().filter(|(_, gap)| !gap.is_reported).map(|(psn, _)| psn.get());
        [
            unreported.min().and_then(|psn| {
                Offence::MissingNak.because(format!(
                    "a later packet reached it while PSN {psn} was missing, and it sent no NAK"
                ))
            }),
            self.unanswered.and_then(|psn| {
                Offence::MissingAnswer
                    .because(format!("PSN {} needs an answer, and had none", psn.get()))
            }),
        ]
    }
}
