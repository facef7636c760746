//! Showing the program the completions and events that have been staged.

use std::sync::Arc;

use emu_core::chance::mix;
use emu_core::types::{Qpn, Time};

use super::chaos::HeldCompletions;
use super::qp_context::Staged;
use super::qps::Qps;
use crate::device::queues::{AsyncEvent, AsyncEvents, Entry};
use crate::shared::ranges::index_of;

pub(super) struct Publisher {
    lane: usize,
    events: Arc<AsyncEvents>,
    /// It is there under chaos.
    held: Option<Box<HeldCompletions>>,
    /// The device has been unplugged, so the program is shown nothing more.
    pub is_discarding: bool,
}

impl Publisher {
    pub fn new(lane: usize, events: Arc<AsyncEvents>, chaos_seed: Option<u64>) -> Self {
        let held = chaos_seed.map(|seed| Box::new(HeldCompletions::new(seed)));
        Self { lane, events, held, is_discarding: false }
    }

    #[inline]
    pub fn publish(&mut self, qps: &mut Qps) {
        if !qps.context.dma.stale.is_empty() {
            qps.reporter.stale_regions(&mut qps.context.dma);
        }
        while let Some((qpn, mut staged)) =
            qps.context.successes.pop_front().or_else(|| qps.context.staged.pop_front())
        {
            qps.context.dma.land_stores();
            if self.is_discarding {
                continue;
            }
            if let Some(completion) = staged.completion().filter(|it| it.failure.is_some())
                && let Some(report) = qps.report(index_of(qpn))
            {
                report.failure(completion);
            }
            match self.held {
                None => self.show(qps, qpn, staged),
                Some(_) => self.show_under_chaos(qps, qpn, staged),
            }
        }
        if self.held.is_some() {
            self.release(qps, Some(qps.now()));
        }
    }

    /// When a completion that chaos holds is next due.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        self.held.as_ref()?.deadline()
    }

    /// Shows every completion that chaos holds.
    pub fn release_all(&mut self, qps: &mut Qps) {
        self.release(qps, None);
    }

    /// Shows those that are due by `now`, or with no time given, all of them.
    fn release(&mut self, qps: &mut Qps, now: Option<Time>) {
        while let Some((qpn, staged)) =
            self.held.as_mut().and_then(|held| held.release(now, &mut qps.table))
        {
            self.show(qps, qpn, staged);
        }
    }

    #[cold]
    fn show_under_chaos(&mut self, qps: &mut Qps, qpn: Qpn, mut staged: Staged) {
        let (Some(slot), Some(held)) = (qps.table.get_mut(index_of(qpn)), &mut self.held) else {
            return;
        };
        match staged.completion() {
            Some(completion) if completion.failure.is_none() => {
                return held.hold(slot, staged, qps.context.now);
            }
            Some(completion) => {
                completion.scramble(mix([held.seed(), slot.ordinal, completion.wr_id]))
            }
            None => {}
        }
        // Neither a failure nor an event may pass the completions before it.
        self.release_all(qps);
        self.show(qps, qpn, staged);
    }

    #[inline]
    fn show(&self, qps: &mut Qps, qpn: Qpn, staged: Staged) {
        let Some(slot) = qps.table.get(index_of(qpn)) else { return };
        let (queues, mut xrc) = (&slot.queues, None);
        let (cq, entry, solicited) = match staged {
            Staged::SrqLimit(id) => return self.events.raise(AsyncEvent::SrqLimit(id)),
            Staged::Event(event) => return self.events.raise(AsyncEvent::Qp(qpn, event)),
            Staged::Send { completion, ended, record } => {
                let releases = Some((queues.send.released.clone(), ended));
                (&queues.send_cq, Entry { completion, releases, receive_slot: None, record }, false)
            }
            Staged::Receive { completion, solicited, srq, receive_slot } => {
                let cq = srq.map_or(&queues.receive_cq, |srq| &xrc.insert(srq).cq);
                (cq, Entry { completion, releases: None, receive_slot, record: None }, solicited)
            }
        };
        let record = entry.record;
        let urgent = solicited
            || entry.completion.failure.is_some() && slot.qp.setup().quirks.failures_are_solicited;
        let Err(overrun) = cq.push(self.lane, entry, urgent) else { return };
        if let Some((auditor, record)) = qps.context.auditor.as_ref().zip(record) {
            auditor.cancel(record);
        }
        if overrun.first {
            qps.reporter.cq_overrun(cq, qpn);
            self.events.raise(AsyncEvent::CqOverrun(cq.id()));
        }
        qps.fail_fatally(index_of(qpn));
    }
}
