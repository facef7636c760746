//! The peer as a requester: its PSNs, and when and how often it resends.

use std::collections::HashMap;
use std::time::Duration;

use emu_core::types::Psn;
use emu_core::wire::{Kind, Operation, Syndrome, rnr_wait};

use super::{Breach, Offence, Sighting, Terms, ack_timeout, earliest};
use crate::capture::stretch;
use crate::units::{counted, span};

/// A packet as the peer first sent it.
struct Request {
    operation: Operation,
    /// The length and checksum of its payload.
    contents: (usize, u32),
    /// Its ACK timer cannot have started before this, if that is known.
    time: Option<Duration>,
    /// How often the peer has gone back to it with no cause but that timer.
    timeouts: u32,
}

/// A NAK that the peer has yet to act on.
#[derive(Clone, Copy)]
struct Owed {
    psn: Psn,
    time: Duration,
    /// That of an RNR NAK.
    wait: Option<Duration>,
}

/// What has become of the first PSN that is not acknowledged.
#[derive(Default)]
struct Tries {
    transmissions: u32,
    /// How often the peer has gone back to it, but for RNR NAKs.
    retries: u32,
    rnr_naks: u32,
    /// The answer that made it the first may have been a NAK too, and have cost no retry.
    has_free_retry: bool,
}

pub(super) struct Requester {
    terms: Terms,
    /// Its first PSN that has not been sent.
    next: Psn,
    /// Its first PSN that has not been acknowledged to it.
    open: Psn,
    /// That of its latest packet.
    latest: Option<Psn>,
    sent: HashMap<Psn, Request>,
    owed: Option<Owed>,
    /// How many NAKs, and answers beyond a missing response, it may still go back for.
    causes: u32,
    /// It has sent a packet that ends a message, or asks for an ACK.
    awaits_ack: bool,
    tries: Tries,
    pub posted: Option<Duration>,
    pub is_disturbed: bool,
}

impl Requester {
    pub fn new(terms: Terms) -> Self {
        Self {
            terms,
            next: terms.peer_psn,
            open: terms.peer_psn,
            latest: None,
            sent: HashMap::new(),
            owed: None,
            causes: 0,
            awaits_ack: false,
            tries: Tries::default(),
            posted: None,
            is_disturbed: false,
        }
    }

    pub fn has_sent(&self) -> bool {
        self.latest.is_some()
    }

    pub fn is_acknowledged(&self) -> bool {
        self.next.since(self.open) <= 0
    }

    pub fn request(&mut self, packet: &Sighting<'_>) -> Option<Breach> {
        let (psn, operation) = (packet.psn(), packet.header.operation());
        let (number, next, latest) = (psn.get(), self.next, self.latest.replace(psn));
        let contents = (packet.payload.len(), crc32fast::hash(packet.payload));
        // The rest of a READ is asked for at a PSN that has a timer running already.
        let time = (psn.since(next) >= 0).then(|| self.posted.unwrap_or(packet.time));
        let first =
            self.sent.entry(psn).or_insert(Request { operation, contents, time, timeouts: 0 });
        let is_changed = (first.operation, first.contents) != (operation, contents);
        self.tries.transmissions += u32::from(psn == self.open);
        if psn.since(next) >= 0 {
            self.next = packet.next_psn(self.terms.own_mtu);
            self.awaits_ack |= operation.position().ends() || packet.header.bth.ack_request;
        }
        let owed = self.owed.take_if(|owed| owed.psn == psn);
        if psn.since(next) > 0 {
            let missing = stretch(next, psn.previous());
            return Offence::SkippedPsn
                .because(format!("PSN {number} comes, but {missing} never did"));
        }
        if is_changed {
            return Offence::ChangedResend
                .because(format!("PSN {number} comes again with other contents"));
        }
        match (latest, owed) {
            (None, _) if psn != next => Offence::WrongFirstPsn
                .because(format!("it starts at PSN {number}, and announced {}", next.get())),
            (_, Some(Owed { time, wait: Some(wait), .. })) => {
                self.after_rnr_nak(packet, time, wait)
            }
            (Some(latest), _) if psn.since(latest) <= 0 => self.went_back(packet),
            _ => None,
        }
    }

    fn after_rnr_nak(
        &self,
        packet: &Sighting<'_>,
        since: Duration,
        wait: Duration,
    ) -> Option<Breach> {
        let (number, waited) = (packet.psn().get(), packet.time.saturating_sub(since));
        let (naks, allowed) = (self.tries.rnr_naks, self.terms.rnr_retry);
        if self.is_disturbed {
            None
        } else if waited < earliest(wait) {
            let (waited, wait) = (span(waited), span(wait));
            Offence::EarlyRnrResend.because(format!(
                "PSN {number} comes again after {waited}, but the RNR NAK asked for {wait}"
            ))
        } else if allowed < 7 && naks == u32::from(allowed) + 1 {
            let naks = counted(naks.into(), "RNR NAK");
            Offence::ExtraRnrResend.because(format!(
                "PSN {number} comes again after {naks}, but rnr_retry is {allowed}"
            ))
        } else {
            None
        }
    }

