//! Following one QP's requests, and the answers to them, by their PSNs.
//!
//! A capture shows one point of the path, and may itself miss packets. So a gap is only said to be
//! missing here, until an acknowledgement shows that it arrived.

use std::collections::VecDeque;
use std::time::Duration;

use emu_core::types::{Mtu, Psn};
use emu_core::wire::{Header, Kind, Nak, Syndrome, rnr_wait};

use super::troubles::Trouble;
use crate::packet::{Hidden, Seen};
use crate::units::span;

/// The most gaps that are remembered, and the most unanswered READs and atomics.
const MOST_REMEMBERED: usize = 256;
/// No ACK timer is shorter, so a packet that repeats sooner has been copied on its way.
const SHORTEST_TIMEOUT: Duration = Duration::from_nanos(8192);
/// A missing packet that turns up this soon, and unasked, has only been overtaken.
const OVERTAKING: Duration = Duration::from_millis(1);

/// What a packet tells.
#[derive(Default)]
pub(super) struct Reading {
    pub again: bool,
    /// What leads up to it. Words that are no trouble only explain.
    pub before: Vec<(Option<Trouble>, String)>,
    pub after: Vec<(Option<Trouble>, String)>,
}

/// What has given the requester reason to go back.
#[derive(Clone, Copy)]
enum Cause {
    Nak,
    /// With when it came, and the wait that it asks for.
    Rnr(Duration, Duration),
    MissingResponse,
}

/// "PSN 4", or "PSNs 4 to 7".
pub(crate) fn stretch(first: Psn, last: Psn) -> String {
    match first == last {
        true => format!("PSN {}", first.get()),
        false => format!("PSNs {} to {}", first.get(), last.get()),
    }
}

/// Says that no answer to `what` has been seen. `unread` says where one may be hidden.
pub(super) fn unanswered(what: &str, unread: Option<&str>) -> (Option<Trouble>, String) {
    match unread {
        Some(place) => (Some(Trouble::AnswerUnseen), format!("an answer to {what} may be {place}")),
        None => (Some(Trouble::Unanswered), format!("the capture has no answer to {what}")),
    }
}

fn remember<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == MOST_REMEMBERED {
        queue.pop_front();
    }
    queue.push_back(item);
}

fn raise(mark: &mut Option<Psn>, psn: Psn) {
    *mark = mark.filter(|mark| mark.since(psn) > 0).or(Some(psn));
}

#[derive(Default)]
pub(super) struct Lane {
    /// The first request, and the furthest.
    sent: Option<(Psn, Psn)>,
    /// The least and the greatest PSN that may come next without a gap.
    next: (Psn, Psn),
    /// The latest request, and when it came.
    latest: (Psn, Duration),
    /// The ends of each run of requests that the capture lacks.
    gaps: VecDeque<(Psn, Psn)>,
    cause: Option<Cause>,
    acknowledged: Option<Psn>,
    /// How often it has gone back since the last answer.
    attempts: u32,
    is_reliable: bool,
    has_failed: bool,
    /// The READs and atomics whose answers have not begun.
    fetches: VecDeque<Psn>,
    /// The same, among those that it has sent since it last went back.
    refetches: VecDeque<Psn>,
    /// The answers to those have begun. Until then, responses belong to the earlier requests.
    is_replaying: bool,
    /// The next response of the READ that is being answered.
    mid_read: Option<Psn>,
    furthest_response: Option<Psn>,
    /// The capture has told of a lost response, so the gap that it leaves is no news.
    expects_gap: bool,
}

