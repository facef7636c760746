//! Reporting the datagrams that a full socket has lost, as soon as the link has counted them.

use emu_core::counter::Counter;

use super::qp_context::SharedQpContext;
use super::qps::Qps;

pub(super) struct OverflowWatch {
    /// The count when it last looked.
    seen: u64,
}

fn count(context: &SharedQpContext) -> u64 {
    context.own_sockets().map(|socket_state| socket_state.counter(Counter::Overflows)).sum()
}

impl OverflowWatch {
    pub fn new(context: &SharedQpContext) -> Self {
        Self { seen: count(context) }
    }

    /// RC resends what is lost and slows down, so it speaks only for a pipeline with a UC or UD QP.
    #[inline]
    pub fn check(&mut self, qps: &Qps) {
        let total = count(&qps.context);
        let lost = total.saturating_sub(std::mem::replace(&mut self.seen, total));
        if lost > 0 && qps.table.iter().any(|slot| !slot.qp.setup().service.is_reliable()) {
            qps.reporter.overflow(lost);
        }
    }
}
