//! Completion queues and their channels.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use emu_core::fault::Verb;
use emu_transport::device::context::WeakPipelines;
use emu_transport::device::inventory::Listed;
use emu_transport::device::pipeline::Pipeline;
use emu_transport::device::queues;
use emu_transport::device::runtime::Runtime;
use emu_transport::os::fork::Generation;
use emu_transport::shared::ranges::PIPELINES;
use event_listener::EventListener;

use crate::context::{self, Object, Ticket, limit};
use crate::error::require;
use crate::leaks::LeakRecord;
use crate::setters::setters;
use crate::udma::ALL_PIPELINES;
use crate::wait::Source;
use crate::{Arm, AsyncEvent, Completion, Context, CqId, Error, ProtectionDomain, Result, pd};

struct ChannelInner {
    channel: Arc<queues::Channel>,
    context: Arc<context::ContextInner>,
    _leak: LeakRecord,
}

/// Carries the events of armed completion queues. Its descriptor is readable while one waits.
///
/// ```
/// use emu_verbs::{Arm, SendRequest};
///
/// # let context = emu_verbs::Host::start()?.open(0)?;
/// # let pd = context.alloc_pd()?;
/// let channel = context.create_channel()?;
/// let cq = context.create_cq_on(16, &channel)?;
/// # let init = emu_verbs::QpInit::new(emu_verbs::Service::Rc, &cq);
/// # let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
/// # a.connect(&b.endpoint())?;
/// # b.connect(&a.endpoint())?;
/// cq.arm(Arm::Any)?;
/// b.post_receive(1, &[])?;
/// a.post_send(&SendRequest::send(2).unsignaled())?;
///
/// while channel.poll_event() != Some(cq.id()) {
///     std::thread::yield_now(); // or sleep in epoll, on `channel.as_fd()`
/// }
/// assert_eq!(cq.poll()?.map(|completion| completion.wr_id), Some(1));
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct CompletionChannel(Arc<ChannelInner>);

impl CompletionChannel {
    /// Takes the oldest event, without waiting. It names a queue, which is no longer armed.
    pub fn poll_event(&self) -> Option<CqId> {
        let stepped = || self.0.context.transport.runtime().step_after_poll();
        self.0.channel.next().or_else(|| stepped().then(|| self.0.channel.next())?)
    }

    /// Whether its device has been unplugged. It then has no events, and its descriptor stays readable.
    pub fn has_hung_up(&self) -> bool {
        self.0.channel.has_hung_up()
    }

    /// Whether a completion queue is attached to it.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.channel.as_fd()
    }
}

impl fmt::Debug for CompletionChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CompletionChannel({:?})", self.as_fd())
    }
}

pub(crate) struct CqInner {
    pub queue: Arc<queues::CompletionQueue>,
    /// Those that have served one of its QPs.
    pub pipelines: [OnceLock<Arc<Pipeline>>; PIPELINES],
    /// All those of its context.
    weak_pipelines: WeakPipelines,
    pub ticket: Ticket,
    generation: Generation,
    /// The pipelines that may serve its QPs.
    pub udma_mask: u8,
    _channel: Option<Arc<ChannelInner>>,
    domain: Option<Arc<pd::PdInner>>,
}

impl CqInner {
    pub fn check_owner(&self) -> Result<()> {
        if self.generation.is_inherited() { Err(Error::Inherited) } else { Ok(()) }
    }

    fn pipelines(&self) -> impl Iterator<Item = &Arc<Pipeline>> {
        self.pipelines.iter().filter_map(OnceLock::get)
    }

    fn leave_poll_mode(&self) {
        self.pipelines().for_each(|pipeline| pipeline.leave_poll_mode());
    }
}

impl Drop for CqInner {
    fn drop(&mut self) {
        self.queue.retire();
        self.ticket
            .context
            .transport
            .events()
            .withdraw(|event| *event == AsyncEvent::CqOverrun(self.queue.id()));
    }
}

/// Describes a completion queue to create.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CqInit<'a> {
    /// How many completions it holds.
    pub capacity: u32,
    /// Where its events go.
    pub channel: Option<&'a CompletionChannel>,
    /// The parent domain whose UDMA mask it takes, in place of the device's.
    pub parent_domain: Option<&'a ProtectionDomain>,
}

