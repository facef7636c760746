//! Sending what a NIC would have sent by the time that a QP, a context or a process ends.
//!
//! A NIC starts on a request as it is posted. Ours may be holding it back for a batch, or waiting for
//! a receiver that has no core.

use std::sync::atomic::Ordering::{Acquire, Release};

use emu_core::qp::QpState;

use super::Pipeline;
use super::engine::{Engine, Slot};
use super::schedule::Half;
use crate::scheduling::DeviceWait;

/// The packets that may still leave, beyond one for each request. At 100 Gb/s they take about as long
/// as ending a QP does. The rest of a long message is cut off, as on hardware.
const LAST_PACKETS: u64 = 1024;

/// The sending that is under way for one such end.
pub(super) struct Drain {
    /// The QP, or else all of them.
    only: Option<usize>,
    /// The count of sent packets at which to stop.
    limit: u64,
    wait: DeviceWait,
}

impl Slot {
    /// Whether it has requests that have never left, for no fault of the peer's.
    fn has_unsent_requests(&self) -> bool {
        let vitals = self.qp.vitals();
        vitals.state == QpState::Rts
            && (vitals.retries.0, vitals.rnr_retries.0) == (0, 0)
            && !matches!(vitals.timer, Some(emu_core::qp::Timer::Rnr(_)))
            && (self.queues.send.len() > 0 || self.qp.has_unsent_packets())
    }
}

impl Engine {
    fn slots_among(&self, only: Option<usize>) -> impl Iterator<Item = &Slot> {
        let range = only.map_or(0..self.slots.0.len(), |index| index..index + 1);
        range.filter_map(|index| self.slots.peek(index))
    }

    fn begin_drain(&self, only: Option<usize>) -> Drain {
        let requests: usize = self.slots_among(only).map(|slot| slot.queues.send.len()).sum();
        let limit = self.egress.packets + requests as u64 + LAST_PACKETS;
        Drain { only, limit, wait: DeviceWait::default() }
    }

    /// Sends some more, and returns whether to come again.
    fn drain(&mut self, drain: &mut Drain) -> bool {
        // Virtual time does not pass while a simulated program makes a call.
        if !self.egress.link.has_thread() || self.is_stalled() {
            return false;
        }
        if self.slots_among(drain.only).any(Slot::has_unsent_requests) {
            self.read_clock();
            self.receive();
            self.answer_doorbells(emu_core::types::Time(u64::MAX));
            self.transmit(Half::Respond);
            self.transmit(Half::Request);
            self.flush();
        }
        let owes = drain.only.is_none() && self.schedule.has_work(Half::Respond);
        let (receiver, read) = self.egress.last_receiver().unzip();
        let progress = self.egress.packets.wrapping_add(read.unwrap_or(0));
        (owes || self.slots_among(drain.only).any(Slot::has_unsent_requests))
            && self.egress.packets < drain.limit
            && drain.wait.lasts(receiver, progress)
    }

    /// Goes on with what [`Pipeline::announce_exit`] has asked for. It follows each turn.
    #[cold]
    pub(super) fn prepare_for_exit(&mut self) {
        let mut drain = self.exit_drain.take().unwrap_or_else(|| self.begin_drain(None));
        self.hurry();
        if !self.is_stalled() {
            self.transmit(Half::Respond);
        }
        let goes_on = self.drain(&mut drain);
        self.egress.release_all();
        self.signals.exit_steps.fetch_add(1, Release);
        if goes_on {
            self.exit_drain = Some(drain);
        } else {
            self.drop_waiting_packets(None);
            self.signals.is_exiting.store(false, Release);
        }
    }
}

impl Pipeline {
    /// Returns once the QP with this index, or every QP, has sent what it can.
    pub(super) fn drain(&self, only: Option<usize>) {
        let step = move |drain: Option<Drain>| {
            self.call(move |engine| {
                let mut drain = drain.unwrap_or_else(|| engine.begin_drain(only));
                engine.drain(&mut drain).then_some(drain)
            })
            .flatten()
        };
        let mut drain = step(None);
        while drain.is_some() {
            std::thread::sleep(super::EXIT_POLL_INTERVAL);
            drain = step(drain);
        }
    }

    /// Has the pipeline's next turns send what is owed or posted. Like [`Pipeline::exit_progress`],
    /// it takes no lock and allocates nothing, since `_exit` may be called by a signal handler.
    pub(crate) fn announce_exit(&self) {
        self.signals.is_exiting.store(true, Release);
    }

    /// A number that changes with each of those turns, until they are over.
    pub(crate) fn exit_progress(&self) -> Option<u32> {
        self.signals.is_exiting.load(Acquire).then(|| self.signals.exit_steps.load(Acquire))
    }
}
