//! Whose packets go next. QPs take turns, and one that is paused holds up only those that are
//! waiting for the same thing.

use std::collections::VecDeque;

use emu_core::counter::Counter;
use emu_core::qp::Progress;
use emu_core::qp::excuses::StopWait;

use super::egress::{Blockage, Egress};
use super::qps::{Half, Qps, Standing};

/// The packets that each half sends before the link is read again.
const TURN_BUDGET: u64 = 240;

/// The QPs that are paused for one cause.
struct PausedQps {
    blockage: Blockage,
    waiting: VecDeque<usize>,
    /// Set while the first of them can send nothing.
    stop: Option<StopWait>,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// By [`Half`]. Empty entries are kept for their memory.
    paused: [Vec<PausedQps>; 2],
}

impl Schedule {
    /// Takes out a QP that is being destroyed.
    pub fn forget(&mut self, index: usize) {
        for paused in self.paused.iter_mut().flatten() {
            paused.waiting.retain(|&other| other != index);
        }
    }

    fn blockages(&self, half: Half) -> impl Iterator<Item = Blockage> {
        let occupied =
            self.paused[half as usize].iter().filter(|paused| !paused.waiting.is_empty());
        occupied.map(|paused| paused.blockage)
    }

    #[inline]
    pub fn has_work(&self, half: Half, qps: &Qps) -> bool {
        qps.any_ready(half) || self.blockages(half).next().is_some()
    }

    #[inline]
    pub fn has_paused_qps(&self) -> bool {
        self.blockages(Half::Respond).chain(self.blockages(Half::Request)).next().is_some()
    }

    /// Whether an ACK is waiting for room on the link.
    #[inline]
    pub fn has_paused_ack(&self) -> bool {
        self.blockages(Half::Respond).any(|blockage| blockage.is_ack)
    }

    /// Sends for one half of every QP that has something, up to the turn's budget.
    #[inline]
    pub fn transmit(&mut self, half: Half, qps: &mut Qps, egress: &mut Egress) {
        let end = egress.packets() + TURN_BUDGET;
        for at in 0..self.paused[half as usize].len() {
            self.retry_paused((half, at), end, qps, egress);
        }
        while egress.packets() < end
            && let Some(index) = qps.next_ready(half)
        {
            let progress = egress.serve(qps, index, half);
            self.place((index, half), progress, qps, egress.blockage());
        }
    }

    fn retry_paused(
        &mut self,
        (half, at): (Half, usize),
        end: u64,
        qps: &mut Qps,
        egress: &mut Egress,
    ) {
        while egress.packets() < end
            && let Some(&index) = self.paused[half as usize][at].waiting.front()
        {
            let before = egress.packets();
            let progress = egress.serve(qps, index, half);
            let (paused, now) = (&mut self.paused[half as usize][at], qps.now());
            let still_full = progress == Progress::Paused && egress.blockage() == paused.blockage;
            // A QP keeps its place until it has sent something.
            if !still_full || egress.packets() != before {
                paused.waiting.pop_front();
                paused.stop = None;
                self.place((index, half), progress, qps, egress.blockage());
            } else if half == Half::Request
                && paused.stop.get_or_insert(StopWait::since(now)).needs_report(now)
                && let Some(report) = qps.report(index)
            {
                report.long_pause();
            }
            if still_full {
                return;
            }
        }
    }

    /// Puts one half of a QP where it belongs after it has been served.
    #[inline]
    fn place(
        &mut self,
        (index, half): (usize, Half),
        progress: Progress,
        qps: &mut Qps,
        blockage: Blockage,
    ) {
        let Some(slot) = qps.table.get_mut(index) else { return };
        slot.standing[half as usize] = Standing::Idle;
        match progress {
            Progress::Idle => {}
            Progress::More => qps.wake(index, half),
            Progress::Paused => {
                slot.standing[half as usize] = Standing::Paused;
                qps.context.socket_states.on(slot.qp.port()).add(Counter::Pauses, 1);
                self.pause(half, blockage, index);
            }
        }
    }

    fn pause(&mut self, half: Half, blockage: Blockage, index: usize) {
        let all = &mut self.paused[half as usize];
        let same = all.iter().position(|paused| paused.blockage == blockage);
        let at = same.or_else(|| all.iter().position(|paused| paused.waiting.is_empty()));
        let at = at.unwrap_or_else(|| {
            all.push(PausedQps { blockage, waiting: VecDeque::new(), stop: None });
            all.len() - 1
        });
        if all[at].waiting.is_empty() {
            (all[at].blockage, all[at].stop) = (blockage, None);
        }
        all[at].waiting.push_back(index);
    }
}
