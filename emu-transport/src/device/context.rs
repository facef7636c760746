//! An open device: the pipelines and memory regions of one context.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use emu_core::debugging::{Check, Topic};
use emu_core::device::Device;
use emu_core::fault::Victim;
use emu_core::memory::{
    Access, Key, KeyAllocator, KeyError, Keys, PdId, Region, RegionTable, Span, Target,
};
use emu_core::qp::QpSetup;
use emu_core::types::{Lkey, Qpn};
use emu_core::window::{Window, WindowType};
use emu_core::work::Sge;
use rustix::io::Errno;

use crate::device::checks::{Auditor, Sleepers, Work, wakeups};
use crate::device::destroy_log::DestroyLog;
use crate::device::host_client::{Attachment, ContextListener, HostClient, Notice};
use crate::device::inventory::Inventory;
use crate::device::pipeline::{Pipeline, PipelineConfig, XrcSrqs, arming_delay, await_landing};
use crate::device::queues::{
    AsyncEvent, AsyncEvents, Channel, CheckState, CompletionQueue, Supplier, WorkQueues, XrcSrq,
};
use crate::device::runtime::Runtime;
use crate::device::survey::{Item, QpStatus};
use crate::device::trace::{Act, Post};
use crate::os::call_site::Site;
use crate::os::fork::{Generation, Guard, Lock};
use crate::os::refusal::{host_gone, refusal};
use crate::shared::ranges::PIPELINES;
use crate::shared::ranges::RANGE_BITS;
use crate::shared::view::{DeviceInfo, HostView, Presence};

/// What a context's pipelines share, within one process.
pub(crate) struct Health {
    pub events: Arc<AsyncEvents>,
    /// Counts armed completion queues and waiting threads.
    pub sleepers: Arc<AtomicU32>,
    pub auditor: Option<Arc<Auditor>>,
    pub destroy_log: Arc<DestroyLog>,
    failed: AtomicBool,
}

impl Health {
    pub fn fail(&self) {
        if !self.failed.swap(true, AcqRel) {
            self.events.raise(AsyncEvent::DeviceFatal);
        }
    }
}

/// The part of a context that its host reaches.
struct ContextState {
    view: Arc<HostView>,
    device: usize,
    health: Arc<Health>,
    inventory: Arc<Inventory>,
    /// Whether the process's threads are the program's own.
    watches_sleepers: bool,
    /// The channels that its CQs have been given.
    channels: Lock<Vec<Weak<Channel>>>,
    is_disassociated: AtomicBool,
    /// Each starts with its first QP.
    pipelines: [OnceLock<Arc<Pipeline>>; PIPELINES],
}

impl ContextState {
    fn pipelines(&self) -> impl Iterator<Item = &Arc<Pipeline>> {
        self.pipelines.iter().filter_map(OnceLock::get)
    }

    fn qps(&self) -> Vec<QpStatus> {
        self.pipelines().flat_map(|pipeline| pipeline.describe_qps()).collect()
    }

    /// As Linux does, takes every object out of the device. So no work completes, not even as flushed.
    fn disassociate(&self) {
        self.is_disassociated.store(true, Release);
        self.pipelines().for_each(|pipeline| pipeline.disassociate());
        self.view.explain(Topic::Device, &[], || {
            format!(
                "{}: the device was unplugged, and its work will never complete\n\
                 on IBV_EVENT_DEVICE_FATAL, destroy its objects and close it",
                self.view.device_name(self.device)
            )
        });
        self.health.fail();
        self.channels.lock().iter().filter_map(Weak::upgrade).for_each(|channel| channel.hang_up());
    }

    /// Fails every QP, and then the device.
    fn fail(&self, cause: &str) {
        self.pipelines().for_each(|pipeline| pipeline.unplug());
        if !self.health.failed.load(Acquire) {
            let name = self.view.device_name(self.device);
            self.view.explain(Topic::Device, &[], || {
                format!("{name}: the device failed, and its work is flushed\n{cause}")
            });
        }
        self.health.fail();
    }
}

