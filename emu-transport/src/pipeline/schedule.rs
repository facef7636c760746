//! Whose packets go next. QPs take turns, and one that is paused holds up only those that are
//! waiting for the same buffer.

use std::collections::VecDeque;

use emu_core::counter::Counter;
use emu_core::qp::Progress;
use emu_core::reason::Note;
use emu_core::types::Psn;
use emu_core::wire::{Header, Operation};

use super::engine::{Engine, Slot};
use super::tap::Source;
use super::timers::Stop;
use crate::link::Bottleneck;

/// The steps that one QP takes before the next has its turn. A step is a packet, or a run of them
/// that fills one segmented send.
const QP_BUDGET: u32 = 32;
/// The packets that each half sends before the link is read again.
const TURN_BUDGET: u64 = 240;

/// The two halves of a QP are scheduled apart, so that requests never hold up responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Half {
    Respond,
    Request,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Standing {
    #[default]
    Idle,
    Ready,
    Paused,
}

/// The QPs that are waiting for one buffer, to send ACKs or to send anything else.
struct Line {
    blocked: (Bottleneck, bool),
    waiting: VecDeque<usize>,
    /// Set while the first of them can send nothing.
    stop: Option<Stop>,
}

#[derive(Default)]
pub(super) struct Schedule {
    ready: [VecDeque<usize>; 2],
    /// Empty lines are kept for their memory.
    lines: [Vec<Line>; 2],
    /// The link holds packets that it could not send.
    stuck: bool,
}

impl Schedule {
    pub fn wake(&mut self, slot: &mut Slot, half: Half) {
        let standing = &mut slot.standing[half as usize];
        if *standing == Standing::Idle {
            *standing = Standing::Ready;
            self.ready[half as usize].push_back(super::engine::index_of(slot.qp.setup().qpn));
        }
    }

    pub fn forget(&mut self, index: usize) {
        let lines = self.lines.iter_mut().flatten().map(|line| &mut line.waiting);
        self.ready.iter_mut().chain(lines).for_each(|queue| queue.retain(|&other| other != index));
    }

    fn occupied(&self, half: Half) -> impl Iterator<Item = &Line> {
        self.lines[half as usize].iter().filter(|line| !line.waiting.is_empty())
    }

    pub fn is_ready(&self, half: Half) -> bool {
        !self.ready[half as usize].is_empty()
    }

    pub fn has_work(&self, half: Half) -> bool {
        self.is_ready(half) || self.occupied(half).next().is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.stuck
            || self.occupied(Half::Respond).chain(self.occupied(Half::Request)).next().is_some()
    }

    pub fn is_holding_an_ack(&self) -> bool {
        self.occupied(Half::Respond).any(|line| line.blocked.1)
    }

    fn join_line(&mut self, half: Half, blocked: (Bottleneck, bool), index: usize) {
        let lines = &mut self.lines[half as usize];
        let found = lines.iter().position(|line| line.blocked == blocked);
        let at = found
            .or_else(|| lines.iter().position(|line| line.waiting.is_empty()))
            .unwrap_or_else(|| {
                lines.push(Line { blocked, waiting: VecDeque::new(), stop: None });
                lines.len() - 1
            });
        lines[at].blocked = blocked;
        if lines[at].waiting.is_empty() {
            lines[at].stop = None;
        }
        lines[at].waiting.push_back(index);
    }
}

impl Engine {
    /// Sends for one half of every QP that has something, up to the turn's budget.
    pub(super) fn transmit(&mut self, half: Half) {
        if self.schedule.has_work(half) {
            let end = self.egress.packets + TURN_BUDGET;
            for line in 0..self.schedule.lines[half as usize].len() {
                self.retry_line(half, line, end);
            }
            while self.egress.packets < end
                && let Some(index) = self.schedule.ready[half as usize].pop_front()
            {
                let progress = self.serve(index, half);
                self.place(index, half, progress);
            }
        }
    }

    pub(super) fn flush(&mut self) {
        self.schedule.stuck = !self.egress.flush();
    }

    fn retry_line(&mut self, half: Half, line: usize, end: u64) {
        while self.egress.packets < end
            && let Some(&index) = self.schedule.lines[half as usize][line].waiting.front()
        {
            let before = self.egress.packets;
            let progress = self.serve(index, half);
            let line = &mut self.schedule.lines[half as usize][line];
            let still_full = progress == Progress::Paused && self.egress.blocked == line.blocked;
            // A QP keeps its place until it has sent something.
            if !still_full || self.egress.packets != before {
                line.waiting.pop_front();
                line.stop = None;
                self.place(index, half, progress);
            } else if half == Half::Request
                && let now = self.qp_context.now
                && line.stop.get_or_insert(Stop::since(now)).needs_mention(now)
            {
                self.explain_pause(index);
            }
            if still_full {
                return;
            }
        }
    }

    pub(super) fn serve(&mut self, index: usize, half: Half) -> Progress {
        let Some(slot) = self.slots.get(index) else { return Progress::Idle };
        if half == Half::Respond {
            self.qp_context.dma.land_stores();
        }
        if let Some(tap) = &mut self.egress.tap {
            let first_psns = [false, true].map(|answering| slot.qp.first_psn(answering));
            tap.source = Source { qpn: slot.qp.setup().qpn, ordinal: slot.ordinal, first_psns };
        }
        let (qp, mut nic) = slot.open(&mut self.qp_context);
        let mut budget = QP_BUDGET;
        let progress = match half {
            Half::Respond => qp.respond(&mut budget, &mut nic, &mut self.egress),
            Half::Request => qp.request(&mut budget, &mut nic, &mut self.egress),
        };
        if half == Half::Request && budget < QP_BUDGET {
            slot.receipt = self.egress.receipt;
        }
        // A change of state asks for one more look at the queues.
        let changed = slot.queues.state() != slot.qp.state();
        // A responder refuses while it sends only when a READ's memory has gone.
        if let Some(note @ Note::Refused(_)) = self.qp_context.incident.take() {
            let (card, port) = (slot.qp.card(), slot.qp.port());
            let read = Header::new(
                slot.qp.setup().service,
                Operation::ReadRequest,
                card.qpn,
                Psn::default(),
            );
            self.record_drop(index, note, (port, card.peer, &read));
        }
        if let Some((path, dropped)) = self.egress.unsent.take() {
            self.unsent(index, &path, dropped);
        }
        self.touched(index);
        if changed && progress == Progress::Idle { Progress::More } else { progress }
    }

    fn place(&mut self, index: usize, half: Half, progress: Progress) {
        let Some(slot) = self.slots.get(index) else { return };
        slot.standing[half as usize] = Standing::Idle;
        match progress {
            Progress::Idle => {}
            Progress::More => self.schedule.wake(slot, half),
            Progress::Paused => {
                slot.standing[half as usize] = Standing::Paused;
                self.qp_context.socket_states.on(slot.qp.port()).add(Counter::Pauses, 1);
                self.schedule.join_line(half, self.egress.blocked, index);
            }
        }
    }
}
