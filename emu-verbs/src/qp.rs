//! Making, changing and destroying queue pairs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use emu_core::device::RouteError;
use emu_core::fault::Verb;
use emu_core::multicast::Member;
use emu_core::qp::QpSetup;
use emu_transport::device::destroy_log::{DestroyLog, Destroyed};
use emu_transport::device::pipeline::Pipeline;
use emu_transport::device::queues::{QpOrigin, ReceiveQueue, SendQueue, WorkQueues};
use emu_transport::os::fork::Lock;

use crate::context::{self, Object, Ticket, limit};
use crate::error::require;
use crate::setters::setters;
use crate::{
    AsyncEvent, CompletionQueue, Error, ProtectionDomain, QpAttr, QpChange, QpParts, QpState, Qpn,
    Result, Service, SharedReceiveQueue, completion, pd, srq, xrc,
};

/// The sizes of a QP's queues. The device enforces them exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capacity {
    /// Sends that are posted and whose slots are not yet freed.
    pub max_send_wr: u32,
    /// Posted receives.
    pub max_recv_wr: u32,
    /// Scatter/gather entries in one send.
    pub max_send_sge: u32,
    /// Scatter/gather entries in one receive.
    pub max_recv_sge: u32,
    /// Inline bytes in one send.
    pub max_inline_data: u32,
}

impl Default for Capacity {
    fn default() -> Self {
        Self {
            max_send_wr: 128,
            max_recv_wr: 128,
            max_send_sge: 4,
            max_recv_sge: 4,
            max_inline_data: 128,
        }
    }
}

impl Capacity {
    setters! {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    /// What a QP gets when it asks for this. Programs count on one entry, whatever they ask for.
    fn granted(mut self, context: &context::ContextInner, shares_receives: bool) -> Result<Self> {
        context.within("max_send_wr", self.max_send_wr, limit!(context, max_qp_wr))?;
        context.within("max_send_sge", self.max_send_sge, limit!(context, max_sge))?;
        context.within(
            "max_inline_data",
            self.max_inline_data,
            limit!(context, max_inline_data),
        )?;
        self.max_send_wr = context.depth(self.max_send_wr);
        // Soft-RoCE's entries share their room with the inline data, and it grants none unasked.
        let rounds = context.traits().quirks.rounds_sizes_up;
        let least_sges = if rounds { [self.max_inline_data / 16, 0] } else { [1, 1] };
        self.max_send_sge = self.max_send_sge.max(least_sges[0]);
        // And on inline data in the room that the entries would take.
        self.max_inline_data =
            self.max_inline_data.max(context.limits().max_inline_data.min(16 * self.max_send_sge));
        if shares_receives {
            return Ok(Self { max_recv_wr: 0, max_recv_sge: 0, ..self });
        }
        context.within("max_recv_wr", self.max_recv_wr, limit!(context, max_qp_wr))?;
        context.within("max_recv_sge", self.max_recv_sge, limit!(context, max_sge))?;
        let max_recv_sge = self.max_recv_sge.max(least_sges[1]);
        Ok(Self { max_recv_wr: context.depth(self.max_recv_wr), max_recv_sge, ..self })
    }
}

/// Describes a QP to create.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QpInit<'a> {
    /// Its transport service.
    pub service: Service,
    /// Where its sends complete.
    pub send_cq: &'a CompletionQueue,
    /// Where its receives complete.
    pub recv_cq: &'a CompletionQueue,
    /// Where it takes receives from, in place of a queue of its own.
    pub srq: Option<&'a SharedReceiveQueue>,
    /// The sizes of its queues.
    pub capacity: Capacity,
    /// Whether even unsignaled sends have completions.
    pub signal_all: bool,
}

impl<'a> QpInit<'a> {
    /// A QP of the default capacity, whose sends and receives both complete on `cq`.
    pub fn new(service: Service, cq: &'a CompletionQueue) -> Self {
        Self {
            service,
            send_cq: cq,
            recv_cq: cq,
            srq: None,
            capacity: Capacity::default(),
            signal_all: false,
        }
    }

    setters! {
        send_cq: &'a CompletionQueue,
        recv_cq: &'a CompletionQueue,
        srq: &'a SharedReceiveQueue => Some,
        capacity: Capacity,
        signal_all: bool,
    }
}

