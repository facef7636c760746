//! Completion queues: one ring for each pipeline, under one capacity and one arming.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use emu_core::types::Qpn;
use emu_core::work::Completion;
use event_listener::{Event, EventListener};

use super::channel::{Channel, Subscription};
use crate::PIPELINES;
use crate::fork::Lock;
use crate::ring::{Elastic, QueueKind, Supplier};
use crate::sanitizer::{Auditor, Site};
use crate::sync::{self, AtomicBool, AtomicU8, AtomicUsize, fence, yield_now};

/// A pipeline is taking out a QP's completions, and has the others in hand.
const PURGING: u32 = 1 << 31;

/// Names a completion queue in events. No two in a process ever share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CqId(u64);

/// Which completion raises the next event on a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// A receive whose sender asked for an event, or any failure.
    Solicited = 1,
    /// Any.
    Any = 2,
}

pub(crate) struct Entry {
    pub completion: Completion,
    /// A send queue's count of released slots, and what polling this raises it to.
    pub releases: Option<(Arc<AtomicU64>, u64)>,
    /// The record that polling this closes.
    pub record: Option<NonZeroU32>,
}

/// What the checks keep about a queue.
pub(crate) struct Scrutiny {
    pub auditor: Option<Arc<Auditor>>,
    pub created: Site,
    pub armed: Lock<Option<Site>>,
}

/// The queue could not take a completion.
pub(crate) struct Overrun {
    /// No completion was lost before this one.
    pub first: bool,
}

/// A completion queue, as its pipelines and pollers share it.
pub struct CompletionQueue {
    id: CqId,
    entries: Elastic<Option<Entry>, PIPELINES>,
    /// Grows with each completion that is taken. It picks the ring to read first, so that neither starves.
    next_ring: AtomicUsize,
    /// Counts the threads that are taking a completion, beside [`PURGING`].
    gate: sync::AtomicU32,
    overrun: AtomicBool,
    /// An [`Arm`], or 0.
    armed: AtomicU8,
    subscription: Option<Subscription>,
    /// Counts armed queues and waiting threads, over the whole context.
    sleepers: Arc<AtomicU32>,
    listeners: sync::AtomicU32,
    arrival: Event,
    scrutiny: Option<Box<Scrutiny>>,
}

