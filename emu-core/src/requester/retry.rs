//! Going back to resend: the ACK timer and the two retry counters.

use super::{Requester, SendFailed};
use crate::nic::Nic;
use crate::qp::{Context, Timer};
use crate::reason::{Failure, Note, Retry};
use crate::types::Time;

/// The `rnr_retry`, and on some devices the `retry_cnt`, that means no limit.
pub(super) const FOREVER: u8 = 7;

/// The retries since the last progress.
#[derive(Debug, Default)]
pub(super) struct Spent {
    lost: u8,
    pub rnr: u8,
    /// A resend is under way, so more signs of the same loss are ignored.
    recovering: bool,
}

impl Requester {
    /// Runs the ACK timer from `now`, if an answer is due and the QP has a timeout.
    pub fn restart_ack_timer(&mut self, qp: &Context, now: Time) {
        if self.asked > self.acknowledged && qp.attr.timeout != 0 {
            self.timer = Some(Timer::Ack(now + qp.setup.ack_timeout(qp.attr.timeout)));
        }
    }

    pub fn expire(&mut self, qp: &Context, nic: &mut impl Nic) -> Result<(), SendFailed> {
        match self.timer.take_if(|timer| timer.deadline() <= nic.now()) {
            Some(Timer::Ack(_)) => self.retry(qp, Retry::Timeout, nic),
            _ => Ok(()),
        }
    }

    /// Spends one of `retry_cnt` and resends from the first unacknowledged packet.
    pub(super) fn retry(
        &mut self,
        qp: &Context,
        cause: Retry,
        nic: &mut impl Nic,
    ) -> Result<(), SendFailed> {
        if self.is_waiting_for_receiver() || self.retries.recovering && cause != Retry::Timeout {
            return Ok(());
        }
        nic.note(Note::Retry(cause, self.psn(self.acknowledged)));
        self.retries.lost +=
            u8::from(!(qp.attr.retry_cnt == FOREVER && qp.setup.quirks.retries_for_ever));
        if self.retries.lost > qp.attr.retry_cnt {
            if qp.is_armed() {
                return Err(SendFailed::PathLost);
            }
            return Err(self.fail_oldest(qp, Failure::RetryExceeded(self.retries.lost), nic));
        }
        (self.retries.recovering, self.losses) = (true, self.losses.wrapping_add(1));
        self.go_back(None);
        Ok(())
    }

    /// Resends all that is unacknowledged, with fresh retry counters.
    pub fn start_over(&mut self) {
        self.retries = Spent::default();
        self.go_back(None);
    }

    /// How much of `retry_cnt`, and of `rnr_retry`, is spent.
    pub fn retries_spent(&self) -> (u8, u8) {
        (self.retries.lost, self.retries.rnr)
    }

    pub(super) fn go_back(&mut self, timer: Option<Timer>) {
        self.cursor = self.acknowledged;
        self.asked = self.acknowledged;
        self.current = 0;
        self.fetches.clear();
        self.timer = timer;
    }
}