impl ContextListener for ContextState {
    fn notice(&self, notice: Notice) {
        match notice {
            // It is about a later device in the same place.
            _ if self.is_disassociated.load(Acquire) => {}
            Notice::Port(port, event) => self.health.events.raise(AsyncEvent::Port(port, event)),
            Notice::Faults => self.pipelines().for_each(|pipeline| _ = pipeline.wake()),
            Notice::Unplugged => self.disassociate(),
            Notice::Fatal(Victim::Qp, qpn) => {
                self.pipelines().for_each(|pipeline| pipeline.inject_fatal(qpn))
            }
            Notice::Fatal(_, Some(qpn)) if self.qps().iter().all(|qp| qp.qpn != qpn) => {}
            Notice::Fatal(..) => {
                self.pipelines().for_each(|pipeline| pipeline.mark_stalled());
                self.fail("a fault rule asked for this");
            }
        }
    }

    fn describe(&self) -> Vec<Item> {
        let sleepers = if self.watches_sleepers { Sleepers::look() } else { Sleepers::default() };
        let mut items = self.inventory.describe(&sleepers);
        items.extend(self.qps().into_iter().map(|qp| Item::Qp(qp.into())));
        items
    }

    fn host_ended(&self) {
        self.fail("its host has ended: a process must not outlive its `rdma-emu run`");
    }
}

/// Reaches a context's pipelines without its lock, whose holder may be waiting for a frozen one.
pub struct WeakPipelines(Weak<ContextState>);

impl WeakPipelines {
    /// Lets a completion land, for about `most`. Every pipeline runs, since the peer's QP may be on any of them.
    pub fn await_landing(
        &self,
        runtime: &dyn Runtime,
        most: Duration,
        has_landed: impl Fn() -> bool,
    ) {
        if let Some(state) = self.0.upgrade() {
            await_landing(
                runtime,
                &state.pipelines().cloned().collect::<Vec<_>>(),
                most,
                has_landed,
            );
        }
    }
}

/// The part of a context that a forked child has to make anew.
struct Running {
    generation: Generation,
    state: Arc<ContextState>,
    attachment: Box<dyn Attachment>,
}

#[derive(Default)]
struct Control {
    /// The process that `regions` is right for.
    generation: Generation,
    running: Option<Running>,
    regions: RegionTable,
    keys: KeyAllocator,
    windows: HashMap<Lkey, Arc<Window>>,
    srqs: XrcSrqs,
    last_srq: u32,
    /// How many QPs have been asked for.
    qps: u64,
    closed: bool,
}

impl Control {
    fn insert(&mut self, target: Target) {
        self.pipelines().for_each(|pipeline| pipeline.add_keys(target.clone()));
        self.regions.insert(target);
    }

    fn pipelines(&self) -> impl Iterator<Item = &Arc<Pipeline>> {
        self.running.iter().flat_map(|running| running.state.pipelines())
    }
}

/// An open device.
pub struct DeviceContext {
    host_client: Arc<dyn HostClient>,
    runtime: Arc<dyn Runtime>,
    index: usize,
    /// That of the device which was in this place when the context was opened.
    serial: u32,
    view: Arc<HostView>,
    events: Arc<AsyncEvents>,
    auditor: Option<Arc<Auditor>>,
    inventory: Arc<Inventory>,
    /// How often its CQs have been armed, under chaos.
    armings: AtomicU64,
    control: Lock<Control>,
}

impl DeviceContext {
    /// Opens one of the host's devices.
    pub fn open(host_client: Arc<dyn HostClient>, index: usize) -> io::Result<Self> {
        let events = Arc::new(AsyncEvents::new()?);
        let view = host_client.view().clone();
        let auditor =
            view.info.debugging.audits_work().then(|| Arc::new(Auditor::new(view.clone(), index)));
        let context = Self {
            runtime: host_client.runtime().clone(),
            inventory: Arc::new(Inventory::new(view.clone(), index)),
            host_client,
            index,
            serial: view.snapshot().plugs[index].serial,
            view,
            events,
            auditor,
            armings: AtomicU64::new(0),
            control: Lock::default(),
        };
        context.running(&mut context.control())?;
        context.view.shared_memory.host_state().openings.fetch_add(1, Relaxed);
        Ok(context)
    }

    /// What is known of its host.
    #[inline]
    pub fn view(&self) -> &Arc<HostView> {
        &self.view
    }