    /// Judges the first packet of a run that is sent again.
    fn went_back(&mut self, packet: &Sighting<'_>) -> Option<Breach> {
        let (psn, Terms { timeout, retry_cnt, .. }) = (packet.psn(), self.terms);
        let number = psn.get();
        self.tries.retries += u32::from(psn == self.open);
        // Soft-RoCE takes 7 for no limit, and hardware does not.
        let allowed = u32::from(retry_cnt) + u32::from(self.tries.has_free_retry);
        if psn == self.open && retry_cnt < 7 && self.tries.retries == allowed + 1 {
            let times = counted(self.tries.retries.into(), "time");
            return Offence::ExtraResend
                .because(format!("PSN {number} is resent {times}, but retry_cnt is {retry_cnt}"));
        }
        if self.causes > 0 {
            self.causes -= 1;
            return None;
        }
        let request = self.sent.get_mut(&psn)?;
        request.timeouts += 1;
        let (waited, wait) = (packet.time.saturating_sub(request.time?), ack_timeout(timeout));
        if timeout == 0 || waited >= earliest(wait) * request.timeouts {
            return None;
        }
        let (count, waited, wait) = (request.timeouts, span(waited), span(wait));
        Offence::EarlyTimeout.because(format!(
            "resend {count} of PSN {number} comes within {waited}, but the ACK timeout is {wait}"
        ))
    }

    /// The first PSN before `end` that only a response of its own can acknowledge.
    fn first_unanswered_fetch(&self, end: Psn) -> Option<Psn> {
        let is_fetch = |psn: &Psn| {
            let kind = self.sent.get(psn).map(|request| request.operation.kind());
            kind.is_none_or(|kind| !matches!(kind, Kind::Send | Kind::Write))
        };
        let count = end.since(self.open).min(self.next.since(self.open)).max(0) as u32;
        (0..count).map(|step| self.open.plus(step)).find(is_fetch)
    }

    /// Takes note of an answer that the peer has had.
    pub fn answered(&mut self, packet: &Sighting<'_>) {
        let (psn, time, syndrome) = (packet.psn(), packet.time, packet.header.aeth.syndrome);
        let (mut open, owed) = match syndrome {
            Syndrome::Ack { .. } => (psn.plus(1), None),
            Syndrome::Rnr { timer } => (psn, Some(Owed { psn, time, wait: Some(rnr_wait(timer)) })),
            Syndrome::Nak(_) => (psn, Some(Owed { psn, time, wait: None })),
        };
        let skipped =
            self.first_unanswered_fetch(if packet.kind() == Kind::Ack { open } else { psn });
        open = skipped.unwrap_or(open);
        self.causes += u32::from(skipped.is_some() || owed.is_some());
        if open.since(self.open) > 0 {
            let transmissions = self.sent.contains_key(&open).into();
            let has_free_retry = skipped.is_some() || owed.is_some();
            self.tries = Tries { transmissions, has_free_retry, ..Tries::default() };
            self.open = open;
        }
        self.tries.rnr_naks += u32::from(matches!(syndrome, Syndrome::Rnr { .. }));
        // A requester may ignore a NAK that repeats the one it is acting on.
        let standing = self.owed.filter(|owed| owed.psn.since(open) >= 0);
        self.owed = standing.or(owed.filter(|_| skipped.is_none()));
    }

    /// The longer of its ACK timeout and the wait that an RNR NAK has asked of it.
    pub fn longest_timer(&self) -> Duration {
        let rnr_wait = self.owed.and_then(|owed| owed.wait).unwrap_or_default();
        let Terms { timeout, .. } = self.terms;
        if timeout == 0 { rnr_wait } else { rnr_wait.max(ack_timeout(timeout)) }
    }

    /// A resend that is due, unless the peer's retries are spent.
    pub fn debt(&self) -> Option<Breach> {
        let is_rnr = self.owed.is_some_and(|owed| owed.wait.is_some());
        let allowed = if is_rnr { self.terms.rnr_retry } else { self.terms.retry_cnt };
        if self.tries.transmissions > allowed.into() && !(is_rnr && allowed == 7) {
            return None;
        }
        Offence::MissingResend.because(match self.owed {
            Some(Owed { psn, .. }) => {
                let nak = if is_rnr { "an RNR NAK" } else { "a NAK" };
                format!("{nak} asked for PSN {}, which never came again", psn.get())
            }
            // With no timer, only a NAK can make it resend.
            None if self.terms.timeout == 0 || !self.awaits_ack || self.is_acknowledged() => {
                return None;
            }
            None => {
                format!("PSN {} was never acknowledged, yet it did not come again", self.open.get())
            }
        })
    }
}
