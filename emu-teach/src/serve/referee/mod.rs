//! Holding the peer's packets to the protocol's rules.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use emu_core::reason::{Dropped, Failure, Note};
use emu_core::types::{Mtu, Psn};
use emu_core::wire::{Header, Kind, Nak, Operation, Service, Syndrome, rnr_wait};

use crate::capture::stretch;
use crate::packet::{Icrc, Seen, Unreadable};
use crate::play::{Card, Line};
use crate::units::span;
use crate::{Scenario, Side};

/// A rule that the peer has broken.
pub(super) struct Breach {
    /// Its name, which programs may rely on.
    pub rule: &'static str,
    pub text: String,
    /// The line at which it shows.
    pub line: usize,
}

type Finding = Option<(&'static str, String)>;

/// Whether the packet reached the engine that it was sent to.
fn arrives(seen: &Seen) -> bool {
    !seen.is_lost() && !seen.is_damaged() && !seen.met_fault("corrupt")
}

/// The peer as a requester.
struct Asker {
    mtu: Mtu,
    /// Its first PSN that has not been sent.
    next: Psn,
    /// Its first PSN that has not been acknowledged to it.
    open: Psn,
    /// The operation, length and checksum of each request.
    sent: HashMap<Psn, (Operation, u32, u32)>,
    /// The PSN that a NAK has asked for, when, and the wait before that may come.
    owed: Option<(Psn, Duration, Option<Duration>)>,
    /// It has sent a packet that ends a message, or asks for an ACK, at this PSN.
    awaits: Option<Psn>,
    /// How often it has sent `open`.
    tries: u8,
    /// A fault has touched its connection, so it may have more than one reason to resend.
    is_disturbed: bool,
}

impl Asker {
    fn request(&mut self, time: Duration, seen: &Seen, header: &Header) -> Finding {
        let (psn, operation) = (header.bth.psn, header.operation());
        let (number, next) = (psn.get(), self.next);
        let contents = (operation, seen.payload, seen.contents);
        let earlier = self.sent.insert(psn, contents);
        self.tries = self.tries.saturating_add((psn == self.open).into());
        if psn.since(next) >= 0 {
            self.next = psn.plus(*seen.psns(Some(self.mtu)).start());
            self.awaits = (operation.position().ends() || header.bth.ack_request)
                .then_some(psn)
                .or(self.awaits);
        }
        let owed = self.owed.take_if(|(owed, ..)| *owed == psn);
        if psn.since(next) > 0 {
            let text =
                format!("PSN {number} comes, but {} never did", stretch(next, psn.previous()));
            return Some(("skipped-psn", text));
        }
        if earlier.is_some_and(|earlier| earlier != contents) {
            return Some((
                "changed-resend",
                format!("PSN {number} comes again with other contents"),
            ));
        }
        if self.sent.len() == 1 && psn.since(next) < 0 && earlier.is_none() {
            return Some((
                "wrong-first-psn",
                format!("it starts at PSN {number}, and announced {}", next.get()),
            ));
        }
        let (_, since, wait) = owed?;
        let (waited, wait) = (time.saturating_sub(since), wait?);
        let text = || {
            format!(
                "PSN {number} comes again after {}, but the RNR NAK asked for {}",
                span(waited),
                span(wait)
            )
        };
        (waited < wait && !self.is_disturbed).then(|| ("early-resend", text()))
    }

    /// Takes note of an answer that the peer has had.
    fn answered(&mut self, time: Duration, header: &Header) {
        let psn = header.bth.psn;
        let (open, wait) = match header.aeth.syndrome {
            // It stands for the READ only if none before it is missing.
            Syndrome::Ack { .. }
                if header.operation().kind() == Kind::ReadResponse && self.is_past_gap(psn) =>
            {
                return;
            }
            Syndrome::Ack { .. } => (psn.plus(1), None),
            Syndrome::Rnr { timer } => (psn, Some(Some(rnr_wait(timer)))),
            Syndrome::Nak(_) => (psn, Some(None)),
        };
        if open.since(self.open) > 0 {
            (self.open, self.tries) = (open, self.sent.contains_key(&open).into());
        }
        // A requester may ignore a NAK that repeats the one it is acting on.
        let standing = self.owed.filter(|(owed, ..)| owed.since(open) >= 0);
        self.owed = standing.or(wait.map(|wait| (psn, time, wait)));
    }

    fn is_past_gap(&self, response: Psn) -> bool {
        let is_read = |psn| self.sent.get(&psn).is_none_or(|sent| sent.0 == Operation::ReadRequest);
        response.since(self.open) > 0 && is_read(self.open)
    }

    /// `retries` are the peer's `retry_cnt` and `rnr_retry`, which excuse it once they are spent.
    fn ending(&self, retries: [u8; 2]) -> Finding {
        let is_rnr = self.owed.is_some_and(|(_, _, wait)| wait.is_some());
        let allowed = retries[usize::from(is_rnr)];
        if self.tries > allowed && !(is_rnr && allowed == 7) {
            return None;
        }
        let text = match self.owed {
            Some((psn, ..)) => {
                let nak = if is_rnr { "an RNR NAK" } else { "a NAK" };
                format!("{nak} asked for PSN {}, which never came again", psn.get())
            }
            None => {
                self.awaits.filter(|_| self.next.since(self.open) > 0)?;
                format!("PSN {} was never acknowledged, yet it did not come again", self.open.get())
            }
        };
        Some(("missing-resend", text))
    }
}

/// The peer as a responder.
struct Answerer {
    mtu: Mtu,
    /// Our first PSN that has not been sent.
    next: Psn,
    /// Our first PSN that has not reached it.
    expected: Psn,
    /// Those beyond it that have, which a responder may keep.
    early: HashSet<Psn>,
    /// The latest request in sequence that needs an answer and has had none.
    unanswered: Option<Psn>,
    /// Each PSN at which it has had reason to see a gap, and whether it has said so.
    gaps: HashMap<Psn, bool>,
    /// What it first said that each atomic found.
    originals: HashMap<Psn, u64>,
}

impl Answerer {
    /// Takes note of a request of ours.
    fn asked(&mut self, seen: &Seen, header: &Header) {
        let psn = header.bth.psn;
        let end = psn.plus(*seen.psns(Some(self.mtu)).start());
        if end.since(self.next) > 0 {
            self.next = end;
        }
        if !arrives(seen) {
            return;
        }
        if psn.since(self.expected) > 0 {
            self.gaps.entry(self.expected).or_insert(false);
            self.early.insert(psn);
            return;
        }
        if end.since(self.expected) > 0 {
            self.expected = end;
        }
        if header.bth.ack_request || matches!(header.operation().kind(), Kind::Read | Kind::Atomic)
        {
            self.unanswered =
                self.unanswered.filter(|later| later.since(end) >= 0).or(Some(end.previous()));
        }
    }

    fn response(&mut self, header: &Header) -> Finding {
        let (psn, syndrome) = (header.bth.psn, header.aeth.syndrome);
        let is_gap_nak = syndrome == Syndrome::Nak(Nak::Sequence);
        if psn.since(self.next) >= i32::from(is_gap_nak) {
            return Some((
                "false-ack",
                format!("it answers PSN {}, which was never sent", psn.get()),
            ));
        }
        let is_nak = !matches!(syndrome, Syndrome::Ack { .. });
        if is_nak {
            // After a NAK a responder drops the packets that follow, and need not answer them.
            self.unanswered = None;
            self.gaps.values_mut().for_each(|told| *told = true);
        }
        // A NAK acknowledges all that comes before its PSN.
        let covered = if is_nak { psn.previous() } else { psn };
        self.unanswered.take_if(|last| covered.since(*last) >= 0);
        while covered.since(self.expected) >= 0 && self.early.remove(&self.expected) {
            self.expected = self.expected.plus(1);
        }
        let (number, missing) = (psn.get(), self.expected.get());
        if covered.since(self.expected) >= 0 {
            let claim = match is_nak {
                true => format!("its NAK of PSN {number} acknowledges all before that"),
                false => format!("it acknowledges PSN {number}"),
            };
            return Some(("false-ack", format!("{claim}, though {missing} never reached it")));
        }
        if header.operation().kind() != Kind::AtomicAck {
            return None;
        }
        let (first, now) = (*self.originals.entry(psn).or_insert(header.original), header.original);
        let text = || format!("the atomic of PSN {number} found {first}, and its duplicate {now}");
        (first != now).then(|| ("repeated-atomic", text()))
    }

    fn ending(&self) -> impl Iterator<Item = Finding> {
        let silent = self.gaps.iter().filter(|(_, told)| !**told).map(|(psn, _)| psn.get()).min();
        [
            silent.map(|psn| {
                (
                    "missing-nak",
                    format!(
                        "a later packet reached it while PSN {psn} was missing, and it sent no NAK"
                    ),
                )
            }),
            self.unanswered.map(|psn| {
                ("missing-answer", format!("PSN {} needs an answer, and had none", psn.get()))
            }),
        ]
        .into_iter()
    }
}

/// What a packet breaks by itself.
fn inspect(seen: &Seen, pair: Option<usize>) -> Finding {
    match (seen.icrc, &seen.header) {
        (Icrc::Wrong { found, right }, _) => {
            let psn = seen
                .sequenced()
                .map(|header| format!(" of PSN {}", header.bth.psn.get()))
                .unwrap_or_default();
            let ip = if seen.destination.is_ipv4() { " with IPv4 ID 0 and DF set" } else { "" };
            Some((
                "wrong-icrc",
                format!("the ICRC{psn} is {found:#010x}, and should be {right:#010x}{ip}"),
            ))
        }
        (_, Err(Unreadable::Malformed(why))) => {
            Some(("malformed", format!("a packet cannot be read: {why}")))
        }
        (_, Ok(header)) if pair.is_none() => Some((
            "misaddressed",
            format!("a packet is for QP {}, which the target did not announce", header.bth.dest_qp),
        )),
        _ => None,
    }
}

/// The engine's complaint about a packet, unless the rules above have the same one.
fn complaint(note: Note) -> Finding {
    Some(match note {
        Note::Refused(why) | Note::Dropped(Dropped::Refused(why)) => {
            ("invalid-request", why.to_string())
        }
        Note::SendFailed(why @ (Failure::BadResponse { .. } | Failure::ResponseOpcode(_))) => {
            ("bad-response", why.to_string())
        }
        Note::Dropped(
            why @ (Dropped::Service | Dropped::Stranger(_) | Dropped::PKey(_) | Dropped::QKey(_)),
        ) => ("misaddressed", format!("a packet is dropped: {why}")),
        _ => return None,
    })
}

/// Judges the side `peer` of a run. `model` is the same scenario in the simulator: what the engine
/// complains of there is the scenario's purpose, and no breach.
pub(super) fn judge(
    scenario: &Scenario,
    peer: Side,
    cards: &[Vec<Card>; 2],
    lines: &[Line],
    model: &[Line],
) -> Vec<Breach> {
    let complaint_in =
        |line: &Line| line.note.filter(|_| line.row.side != peer).and_then(complaint);
    let intended: HashSet<_> =
        model.iter().filter_map(|line| Some((line.pair, complaint_in(line)?.0))).collect();
    let roles = scenario.pairs.iter().enumerate().map(|(index, pair)| {
        let [(theirs, their_mtu), (ours, our_mtu)] = [peer, peer.other()]
            .map(|side| (cards[side as usize][index].psn, pair.ends[side as usize].mtu));
        let (sent, owed, awaits, tries, early, unanswered, gaps, originals) = Default::default();
        (
            Asker {
                mtu: our_mtu,
                next: theirs,
                open: theirs,
                sent,
                owed,
                awaits,
                tries,
                is_disturbed: false,
            },
            Answerer {
                mtu: their_mtu,
                next: ours,
                expected: ours,
                early,
                unanswered,
                gaps,
                originals,
            },
        )
    });
    let (mut roles, mut breaches): (Vec<_>, Vec<_>) = (roles.collect(), Vec::new());
    let mut add = |line, finding: Finding| {
        breaches.extend(finding.map(|(rule, text)| Breach { rule, text, line }))
    };
    // Once either end of a pair has failed, nothing more is owed on it.
    let mut failed = HashSet::new();

    for (index, line) in lines.iter().enumerate() {
        add(index, complaint_in(line).filter(|(rule, _)| !intended.contains(&(line.pair, rule))));
        let (Some(seen), time, is_theirs) = (line.seen(), line.row.time, line.row.side == peer)
        else {
            continue;
        };
        add(index, inspect(seen, line.pair).filter(|_| is_theirs));
        let (Some(pair), Some(header)) = (line.pair, seen.sequenced()) else { continue };
        let (asker, answerer) = &mut roles[pair];
        asker.is_disturbed |= seen.faults().next().is_some();
        if matches!(header.aeth.syndrome, Syndrome::Nak(nak) if nak != Nak::Sequence) {
            failed.insert(pair);
        }
        match (is_theirs, header.operation().kind().is_response()) {
            _ if scenario.pairs[pair].service == Service::Ud || seen.frame == 0 => {}
            (true, false) => add(index, asker.request(time, seen, header)),
            (true, true) => add(index, answerer.response(header)),
            (false, false) => answerer.asked(seen, header),
            (false, true) if arrives(seen) => asker.answered(time, header),
            (false, true) => {}
        }
    }
    for (index, (pair, (asker, answerer))) in scenario.pairs.iter().zip(&roles).enumerate() {
        if pair.service.is_reliable() && !failed.contains(&index) {
            let end = &pair.ends[peer as usize];
            let last = lines.iter().rposition(|line| line.pair == Some(index)).unwrap_or(0);
            // With no timer, only a NAK can make it resend.
            let resend = asker
                .ending([end.retry_cnt, end.rnr_retry])
                .filter(|_| end.timeout > 0 || asker.owed.is_some());
            std::iter::once(resend).chain(answerer.ending()).for_each(|finding| add(last, finding));
        }
    }
    breaches.sort_by_key(|breach| breach.line);
    breaches
}

#[cfg(test)]
mod tests;
