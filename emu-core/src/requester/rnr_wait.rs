//! Waiting for a receiver that is not ready, after its RNR NAK.

use super::retry::FOREVER;
use super::{Requester, SendFailed};
use crate::nic::Nic;
use crate::qp::{Context, Timer};
use crate::reason::{Failure, Note, Retry};
use crate::wire::rnr_wait;

impl Requester {
    /// Spends one of `rnr_retry`, and resends after the wait that the NAK asked for.
    pub(super) fn wait_for_receiver(
        &mut self,
        qp: &Context,
        timer: u8,
        nic: &mut impl Nic,
    ) -> Result<(), SendFailed> {
        if self.is_waiting_for_receiver() {
            return Ok(());
        }
        nic.note(Note::Retry(Retry::Rnr, self.psn(self.acknowledged)));
        self.last_rnr_timer = timer;
        if qp.attr.rnr_retry != FOREVER {
            self.retries.rnr += 1;
            if self.retries.rnr > qp.attr.rnr_retry {
                return Err(self.fail_oldest(qp, Failure::RnrRetryExceeded(self.retries.rnr), nic));
            }
        }
        self.go_back(Some(Timer::Rnr(nic.now() + rnr_wait(timer) * qp.setup.timeout_scale)));
        Ok(())
    }

    /// The timer code of the last RNR NAK.
    pub fn last_rnr_timer(&self) -> u8 {
        self.last_rnr_timer
    }

    pub(super) fn is_waiting_for_receiver(&self) -> bool {
        matches!(self.timer, Some(Timer::Rnr(_)))
    }
}
