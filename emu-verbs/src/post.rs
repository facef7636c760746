//! Posting work. Checks and fault rules aside, no call here takes a lock or waits for another thread.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use emu_core::fault::Verb;
use emu_core::work::{SendHeader, SendOp};
use emu_transport::device::checks::Owner;
use emu_transport::device::queues::{self, ReceiveQueue};

use crate::error::{fits, require};
use crate::post_checks::Unposted;
use crate::{Access, Error, QpState, QueuePair, Result, SendRequest, Service, Sge};

/// Sends that are posted together. Dropping it posts none of them.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{Access, SendRequest};
///
/// # let context = emu_verbs::Host::start()?.open(0)?;
/// # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
/// # let init = emu_verbs::QpInit::new(emu_verbs::Service::Rc, &cq);
/// # let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
/// # a.connect(&b.endpoint())?;
/// # b.connect(&a.endpoint())?;
/// let theirs = pd.register(8, Access::FULL)?;
/// let mut batch = a.batch();
/// batch.push(&SendRequest::write(1, theirs.remote(0)).inline(b"data").unsignaled())?;
/// batch.push(&SendRequest::write(2, theirs.remote(4)).inline(b"flag"))?;
/// batch.post();
///
/// cq.wait(Duration::from_secs(60))?.check()?;
/// assert_eq!(theirs.to_vec(..)?, b"dataflag");
/// # Ok::<(), emu_verbs::Error>(())
/// ```
#[must_use]
pub struct SendBatch<'a> {
    qp: &'a QueuePair,
    batch: queues::SendBatch<'a>,
    unposted: Option<Unposted<'a>>,
}

impl SendBatch<'_> {
    /// Checks a request, and copies it into a slot of the send queue.
    #[inline(always)]
    pub fn push(&mut self, request: &SendRequest<'_>) -> Result<()> {
        match self.qp.check(request) {
            Err(Error::NotReady(_)) if self.qp.accepts_early_posts() => return Ok(()),
            checked => checked?,
        }
        let header = || {
            let mut header = SendHeader {
                signaled: request.header.signaled || self.qp.signal_all,
                ..request.header
            };
            header.destination.is_foreign =
                request.address.is_some_and(|address| address.pd.id != self.qp.pd.id);
            if let Some(unposted) = &mut self.unposted {
                header.marks = unposted.mark(&header, request.sges, request.inline);
            }
            header
        };
        self.batch.push(header, request.sges, request.inline.unwrap_or_default()).map_err(|_| {
            self.unposted.iter().for_each(Unposted::refused);
            Error::SendQueueFull { depth: self.qp.capacity.max_send_wr }
        })
    }

    /// Hands the requests to the device.
    #[inline]
    pub fn post(self) {
        self.unposted.into_iter().for_each(Unposted::post);
        if let Some(streaming) = self.batch.publish() {
            self.qp.pipeline.ring(self.qp.qpn, streaming);
        }
    }
}

impl fmt::Debug for SendBatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SendBatch({})", self.qp.qpn)
    }
}

impl QueuePair {
    /// Posts one send.
    pub fn post_send(&self, request: &SendRequest<'_>) -> Result<()> {
        let mut batch = self.batch();
        batch.push(request)?;
        batch.post();
        Ok(())
    }

    /// Starts a group of sends, which costs less than posting them one at a time.
    #[inline]
    pub fn batch(&self) -> SendBatch<'_> {
        SendBatch { qp: self, batch: self.queues.send.batch(), unposted: Unposted::new(self) }
    }

    /// Checks that a send with this many scatter/gather entries, and this many inline bytes, fits a
    /// slot of the send queue. Posting checks this too.
    #[inline]
    pub fn check_size(&self, sges: usize, inline: usize) -> Result<()> {
        fits("num_sge", sges, ("max_send_sge", self.capacity.max_send_sge))?;
        fits("the inline length", inline, ("max_inline_data", self.capacity.max_inline_data))
    }

    fn accepts_early_posts(&self) -> bool {
        self.ticket.context.traits().quirks.accepts_early_posts
    }

    fn check_offered(&self, op: SendOp) -> Result<()> {
        match op {
            SendOp::AtomicWrite(..) | SendOp::Flush { .. }
                if !self.ticket.context.traits().features.flush =>
            {
                Err(Error::Unsupported("FLUSH or ATOMIC WRITE"))
            }
            SendOp::Flush { placement, .. } => require(
                !placement.is_empty() && Access::FLUSH.contains(placement),
                "a FLUSH asks for FLUSH_GLOBAL, FLUSH_PERSISTENT or both",
            ),
            _ => Ok(()),
        }
    }

    fn check(&self, request: &SendRequest<'_>) -> Result<()> {
        self.pipeline()?;
        self.ticket.context.inject_fault(Verb::PostSend, Some(self.qpn))?;
        let (state, op) = (self.state(), request.header.op);
        if !state.takes_sends() {
            return Err(Error::NotReady(state));
        }
        self.check_size(request.sges.len(), request.inline.map_or(0, <[u8]>::len))?;
        let quirks = &self.ticket.context.traits().quirks;
        if let Err(rule) = request.header.suits(self.service, quirks) {
            // Soft-RoCE takes any such request but a bind, and fails it when its turn comes.
            return require(quirks.soft_roce_errors && !matches!(op, SendOp::Bind(_)), rule);
        }
        if !matches!(op, SendOp::Send | SendOp::Write(_)) {
            require(request.inline.is_none(), "only a SEND or WRITE can be inline")?;
            require(request.header.immediate.is_none(), "only a SEND or WRITE has immediate data")?;
            self.check_offered(op)?;
        }
        if request.header.invalidate.is_some() {
            require(
                op == SendOp::Send && request.header.immediate.is_none(),
                "only a SEND with no immediate data can invalidate",
            )?;
        }
        require(self.xrc.is_none(), "an XRC QP that receives has no send queue")?;
        if self.service != Service::Ud {
            return require(request.address.is_none(), "only a UD send takes an address handle");
        }
        let address = request.address.ok_or(Error::Invalid("a UD send needs an address handle"))?;
        self.ticket.context.check_same(&address.ticket.context)
    }

    /// Posts a receive. On a UD QP its first [`GRH_LEN`](crate::GRH_LEN) bytes take the IP header.
    pub fn post_receive(&self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        let (pipeline, context) = (self.pipeline()?, &self.ticket.context);
        context.inject_fault(Verb::PostRecv, Some(self.qpn))?;
        require(
            self.srq.is_none() && self.service != Service::Xrc,
            "the QP takes its receives from an SRQ: post them there",
        )?;
        if self.state() == QpState::Reset {
            return self.accepts_early_posts().then_some(()).ok_or(Error::NotReady(QpState::Reset));
        }
        check_entries(&self.queues.receive, sges, ("max_recv_sge", self.capacity.max_recv_sge))?;
        let queue = (Owner::Qp(self.qpn), &*self.queues.receive);
        context.push_receive(queue, self.state() == QpState::Error, wr_id, sges)?;
        // Either we see ERR, or the pipeline's flush sees this receive.
        fence(SeqCst);
        if self.state() == QpState::Error {
            pipeline.ring(self.qpn, false);
        }
        Ok(())
    }
}

/// Checks the length of a receive's list. Providers look for a free slot first, so a full queue is the error that wins.
pub(crate) fn check_entries(
    queue: &ReceiveQueue,
    sges: &[Sge],
    limit: (&'static str, u32),
) -> Result<()> {
    fits("num_sge", sges.len(), limit).map_err(|error| {
        if queue.is_full() { Error::ReceiveQueueFull { depth: queue.depth() } } else { error }
    })
}