impl Lane {
    pub fn request(
        &mut self,
        time: Duration,
        seen: &Seen,
        header: &Header,
        mtu: Option<Mtu>,
    ) -> Reading {
        let (psn, mut reading) = (header.bth.psn, Reading::default());
        let (first, furthest) = self.sent.unwrap_or((psn, psn.previous()));
        let psns = seen.psns(mtu);
        let is_in_turn = psn == self.next.0 || psn == self.latest.0.plus(1);
        if seen.is_damaged() && self.sent.is_some() && !is_in_turn {
            return reading;
        }
        if psn.since(furthest) > 0 && (self.sent.is_none() || psn.since(self.next.0) >= 0) {
            if self.sent.is_some() && psn.since(self.next.1) > 0 {
                remember(&mut self.gaps, (self.next.1, psn.previous()));
                let text = format!("the capture lacks {}", stretch(self.next.1, psn.previous()));
                reading.before.push((Some(Trouble::Gap), text));
            }

            (self.sent, self.next) =
                (Some((first, psn)), (psn.plus(*psns.start()), psn.plus(*psns.end())));
            self.is_reliable = header.bth.opcode.service.is_reliable();
            if matches!(header.operation().kind(), Kind::Read | Kind::Atomic) && !seen.is_lost() {
                remember(&mut self.fetches, psn);
            }
        } else if !self.repeat(time, seen, (psn, psn.plus(psns.end() - 1)), &mut reading) {
            return reading;
        }
        self.latest = (psn, time);
        reading
    }

    /// Takes a request's PSNs out of the gaps, and says whether it was in one.
    fn fill(&mut self, psn: Psn, end: Psn) -> bool {
        let holds = |&(first, last): &(Psn, Psn)| psn.since(first) >= 0 && psn.since(last) <= 0;
        let Some(index) = self.gaps.iter().position(holds) else { return false };
        // Those before it in the gap are not told of twice.
        match end.since(self.gaps[index].1) >= 0 {
            true => drop(self.gaps.remove(index)),
            false => self.gaps[index].0 = end.plus(1),
        }
        true
    }

    /// Explains a request that is not new. Returns whether its sender goes on from there.
    fn repeat(
        &mut self,
        time: Duration,
        seen: &Seen,
        (psn, end): (Psn, Psn),
        reading: &mut Reading,
    ) -> bool {
        let (was_missing, number) = (self.fill(psn, end), psn.get());
        let (step, silence) = (psn.since(self.latest.0), time.saturating_sub(self.latest.1));
        // A READ is asked for again from its first missing response, which may be further on.
        let goes_back = step <= 0 || self.cause.is_some() && seen.kind() == Some(Kind::Read);
        let is_unasked = self.cause.is_none() || !self.is_reliable;
        if goes_back && was_missing && (!self.is_reliable || is_unasked && silence < OVERTAKING) {
            reading.after.push((Some(Trouble::Late), format!("PSN {number} comes late")));
            return false;
        }
        reading.again = true;
        let is_copy =
            step == 0 && (seen.met_fault("duplicate") || is_unasked) && silence < SHORTEST_TIMEOUT;
        if is_copy || !self.is_reliable {
            reading.after.push((Some(Trouble::Copy), format!("PSN {number} is there twice")));
            return false;
        }
        if goes_back {
            (self.attempts, self.is_replaying) = (self.attempts.saturating_add(1), false);
            self.refetches.clear();
            let (trouble, why) = match self.cause.take() {
                Some(Cause::Nak) => (None, ", as the NAK asks".into()),
                Some(Cause::MissingResponse) => (None, ", as a response is missing".into()),
                Some(Cause::Rnr(since, wait)) => {
                    let waited = span(time.saturating_sub(since));
                    (None, format!(" after {waited}; the RNR NAK asked for {}", span(wait)))
                }
                None => (
                    Some(Trouble::Timeout),
                    format!(" after {}, with no NAK to ask for it", span(silence)),
                ),
            };
            reading.before.push((trouble, format!("goes back to PSN {number}{why}")));
        }
        if matches!(seen.kind(), Some(Kind::Read | Kind::Atomic)) {
            remember(&mut self.refetches, psn);
        }
        reading.after.push((Some(Trouble::Resent), String::new()));
        true
    }