impl<'a> CqInit<'a> {
    /// A queue with no channel and no parent domain.
    pub fn new(capacity: u32) -> Self {
        Self { capacity, channel: None, parent_domain: None }
    }

    setters! {
        channel: &'a CompletionChannel => Some,
        parent_domain: &'a ProtectionDomain => Some,
    }
}

/// Where work requests end. One more completion than it holds fails it, and the QP too.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{Access, SendRequest, Status};
///
/// # let context = emu_verbs::Host::start()?.open(0)?;
/// # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
/// # let init = emu_verbs::QpInit::new(emu_verbs::Service::Rc, &cq);
/// # let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
/// # a.connect(&b.endpoint())?;
/// # b.connect(&a.endpoint())?;
/// let read_only = pd.register(64, Access::REMOTE_READ)?;
/// assert_eq!(cq.poll()?, None);
///
/// a.post_send(&SendRequest::write(7, read_only.remote(0)).inline(b"hello"))?;
/// let completion = cq.wait(Duration::from_secs(60))?;
/// assert_eq!((completion.wr_id, completion.status()), (7, Status::RemoteAccess));
/// println!("{}", completion.check().unwrap_err()); // says why
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct CompletionQueue(pub(crate) Arc<CqInner>);

fn granted_capacity(context: &context::ContextInner, capacity: u32) -> Result<u32> {
    require(capacity > 0, "a CQ holds at least one completion")?;
    context.within("cqe", capacity, limit!(context, max_cqe))?;
    Ok(context.depth(capacity))
}

impl Context {
    /// Makes a completion channel.
    pub fn create_channel(&self) -> Result<CompletionChannel> {
        self.0.inject_fault(Verb::CreateChannel, None)?;
        let channel = Arc::new(queues::Channel::new()?);
        let _leak = self.0.leak_record("completion channel");
        Ok(CompletionChannel(Arc::new(ChannelInner { channel, context: self.0.clone(), _leak })))
    }

    /// Makes a completion queue that holds exactly `capacity` completions.
    pub fn create_cq(&self, capacity: u32) -> Result<CompletionQueue> {
        self.create_cq_with(&CqInit::new(capacity))
    }

    /// Makes a completion queue whose events go to `channel`.
    pub fn create_cq_on(
        &self,
        capacity: u32,
        channel: &CompletionChannel,
    ) -> Result<CompletionQueue> {
        self.create_cq_with(&CqInit { channel: Some(channel), ..CqInit::new(capacity) })
    }

    /// Makes any completion queue.
    pub fn create_cq_with(&self, init: &CqInit<'_>) -> Result<CompletionQueue> {
        self.0.inject_fault(Verb::CreateCq, None)?;
        self.new_cq(init, Object::Cq)
    }

    pub(crate) fn new_cq(&self, init: &CqInit<'_>, counted_as: Object) -> Result<CompletionQueue> {
        let (capacity, channel) = (init.capacity, init.channel.map(|channel| channel.0.clone()));
        channel.iter().try_for_each(|channel| self.0.check_same(&channel.context))?;
        let capacity = granted_capacity(&self.0, capacity)?;
        let mut udma_mask = ALL_PIPELINES;
        if let Some(domain) = init.parent_domain {
            self.0.check_same(domain.context())?;
            require(domain.is_parent_domain(), "a CQ takes a parent domain, and not a plain one")?;
            udma_mask = domain.0.placement.mask();
            require(
                udma_mask != 0,
                "the parent domain's UDMA mask is 0, which leaves a CQ no pipeline",
            )?;
        }
        let mut ticket = self.0.admit(counted_as)?;
        let allocator = init.parent_domain.and_then(|domain| domain.0.allocator.as_ref());
        let weak_pipelines = self.0.transport.weak_pipelines()?;
        let queue = self.0.transport.create_cq(
            capacity,
            channel.as_ref().map(|shared| &shared.channel),
            allocator,
        )?;
        ticket.list(Listed::Cq(queue.clone()));
        let (pipelines, generation) = (Default::default(), Generation::current());
        Ok(CompletionQueue(Arc::new(CqInner {
            queue,
            pipelines,
            weak_pipelines,
            ticket,
            generation,
            udma_mask,
            _channel: channel,
            domain: init.parent_domain.map(|domain| domain.0.clone()),
        })))
    }
}

