//! Posted receives.

use std::io;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use emu_core::memory::PdId;
use emu_core::qp::XrcDomainId;
use emu_core::work::{Marks, ReceiveWqe, Sge};

use super::{CompletionQueue, refill};
use crate::ring::{Elastic, Full, QueueKind, Supplier};

/// Names a shared receive queue in events. No two in a process ever share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SrqId(u64);

/// The receive queue of one QP, or a shared one.
pub struct ReceiveQueue {
    id: SrqId,
    wqes: Elastic<ReceiveWqe>,
    /// Falling below this raises an event, once. It is 0 when not armed.
    limit: AtomicU32,
}

impl ReceiveQueue {
    /// An empty queue of `depth` slots.
    pub fn new(depth: u32, supplier: Supplier<'_>) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Ok(Self {
            id: SrqId(NEXT_ID.fetch_add(1, Relaxed)),
            wqes: Elastic::new(depth, supplier, QueueKind::Receive)?,
            limit: AtomicU32::new(0),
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

    /// Copies a request into a free slot.
    pub fn push(&self, wr_id: u64, sges: &[Sge], marks: Marks) -> Result<(), Full> {
        self.wqes.push(0, |wqe| {
            (wqe.wr_id, wqe.marks) = (wr_id, marks);
            refill(&mut wqe.sges, sges);
        })
    }

    pub(crate) fn take(&self, wqe: &mut ReceiveWqe) -> bool {
        self.wqes.pop(0, |cell| mem::swap(cell, wqe)).is_some()
    }

    /// Disarms the limit and returns true, if the queue has fallen below it.
    #[inline]
    pub(crate) fn trips_limit(&self) -> bool {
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
