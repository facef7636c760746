//! An open device: the pipelines and memory regions of one context.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use emu_core::device::Device;
use emu_core::memory::{
    Access, Key, KeyAllocator, KeyError, Keys, PdId, Region, RegionTable, Span, Target,
};
use emu_core::qp::QpSetup;
use emu_core::types::{Lkey, Qpn, Time};
use emu_core::window::{Window, WindowType};
use emu_core::work::Sge;

use crate::PIPELINES;
use crate::fabric::{Attachment, Fabric, Notice, QpStatus, Tenant};
use crate::fork::{Generation, Guard, Lock};
use crate::pipeline::{Pipeline, Surroundings, XrcSrqs};
use crate::queues::{
    AsyncEvent, AsyncEvents, Channel, CompletionQueue, Supplier, WorkQueues, XrcSrq,
};
use crate::sim::Network;
use crate::view::DeviceInfo;

/// What a context's pipelines share, within one process.
pub(crate) struct Health {
    pub events: Arc<AsyncEvents>,
    /// Counts armed completion queues and waiting threads.
    pub sleepers: Arc<AtomicU32>,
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
struct Household {
    health: Arc<Health>,
    /// Each starts with its first QP.
    pipelines: [OnceLock<Arc<Pipeline>>; PIPELINES],
}

impl Household {
    fn pipelines(&self) -> impl Iterator<Item = &Arc<Pipeline>> {
        self.pipelines.iter().filter_map(OnceLock::get)
    }
}

impl Tenant for Household {
    fn notice(&self, notice: Notice) {
        match notice {
            Notice::Port(port, event) => self.health.events.raise(AsyncEvent::Port(port, event)),
            Notice::Faults => self.pipelines().for_each(|pipeline| pipeline.nudge()),
        }
    }

    fn qps(&self) -> Vec<QpStatus> {
        self.pipelines().flat_map(|pipeline| pipeline.describe_qps()).collect()
    }

    fn evict(&self) {
        self.pipelines().for_each(|pipeline| pipeline.unplug());
        self.health.fail();
    }
}

/// The part of a context that a forked child has to make anew.
struct Running {
    generation: Generation,
    household: Arc<Household>,
    attachment: Box<dyn Attachment>,
}

#[derive(Default)]
struct Control {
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
        self.running.iter().flat_map(|running| running.household.pipelines())
    }
}

/// An open device.
pub struct Adapter {
    fabric: Arc<dyn Fabric>,
    index: usize,
    events: Arc<AsyncEvents>,
    control: Lock<Control>,
}

impl Adapter {
    /// Opens one of the fabric's devices.
    pub fn open(fabric: Arc<dyn Fabric>, index: usize) -> io::Result<Self> {
        let events = Arc::new(AsyncEvents::new()?);
        let adapter = Self { fabric, index, events, control: Lock::default() };
        adapter.running(&mut adapter.control())?;
        Ok(adapter)
    }

    /// The device, as its host set it up.
    pub fn info(&self) -> &DeviceInfo {
        &self.fabric.view().info.devices[self.index]
    }

    /// The device and its ports, as they are now.
    pub fn device(&self) -> Device {
        self.fabric.view().device(self.index)
    }

    /// The context's asynchronous events.
    pub fn events(&self) -> &AsyncEvents {
        &self.events
    }

    /// The network that the device is on, if that is simulated.
    pub fn network(&self) -> Option<&Network> {
        self.fabric.network()
    }

    fn control(&self) -> Guard<'_, Control> {
        let mut control = self.control.lock_after_forks();
        // An ancestor's threads are not here to be stopped, and may have been in mid-change.
        std::mem::forget(control.running.take_if(|running| running.generation.is_inherited()));
        control
    }

    fn running<'a>(&self, control: &'a mut Control) -> io::Result<&'a mut Running> {
        let running = match &mut control.running {
            _ if control.closed => return Err(io::ErrorKind::NotConnected.into()),
            Some(running) => running,
            running @ None => running.insert(self.attach()?),
        };
        match running.household.health.failed.load(Acquire) {
            true => Err(io::ErrorKind::NotConnected.into()),
            false => Ok(running),
        }
    }

    fn attach(&self) -> io::Result<Running> {
        let (sleepers, failed) = Default::default();
        let health = Arc::new(Health { events: self.events.clone(), sleepers, failed });
        let household = Arc::new(Household { health, pipelines: Default::default() });
        let attachment = self.fabric.attach(self.index, household.clone())?;
        Ok(Running { generation: Generation::current(), household, attachment })
    }

    /// Makes a region's keys valid in every pipeline. `describe` is given the keys to use.
    ///
    /// # Safety
    /// Until [`Adapter::deregister`], the memory must stay mapped with the rights that the region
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
    /// As for [`Adapter::register`].
    #[allow(unsafe_code, reason = "pipelines trust their regions")]
    pub unsafe fn reregister(&self, region: Region) {
        self.control().insert(Target::Region(region));
    }

    /// Makes a window. [`Adapter::deregister`] removes it.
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

    /// The time on the clock that stamps completions.
    pub fn now(&self) -> Time {
        self.network().map_or_else(crate::udp::now, Network::now)
    }

    /// Returns once no pipeline can touch the region's memory.
    pub fn deregister(&self, keys: Keys) {
        let mut control = self.control();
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
    ) -> io::Result<CompletionQueue> {
        let sleepers = self.running(&mut self.control())?.household.health.sleepers.clone();
        CompletionQueue::new(capacity, channel, sleepers, supplier)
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
            &self.fabric.view().ledger.board().ports[self.info().first_port].placements;
        let first = placements.fetch_add(1, Relaxed) as usize % PIPELINES;
        let mut failure = io::ErrorKind::QuotaExceeded.into();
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
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn pipeline(&self, control: &mut Control, lane: usize) -> io::Result<Arc<Pipeline>> {
        if let Some(pipeline) = self.running(control)?.household.pipelines[lane].get() {
            return Ok(pipeline.clone());
        }
        let (regions, srqs) = (control.regions.clone(), control.srqs.clone());
        let running = self.running(control)?;
        let (view, health) = (self.fabric.view().clone(), running.household.health.clone());
        let surroundings = Surroundings { view, index: self.index, regions, srqs, health };
        let pipeline = Pipeline::start(lane, running.attachment.plug(lane)?, surroundings)?;
        Ok(running.household.pipelines[lane].get_or_init(|| pipeline).clone())
    }

    /// Fails every QP, and returns once no pipeline can touch the program's memory.
    pub fn close(&self) {
        let mut control = self.control();
        control.pipelines().for_each(|pipeline| pipeline.close());
        (control.running, control.closed) = (None, true);
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        self.close();
    }
}
