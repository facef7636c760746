//! Completion queues: one ring for each pipeline, under one capacity and one arming.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use emu_core::types::Qpn;
use emu_core::work::Completion;
use event_listener::{Event, EventListener};

use super::ReceiveSlot;
use super::channel::{Channel, Subscription};
use super::unannounced::Unannounced;
use crate::device::checks::Auditor;
use crate::device::checks::cq_usage::CqUsage;
use crate::os::call_site::Site;
use crate::os::fork::Lock;
use crate::ring::sync::{self, AtomicBool, AtomicU8, AtomicUsize, fence, yield_now};
use crate::ring::{Elastic, QueueKind, Supplier};
use crate::shared::ranges::PIPELINES;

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
    /// The slot of a receive queue that polling this frees.
    pub receive_slot: Option<ReceiveSlot>,
    /// The record that polling this closes.
    pub record: Option<NonZeroU32>,
}

/// What the checks keep about a queue.
pub(crate) struct CheckState {
    pub auditor: Option<Arc<Auditor>>,
    pub created: Site,
    /// Set while the check for lost wake-ups watches the queue.
    pub watch: OnceLock<(Thread, Lock<CqUsage>)>,
}

/// The queue could not take a completion.
pub(crate) struct Overrun {
    /// No completion was lost before this one.
    pub first: bool,
}

/// A completion queue, as its pipelines and pollers share it.
pub struct CompletionQueue {
    id: CqId,
    /// Each with its number in [`Unannounced`].
    entries: Elastic<Option<(Entry, u64)>, PIPELINES>,
    /// Grows with each completion that is taken. It picks the ring to read first, so that neither starves.
    next_ring: AtomicUsize,
    /// Counts the threads that are taking a completion, beside [`PURGING`].
    gate: sync::AtomicU32,
    overrun: AtomicBool,
    /// An [`Arm`], or 0.
    armed: AtomicU8,
    subscription: Option<Subscription>,
    /// Kept only if there is a channel.
    unannounced: Unannounced,
    /// Counts armed queues and waiting threads, over the whole context.
    sleepers: Arc<AtomicU32>,
    listeners: sync::AtomicU32,
    arrival: Event,
    check_state: Option<Box<CheckState>>,
}

