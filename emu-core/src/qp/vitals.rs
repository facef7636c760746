//! What a QP keeps to itself, for a trace to show.

use super::{MigrationState, QpState, QueuePair, Timer};
use crate::types::Psn;
use crate::work::CompletionKind;

/// One of a requester's two retry budgets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Retries {
    /// How many it has spent since its last progress.
    pub spent: u8,
    /// The QP's attribute.
    pub allowed: u8,
}

/// A QP's inner state at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Vitals {
    /// Its state.
    pub state: QpState,
    /// Whether it has an alternate path to move to.
    pub migration: MigrationState,
    /// The requester's ACK timer or RNR wait.
    pub timer: Option<Timer>,
    /// Its use of `retry_cnt`.
    pub retries: Retries,
    /// Its use of `rnr_retry`.
    pub rnr_retries: Retries,
    /// In bits a second, while congestion holds it below the port's.
    pub rate: Option<u64>,
}

/// How far a requester has come, in packets since RTS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transmitted {
    /// The place of the packet that it sends next. It falls when the requester goes back.
    pub next: u64,
    /// How many it has sent again.
    pub resent: u64,
}

/// The oldest request of a QP that has started and not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct OldestRequest {
    /// The program's name for it.
    pub wr_id: u64,
    /// What it does.
    pub kind: CompletionKind,
    /// The first PSN that is not acknowledged.
    pub psn: Psn,
    /// Whether that packet has left.
    pub is_sent: bool,
}

impl QueuePair {
    /// The request that all its others wait for.
    pub fn oldest_request(&self) -> Option<OldestRequest> {
        self.requester.oldest()
    }

    /// How far its requester has come.
    pub fn transmitted(&self) -> Transmitted {
        self.requester.transmitted()
    }

    /// The timer code of the RNR NAK that it last got.
    pub(crate) fn last_rnr_timer(&self) -> u8 {
        self.requester.last_rnr_timer()
    }

    /// Its inner state.
    pub fn vitals(&self) -> Vitals {
        let (attr, (lost, rnr)) = (&self.context.attr, self.requester.retries_spent());
        Vitals {
            state: attr.state,
            migration: attr.path_mig_state,
            timer: self.requester.timer(),
            retries: Retries { spent: lost, allowed: attr.retry_cnt },
            rnr_retries: Retries { spent: rnr, allowed: attr.rnr_retry },
            rate: self.pacer.reduced_rate(),
        }
    }
}