    /// Adds a post to the host's trace. One to an SRQ that comes before the context's first QP is
    /// left out, and is counted when a QP is made.
    #[cold]
    pub fn trace_post(&self, qpn: Qpn, post: Post) {
        let tracer = self.control().pipelines().next().map(|pipeline| pipeline.tracer.clone());
        tracer.unwrap_or_default().add(qpn, || Act::Posted(post));
    }

    /// The list of its objects.
    pub fn inventory(&self) -> &Arc<Inventory> {
        &self.inventory
    }

    /// The keeper of its requests' records, if a check needs them.
    #[inline]
    pub fn auditor(&self) -> Option<&Auditor> {
        self.auditor.as_deref()
    }

    /// Starts the record of a request, if a check needs one. `sends` gives the domain of buffers
    /// that must not change.
    pub fn audit(&self, work: Work, sges: &[Sge], sends: Option<PdId>) -> Option<NonZeroU32> {
        let auditor = self.auditor().filter(|_| !sges.is_empty())?;
        // This holds off a deregistration until the record is there for it to find.
        let control = self.control();
        let open = |pd, sge: &Sge| {
            control
                .regions
                .open(pd, Key::Local(sge.lkey), sge.address, sge.length, Access::empty())
                .ok()
        };
        let sends = sends.filter(|_| self.view.checks(Check::BufferReuse));
        Some(auditor.open(
            work,
            sges,
            sends.and_then(|pd| sges.iter().map(|sge| open(pd, sge)).collect()),
        ))
    }

    /// Whether chaos has this arming of a CQ wait for a completion to land before it, and how long.
    pub fn delays_arming(&self) -> Option<Duration> {
        self.view
            .info
            .debugging
            .chaos
            .then(|| arming_delay(self.view.info.own_seed(), self.armings.fetch_add(1, Relaxed)))?
    }

    /// Whether arming a CQ raises the event for a completion that is in it already.
    pub fn raises_event_on_arming(&self) -> bool {
        self.info().traits.quirks.event_on_arming && !self.view.info.debugging.chaos
    }

    /// Its pipelines in this process, with those that start later.
    pub fn weak_pipelines(&self) -> io::Result<WeakPipelines> {
        Ok(WeakPipelines(Arc::downgrade(&self.running(&mut self.control())?.state)))
    }

    /// Where children record the objects of this process that they destroy. A device that has gone has no log.
    pub fn destroy_log(&self) -> Option<Arc<DestroyLog>> {
        Some(self.running(&mut self.control()).ok()?.state.health.destroy_log.clone())
    }

    /// Fails a QP of this context, or the device as this context sees it.
    pub fn inject_fatal(&self, victim: Victim, qpn: Option<Qpn>) {
        self.control()
            .running
            .iter()
            .for_each(|running| running.state.notice(Notice::Fatal(victim, qpn)));
    }

    /// The device, as its host set it up.
    pub fn info(&self) -> &DeviceInfo {
        &self.view.info.devices[self.index]
    }

    /// The device and its ports, as they are now.
    pub fn device(&self) -> Device {
        self.view.device(self.index)
    }

    /// Whether the device has been unplugged, and taken from this context.
    pub fn is_disassociated(&self) -> bool {
        let plug = &self.view.snapshot().plugs[self.index];
        plug.serial != self.serial || plug.presence == Presence::Absent
    }

    /// The context's asynchronous events.
    pub fn events(&self) -> &AsyncEvents {
        &self.events
    }

    /// The clock that the device runs on.
    #[inline]
    pub fn runtime(&self) -> &dyn Runtime {
        &*self.runtime
    }