impl CompletionQueue {
    pub(crate) fn new(
        capacity: u32,
        channel: Option<&Arc<Channel>>,
        sleepers: Arc<AtomicU32>,
        supplier: Supplier<'_>,
        check_state: Option<Box<CheckState>>,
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
            unannounced: Unannounced::default(),
            sleepers,
            listeners: sync::AtomicU32::new(0),
            arrival: Event::new(),
            check_state,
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
        if self.watch().is_some() {
            self.note_poll();
        }
        let Entry { completion, releases, receive_slot, record } = entry?;
        drop(receive_slot);
        if let Some(record) = record {
            self.check_state
                .iter()
                .flat_map(|check_state| &check_state.auditor)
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
        self.entries.retain(ring, |entry| {
            entry.as_ref().is_some_and(|(entry, _)| entry.completion.qpn != qpn)
        });
        self.gate.fetch_and(!PURGING, Release);
    }

    #[inline]
    fn pop_in_turn(&self) -> Option<Entry> {
        let first = self.next_ring.load(Relaxed);
        let (ring, (entry, number)) = (first..first + PIPELINES)
            .find_map(|ring| Some((ring, self.entries.pop(ring % PIPELINES, Option::take)??)))?;
        self.next_ring.store((ring + 1) % (1 << 30), Relaxed);
        if self.subscription.is_some() {
            self.unannounced.polled(ring % PIPELINES, number);
        }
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

    /// Where it was created, if checks are on.
    pub(crate) fn created_at(&self) -> Option<Site> {
        self.check_state.as_ref().map(|check_state| check_state.created)
    }

    /// Starts to record its use for `watcher`, the thread that looks for lost wake-ups.
    pub(crate) fn record_usage(&self, watcher: Thread) {
        if let Some(check_state) = &self.check_state {
            check_state.watch.get_or_init(|| (watcher, Lock::new(CqUsage::new())));
        }
    }

    #[inline]
    fn watch(&self) -> Option<&(Thread, Lock<CqUsage>)> {
        self.check_state.as_ref()?.watch.get()
    }

    pub(crate) fn usage(&self) -> Option<CqUsage> {
        self.watch().map(|(_, usage)| *usage.lock())
    }

    #[cold]
    fn note_poll(&self) {
        if let Some((_, usage)) = self.watch() {
            usage.lock().polled(self.events_taken());
        }
        self.raise_deferred_event();
    }

    /// Raises the event that the last arming deferred, unless another has come since.
    pub(crate) fn raise_deferred_event(&self) {
        if self.watch().is_some_and(|(_, usage)| std::mem::take(&mut usage.lock().event_deferred)) {
            self.raise_if_armed(Arm::Solicited);
        }
    }

    pub(crate) fn stop_deferring(&self) {
        if let Some((_, usage)) = self.watch() {
            usage.lock().warned = true;
        }
    }

    pub(crate) fn events_taken(&self) -> u64 {
        self.subscription.as_ref().map_or(0, Subscription::events_taken)
    }

    /// Whether it holds a completion that meets `arm`, and that no event has followed.
    pub(crate) fn holds_unannounced(&self, arm: Arm) -> bool {
        self.unannounced.meets(arm) && !self.is_empty()
    }

    pub(crate) fn raise_event(&self) {
        if let Some(subscription) = &self.subscription {
            self.unannounced.announce_all();
            subscription.raise();
        }
    }

    /// Uses up the arming for an event, if it is at least as wide as `needed`.
    #[inline]
    fn raise_if_armed(&self, needed: Arm) {
        let disarm = |armed| (armed >= needed as u8).then_some(0);
        if self.armed.fetch_update(SeqCst, SeqCst, disarm).is_ok() {
            self.sleepers.fetch_sub(1, Relaxed);
            self.raise_event();
        }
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
        if let Some((_, usage)) = self.watch() {
            let site = Site::here();
            usage.lock().armed(site);
        }
        self.sleepers.fetch_add(1, Relaxed);
        if self.armed.fetch_max(arm as u8, SeqCst) != 0 {
            self.sleepers.fetch_sub(1, Relaxed);
        }
        // Pairs with the fence in `push`: a poll after this sees the entry, or its push sees us.
        fence(SeqCst);
    }

    /// Follows [`CompletionQueue::arm`] on a device that also raises the event for a completion that
    /// came before the arming. One that an event has followed already does not raise a second.
    pub fn raise_for_earlier_completion(&self) {
        let Some(arm) = self.arming().filter(|&arm| self.holds_unannounced(arm)) else { return };
        if let Some((watcher, usage)) = self.watch() {
            // The check holds the event until the next poll, to see whether the program sleeps first.
            let mut usage = usage.lock();
            usage.event_deferred = !usage.warned && usage.armed_without_poll.is_some();
            if usage.event_deferred {
                drop(usage);
                return watcher.unpark();
            }
        }
        self.raise_if_armed(arm);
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

    /// How many completions wait.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Adds a completion. One that is `urgent` meets an arming for solicited completions.
    pub(crate) fn push(&self, ring: usize, entry: Entry, urgent: bool) -> Result<(), Overrun> {
        let number = self.unannounced.next_number(ring);
        let store = |cell: &mut _| *cell = Some((entry, number));
        let stored = match self.has_overrun() || self.entries.push(ring, store).is_err() {
            true => Err(Overrun { first: !self.overrun.swap(true, AcqRel) }),
            false => Ok(()),
        };
        if self.subscription.is_some() {
            self.unannounced.added(ring, number, urgent);
        }
        fence(SeqCst);
        self.raise_if_armed(if urgent { Arm::Solicited } else { Arm::Any });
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
