//! The engine's decisions in plain words.

use emu_core::qp::{Timer, Vitals};
use emu_core::reason::{Dropped, Note, Retry};
use emu_core::types::Time;
use emu_core::wire::{Header, Kind, rnr_wait};
use emu_verbs::diagnosis::Failure;
use emu_verbs::{Completion, CompletionKind, MigrationState, Psn, QpEvent, QpState, Service};

use crate::scenario::{Event, Operation, Work};
use crate::story::Tone;
use crate::units::{counted, span};

/// "posts SEND #1, 64 bytes", for requests numbered from `first`.
pub(super) fn posting(work: &Work, first: u64) -> String {
    let size = counted(work.bytes.into(), "byte") + if work.count > 1 { " each" } else { "" };
    let (name, about) = match work.operation {
        Operation::Send(_) => ("SEND", size),
        Operation::Write(_) => ("WRITE", size),
        Operation::Read => ("READ", size),
        Operation::FetchAdd(add) => ("fetch-and-add", format!("to add {add}")),
        Operation::CompareSwap(compare, swap) => {
            ("compare-and-swap", format!("to put {swap} in place of {compare}"))
        }
        Operation::Receive => ("receive", format!("with room for {size}")),
    };
    let last = (work.count > 1).then(|| format!(" to #{}", first + u64::from(work.count) - 1));
    let key = work.rkey.map(|rkey| format!(", with rkey {rkey}"));
    format!("posts {name} #{first}{}, {about}{}", last.unwrap_or_default(), key.unwrap_or_default())
}

/// A `wr_id`. A large one is most likely an address or a set of fields, which read best in hex.
pub(crate) fn request_id(wr_id: u64) -> String {
    if wr_id >> 32 == 0 { format!("#{wr_id}") } else { format!("#{wr_id:#x}") }
}

pub(crate) fn completion(done: &Completion, service: Service) -> (Tone, String) {
    let request = format!("{} {}", done.kind, request_id(done.wr_id));
    let is_receive =
        matches!(done.kind, CompletionKind::Receive | CompletionKind::ReceiveWriteImmediate);
    match done.failure {
        Some(Failure::Flushed) => (Tone::Bad, format!("{request} is flushed")),
        Some(failure) => (Tone::Bad, format!("{request} fails, {}: {failure}", done.status())),
        None if is_receive => {
            let header = if service == Service::Ud { ", of which 40 are the GRH" } else { "" };
            let immediate =
                done.immediate.map(|value| format!(", immediate {value}")).unwrap_or_default();
            let size = counted(done.byte_len.into(), "byte");
            (Tone::Good, format!("{request} completes with {size}{header}{immediate}"))
        }
        None if service.is_reliable() => (Tone::Good, format!("{request} completes")),
        None => (Tone::Good, format!("{request} completes, only because it has left")),
    }
}

pub(crate) fn state(from: QpState, to: QpState) -> (Tone, String) {
    let meaning = match to {
        QpState::Reset => "it has forgotten everything",
        QpState::Init => "it takes receives, but no packets",
        QpState::Rtr => "it can receive and answer",
        QpState::Rts => "it can send",
        QpState::Sqd => "it starts no more sends",
        QpState::Sqe => "its sends are flushed, and it still receives",
        QpState::Error => "all its work is flushed",
    };
    let tone = if to.flushes_sends() { Tone::Bad } else { Tone::Plain };
    (tone, format!("QP {from} → {to}: {meaning}"))
}

pub(crate) fn event(event: QpEvent) -> (Option<Event>, Tone, String) {
    let (known, tone, text) = match event {
        QpEvent::Established => {
            (Event::Established, Tone::Plain, "the first request has come, in RTR")
        }
        QpEvent::Drained => (Event::Drained, Tone::Good, "the send queue has drained"),
        QpEvent::AccessError(_) => (Event::AccessError, Tone::Bad, "access error"),
        QpEvent::RequestError(_) => (Event::RequestError, Tone::Bad, "invalid request"),
        QpEvent::PathMigrated => {
            (Event::PathMigrated, Tone::Good, "the QP has moved to its alternate path")
        }
        QpEvent::PathMigrationFailed => {
            (Event::PathMigrationFailed, Tone::Bad, "the peer moved to an unknown path")
        }
        other => return (None, Tone::Bad, format!("event: {other:?}")),
    };
    (Some(known), tone, format!("event: {text}"))
}