/// A send queue and a receive queue. Dropping it abandons its work, and takes its completions out of their
/// queues.
///
/// ```
/// use emu_verbs::{Capacity, QpInit, QpState, Service};
///
/// # let context = emu_verbs::Host::start()?.open(0)?;
/// # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
/// let init = QpInit::new(Service::Rc, &cq).capacity(Capacity::default().max_send_wr(16));
/// let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
/// // Two programs would exchange their endpoints over a socket.
/// a.connect(&b.endpoint())?;
/// b.connect(&a.endpoint())?;
/// assert_eq!((a.state(), a.query()?.dest_qpn), (QpState::Rts, b.qpn()));
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct QueuePair {
    pub(crate) qpn: Qpn,
    pub(crate) service: Service,
    pub(crate) capacity: Capacity,
    pub(crate) signal_all: bool,
    pub(crate) queues: Arc<WorkQueues>,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) srq: Option<Arc<srq::SrqInner>>,
    pub(crate) groups: Lock<Vec<Member>>,
    /// The domain of an XRC QP that receives.
    pub(crate) xrc: Option<Arc<xrc::XrcInner>>,
    _cqs: [Arc<completion::CqInner>; 2],
    pub(crate) pd: Arc<pd::PdInner>,
    /// How many sends since the last signaled one, if the host has checks.
    pub(crate) unsignaled: AtomicU32,
    destroy_log: Option<Arc<DestroyLog>>,
    pub(crate) ticket: Ticket,
}

impl ProtectionDomain {
    /// Makes a QP, in RESET. One for XRC only sends: [`XrcDomain`](crate::XrcDomain) makes its peer.
    pub fn create_qp(&self, init: &QpInit<'_>) -> Result<QueuePair> {
        self.new_qp(init, None)
    }

    pub(crate) fn new_qp(
        &self,
        init: &QpInit<'_>,
        xrc: Option<Arc<xrc::XrcInner>>,
    ) -> Result<QueuePair> {
        let (context, srq) = (self.context(), init.srq.map(|srq| srq.0.clone()));
        context.inject_fault(Verb::CreateQp, None)?;
        let cqs = [init.send_cq.0.clone(), init.recv_cq.0.clone()];
        cqs.iter()
            .try_for_each(|cq| context.check_same(&cq.ticket.context).and(cq.check_owner()))?;
        srq.iter()
            .try_for_each(|srq| context.check_same(&srq.ticket.context).and(srq.check_owner()))?;
        if init.service == Service::Uc && !context.traits().features.uc {
            return Err(Error::Unsupported("UC service"));
        }
        let is_xrc = init.service == Service::Xrc;
        if is_xrc && !context.traits().features.xrc {
            return Err(Error::Unsupported("XRC service"));
        }
        require(
            srq.as_ref().is_none_or(|srq| !is_xrc && srq.xrc.is_none()),
            "an XRC request names its SRQ: no QP is made with one",
        )?;
        let mask = self.0.placement.candidates(cqs.each_ref().map(|cq| cq.udma_mask))?;
        let capacity = init.capacity.granted(context, srq.is_some() || is_xrc)?;
        let ticket = context.admit(Object::Qp)?;

        let allocator = self.0.allocator.as_ref();
        let receives = match &srq {
            Some(srq) => srq.queue.clone(),
            None => Arc::new(ReceiveQueue::new(capacity.max_recv_wr, allocator)?),
        };
        let queues = Arc::new(WorkQueues::new(
            SendQueue::new(capacity.max_send_wr, allocator)?,
            receives,
            cqs[0].queue.clone(),
            cqs[1].queue.clone(),
            QpOrigin {
                parts: QpParts {
                    pd: self.0.number(),
                    cqs: cqs.each_ref().map(|cq| cq.ticket.number()),
                    srq: srq.as_ref().and_then(|srq| srq.ticket.number()),
                },
                site: context.transport.view().site().map(Box::new),
            },
        ));
        let setup = QpSetup {
            qpn: Qpn::default(),
            service: init.service,
            pd: self.0.id,
            srq_pd: srq.as_ref().map(|srq| srq.pd.id).or(xrc.as_ref().map(|_| self.0.id)),
            xrc_domain: xrc.as_ref().map(|xrc| xrc.domain.id),
            quirks: context.traits().quirks,
            timeout_scale: context.transport.view().info.debugging.timeout_scale,
            dcqcn: context.transport.view().info.dcqcn,
        };
        let (pipeline, qpn) = context.transport.create_qp(setup, &queues, mask)?;
        for cq in &cqs {
            cq.pipelines[pipeline.lane()].get_or_init(|| pipeline.clone());
        }
        let QpInit { service, signal_all, .. } = *init;
        Ok(QueuePair {
            qpn,
            service,
            capacity,
            signal_all,
            queues,
            pipeline,
            srq,
            groups: Lock::default(),
            xrc,
            _cqs: cqs,
            pd: self.0.clone(),
            unsignaled: AtomicU32::new(0),
            destroy_log: context.transport.destroy_log(),
            ticket,
        })
    }
}

