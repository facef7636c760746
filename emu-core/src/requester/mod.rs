//! The requester: turns posted sends into packets, and completes them in order.
//!
//! It numbers packets with a 64-bit count that never wraps, and converts to and from PSNs only
//! at the wire. These marks divide that count:
//!
//! ```text
//! acknowledged <= cursor <= sent <= assigned
//! ```
//!
//! Going back to resend only moves `cursor`.

mod credit;
mod response;
mod retry;
mod rnr_wait;
mod transmit;

use std::collections::VecDeque;

use crate::flow_control::Flight;
use crate::nic::Nic;
use crate::qp::{Context, OldestRequest, Timer};
use crate::reason::{Failure, Note};
use crate::types::Psn;
use crate::work::{Completion, CompletionKind, SendWqe};

/// Why the requester cannot go on as it is.
#[derive(Debug)]
pub(crate) enum SendFailed {
    /// A send has completed in error. The QP must go to its error state.
    Completed,
    /// The retries ran out on a QP that is armed. It must migrate.
    PathLost,
}

/// A send that has its PSNs.
#[derive(Debug, Default)]
struct Started {
    wqe: SendWqe,
    length: u32,
    /// The numbers of its packets; for a READ, of the response's.
    first: u64,
    end: u64,
    /// Why it cannot be sent. It completes with this once all before it have completed.
    failure: Option<Failure>,
    claim: Option<credit::Claim>,
}

#[derive(Debug, Default)]
pub(crate) struct Requester {
    /// The PSN of packet 0.
    origin: Psn,
    /// Unfinished sends, oldest first.
    started: VecDeque<Started>,
    /// Finished WQEs whose lists have grown, kept so that posting need not allocate again.
    spare: Vec<SendWqe>,
    /// The first packet that is not acknowledged.
    acknowledged: u64,
    /// The next packet to send.
    cursor: u64,
    /// The index in `started` of the send that holds `cursor`.
    current: usize,
    /// The first packet that has never been sent.
    sent: u64,
    /// How many packets have been sent again.
    resent: u64,
    /// The first packet of the next send to start.
    assigned: u64,
    /// The packet after the last one that asked for an answer.
    asked: u64,
    /// Where each unanswered READ or atomic request ends.
    fetches: VecDeque<u64>,
    timer: Option<Timer>,
    retries: retry::Spent,
    /// How often it has gone back for a loss.
    losses: u32,
    /// It outlasts a flush, for the explanation of the failure.
    last_rnr_timer: u8,
    credits: credit::Credits,
}

impl Requester {
    pub fn start(&mut self, psn: Psn) {
        self.origin = psn;
    }

    fn psn(&self, number: u64) -> Psn {
        self.origin.plus(number as u32)
    }

    pub fn next_psn(&self) -> Psn {
        self.psn(self.assigned)
    }

    pub fn transmitted(&self) -> crate::qp::Transmitted {
        crate::qp::Transmitted { next: self.cursor, resent: self.resent }
    }

    pub fn is_idle(&self) -> bool {
        self.started.is_empty()
    }

    pub fn has_unsent_packets(&self) -> bool {
        self.sent < self.assigned
    }

    pub fn flight(&self) -> Flight {
        let packets = self.cursor.saturating_sub(self.acknowledged) as u32;
        Flight { packets, acknowledged: self.acknowledged, losses: self.losses }
    }

    pub fn timer(&self) -> Option<Timer> {
        self.timer
    }

    pub fn oldest(&self) -> Option<OldestRequest> {
        let header = &self.started.front()?.wqe.header;
        Some(OldestRequest {
            wr_id: header.wr_id,
            kind: header.op.completion_kind(),
            psn: self.psn(self.acknowledged),
            is_sent: self.sent > self.acknowledged,
        })
    }

    /// Ends the oldest started send.
    fn finish_oldest(&mut self, qp: &Context, failure: Option<Failure>, nic: &mut impl Nic) {
        let Some(Started { wqe, length, .. }) = self.started.front_mut() else { return };
        complete(qp, wqe, failure.map_or(Ok(*length), Err), nic);
        if wqe.sges.spilled() || wqe.inline.spilled() {
            self.spare.push(std::mem::take(wqe));
        }
        self.started.pop_front();
        self.current = self.current.saturating_sub(1);
    }

    fn fail_oldest(&mut self, qp: &Context, failure: Failure, nic: &mut impl Nic) -> SendFailed {
        self.finish_oldest(qp, Some(failure), nic);
        SendFailed::Completed
    }

    /// Completes every started and posted send as flushed.
    pub fn flush(&mut self, qp: &Context, nic: &mut impl Nic) {
        while !self.is_idle() {
            self.finish_oldest(qp, Some(Failure::Flushed), nic);
        }
        let mut wqe = SendWqe::default();
        while nic.take_send(&mut wqe) {
            complete(qp, &wqe, Err(Failure::Flushed), nic);
        }
        // A QP that recovers from SQE carries on from the first PSN that it has not used.
        let (origin, last_rnr_timer) = (self.psn(self.sent), self.last_rnr_timer);
        *self = Self { origin, last_rnr_timer, ..Self::default() };
    }
}

#[inline]
fn complete(qp: &Context, wqe: &SendWqe, result: Result<u32, Failure>, nic: &mut impl Nic) {
    if let Err(failure) = result {
        nic.note(Note::SendFailed(failure));
    }
    let header = &wqe.header;
    if result.is_ok() && header.op.completion_kind() == CompletionKind::Send {
        nic.count_send();
    }
    nic.complete_send((header.signaled || result.is_err()).then(|| Completion {
        failure: result.err(),
        byte_len: result.unwrap_or(0),
        sent_immediate: header.immediate.is_some(),
        ..Completion::new(header.wr_id, qp.setup.qpn, header.op.completion_kind())
    }));
}
