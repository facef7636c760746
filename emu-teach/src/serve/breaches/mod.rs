//! Passing a run's packets to the judge, and adding what the engine and the scenario can tell.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use emu_core::reason::{Dropped, Failure, Note};
use emu_core::wire::{Kind, Service};

use crate::judge::{Breach, Judge, Offence, Sighting, Terms};
use crate::packet::{Icrc, Seen, Unreadable};
use crate::play::{Card, Line};
use crate::story::What;
use crate::units::counted;
use crate::{Scenario, Side};

/// What a run shows of the peer.
pub(super) struct Findings {
    /// Each with the line at which it shows, in their order.
    pub breaches: Vec<(usize, Breach)>,
    /// The peer has made a request, or answered one.
    pub has_evidence: bool,
    pub has_unread_writes: bool,
    /// If it owes a resend, the longest that its timers may take over that.
    pub resend_wait: Option<Duration>,
}

/// Whether the packet reached the engine that it was sent to.
fn arrives(seen: &Seen) -> bool {
    !seen.is_lost() && !seen.is_damaged() && !seen.met_fault("corrupt")
}

/// What a packet breaks by itself.
fn inspect(seen: &Seen, pair: Option<usize>) -> Option<Breach> {
    match (seen.icrc, &seen.header) {
        (Icrc::Wrong { found, right }, _) => {
            let psn = seen.sequenced().map(|header| format!(" of PSN {}", header.bth.psn.get()));
            let psn = psn.unwrap_or_default();
            let ip = if seen.destination.is_ipv4() { " with IPv4 ID 0 and DF set" } else { "" };
            Offence::WrongIcrc
                .because(format!("the ICRC{psn} is {found:#010x}, and should be {right:#010x}{ip}"))
        }
        (_, Err(Unreadable::Malformed(why))) => {
            Offence::Malformed.because(format!("a packet cannot be read: {why}"))
        }
        (_, Ok(header)) if pair.is_none() => Offence::Misaddressed.because(format!(
            "a packet is for QP {}, which the target did not announce",
            header.bth.dest_qp
        )),
        _ => None,
    }
}

/// The engine's complaint about a packet, unless the judge has the same one.
fn complaint(note: Note) -> Option<Breach> {
    match note {
        Note::Refused(why) | Note::Dropped(Dropped::Refused(why)) => {
            Offence::InvalidRequest.because(why.to_string())
        }
        Note::SendFailed(why @ (Failure::BadResponse { .. } | Failure::ResponseOpcode(_))) => {
            Offence::BadResponse.because(why.to_string())
        }
        Note::Dropped(
            why @ (Dropped::Service | Dropped::Stranger(_) | Dropped::PKey(_) | Dropped::QKey(_)),
        ) => Offence::Misaddressed.because(format!("a packet is dropped: {why}")),
        _ => None,
    }
}

/// How much a side has asked for on a pair, without its resends. A READ may be asked for in pieces.
fn requested(lines: &[Line], side: Side, pair: usize) -> BTreeMap<&'static str, u64> {
    let mut sums = BTreeMap::new();
    for line in lines.iter().filter(|line| line.row.side == side && line.pair == Some(pair)) {
        let What::Packet(seen, false) = &line.row.what else { continue };
        let Some(header) = seen.sequenced() else { continue };
        let (operation, bytes) = (header.operation(), seen.payload);
        let ends = operation.position().ends().into();
        let amounts: &[_] = match operation.kind() {
            Kind::Send => &[("SEND", ends), ("sent byte", bytes)],
            Kind::Write => &[("WRITE", ends), ("written byte", bytes)],
            Kind::Read => &[("READ", 1), ("read byte", header.reth.length)],
            Kind::Atomic => &[("atomic", 1)],
            _ => &[],
        };
        for &(noun, amount) in amounts {
            *sums.entry(noun).or_default() += u64::from(amount);
        }
    }
    sums
}