impl CompletionQueue {
    pub(crate) fn new(
        capacity: u32,
        channel: Option<&Arc<Channel>>,
        sleepers: Arc<AtomicU32>,
        supplier: Supplier<'_>,
        scrutiny: Option<Box<Scrutiny>>,
    ) -> std::io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = CqId(NEXT_ID.fetch_add(1, Relaxed));
        Ok(Self {
            id,
            entries: Elastic::new(capacity, supplier, QueueKind::Completion)?,
            next_ring: AtomicUsize::new(0),
            gate: sync::AtomicU32::new(0),
            overrun: AtomicBool::new(false),
            armed: AtomicU8::new(0),
            subscription: channel.map(|channel| channel.subscribe(id)),
            sleepers,
            listeners: sync::AtomicU32::new(0),
            arrival: Event::new(),
            scrutiny,
        })
    }

    /// Its name in events.
    pub fn id(&self) -> CqId {
        self.id
    }

    /// How many completions it holds.
    pub fn capacity(&self) -> u32 {
        self.entries.capacity()
    }

    /// Changes that. Returns false if more are waiting.
    pub fn resize(&self, capacity: u32, supplier: Supplier<'_>) -> std::io::Result<bool> {
        self.entries.resize(capacity, supplier)
    }

    /// Takes the oldest completion of one of the rings.
    #[inline]
    pub fn pop(&self) -> Option<Completion> {
        while self.gate.fetch_add(1, Acquire) & PURGING != 0 {
            self.gate.fetch_sub(1, Relaxed);
            // Coming back any sooner would keep the pipeline waiting for the count to fall.
            while self.gate.load(Relaxed) & PURGING != 0 {
                yield_now();
            }
        }
        let entry = self.pop_in_turn();
        self.gate.fetch_sub(1, Release);
        let Entry { completion, releases, record } = entry?;
        if let Some(record) = record {
            self.scrutiny
                .iter()
                .flat_map(|scrutiny| &scrutiny.auditor)
                .for_each(|auditor| auditor.close(record));
        }
        if let Some((released, count)) = releases {
            released.fetch_max(count, AcqRel);
        }
        Some(completion)
    }

    /// Removes a QP's completions from its pipeline's ring. This alone makes a poller wait.
    pub(crate) fn purge(&self, ring: usize, qpn: Qpn) {
        if self.entries.len() == 0 {
            return;
        }
        while self.gate.fetch_or(PURGING, Acquire) & PURGING != 0 {
            yield_now();
        }
        while self.gate.load(Acquire) != PURGING {
            yield_now();
        }
        self.entries
            .retain(ring, |entry| entry.as_ref().is_some_and(|entry| entry.completion.qpn != qpn));
        self.gate.fetch_and(!PURGING, Release);
    }

    #[inline]
    fn pop_in_turn(&self) -> Option<Entry> {
        let first = self.next_ring.load(Relaxed);
        let (ring, entry) = (first..first + PIPELINES)
            .find_map(|ring| Some((ring, self.entries.pop(ring % PIPELINES, Option::take)??)))?;
        self.next_ring.store((ring + 1) % (1 << 30), Relaxed);
        Some(entry)
    }

    /// A number that changes when a completion is taken.
    pub(crate) fn progress(&self) -> usize {
        self.next_ring.load(Relaxed)
    }

    pub(crate) fn arming(&self) -> Option<Arm> {
        [Arm::Solicited, Arm::Any].into_iter().find(|&arm| arm as u8 == self.armed.load(SeqCst))
    }

    pub(crate) fn channel(&self) -> Option<&Arc<Channel>> {
        self.subscription.as_ref().map(Subscription::channel)
    }

    /// Where it was created and last armed, if checks are on.
    pub(crate) fn sites(&self) -> (Option<Site>, Option<Site>) {
        self.scrutiny
            .as_ref()
            .map_or((None, None), |scrutiny| (Some(scrutiny.created), *scrutiny.armed.lock()))
    }

    pub(crate) fn raise_event(&self) {
        self.subscription.iter().for_each(Subscription::raise);
    }

    /// Whether no completion waits.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a completion has been lost. The queue then takes no more.
    pub fn has_overrun(&self) -> bool {
        self.overrun.load(Acquire)
    }

    /// Asks for one event. This never narrows an earlier request.
    pub fn arm(&self, arm: Arm) {
        if let Some(scrutiny) = &self.scrutiny {
            *scrutiny.armed.lock() = Some(Site::here());
        }
        self.sleepers.fetch_add(1, Relaxed);
        if self.armed.fetch_max(arm as u8, SeqCst) != 0 {
            self.sleepers.fetch_sub(1, Relaxed);
        }
        // Pairs with the fence in `push`: a poll after this sees the entry, or its push sees us.
        fence(SeqCst);
    }

    /// A future for the next completion to arrive, and a guard to hold while awaiting it.
    pub fn listen(&self) -> (EventListener, impl Send + use<'_>) {
        struct Sleeper<'a>(&'a CompletionQueue);
        impl Drop for Sleeper<'_> {
            fn drop(&mut self) {
                self.0.sleepers.fetch_sub(1, Relaxed);
                self.0.listeners.fetch_sub(1, Relaxed);
            }
        }
        self.sleepers.fetch_add(1, Relaxed);
        self.listeners.fetch_add(1, Relaxed);
        let listener = self.arrival.listen();
        fence(SeqCst);
        (listener, Sleeper(self))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn push(&self, ring: usize, entry: Entry, solicited: bool) -> Result<(), Overrun> {
        let urgent = solicited || entry.completion.failure.is_some();
        let stored =
            match self.has_overrun() || self.entries.push(ring, |e| *e = Some(entry)).is_err() {
                true => Err(Overrun { first: !self.overrun.swap(true, AcqRel) }),
                false => Ok(()),
            };
        fence(SeqCst);
        let needed = if urgent { Arm::Solicited } else { Arm::Any } as u8;
        if self.armed.fetch_update(SeqCst, SeqCst, |armed| (armed >= needed).then_some(0)).is_ok() {
            self.sleepers.fetch_sub(1, Relaxed);
            self.raise_event();
        }
        // Notifying takes a lock, so it is done only for a thread that has chosen to sleep.
        if self.listeners.load(Relaxed) > 0 {
            self.arrival.notify(usize::MAX);
        }
        stored
    }

    /// Withdraws its arming and its unread events, as it is being destroyed.
    pub fn retire(&self) {
        if self.armed.swap(0, SeqCst) != 0 {
            self.sleepers.fetch_sub(1, Relaxed);
        }
        self.subscription.iter().for_each(Subscription::cancel);
    }
}