    fn control(&self) -> Guard<'_, Control> {
        let mut control = self.control.lock_after_forks();
        // An ancestor's threads are not here to be stopped, and may have been in mid-change.
        std::mem::forget(control.running.take_if(|running| running.generation.is_inherited()));
        if control.generation.is_inherited() {
            control.generation = Generation::current();
            control.regions.inherit(crate::os::pinning::maps::shared_ranges);
        }
        control
    }

    fn running<'a>(&self, control: &'a mut Control) -> io::Result<&'a mut Running> {
        let running = match &mut control.running {
            _ if control.closed => return Err(host_gone()),
            Some(running) => running,
            running @ None => running.insert(self.attach()?),
        };
        match running.state.health.failed.load(Acquire) {
            true => Err(host_gone()),
            false => Ok(running),
        }
    }

    fn attach(&self) -> io::Result<Running> {
        let (sleepers, failed) = Default::default();
        let health = Arc::new(Health {
            events: self.events.clone(),
            sleepers,
            auditor: self.auditor.clone(),
            destroy_log: Arc::new(DestroyLog::new()?),
            failed,
        });
        let state = Arc::new(ContextState {
            view: self.view.clone(),
            device: self.index,
            health,
            inventory: self.inventory.clone(),
            watches_sleepers: self.runtime.settings().watches_sleepers,
            channels: Lock::default(),
            is_disassociated: AtomicBool::new(false),
            pipelines: Default::default(),
        });
        let attachment = self.host_client.attach(self.index, state.clone())?;
        Ok(Running { generation: Generation::current(), state, attachment })
    }

    /// Makes a region's keys valid in every pipeline. `describe` is given the keys to use.
    ///
    /// # Safety
    /// Until [`DeviceContext::deregister`], the memory must stay mapped with the rights that the region
    /// grants, and no Rust reference to it may be live while the device uses it.
    #[allow(unsafe_code, reason = "pipelines trust their regions")]
    pub unsafe fn register(&self, describe: impl FnOnce(Keys) -> Region) -> Region {
        let mut control = self.control();
        let region = describe(control.keys.allocate(self.info().traits.quirks.equal_keys));
        control.insert(Target::Region(region));
        region
    }

    /// Gives a region's keys a new meaning.
    ///
    /// # Safety
    /// As for [`DeviceContext::register`].
    #[allow(unsafe_code, reason = "pipelines trust their regions")]
    pub unsafe fn reregister(&self, region: Region) {
        let mut control = self.control();
        self.auditor().inspect(|auditor| auditor.moving(region.keys.lkey()));
        control.insert(Target::Region(region));
    }

    /// Makes a window. [`DeviceContext::deregister`] removes it.
    pub fn add_window(&self, pd: PdId, kind: WindowType) -> Arc<Window> {
        let mut control = self.control();
        let window = Arc::new(Window::new(
            control.keys.allocate(self.info().traits.quirks.equal_keys),
            pd,
            kind,
        ));
        control.windows.insert(window.keys.lkey(), window.clone());
        control.insert(Target::Window(window.clone()));
        window
    }

    /// Whether a window is bound to a region.
    pub fn has_window_on(&self, region: Lkey) -> bool {
        self.control().windows.values().any(|window| window.region() == Some(region))
    }

    /// Whether a type 2 window is bound through this QP.
    pub fn has_window_through(&self, qpn: Qpn) -> bool {
        self.control().windows.values().any(|window| window.is_bound_through(qpn))
    }

    /// Where the bytes of a scatter/gather entry are.
    pub fn locate(&self, pd: PdId, sge: &Sge, needed: Access) -> Result<Span, KeyError> {
        self.control().regions.open(pd, Key::Local(sge.lkey), sge.address, sge.length, needed)
    }

    /// Lets XRC requests reach an SRQ, and returns its number.
    pub fn add_srq(&self, srq: XrcSrq) -> u32 {
        let (mut control, srq) = (self.control(), Arc::new(srq));
        let mut numbers = (control.last_srq + 1..).map(|number| number & 0xff_ffff);
        let number = numbers
            .find(|number| *number != 0 && !control.srqs.contains_key(number))
            .unwrap_or_default();
        control.pipelines().for_each(|pipeline| pipeline.set_srq(number, Some(srq.clone())));
        control.srqs.insert(number, srq);
        control.last_srq = number;
        number
    }

    /// Returns once no request can reach that SRQ.
    pub fn remove_srq(&self, number: u32) {
        let mut control = self.control();
        control.pipelines().for_each(|pipeline| pipeline.set_srq(number, None));
        control.srqs.remove(&number);
    }

    /// Returns once no pipeline can touch the region's memory.
    pub fn deregister(&self, keys: Keys) {
        let mut control = self.control();
        if let Some((auditor, (region, true))) =
            self.auditor().zip(control.regions.recall(keys.lkey().0))
            && !self.is_disassociated()
        {
            auditor.deregistering(region);
        }
        control.regions.remove(keys);
        control.pipelines().for_each(|pipeline| pipeline.remove_keys(keys));
        let window = control.windows.remove(&keys.lkey());
        // The next key there must follow the last that a peer was given.
        control.keys.free(window.map_or(keys, |window| keys.tagged_as(window.rkey())));
    }

    /// A completion queue for this context's QPs.
    pub fn create_cq(
        &self,
        capacity: u32,
        channel: Option<&Arc<Channel>>,
        supplier: Supplier<'_>,
    ) -> io::Result<Arc<CompletionQueue>> {
        let state = self.running(&mut self.control())?.state.clone();
        if let Some(channel) = channel.map(Arc::downgrade) {
            let mut channels = state.channels.lock();
            channels.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&channel));
            channels.push(channel);
        }
        let sleepers = state.health.sleepers.clone();
        let check_state = || {
            Box::new(CheckState {
                auditor: self.auditor.clone(),
                created: Site::here(),
                watch: OnceLock::new(),
            })
        };
        let check_state = self.view.info.debugging.takes_stacks().then(check_state);
        let cq =
            Arc::new(CompletionQueue::new(capacity, channel, sleepers, supplier, check_state)?);
        if channel.is_some()
            && self.view.checks(Check::LostWakeup)
            && self.runtime.settings().watches_sleepers
        {
            cq.record_usage(wakeups::watch(&cq, &self.view, self.index)?);
        }
        Ok(cq)
    }

    /// Places a QP on one of the pipelines in `mask`. The device prefers them in turn, over all
    /// processes. The number in `setup` is ignored.
    pub fn create_qp(
        &self,
        setup: QpSetup,
        queues: &Arc<WorkQueues>,
        mask: u8,
    ) -> io::Result<(Arc<Pipeline>, Qpn)> {
        let mut control = self.control();
        let ordinal = control.qps;
        control.qps += 1;
        let placements =
            &self.view.shared_memory.host_state().ports[self.info().first_port].placements;
        let first = placements.fetch_add(1, Relaxed) as usize % PIPELINES;
        let mut failure = None;
        for lane in (first..first + PIPELINES)
            .map(|lane| lane % PIPELINES)
            .filter(|lane| mask >> lane & 1 != 0)
        {
            match self.pipeline(&mut control, lane) {
                Ok(pipeline) => {
                    if let Some(qpn) = pipeline.create_qp(setup, queues.clone(), ordinal) {
                        return Ok((pipeline, qpn));
                    }
                }
                Err(error) => failure = Some(error),
            }
        }
        // A pipeline that has broken down takes no QP either.
        self.running(&mut control)?;
        let most = 1 << RANGE_BITS;
        let full = || {
            format!(
                "a context can have at most {most} QPs on one pipeline, and the UDMA masks allow no other"
            )
        };
        Err(failure.unwrap_or_else(|| refusal(Errno::NOMEM, full())))
    }

    fn pipeline(&self, control: &mut Control, lane: usize) -> io::Result<Arc<Pipeline>> {
        if let Some(pipeline) = self.running(control)?.state.pipelines[lane].get() {
            return Ok(pipeline.clone());
        }
        let (regions, srqs) = (control.regions.clone(), control.srqs.clone());
        let running = self.running(control)?;
        let (view, health) = (self.view.clone(), running.state.health.clone());
        let config = PipelineConfig {
            view,
            index: self.index,
            runtime: self.runtime.clone(),
            regions,
            srqs,
            health,
        };
        let pipeline = Pipeline::start(running.attachment.lease_pipeline(lane)?, config)?;
        Ok(running.state.pipelines[lane].get_or_init(|| pipeline).clone())
    }

    /// Fails every QP, and returns once no pipeline can touch the program's memory.
    pub fn close(&self) {
        let mut control = self.control();
        control.pipelines().for_each(|pipeline| pipeline.close());
        (control.running, control.closed) = (None, true);
    }
}

impl Drop for DeviceContext {
    fn drop(&mut self) {
        self.close();
    }
}
