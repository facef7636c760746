//! Sending what a NIC would have sent by the time that a QP, a context or a process ends.
//!
//! A NIC starts on a request as it is posted. Ours may be holding it back for a batch, or waiting for
//! a receiver that has no core.

use std::sync::atomic::Ordering::Release;

use emu_core::types::Time;

use super::Engine;
use crate::device::pipeline::qp_table::Slot;
use crate::device::pipeline::qps::Half;
use crate::os::scheduling::DeviceWait;

/// The packets that may still leave, beyond one for each request. At 100 Gb/s they take about as long
/// as ending a QP does. The rest of a long message is cut off, as on hardware.
const LAST_PACKETS: u64 = 1024;

/// The sending that is under way for one such end.
pub(crate) struct Drain {
    /// The index of the QP, or none for all of them.
    only: Option<usize>,
    /// The count of sent packets at which to stop.
    limit: u64,
    wait: DeviceWait,
}

impl Engine {
    fn slots_among(&self, only: Option<usize>) -> impl Iterator<Item = &Slot> {
        let all = only.is_none().then(|| self.qps.table.iter());
        all.into_iter().flatten().chain(only.and_then(|index| self.qps.table.get(index)))
    }

    pub fn begin_drain(&self, only: Option<usize>) -> Drain {
        let requests: usize = self.slots_among(only).map(|slot| slot.queues.send.len()).sum();
        let limit = self.egress.packets() + requests as u64 + LAST_PACKETS;
        Drain { only, limit, wait: DeviceWait::default() }
    }

    /// Sends some more, and returns whether to come again.
    pub fn drain(&mut self, drain: &mut Drain) -> bool {
        if self.is_stalled() {
            return false;
        }
        if self.slots_among(drain.only).any(Slot::has_unsent_requests) {
            self.read_clock();
            self.receive();
            self.answer_doorbells(Time::NEVER);
            self.transmit(Half::Respond);
            self.transmit(Half::Request);
            self.egress.flush();
        }
        let owes = drain.only.is_none() && self.schedule.has_work(Half::Respond, &self.qps);
        let mut progress = self.egress.last_receiver();
        progress.count = progress.count.wrapping_add(self.egress.packets());
        (owes || self.slots_among(drain.only).any(Slot::has_unsent_requests))
            && self.egress.packets() < drain.limit
            && drain.wait.lasts(self.runtime.now(), &*self.runtime.scheduler(), progress)
    }

    /// Goes on with the drain that an exit has asked for. It follows each turn until that is over.
    #[cold]
    pub fn prepare_for_exit(&mut self) {
        let mut drain = self.exit_drain.take().unwrap_or_else(|| self.begin_drain(None));
        self.end_delays();
        if !self.is_stalled() {
            self.transmit(Half::Respond);
        }
        let goes_on = self.drain(&mut drain);
        self.egress.link().flush_held();
        self.callers.exit_steps.fetch_add(1, Release);
        if goes_on {
            self.exit_drain = Some(drain);
        } else {
            self.late_receives.drop_waiting(&mut self.qps, None);
            self.callers.is_exiting.store(false, Release);
        }
    }
}
