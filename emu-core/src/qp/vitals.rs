//! What a QP keeps to itself, for a trace to show.

use super::{MigrationState, QpState, QueuePair, Timer};

/// A QP's inner state at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vitals {
    /// Its state.
    pub state: QpState,
    /// Whether it has an alternate path to move to.
    pub migration: MigrationState,
    /// The requester's ACK timer or RNR wait.
    pub timer: Option<Timer>,
    /// How much of `retry_cnt` it has spent since its last progress, and `retry_cnt`.
    pub retries: (u8, u8),
    /// The same for `rnr_retry`.
    pub rnr_retries: (u8, u8),
    /// In bits a second, while congestion holds it below the port's.
    pub rate: Option<u64>,
}

impl QueuePair {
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
            retries: (lost, attr.retry_cnt),
            rnr_retries: (rnr, attr.rnr_retry),
            rate: self.pacer.reduced_rate(),
        }
    }
}