    pub fn response(&mut self, time: Duration, seen: &Seen, header: &Header) -> Reading {
        let (psn, operation, mut reading) =
            (header.bth.psn, header.operation(), Reading::default());
        let is_data = operation.kind() != Kind::Ack;
        if is_data && !seen.is_damaged() {
            reading.again = self.furthest_response.is_some_and(|furthest| psn.since(furthest) <= 0);
            reading.after.extend(reading.again.then(|| (Some(Trouble::Resent), String::new())));
            raise(&mut self.furthest_response, psn);
        }
        if seen.is_lost() || seen.is_damaged() {
            self.expects_gap |= is_data;
            return reading;
        }
        self.attempts = 0;
        let (trouble, text) = match header.aeth.syndrome {
            Syndrome::Ack { .. } => {
                self.follow_responses(seen, header, &mut reading);
                self.acknowledge(psn, &mut reading);
                return reading;
            }
            Syndrome::Rnr { timer } => {
                self.cause = Some(Cause::Rnr(time, rnr_wait(timer)));
                let wait = span(rnr_wait(timer));
                (
                    Trouble::Rnr,
                    format!(
                        "no receive is posted for PSN {}: asks for a wait of {wait}",
                        psn.get()
                    ),
                )
            }
            Syndrome::Nak(Nak::Sequence) => {
                self.cause = Some(Cause::Nak);
                (
                    Trouble::SequenceNak,
                    format!("PSN {} did not arrive, and a later one did", psn.get()),
                )
            }
            Syndrome::Nak(nak) => {
                self.has_failed = true;
                let why = match nak {
                    Nak::RemoteAccess => "its rkey, address or length does not allow the access",
                    Nak::InvalidRequest => "it is invalid, or too long for its receive",
                    _ => "the responder failed on its own side",
                };
                (Trouble::FatalNak, format!("PSN {} is refused: {why}", psn.get()))
            }
        };
        self.acknowledge(psn.previous(), &mut reading);
        reading.after.push((Some(trouble), text));
        reading
    }

    /// Looks for a gap among the answers to READs and atomics.
    fn follow_responses(&mut self, seen: &Seen, header: &Header, reading: &mut Reading) {
        let (psn, operation) = (header.bth.psn, header.operation());
        let is_ack = operation.kind() == Kind::Ack;
        self.is_replaying |= reading.again;
        if self.is_replaying && !is_ack {
            if self.refetches.front().is_some_and(|&due| psn.since(due) > 0) {
                self.cause = Some(Cause::MissingResponse);
            }
            self.refetches.retain(|&start| start.since(psn) > 0);
        }
        let due = self.mid_read.or(self.fetches.front().copied());
        if let Some(due) = due.filter(|&due| psn.since(due) > 0) {
            self.cause = Some(Cause::MissingResponse);
            if !std::mem::take(&mut self.expects_gap) {
                let text = format!("the capture lacks the response with PSN {}", due.get());
                reading.before.push((Some(Trouble::Gap), text));
            }
        } else if is_ack {
            return;
        }
        self.fetches.retain(|&start| start.since(psn) > 0);
        let goes_on = !operation.position().ends() && seen.hidden != Hidden::Packets;
        self.mid_read = goes_on.then(|| psn.plus(1));
    }

    fn acknowledge(&mut self, psn: Psn, reading: &mut Reading) {
        raise(&mut self.acknowledged, psn);
        while let Some((first, last)) = self.gaps.pop_front_if(|(_, last)| psn.since(*last) >= 0) {
            let text = format!("{} did arrive: only the capture missed that", stretch(first, last));
            reading.after.push((Some(Trouble::Uncaptured), text));
        }
    }

    /// What is still open when the capture ends. `unread` says where an answer may be hidden.
    pub fn ending(&self, unread: Option<&str>) -> Option<(Option<Trouble>, String)> {
        let (first, furthest) = self.sent.filter(|_| self.is_reliable && !self.has_failed)?;
        let open = self.acknowledged.map_or(first, |psn| psn.plus(1));
        let what = (furthest.since(open) >= 0).then(|| stretch(open, furthest))?;
        Some(match (self.attempts, self.cause) {
            (again, _) if unread.is_some() && (again > 0 || self.acknowledged.is_none()) => {
                unanswered(&what, unread)
            }
            (0, Some(Cause::Rnr(..))) => {
                (Some(Trouble::Unanswered), format!("the last word on {what} is an RNR NAK"))
            }
            (0, _) if self.acknowledged.is_some() => {
                let ends = || format!("the capture ends before an answer to {what}");
                (None, unread.map_or_else(ends, |_| unanswered(&what, unread).1))
            }
            (0, _) => unanswered(&what, None),
            (again, _) => (
                Some(Trouble::Unanswered),
                format!("no answer to {what} after {} transmissions", again + 1),
            ),
        })
    }
}
