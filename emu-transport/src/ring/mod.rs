//! Bounded lock-free queues, and the try-lock that decides who runs a pipeline.
//!
//! Values stay in the cells of a `Pool`, and only their indexes pass through an `Order`, each
//! in one compare-and-swap. So a thread that stops in mid-call holds one cell and blocks no one,
//! which a ring of values cannot promise.

#![allow(unsafe_code, reason = "cells change owner through atomics")]

mod claim;
mod doorbells;
mod elastic;
pub(crate) mod frame_queue;
#[cfg(test)]
pub(crate) mod models;
mod order;
mod pool;
mod storage;
#[cfg_attr(test, path = "sync/model.rs")]
#[cfg_attr(not(test), path = "sync/real.rs")]
pub(crate) mod sync;

pub(crate) use claim::Claim;
pub(crate) use doorbells::Doorbells;
pub(crate) use elastic::Elastic;
use order::Order;
use pool::Pool;
pub use storage::{QueueAllocator, QueueKind, Supplier};
use storage::{Storage, no_memory};

/// Every cell is in use.
#[derive(Debug, PartialEq, Eq)]
pub struct Full;

/// A queue for any number of producers and consumers. Its lanes share one capacity, and each is
/// first in, first out. A cell keeps its last value, so buffers inside it are reused.
pub struct Queue<T, const LANES: usize = 1> {
    pool: Pool<T>,
    lanes: [Order; LANES],
}

impl<T: Default, const LANES: usize> Queue<T, LANES> {
    /// An empty queue on the heap, for tests. It panics if there is no memory.
    pub fn new(capacity: u32) -> Self {
        Self::new_in(capacity, None, QueueKind::Send).expect("memory for a queue")
    }

    /// An empty queue whose cells come from `supplier`, or else from the heap.
    pub fn new_in(capacity: u32, supplier: Supplier<'_>, kind: QueueKind) -> std::io::Result<Self> {
        let count = capacity as usize;
        let pool = Pool::new(Storage::new(count, supplier, kind)?);
        let lanes: Vec<_> = (0..LANES).map_while(|_| Order::new(capacity)).collect();
        let (pool, lanes) = pool.zip(lanes.try_into().ok()).ok_or_else(|| no_memory(count))?;
        Ok(Self { pool, lanes })
    }

    /// Has `fill` write a free cell, and adds that to a lane.
    pub fn push(&self, lane: usize, fill: impl FnOnce(&mut T)) -> Result<(), Full> {
        let index = self.pool.take().ok_or(Full)?;
        // SAFETY: taking the cell made us its owner.
        fill(unsafe { &mut *self.pool.cell(index) });
        self.lanes[lane].push(index);
        Ok(())
    }

    /// Has `read` use the oldest cell of a lane, and frees that.
    pub fn pop<R>(&self, lane: usize, read: impl FnOnce(&mut T) -> R) -> Option<R> {
        let index = self.lanes[lane].pop()?;
        // SAFETY: each index is popped once, which makes us the owner of its cell.
        let result = read(unsafe { &mut *self.pool.cell(index) });
        self.pool.give_back(index);
        Some(result)
    }

    /// Drops the values that are not to be kept. The others keep their cells and their order, if no one
    /// else uses the lane meanwhile.
    fn retain(&self, lane: usize, keep: impl Fn(&T) -> bool) {
        let lane = &self.lanes[lane];
        for index in std::iter::from_fn(|| lane.pop()).take(lane.len()) {
            // SAFETY: each index is popped once, which makes us the owner of its cell.
            let value = unsafe { &mut *self.pool.cell(index) };
            if keep(value) {
                lane.push(index);
            } else {
                *value = T::default();
                self.pool.give_back(index);
            }
        }
    }

    /// How many values wait, as of some recent moment.
    pub fn len(&self) -> usize {
        self.lanes.iter().map(Order::len).sum()
    }

    /// Whether no value waits, as of some recent moment.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Starts a group of values that enter a lane together.
    pub fn stage(&self) -> Staged<'_, T, LANES> {
        Staged { queue: self, first: 0, last: 0, count: 0 }
    }
}

/// Values that have their cells but are not yet in the queue. Dropping it gives the cells back.
pub struct Staged<'a, T, const LANES: usize = 1> {
    queue: &'a Queue<T, LANES>,
    first: u32,
    last: u32,
    count: u32,
}

impl<T, const LANES: usize> Staged<'_, T, LANES> {
    /// Has `fill` write a free cell.
    pub fn push(&mut self, fill: impl FnOnce(&mut T)) -> Result<(), Full>
    where
        T: Default,
    {
        let pool = &self.queue.pool;
        let index = pool.take().ok_or(Full)?;
        // SAFETY: taking the cell made us its owner.
        fill(unsafe { &mut *pool.cell(index) });
        match self.count {
            0 => self.first = index,
            _ => pool.set_link(self.last, index),
        }
        (self.last, self.count) = (index, self.count + 1);
        Ok(())
    }

    /// How many values are staged.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Adds the values to a lane, in order.
    pub fn publish(&mut self, lane: usize) {
        let queue = self.queue;
        self.drain(|index| queue.lanes[lane].push(index));
    }

    fn drain(&mut self, mut hand_over: impl FnMut(u32)) {
        for _ in 0..std::mem::take(&mut self.count) {
            // The link is ours only until the cell is handed over.
            let next = self.queue.pool.link(self.first);
            hand_over(std::mem::replace(&mut self.first, next));
        }
    }
}

impl<T, const LANES: usize> Drop for Staged<'_, T, LANES> {
    fn drop(&mut self) {
        let pool = &self.queue.pool;
        self.drain(|index| pool.give_back(index));
    }
}
