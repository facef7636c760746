//! Posted sends, and the queues of one QP.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use emu_core::qp::QpState;
use emu_core::work::{SendHeader, SendOp, SendWqe, Sge, total_length};

use super::{CompletionQueue, ReceiveQueue, refill};
use crate::device::survey::QpParts;
use crate::os::call_site::Site;
use crate::ring::{Full, Queue, QueueKind, Staged, Supplier};

/// The most bytes in a post of a stream, and the fewest sends ahead of it.
const SHORT: u64 = 8192;
const DEEP: u64 = 16;
/// The most if it has only SENDs. Their packets are all of one length, so even long ones share segmented sends.
const SHORT_SENDS: u64 = 1 << 17;

/// A signaled send after this many unsignaled ones is the one that the program will wait for.
const RARE: u64 = 16;

/// A send queue. As on hardware, a slot is free only once its completion, or a later one, has
/// been polled.
pub struct SendQueue {
    wqes: Queue<SendWqe>,
    depth: u64,
    /// How many sends have ever been given a slot.
    reserved: AtomicU64,
    /// How many have given it up. Completions carry this to the poller.
    pub(crate) released: Arc<AtomicU64>,
    /// How many had been given a slot before the last signaled one.
    last_signaled: AtomicU64,
}

impl SendQueue {
    /// An empty queue of `depth` slots.
    pub fn new(depth: u32, supplier: Supplier<'_>) -> std::io::Result<Self> {
        let (reserved, released, last_signaled) = Default::default();
        Ok(Self {
            wqes: Queue::new_in(depth, supplier, QueueKind::Send)?,
            depth: depth.into(),
            reserved,
            released,
            last_signaled,
        })
    }

    /// Starts a group of sends that enter the queue together or not at all.
    pub fn batch(&self) -> SendBatch<'_> {
        SendBatch {
            queue: self,
            staged: self.wqes.stage(),
            bytes: 0,
            only_sends: true,
            awaited: false,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.wqes.len()
    }

    #[inline]
    pub(crate) fn take(&self, wqe: &mut SendWqe) -> bool {
        self.wqes.pop(0, |cell| mem::swap(cell, wqe)).is_some()
    }
}

/// Sends that hold slots but cannot yet be seen by the pipeline.
pub struct SendBatch<'a> {
    queue: &'a SendQueue,
    staged: Staged<'a, SendWqe>,
    bytes: u64,
    only_sends: bool,
    awaited: bool,
}

impl SendBatch<'_> {
    /// Copies a request into a free slot. Its header is asked for once it has one.
    #[inline]
    pub fn push(
        &mut self,
        header: impl FnOnce() -> SendHeader,
        sges: &[Sge],
        inline: &[u8],
    ) -> Result<(), Full> {
        let SendQueue { depth, reserved, released, last_signaled, .. } = self.queue;
        let reserve = |count| (count < released.load(Acquire) + depth).then_some(count + 1);
        let count = reserved.fetch_update(AcqRel, Acquire, reserve).map_err(|_| Full)?;
        let header = header();
        self.bytes += total_length(sges);
        self.only_sends &= header.op == SendOp::Send;
        if header.signaled {
            self.awaited |= count > last_signaled.load(Relaxed) + RARE;
            last_signaled.store(count, Relaxed);
        }
        // There is a cell for every slot.
        self.staged.push(|wqe| {
            wqe.header = header;
            refill(&mut wqe.sges, sges);
            refill(&mut wqe.inline, inline);
        })
    }

    /// Puts the sends in the queue. If there were any, says whether they are part of a stream:
    /// short, not awaited, and behind many whose completions have not been polled.
    #[inline]
    pub fn publish(mut self) -> Option<bool> {
        let SendQueue { reserved, released, .. } = self.queue;
        let outstanding = reserved.load(Relaxed).saturating_sub(released.load(Relaxed));
        let short = if self.only_sends { SHORT_SENDS } else { SHORT };
        let streaming = (self.staged.count() > 0)
            .then_some(self.bytes <= short && outstanding > DEEP && !self.awaited);
        self.staged.publish(0);
        streaming
    }
}

impl Drop for SendBatch<'_> {
    fn drop(&mut self) {
        if self.staged.count() > 0 {
            let abandoned = mem::replace(&mut self.staged, self.queue.wqes.stage());
            let count = abandoned.count();
            drop(abandoned);
            self.queue.reserved.fetch_sub(count.into(), AcqRel);
        }
    }
}

/// All that a QP's pipeline shares with the threads that post to it.
pub struct WorkQueues {
    /// Posted sends.
    pub send: SendQueue,
    /// Posted receives.
    pub receive: Arc<ReceiveQueue>,
    pub(crate) send_cq: Arc<CompletionQueue>,
    pub(crate) receive_cq: Arc<CompletionQueue>,
    pub(crate) origin: QpOrigin,
    state: AtomicU8,
}

/// How a QP was made.
#[derive(Default)]
pub struct QpOrigin {
    /// What from.
    pub parts: QpParts,
    /// Where, if explanations have stacks.
    pub site: Option<Box<Site>>,
}

impl WorkQueues {
    /// The queues of a QP in RESET.
    pub fn new(
        send: SendQueue,
        receive: Arc<ReceiveQueue>,
        send_cq: Arc<CompletionQueue>,
        receive_cq: Arc<CompletionQueue>,
        origin: QpOrigin,
    ) -> Self {
        Self {
            send,
            receive,
            send_cq,
            receive_cq,
            origin,
            state: AtomicU8::new(QpState::Reset as u8),
        }
    }

    /// The QP's state. It changes before the completions and events that tell of the change.
    pub fn state(&self) -> QpState {
        QpState::ALL[usize::from(self.state.load(Acquire))]
    }

    /// Returns whether this is news.
    pub(crate) fn show_state(&self, state: QpState) -> bool {
        let changed = self.state.load(Relaxed) != state as u8;
        if changed {
            self.state.store(state as u8, Release);
        }
        changed
    }
}