/// Why a requester goes back, and what that costs. `after` is the QP once it has decided.
pub(crate) fn retry(cause: Retry, psn: Psn, after: &Vitals, migrated: bool) -> String {
    let psn = psn.get();
    let (why, (emu_core::qp::Retries { spent, allowed }, counter)) = match cause {
        Retry::Rnr => ("the peer is not ready", (after.rnr_retries, "rnr_retry")),
        Retry::Timeout => ("the ACK timer fires", (after.retries, "retry_cnt")),
        Retry::ImpliedNak => {
            ("a later answer has come, so one is missing", (after.retries, "retry_cnt"))
        }
        _ => ("the NAK reports a gap", (after.retries, "retry_cnt")),
    };
    if migrated || after.state == QpState::Error {
        return format!("{why}, and no retry is left ({counter} is {allowed})");
    }
    let cost = match spent {
        0 => format!("{counter} {allowed} sets no limit"),
        _ => format!("retry {spent} of {allowed}"),
    };
    let action = if cause == Retry::Rnr { "will go back" } else { "goes back" };
    format!("{why}: {action} to PSN {psn} ({cost})")
}

/// What has changed in a QP's paths and its rate. `rate_cut` says that a CNP has just come.
pub(crate) fn path_and_rate(was: &Vitals, now: &Vitals, rate_cut: bool) -> Vec<(Tone, String)> {
    let mut changes = Vec::new();
    if (was.migration, now.migration) == (MigrationState::Rearm, MigrationState::Armed) {
        changes.push((Tone::Plain, "the peer has an alternate path too: armed to migrate".into()));
    }
    if let Some(rate) = now.rate.filter(|_| rate_cut) {
        let text = format!("the CNP cuts its rate to {:.1} Gb/s", rate as f64 / 1e9);
        changes.push((Tone::Warning, text));
    } else if was.rate.is_some() && now.rate.is_none() && now.state == QpState::Rts {
        changes.push((Tone::Good, "its rate is back to the port's".into()));
    }
    changes
}

pub(crate) const RNR_TIMER_FIRES: &str = "the RNR timer fires";

/// What has become of a requester's timer at `time`.
pub(crate) fn timer(was: Option<Timer>, now: Option<Timer>, time: Time) -> Vec<(Tone, String)> {
    let starts =
        |name, end: Time| format!("the {name} timer starts: {}", span(end.max(time) - time));
    match (was, now) {
        _ if was == now => vec![],
        (_, Some(Timer::Rnr(end))) => vec![(Tone::Plain, starts("RNR", end))],
        (Some(Timer::Rnr(end)), _) if end <= time => {
            let mut changes = vec![(Tone::Plain, RNR_TIMER_FIRES.into())];
            if let Some(Timer::Ack(end)) = now {
                changes.push((Tone::Plain, starts("ACK", end)));
            }
            changes
        }
        (Some(Timer::Ack(_)), Some(Timer::Ack(_))) => {
            vec![(Tone::Routine, "the ACK timer starts afresh".into())]
        }
        (_, Some(Timer::Ack(end))) => vec![(Tone::Routine, starts("ACK", end))],
        _ => vec![],
    }
}

pub(crate) fn dropped(why: Dropped, packet: Option<&Header>) -> String {
    let what = packet.map_or("a packet".into(), |packet| format!("PSN {}", packet.bth.psn.get()));
    match why {
        Dropped::OutOfSequence { expected, .. } => {
            format!("drops {what}: it expects PSN {}", expected.get())
        }
        Dropped::Stale(_) => format!("ignores {what}: that is no longer outstanding"),
        _ => format!("drops {what}: {why}"),
    }
}

/// Explains a step that `packet` may have caused. Those that show in another way have no words.
pub(crate) fn note(note: Note, packet: Option<&Header>, rnr_timer: u8) -> Option<(Tone, String)> {
    let came = packet.map_or("a packet".into(), |packet| format!("PSN {}", packet.bth.psn.get()));
    let text = match note {
        Note::Dropped(why) => dropped(why, packet),
        Note::Duplicate(_) => {
            let answer = match packet.map(|packet| packet.operation().kind()) {
                Some(Kind::Read) => "reads the memory again",
                Some(Kind::Atomic) => "repeats the saved result, and leaves the memory alone",
                _ => "acknowledges it again, and stores nothing",
            };
            format!("{came} is a duplicate: {answer}")
        }
        Note::Gap(expected) => {
            format!("{came} comes, but {0} is next: drops it and asks for {0}", expected.get())
        }
        Note::NotReady(_) => format!(
            "no receive is posted for {came}: asks for a wait of {}",
            span(rnr_wait(rnr_timer))
        ),
        Note::Refused(refusal) => return Some((Tone::Bad, format!("refuses {came}: {refusal}"))),
        Note::Marked => format!("{came} comes with an ECN mark"),
        _ => return None,
    };
    Some((Tone::Warning, text))
}
