//! A queue whose capacity can change while it is in use.
//!
//! It grows by adding a larger queue, which takes all later values. The older ones drain first, and
//! are kept, since a thread may be inside one.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Full, Queue, QueueKind, Supplier};
use crate::ring::sync::{AtomicU32, OnceLock, fence};

struct Segment<T, const LANES: usize> {
    queue: Queue<T, LANES>,
    size: u32,
    next: OnceLock<Box<Self>>,
}

impl<T: Default, const LANES: usize> Segment<T, LANES> {
    fn new(size: u32, supplier: Supplier<'_>, kind: QueueKind) -> io::Result<Self> {
        Ok(Self { queue: Queue::new_in(size, supplier, kind)?, size, next: OnceLock::new() })
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |segment| segment.next.get().map(Box::as_ref))
    }
}

pub(crate) struct Elastic<T, const LANES: usize = 1> {
    first: Segment<T, LANES>,
    kind: QueueKind,
    capacity: AtomicU32,
}

impl<T: Default, const LANES: usize> Elastic<T, LANES> {
    pub fn new(capacity: u32, supplier: Supplier<'_>, kind: QueueKind) -> io::Result<Self> {
        Ok(Self { first: Segment::new(capacity, supplier, kind)?, kind, capacity: capacity.into() })
    }

    pub fn capacity(&self) -> u32 {
        self.capacity.load(Acquire)
    }

    fn last(&self) -> &Segment<T, LANES> {
        self.first.chain().last().unwrap_or(&self.first)
    }

    /// Returns false, and changes nothing, if more values wait than would fit.
    pub fn resize(&self, capacity: u32, supplier: Supplier<'_>) -> io::Result<bool> {
        if self.len() > capacity as usize {
            return Ok(false);
        }
        while self.last().size < capacity {
            // Doubling keeps the chain short. If another call gets there first, look again.
            let last = self.last();
            let _ = last.next.set(Box::new(Segment::new(
                capacity.max(2 * last.size),
                supplier,
                self.kind,
            )?));
        }
        self.capacity.store(capacity, Release);
        Ok(true)
    }

    #[inline]
    pub fn push(&self, lane: usize, fill: impl FnOnce(&mut T)) -> Result<(), Full> {
        let capacity = self.capacity.load(Relaxed);
        match self.first.next.get() {
            None if capacity == self.first.size => self.first.queue.push(lane, fill),
            _ if self.len() >= capacity as usize => Err(Full),
            _ => self.last().queue.push(lane, fill),
        }
    }

    #[inline]
    pub fn pop<R>(&self, lane: usize, mut read: impl FnMut(&mut T) -> R) -> Option<R> {
        if self.first.next.get().is_none() {
            return self.first.queue.pop(lane, read);
        }
        loop {
            // Once a segment is seen to have a value, all that came before it are visible too.
            let seen =
                self.first.chain().position(|segment| segment.queue.lanes[lane].len() > 0)?;
            fence(Acquire);
            // If there is none, another consumer was first.
            if let found @ Some(_) = self
                .first
                .chain()
                .take(seen + 1)
                .find_map(|segment| segment.queue.pop(lane, &mut read))
            {
                return found;
            }
        }
    }

    /// No one else may push to the lane, or pop from it, meanwhile.
    pub fn retain(&self, lane: usize, keep: impl Fn(&T) -> bool) {
        self.first.chain().for_each(|segment| segment.queue.retain(lane, &keep));
    }

    pub fn len(&self) -> usize {
        self.first.chain().map(|segment| segment.queue.len()).sum()
    }
}