/// The first thing of which the peer has asked for less than the scenario has it do.
fn missing_request(lines: &[Line], model: &[Line], peer: Side, pair: usize) -> Option<Breach> {
    let made = requested(lines, peer, pair);
    let made = |noun| made.get(noun).copied().unwrap_or(0);
    let (noun, planned) =
        requested(model, peer, pair).into_iter().find(|&(noun, sum)| made(noun) < sum)?;
    Offence::MissingRequest.because(format!(
        "its steps come to {}, and it stopped at {}",
        counted(planned, noun),
        made(noun)
    ))
}

/// Judges the side `peer` of a run. `model` is the same scenario in the simulator: what the engine
/// complains of there is the scenario's purpose, and no breach.
pub(super) fn find(
    scenario: &Scenario,
    peer: Side,
    cards: &[Vec<Card>; 2],
    lines: &[Line],
    model: &[Line],
) -> Findings {
    let complaint_in =
        |line: &Line| line.note.filter(|_| line.row.side != peer).and_then(complaint);
    let intended: HashSet<_> =
        model.iter().filter_map(|line| Some((line.pair, complaint_in(line)?.offence))).collect();
    let judges = scenario.pairs.iter().enumerate().map(|(index, pair)| {
        let [theirs, ours] = [peer, peer.other()].map(|side| pair.ends[side as usize]);
        let [peer_psn, own_psn] = [peer, peer.other()].map(|side| cards[side as usize][index].psn);
        let (timeout, retry_cnt, rnr_retry) = (theirs.timeout, theirs.retry_cnt, theirs.rnr_retry);
        let (own_mtu, peer_mtu) = (ours.mtu, theirs.mtu);
        Judge::new(Terms { own_psn, peer_psn, own_mtu, peer_mtu, timeout, retry_cnt, rnr_retry })
    });
    let (mut judges, mut breaches): (Vec<_>, Vec<_>) = (judges.collect(), Vec::new());
    let mut add =
        |line, breach: Option<Breach>| breaches.extend(breach.map(|breach| (line, breach)));
    let (mut has_datagrams, mut omissions, mut resend_wait) = (false, Vec::new(), None);

    for (index, line) in lines.iter().enumerate() {
        add(
            index,
            complaint_in(line).filter(|breach| !intended.contains(&(line.pair, breach.offence))),
        );
        let (Some(seen), is_theirs) = (line.seen(), line.row.side == peer) else { continue };
        add(index, inspect(seen, line.pair).filter(|_| is_theirs));
        let (Some(pair), Some(header)) = (line.pair, seen.sequenced()) else { continue };
        let (judge, packet) =
            (&mut judges[pair], Sighting { time: line.row.time, header, payload: &seen.data });
        if seen.faults().next().is_some() {
            judge.disturb();
        }
        match is_theirs {
            _ if scenario.pairs[pair].service == Service::Ud => has_datagrams |= is_theirs,
            // It never left its port, or a receiver would drop it unread.
            _ if seen.frame == 0 || is_theirs && seen.is_damaged() => {}
            true => add(index, judge.received(packet)),
            false => judge.sent(packet, arrives(seen)),
        }
    }
    for (index, (pair, judge)) in scenario.pairs.iter().zip(&judges).enumerate() {
        let last = lines.iter().rposition(|line| line.pair == Some(index)).unwrap_or(0);
        if pair.service.is_reliable() {
            judge.debts().into_iter().for_each(|breach| add(last, Some(breach)));
            resend_wait = resend_wait.max(judge.resend_wait());
        }
        if judge.is_settled(pair.service.is_reliable()) {
            omissions
                .extend(missing_request(lines, model, peer, index).map(|breach| (last, breach)));
        }
    }
    let has_evidence = has_datagrams || judges.iter().any(Judge::has_evidence);
    // After another breach, or from a silent peer, steps that are missing say nothing new.
    if breaches.is_empty() && has_evidence {
        breaches = omissions;
    }
    breaches.sort_by_key(|(line, _)| *line);
    Findings {
        breaches,
        has_evidence,
        has_unread_writes: judges.iter().any(Judge::has_unread_writes),
        resend_wait,
    }
}

#[cfg(test)]
mod tests;
