//! Posted receives.

use std::io;
use std::mem;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};
use emu_core::memory::PdId;
use emu_core::qp::XrcDomainId;
use emu_core::work::{Marks, ReceiveWqe, Sge};

use super::{CompletionQueue, refill};
use crate::os::scheduling::{Scheduler, ThreadSample};
use crate::ring::{Elastic, Full, QueueKind, Supplier};
use crate::shared::ranges::PIPELINES;

/// Names a shared receive queue in events. No two in a process ever share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct SrqId(u64);

/// While a pipeline has packets waiting for receives, each post tells it how far its thread had run.
/// By the time that the pipeline looks, that thread may have gone to sleep with every right.
struct Posters {
    scheduler: Arc<dyn Scheduler>,
    wanted: AtomicBool,
    samples: (Sender<ThreadSample>, Receiver<ThreadSample>),
}

/// The slot of a receive that the device has taken. Dropping it frees the slot.
pub(crate) struct ReceiveSlot(Arc<AtomicU32>);

impl Drop for ReceiveSlot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, AcqRel);
    }
}

/// The receive queue of one QP, or a shared one. As on hardware, a slot is free only once its
/// completion has been polled.
pub struct ReceiveQueue {
    id: SrqId,
    wqes: Elastic<ReceiveWqe>,
    /// How many slots are in use.
    occupied: Arc<AtomicU32>,
    /// Falling below this raises an event, once. It is 0 when not armed.
    limit: AtomicU32,
    posters: [OnceLock<Box<Posters>>; PIPELINES],
}

impl ReceiveQueue {
    /// An empty queue of `depth` slots.
    pub fn new(depth: u32, supplier: Supplier<'_>) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Ok(Self {
            id: SrqId(NEXT_ID.fetch_add(1, Relaxed)),
            wqes: Elastic::new(depth, supplier, QueueKind::Receive)?,
            occupied: Arc::default(),
            limit: AtomicU32::new(0),
            posters: Default::default(),
        })
    }

    /// Its name in events.
    pub fn id(&self) -> SrqId {
        self.id
    }

    /// How many slots it has.
    pub fn depth(&self) -> u32 {
        self.wqes.capacity()
    }

    /// Changes that. Returns false if more receives are posted.
    pub fn resize(&self, depth: u32, supplier: Supplier<'_>) -> io::Result<bool> {
        self.wqes.resize(depth, supplier)
    }

    /// The limit that is armed, or 0.
    pub fn limit(&self) -> u32 {
        self.limit.load(Acquire)
    }

    /// Arms a limit.
    pub fn set_limit(&self, limit: u32) {
        self.limit.store(limit, Release);
    }

    /// Whether every slot is in use.
    pub fn is_full(&self) -> bool {
        self.occupied.load(Acquire) >= self.depth()
    }

    /// Copies a request into a free slot.
    pub fn push(&self, wr_id: u64, sges: &[Sge], marks: Marks) -> Result<(), Full> {
        let occupy = |count| (count < self.depth()).then_some(count + 1);
        self.occupied.fetch_update(AcqRel, Acquire, occupy).map_err(|_| Full)?;
        let pushed = self.wqes.push(0, |wqe| {
            for posters in self.posters.iter().filter_map(OnceLock::get) {
                if posters.wanted.load(Acquire)
                    && let Some(sample) = posters.scheduler.current_thread()
                {
                    let _ = posters.samples.0.try_send(sample);
                }
            }
            (wqe.wr_id, wqe.marks) = (wr_id, marks);
            refill(&mut wqe.sges, sges);
        });
        // Another thread has made the queue smaller.
        if pushed.is_err() {
            self.occupied.fetch_sub(1, AcqRel);
        }
        pushed
    }

    /// Has each later post leave a sample of its thread, for one pipeline.
    pub(crate) fn record_posts(&self, lane: usize, scheduler: &Arc<dyn Scheduler>) {
        let posters = self.posters[lane].get_or_init(|| {
            let (scheduler, samples) =
                (scheduler.clone(), crossbeam_channel::bounded(self.depth() as usize));
            Box::new(Posters { scheduler, wanted: AtomicBool::new(false), samples })
        });
        while posters.samples.1.try_recv().is_ok() {}
        posters.wanted.store(true, Release);
    }

    pub(crate) fn stop_recording_posts(&self, lane: usize) {
        if let Some(posters) = self.posters[lane].get() {
            posters.wanted.store(false, Release);
        }
    }

    /// The oldest sample that the pipeline has not read.
    pub(crate) fn next_poster(&self, lane: usize) -> Option<ThreadSample> {
        self.posters[lane].get()?.samples.1.try_recv().ok()
    }

    pub(crate) fn take(&self, wqe: &mut ReceiveWqe) -> Option<ReceiveSlot> {
        self.wqes.pop(0, |cell| mem::swap(cell, wqe)).map(|()| ReceiveSlot(self.occupied.clone()))
    }

    /// Disarms the limit and returns true, if the queue has fallen below it.
    #[inline]
    pub(crate) fn take_limit_event(&self) -> bool {
        let trips = |limit| (limit > 0 && self.len() < limit as usize).then_some(0);
        self.limit.fetch_update(AcqRel, Relaxed, trips).is_ok()
    }

    pub(crate) fn len(&self) -> usize {
        self.wqes.len()
    }
}

/// An SRQ that XRC requests name by its number.
pub struct XrcSrq {
    /// The domain whose QPs can reach it.
    pub domain: XrcDomainId,
    /// Whose keys its receives, and the requests that name it, may use.
    pub pd: PdId,
    /// Its receives.
    pub queue: Arc<ReceiveQueue>,
    /// Where they complete.
    pub cq: Arc<CompletionQueue>,
}
