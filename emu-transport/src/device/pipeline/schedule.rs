//! Whose packets go next. QPs take turns, and one that is paused holds up only those that are
//! waiting for the same thing.

use std::collections::VecDeque;

use emu_core::counter::Counter;
use emu_core::qp::Progress;
use emu_core::qp::excuses::StopWait;

use super::egress::{Blockage, Egress};
use super::qps::{Half, Qps, Standing};
use crate::device::link::{Bottleneck, Transmit};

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
    /// Responses had the last turn at a port. Else a long READ would keep every request from leaving.
    responded_last: bool,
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

    /// Whether a QP waits for something that nothing will wake the pipeline for.
    #[inline]
    pub fn has_qps_to_retry(&self) -> bool {
        let mut blockages = self.blockages(Half::Respond).chain(self.blockages(Half::Request));
        blockages.any(|it| !matches!(it.bottleneck, Bottleneck::Turn(_) | Bottleneck::Pause(..)))
    }

    /// Tells the link how many QPs wait for their turns, so that each gets an even share of its port.
    #[inline]
    pub fn contend(&self, egress: &mut Egress) {
        let all = || self.paused.iter().flatten().filter(|paused| !paused.waiting.is_empty());
        for blockage in all().map(|paused| paused.blockage) {
            if let Bottleneck::Turn(port) = blockage.bottleneck {
                let alike = all().filter(|paused| paused.blockage == blockage);
                egress.link().link().contend(port, alike.map(|paused| paused.waiting.len()).sum());
            }
        }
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
            let (blockage, before) = (self.paused[half as usize][at].blockage, egress.packets());
            let takes_turns = matches!(blockage.bottleneck, Bottleneck::Turn(_));
            let gives_way = takes_turns && half == Half::Respond && self.responded_last;
            if !(gives_way && self.blockages(Half::Request).any(|other| other == blockage)) {
                self.retry_paused((half, at), end, qps, egress);
            }
            if takes_turns && egress.packets() != before {
                self.responded_last = half == Half::Respond;
            }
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
                // A port that is sending another packet is not held up.
                if !matches!(blockage.bottleneck, Bottleneck::Turn(_)) {
                    qps.context.socket_states.on(slot.qp.port()).add(Counter::Pauses, 1);
                }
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
