//! Firing the QPs' timers. An ACK timer fires only once the peer has had its chance to answer.

use std::sync::Arc;

use emu_core::qp::Timer;
use emu_core::qp::excuses::{Fate, Ruling, Silence};
use emu_core::types::Time;

use super::qps::{Half, Qps, Standing};
use crate::device::link::Transmit;
use crate::device::runtime::Peers;
use crate::shared::ranges::range_of;

pub(super) struct Timers {
    excuses_pauses: bool,
    peers: Arc<dyn Peers>,
    /// The QPs whose ACK timers are due, and have no excuse.
    overdue: Vec<usize>,
}

impl Timers {
    pub fn new(peers: Arc<dyn Peers>, excuses_pauses: bool) -> Self {
        Self { excuses_pauses, peers, overdue: Vec::new() }
    }

    /// Fires the timers that are due, but for ACK timers. Returns whether any of those is overdue:
    /// the caller must then read the link, and call [`Timers::fire_overdue`].
    #[inline]
    pub fn expire(&mut self, qps: &mut Qps, link: &mut impl Transmit) -> bool {
        self.overdue.clear();
        while let Some(index) = qps.next_due() {
            let timer = qps.table.get(index).and_then(|slot| slot.qp.timer());
            match timer.filter(|timer| timer.deadline() <= qps.now()) {
                Some(Timer::Ack(deadline)) if !self.excuse(qps, link, index, deadline) => {
                    self.overdue.push(index);
                }
                Some(Timer::Ack(_)) | None => qps.touched(index),
                Some(Timer::Rnr(_)) => end_rnr_wait(qps, index),
                Some(_) => fire(qps, index),
            }
        }
        !self.overdue.is_empty()
    }

    /// Fires those of the overdue timers that no ACK has stopped meanwhile.
    pub fn fire_overdue(&mut self, qps: &mut Qps) {
        for index in self.overdue.drain(..) {
            if let Some(report) = qps.report(index) {
                report.note_first_timeout();
            }
            fire(qps, index);
        }
    }

    /// Gathers what is known of a silence, and returns whether that has restarted the ACK timer.
    fn excuse(
        &self,
        qps: &mut Qps,
        link: &mut impl Transmit,
        index: usize,
        deadline: Time,
    ) -> bool {
        let Some(slot) = qps.table.get_mut(index) else { return false };
        let card = slot.qp.card();
        let stopped = self.peers.stopped_process(card.peer, range_of(card.dest_qpn));
        let silence = Silence {
            peer_stopped: stopped.is_some(),
            fate: slot.credit_mark.map_or(Fate::Settled, |credit_mark| link.fate(credit_mark)),
            paused: self.excuses_pauses
                && slot.standing[Half::Request as usize] == Standing::Paused,
        };
        let ruling = slot.excuses.judge(&mut slot.qp, deadline, qps.context.now, silence);
        if let (Ruling::RestartedAfterLongStop, Some(pid)) = (ruling, stopped) {
            qps.reporter.about(slot, &qps.context).stopped_peer(pid);
        }
        ruling != Ruling::Fire
    }
}

fn end_rnr_wait(qps: &mut Qps, index: usize) {
    // The peer has taken none of the sends, so no reply can have freed their buffers.
    if let Some((auditor, slot)) = qps.context.auditor.as_ref().zip(qps.table.get(index)) {
        for &(_, record) in &slot.debug_state.send_records {
            auditor.start(record);
        }
    }
    fire(qps, index);
}

fn fire(qps: &mut Qps, index: usize) {
    qps.wake(index, Half::Respond);
    qps.wake(index, Half::Request);
    qps.call(index, |qp, nic| qp.expire(nic));
}