impl QueuePair {
    /// Its number.
    pub fn qpn(&self) -> Qpn {
        self.qpn
    }

    /// Its transport service.
    pub fn service(&self) -> Service {
        self.service
    }

    /// The sizes of its queues.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// The pipeline that serves it, counted from 0.
    pub fn udma_index(&self) -> u8 {
        self.pipeline.lane() as u8
    }

    /// Its state.
    pub fn state(&self) -> QpState {
        self.queues.state()
    }

    /// Whether a window is bound through it, on a device that does not then let it be destroyed.
    pub fn is_held_by_window(&self) -> bool {
        let context = &self.ticket.context;
        context.traits().quirks.soft_roce_errors && context.transport.has_window_through(self.qpn)
    }

    /// Whether a forked child has destroyed it.
    pub fn is_destroyed(&self) -> bool {
        self.destroy_log.as_ref().is_some_and(|log| log.contains(Destroyed::Qp(self.qpn)))
    }

    pub(crate) fn pipeline(&self) -> Result<&Pipeline> {
        if self.pipeline.is_inherited() { Err(Error::Inherited) } else { Ok(&self.pipeline) }
    }

    /// Applies all of a change, or none of it.
    ///
    /// ```
    /// use emu_verbs::{Access, QpChange, QpState};
    ///
    /// # let context = emu_verbs::Host::start()?.open(0)?;
    /// # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
    /// # let init = emu_verbs::QpInit::new(emu_verbs::Service::Rc, &cq);
    /// # let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
    /// assert!(a.modify(&QpChange::to(QpState::Init)).is_err(), "INIT needs three attributes");
    /// a.modify(&QpChange::to(QpState::Init).port(1).pkey_index(0).access(Access::FULL))?;
    /// # Ok::<(), emu_verbs::Error>(())
    /// ```
    pub fn modify(&self, change: &QpChange) -> Result<()> {
        self.ticket.context.inject_fault(Verb::ModifyQp, Some(self.qpn))?;
        let mut change = *change;
        let (mask, values) = change.parts();
        if mask.contains(crate::AttrMask::AV) {
            let context = &self.ticket.context;
            if self.service != Service::Ud {
                change = change.path(context.resolve(&values.path)?);
            } else if let Err(error @ RouteError::EmptyEntry { .. }) =
                context.transport.device().destination(&values.path)
            {
                // A UD QP takes no path, but Linux looks at the GID table before it says so.
                return Err(error.into());
            }
        }
        self.pipeline()?.modify_qp(self.qpn, change).ok_or(Error::DeviceFatal)??;
        if self.state() == QpState::Reset {
            self.unsignaled.store(0, Relaxed);
        }
        Ok(())
    }

    /// Its attributes, with the PSNs that it has reached.
    pub fn query(&self) -> Result<QpAttr> {
        self.ticket.context.inject_fault(Verb::QueryQp, Some(self.qpn))?;
        self.attr()
    }

    /// For this project's plots.
    #[doc(hidden)]
    pub fn transmitted(&self) -> Result<emu_core::qp::Transmitted> {
        self.pipeline()?.transmitted(self.qpn).ok_or(Error::DeviceFatal)
    }

    pub(crate) fn attr(&self) -> Result<QpAttr> {
        self.pipeline()?.query_qp(self.qpn).ok_or(Error::DeviceFatal)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        if let Ok(pipeline) = self.pipeline() {
            for group in self.multicast_groups() {
                // A host that has ended has no groups.
                let _ = self.detach_multicast(group);
            }
            pipeline.destroy_qp(self.qpn);
            self.ticket
                .context
                .transport
                .events()
                .withdraw(|event| matches!(event, AsyncEvent::Qp(qpn, _) if *qpn == self.qpn));
        } else if let Some(log) = &self.destroy_log {
            log.record(Destroyed::Qp(self.qpn));
        }
    }
}

impl fmt::Debug for QueuePair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QueuePair({}, {:?}, {})", self.qpn, self.service, self.state())
    }
}
