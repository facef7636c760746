//! Shared receive queues.

use std::fmt;
use std::sync::Arc;

use emu_core::fault::Verb;
use emu_transport::device::checks::Owner;
use emu_transport::device::inventory::Listed;
use emu_transport::device::queues::{ReceiveQueue, XrcSrq};
use emu_transport::os::fork::Generation;

use crate::context::{Object, Ticket, limit};
use crate::error::{in_range, require};
use crate::post::check_entries;
use crate::{
    AsyncEvent, CompletionQueue, Error, ProtectionDomain, ResourceKind, Result, Sge, SrqId,
    XrcDomain, completion, pd, xrc,
};

pub(crate) struct SrqInner {
    pub queue: Arc<ReceiveQueue>,
    pub pd: Arc<pd::PdInner>,
    pub ticket: Ticket,
    /// For XRC: its number, and what it keeps alive.
    pub xrc: Option<(u32, Arc<xrc::XrcInner>, Arc<completion::CqInner>)>,
    max_sge: u32,
    generation: Generation,
}

impl SrqInner {
    pub fn check_owner(&self) -> Result<()> {
        if self.generation.is_inherited() { Err(Error::Inherited) } else { Ok(()) }
    }
}

impl Drop for SrqInner {
    fn drop(&mut self) {
        let transport = &self.ticket.context.transport;
        if let Some((number, ..)) = self.xrc {
            transport.remove_srq(number);
        }
        transport.auditor().inspect(|auditor| auditor.forget(Owner::Srq(self.queue.id())));
        transport.events().withdraw(|event| *event == AsyncEvent::SrqLimit(self.queue.id()));
    }
}

fn granted_depth(context: &crate::context::ContextInner, max_wr: u32) -> Result<u32> {
    require(max_wr > 0, "an SRQ holds at least one receive")?;
    context.within("max_wr", max_wr, limit!(context, max_srq_wr))?;
    Ok(context.depth(max_wr))
}

/// Receives that several QPs draw on. Their keys are checked against its own protection domain.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{QpInit, SendRequest, Service};
///
/// # let context = emu_verbs::Host::start()?.open(0)?;
/// # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
/// let srq = pd.create_srq(64, 1)?;
/// let mut init = QpInit::new(Service::Rc, &cq);
/// init.srq = Some(&srq);
/// let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
/// a.connect(&b.endpoint())?;
/// b.connect(&a.endpoint())?;
///
/// srq.post_receive(1, &[])?;
/// a.post_send(&SendRequest::send(2).unsignaled())?;
/// assert_eq!(cq.wait(Duration::from_secs(60))?.check()?.qpn, b.qpn());
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct SharedReceiveQueue(pub(crate) Arc<SrqInner>);

impl ProtectionDomain {
    /// Makes a queue of `max_wr` receives, each of up to `max_sge` entries.
    pub fn create_srq(&self, max_wr: u32, max_sge: u32) -> Result<SharedReceiveQueue> {
        Ok(SharedReceiveQueue(Arc::new(self.new_srq(max_wr, max_sge)?)))
    }

    /// Makes such a queue for the QPs of an XRC domain. Its receives complete on `cq`.
    pub fn create_xrc_srq(
        &self,
        domain: &XrcDomain,
        cq: &CompletionQueue,
        max_wr: u32,
        max_sge: u32,
    ) -> Result<SharedReceiveQueue> {
        let context = self.context();
        context
            .check_same(domain.context())
            .and(context.check_same(&cq.0.ticket.context))
            .and(cq.0.check_owner())?;
        let mut srq = self.new_srq(max_wr, max_sge)?;
        let target = XrcSrq {
            domain: domain.0.domain.id,
            pd: self.0.id,
            queue: srq.queue.clone(),
            cq: cq.0.queue.clone(),
        };
        srq.ticket.list(Listed::Plain(ResourceKind::Srq {
            pd: self.0.number(),
            cq: cq.0.ticket.number(),
        }));
        srq.xrc = Some((context.transport.add_srq(target), domain.0.clone(), cq.0.clone()));
        Ok(SharedReceiveQueue(Arc::new(srq)))
    }

    fn new_srq(&self, max_wr: u32, max_sge: u32) -> Result<SrqInner> {
        let context = self.context();
        context.inject_fault(Verb::CreateSrq, None)?;
        if context.limits().max_srq == 0 {
            return Err(Error::Unsupported("shared receive queues"));
        }
        let max_wr = granted_depth(context, max_wr)?;
        context.within("max_sge", max_sge, limit!(context, max_srq_sge))?;
        let mut ticket = context.admit(Object::Srq)?;
        ticket.list(Listed::Plain(ResourceKind::Srq { pd: self.0.number(), cq: None }));
        Ok(SrqInner {
            ticket,
            queue: Arc::new(ReceiveQueue::new(max_wr, self.0.allocator.as_ref())?),
            pd: self.0.clone(),
            xrc: None,
            max_sge: max_sge.max(1),
            generation: Generation::current(),
        })
    }
}

impl SharedReceiveQueue {
    /// Its name in events.
    pub fn id(&self) -> SrqId {
        self.0.queue.id()
    }

    /// The number by which XRC requests name it, if it is for XRC.
    pub fn number(&self) -> Option<u32> {
        self.0.xrc.as_ref().map(|xrc| xrc.0)
    }

    /// How many receives it holds.
    pub fn max_wr(&self) -> u32 {
        self.0.queue.depth()
    }

    /// The limit that is armed, or 0.
    pub fn limit(&self) -> u32 {
        self.0.queue.limit()
    }

    /// Changes its size, its limit or both. The posted receives stay, and must fit. Taking a receive
    /// that leaves fewer than the limit raises [`AsyncEvent::SrqLimit`], once.
    pub fn modify(&self, max_wr: Option<u32>, limit: Option<u32>) -> Result<()> {
        self.0.check_owner()?;
        self.0.ticket.context.inject_fault(Verb::ModifySrq, None)?;
        in_range("srq_limit", limit.unwrap_or(self.limit()), 0, max_wr.unwrap_or(self.max_wr()))?;
        if let Some(max_wr) = max_wr {
            let context = &self.0.ticket.context;
            require(
                context.traits().features.srq_resize,
                "the device's profile cannot resize an SRQ",
            )?;
            require(
                max_wr >= self.limit() || !context.traits().quirks.soft_roce_errors,
                "max_wr is below the limit that is armed: lower that first",
            )?;
            let max_wr = granted_depth(context, max_wr)?;
            require(
                self.0.queue.resize(max_wr, self.0.pd.allocator.as_ref())?,
                "more receives are posted than would fit",
            )?;
        }
        limit.inspect(|&limit| self.0.queue.set_limit(limit));
        Ok(())
    }

    /// How many entries each may have.
    pub fn max_sge(&self) -> u32 {
        self.0.max_sge
    }

    /// Whether a QP draws on it.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Posts a receive.
    pub fn post_receive(&self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        self.0.check_owner()?;
        self.0.ticket.context.inject_fault(Verb::PostSrqRecv, None)?;
        check_entries(&self.0.queue, sges, ("max_sge", self.0.max_sge))?;
        self.0.ticket.context.push_receive(
            (Owner::Srq(self.id()), &self.0.queue),
            false,
            wr_id,
            sges,
        )
    }
}

impl fmt::Debug for SharedReceiveQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedReceiveQueue({} receives)", self.max_wr())
    }
}
