//! Showing the program the completions and events that have been staged.

use emu_core::chance::mix;
use emu_core::debugging::Check;
use emu_core::qp::{QpEvent, QpState};
use emu_core::types::{Qpn, Time};

use super::engine::{Engine, index_of};
use super::follow::Follower;
use super::qp_context::Staged;
use crate::queues::{AsyncEvent, CompletionQueue, Entry};

impl Engine {
    pub(super) fn publish(&mut self) {
        if !self.qp_context.dma.stale.is_empty() {
            self.explain_stale_regions();
        }
        let chaos = self.delays.as_ref().and_then(|delays| delays.seed);
        while let Some((qpn, mut staged)) =
            self.qp_context.successes.pop_front().or_else(|| self.qp_context.staged.pop_front())
        {
            self.qp_context.dma.land_stores();
            if let Some(completion) =
                staged.completion().filter(|completion| completion.failure.is_some())
            {
                self.explain(completion);
            }
            match chaos {
                None => self.show(qpn, staged),
                Some(seed) => self.show_awkwardly(seed, qpn, staged),
            }
        }
        if chaos.is_some() {
            self.release_held(Some(self.qp_context.now));
        }
    }

    #[cold]
    fn show_awkwardly(&mut self, seed: u64, qpn: Qpn, mut staged: Staged) {
        let (Some(slot), Some(delays)) = (self.slots.get(index_of(qpn)), &mut self.delays) else {
            return;
        };
        match staged.completion() {
            Some(completion) if completion.failure.is_none() => {
                return delays.hold(seed, slot, staged, self.qp_context.now);
            }
            Some(completion) => completion.scramble(mix([seed, slot.ordinal, completion.wr_id])),
            None => {}
        }
        // Neither a failure nor an event may pass the completions before it.
        self.release_held(None);
        self.show(qpn, staged);
    }

    /// Shows the completion that chaos holds until now, or with no time given, all of them.
    pub(super) fn release_held(&mut self, now: Option<Time>) {
        while let Some((qpn, staged)) =
            self.delays.as_mut().and_then(|delays| delays.release(now, &mut self.slots))
        {
            self.show(qpn, staged);
        }
    }

    #[inline]
    fn show(&mut self, qpn: Qpn, staged: Staged) {
        let Some(slot) = self.slots.get(index_of(qpn)) else { return };
        let (queues, mut xrc) = (&slot.queues, None);
        let (cq, entry, solicited) = match staged {
            Staged::SrqLimit(id) => return self.health.events.raise(AsyncEvent::SrqLimit(id)),
            Staged::Event(event) => return self.health.events.raise(AsyncEvent::Qp(qpn, event)),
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
        self.health.auditor.iter().zip(record).for_each(|(auditor, record)| auditor.cancel(record));
        if overrun.first {
            overran(&self.follower, cq, qpn);
            self.health.events.raise(AsyncEvent::CqOverrun(cq.id()));
        }
        self.fail_fatally(index_of(qpn));
    }

    /// Fails a QP for a cause outside the protocol. Returns false if it had failed already.
    pub(super) fn fail_fatally(&mut self, index: usize) -> bool {
        let Some(slot) = self.slots.get(index).filter(|slot| slot.qp.state() != QpState::Error)
        else {
            return false;
        };
        self.qp_context.staged.push_back((slot.qp.setup().qpn, Staged::Event(QpEvent::Fatal)));
        let (qp, mut nic) = slot.open(&mut self.qp_context);
        qp.fail(&mut nic);
        self.touched(index);
        true
    }
}

#[cold]
fn overran(follower: &Follower, cq: &CompletionQueue, qpn: Qpn) {
    let message = || {
        format!(
            "{}: a completion overran its CQ of {} entries, and the CQ and the QP have failed\n\
             make the CQ as large as the queues that complete on it together, or poll it sooner",
            follower.name(qpn),
            cq.capacity()
        )
    };
    follower.view.find_or_explain(Check::CqOverrun, &[("created", cq.created_at())], message);
}
