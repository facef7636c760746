//! Completion channels. Raising an event takes no lock; reading one does.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::CqId;
use super::tokens::Tokens;
use crate::os::fork::{Generation, Lock};

/// Carries the events of any number of completion queues.
#[derive(Debug)]
pub struct Channel {
    tokens: Tokens,
    /// Counts events, so that the oldest can be told.
    clock: AtomicU64,
    /// Counts the reads that found no event.
    misses: AtomicU64,
    members: Lock<Vec<Arc<Member>>>,
    has_hung_up: AtomicBool,
}

#[derive(Debug)]
struct Member {
    id: CqId,
    generation: Generation,
    unread: AtomicU64,
    raised_at: AtomicU64,
    /// How many of its events the program has taken.
    taken: AtomicU64,
}

/// One queue's place on a channel.
pub(super) struct Subscription(Arc<Channel>, Arc<Member>);

impl Channel {
    /// A channel with no queues.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            tokens: Tokens::new()?,
            clock: AtomicU64::new(0),
            misses: AtomicU64::new(0),
            members: Lock::default(),
            has_hung_up: AtomicBool::new(false),
        })
    }

    pub(super) fn subscribe(self: &Arc<Self>, id: CqId) -> Subscription {
        let (unread, raised_at, taken) = Default::default();
        let member =
            Arc::new(Member { id, generation: Generation::current(), unread, raised_at, taken });
        self.members.lock().push(member.clone());
        Subscription(self.clone(), member)
    }

    /// Takes the oldest event, without waiting.
    pub fn next(&self) -> Option<CqId> {
        let members = self.members.lock();
        if self.has_hung_up() {
            return None;
        }
        let event = self.tokens.next(|| {
            let waiting = members.iter().filter(|member| member.unread.load(Acquire) > 0);
            let ours = waiting.filter(|member| !member.generation.is_inherited());
            let oldest = ours.min_by_key(|member| member.raised_at.load(Relaxed))?;
            oldest.taken.fetch_add(1, Relaxed);
            oldest.unread.fetch_sub(1, AcqRel);
            Some(oldest.id)
        });
        self.misses.fetch_add(event.is_none().into(), Relaxed);
        event
    }

    /// Ends it, as unplugging its device does. Its descriptor stays readable.
    pub(crate) fn hang_up(&self) {
        let _members = self.members.lock();
        self.has_hung_up.store(true, Release);
        self.tokens.add();
    }

    /// Whether its device has been unplugged, so that it has no more events.
    pub fn has_hung_up(&self) -> bool {
        self.has_hung_up.load(Acquire)
    }

    pub(crate) fn misses(&self) -> u64 {
        self.misses.load(Relaxed)
    }

    /// Whether no event waits.
    pub(crate) fn is_silent(&self) -> bool {
        self.members.lock().iter().all(|member| member.unread.load(Acquire) == 0)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tokens.as_fd()
    }
}

impl Subscription {
    pub fn channel(&self) -> &Arc<Channel> {
        &self.0
    }

    pub fn events_taken(&self) -> u64 {
        self.1.taken.load(Relaxed)
    }

    pub fn raise(&self) {
        let Self(channel, member) = self;
        member.raised_at.store(channel.clock.fetch_add(1, Relaxed), Relaxed);
        member.unread.fetch_add(1, AcqRel);
        channel.tokens.add();
    }

    pub fn cancel(&self) {
        let Self(channel, member) = self;
        let mut members = channel.members.lock();
        members.retain(|other| other.id != member.id);
        if !member.generation.is_inherited() {
            channel.tokens.withdraw(member.unread.swap(0, AcqRel) as usize);
        }
    }
}