impl CompletionQueue {
    /// Its name in events.
    pub fn id(&self) -> CqId {
        self.0.queue.id()
    }

    /// How many completions it holds.
    pub fn capacity(&self) -> u32 {
        self.0.queue.capacity()
    }

    /// Changes that, and keeps the completions that wait. They must fit.
    pub fn resize(&self, capacity: u32) -> Result<()> {
        self.0.check_owner()?;
        self.0.ticket.context.inject_fault(Verb::ResizeCq, None)?;
        self.0.ticket.context.offers(|has| has.cq_resize, "resizing of CQs")?;
        let granted = granted_capacity(&self.0.ticket.context, capacity)?;
        let allocator = self.0.domain.as_ref().and_then(|domain| domain.allocator.as_ref());
        require(
            self.0.queue.len() <= capacity as usize && self.0.queue.resize(granted, allocator)?,
            "more completions are waiting than would fit",
        )
    }

    /// Whether a QP or an XRC SRQ completes work on it.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Takes a completion, without waiting.
    #[inline]
    pub fn poll(&self) -> Result<Option<Completion>> {
        self.0.ticket.context.inject_fault(Verb::PollCq, None)?;
        self.0.poll()
    }

    /// Passes up to `most` completions to `each`, without waiting, and returns how many.
    pub fn poll_many(&self, most: usize, mut each: impl FnMut(Completion)) -> Result<usize> {
        if most == 0 {
            return Ok(0);
        }
        match self.poll() {
            Ok(Some(first)) => each(first),
            Ok(None) => return Ok(0),
            Err(error) => return Err(error),
        }
        Ok(1 + std::iter::from_fn(|| self.0.queue.pop()).take(most - 1).map(each).count())
    }

    /// Asks for one event on its channel, when a completion next arrives. Poll afterwards: those
    /// that are already there raise it only on a device with the trait `event_on_arming`.
    pub fn arm(&self, arm: Arm) -> Result<()> {
        self.0.check_owner()?;
        self.0.ticket.context.inject_fault(Verb::ReqNotifyCq, None)?;
        // Chaos lets a completion land first, as it may when the caller is preempted.
        if let Some(most) = self.0.ticket.context.transport.delays_arming()
            && self.0.pipelines().next().is_some()
        {
            self.0
                .weak_pipelines
                .await_landing(self.0.runtime(), most, || !self.0.queue.is_empty());
        }
        self.0.queue.arm(arm);
        if self.0.ticket.context.transport.raises_event_on_arming() {
            self.0.queue.raise_for_earlier_completion();
        }
        self.0.leave_poll_mode();
        Ok(())
    }

    /// Takes a completion, and sleeps for up to `timeout` if there is none.
    pub fn wait(&self, timeout: Duration) -> Result<Completion> {
        self.0.wait(timeout)
    }

    /// Awaits a completion, on any runtime. Cancelling loses none.
    pub async fn next(&self) -> Result<Completion> {
        self.0.next().await
    }
}

impl Source for CqInner {
    type Item = Completion;

    #[inline]
    fn runtime(&self) -> &dyn Runtime {
        self.ticket.context.transport.runtime()
    }

    #[inline]
    fn take(&self) -> Result<Option<Completion>> {
        self.check_owner()?;
        // Looking costs less than taking, and a wrong look is put right below.
        if !self.queue.is_empty()
            && let Some(completion) = self.queue.pop()
        {
            return Ok(Some(completion));
        }
        let overrun = self.queue.has_overrun();
        let is_active =
            self.pipelines().fold(false, |is_active, pipeline| pipeline.poll() | is_active);
        match self.queue.pop() {
            None if overrun => Err(Error::Overrun),
            None if !is_active => {
                // What the caller is waiting for may need this core.
                self.runtime().yield_core();
                Ok(None)
            }
            taken => Ok(taken),
        }
    }

    fn listen(&self) -> (EventListener, impl Send) {
        let listening = self.queue.listen();
        self.leave_poll_mode();
        listening
    }
}

impl fmt::Debug for CompletionQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CompletionQueue({:?})", self.id())
    }
}
