//! What a post does for the host's checks, fault rules and trace.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;

use emu_core::work::{Marks, SendHeader, SendOp, total_length};
use emu_transport::device::checks::{Owner, Work};
use emu_transport::device::queues::ReceiveQueue;
use emu_transport::device::trace::Post;

use crate::{Check, CompletionKind, Error, QpState, QueuePair, Result, Service, Sge, context};

/// The sends of a batch that is not yet posted. Dropping it cancels their records.
pub(crate) struct Unposted<'a> {
    qp: &'a QueuePair,
    /// Whether each is signaled, and its record.
    sends: Vec<(bool, Option<NonZeroU32>)>,
    /// The same sends, if the host has a trace.
    posts: Vec<Post>,
}

impl<'a> Unposted<'a> {
    /// There is none unless the host has a use for it.
    #[inline]
    pub fn new(qp: &'a QueuePair) -> Option<Self> {
        let view = qp.ticket.context.transport.view();
        let debugging = &view.info.debugging;
        (view.has_verb_faults() || !debugging.checks.is_empty() || debugging.tracing)
            .then(|| Self { qp, sends: Vec::new(), posts: Vec::new() })
    }

    #[cold]
    pub fn mark(&mut self, header: &SendHeader, sges: &[Sge], inline: Option<&[u8]>) -> Marks {
        let (qp, kind) = (self.qp, header.op.completion_kind());
        let injected_status = qp.ticket.context.injected_status(kind, Some(qp.qpn));
        // A fence lets an earlier READ fill the buffer in.
        let is_fixed = matches!(header.op, SendOp::Send | SendOp::Write(_)) && !header.fence;
        let work = Work { owner: Owner::Qp(qp.qpn), wr_id: header.wr_id, kind };
        let record = match qp.state() {
            QpState::Error | QpState::Sqe => None,
            _ => qp.ticket.context.transport.audit(work, sges, is_fixed.then_some(qp.pd.id)),
        };
        self.sends.push((header.signaled, record));
        if qp.ticket.context.transport.view().info.debugging.tracing {
            let SendHeader { wr_id, signaled, destination, .. } = *header;
            let bytes = total_length(sges) + inline.map_or(0, |data| data.len() as u64);
            let destination =
                (qp.service == Service::Ud).then_some((destination.path.dgid, destination.qpn));
            self.posts.push(Post { wr_id, kind, bytes, signaled, destination, srq: None });
        }
        Marks { injected_status, record }
    }

    /// How many sends in a row, up to the last, are unsignaled.
    fn unsignaled(&self) -> u32 {
        let count =
            |run: u32, &(signaled, _): &(bool, _)| if signaled { 0 } else { run.saturating_add(1) };
        self.sends.iter().fold(self.qp.unsignaled.load(Relaxed), count)
    }

    /// Looks at why a send found no slot.
    #[cold]
    pub fn refused(&self) {
        let (qp, context, depth) = (self.qp, &self.qp.ticket.context, self.qp.capacity.max_send_wr);
        // Each request of a QP that has failed completes, signaled or not.
        if self.unsignaled() < depth.max(1) || qp.state().flushes_sends() {
            return;
        }
        let view = context.transport.view();
        view.find(Check::Unsignaled, &[("posted", view.site_for(Check::Unsignaled))], || {
            format!(
                "{} QP {}: all {depth} slots of the send queue hold unsignaled requests, so none will ever be freed\n\
                 signal at least one request in every {depth}, and poll its completion",
                context.device().name(),
                qp.qpn
            )
        });
    }

    #[cold]
    pub fn post(mut self) {
        self.qp.unsignaled.store(self.unsignaled(), Relaxed);
        self.sends.clear();
        for post in self.posts.drain(..) {
            self.qp.ticket.context.transport.trace_post(self.qp.qpn, post);
        }
    }
}

impl Drop for Unposted<'_> {
    fn drop(&mut self) {
        self.sends.iter().for_each(|&(_, record)| self.qp.ticket.context.cancel(record));
    }
}

impl context::ContextInner {
    fn cancel(&self, record: Option<NonZeroU32>) {
        self.transport.auditor().zip(record).inspect(|(auditor, record)| auditor.cancel(*record));
    }

    /// This comes before the receive is on its queue, where a packet may take it at once.
    #[cold]
    fn trace_receive(&self, owner: Owner, wr_id: u64, sges: &[Sge]) {
        let (qpn, srq) = match owner {
            Owner::Qp(qpn) => (qpn, None),
            Owner::Srq(id) => (Default::default(), Some(id)),
        };
        let (kind, bytes) = (CompletionKind::Receive, total_length(sges));
        let post = Post { wr_id, kind, bytes, signaled: true, destination: None, srq };
        self.transport.trace_post(qpn, post);
    }

    /// Puts a receive on a queue. One that is `flushing` will never touch its buffers.
    #[inline]
    pub fn push_receive(
        &self,
        (owner, queue): (Owner, &ReceiveQueue),
        flushing: bool,
        wr_id: u64,
        sges: &[Sge],
    ) -> Result<()> {
        let mut marks = Marks::default();
        if self.transport.view().has_verb_faults() || self.transport.auditor().is_some() {
            let (kind, qpn) = (
                CompletionKind::Receive,
                if let Owner::Qp(qpn) = owner { Some(qpn) } else { None },
            );
            marks.injected_status = self.injected_status(kind, qpn);
            marks.record = (!flushing)
                .then(|| self.transport.audit(Work { owner, wr_id, kind }, sges, None))
                .flatten();
        }
        if self.transport.view().info.debugging.tracing && !queue.is_full() {
            self.trace_receive(owner, wr_id, sges);
        }
        queue.push(wr_id, sges, marks).map_err(|_| {
            self.cancel(marks.record);
            Error::ReceiveQueueFull { depth: queue.depth() }
        })
    }
}
