//! Under chaos, stores into a region with relaxed ordering may land out of order.
//!
//! ibv_reg_mr(3) lets them pass each other, and nothing else. So a delayed store lands before any
//! completion, any response, any read or atomic, and any store into a region with strict ordering.

use std::time::Duration;

use emu_core::chance::{happens, mix};
use emu_core::memory::Span;
use emu_core::types::Time;

/// How long the stores that were passed stay behind.
const DELAY: Duration = Duration::from_micros(500);
/// The most bytes that stay behind.
const MAX_BYTES: usize = 1 << 20;

pub(crate) struct DelayedStores {
    seed: u64,
    /// How many stores there have been into such regions.
    count: u64,
    stores: Vec<(Span, Box<[u8]>)>,
    bytes: usize,
    due: Option<Time>,
}

impl DelayedStores {
    pub fn new(seed: u64) -> Self {
        Self { seed, count: 0, stores: Vec::new(), bytes: 0, due: None }
    }

    /// Whether to delay the next store. Starting a delay grows rarer, so that a long run stays quick.
    pub fn draw(&mut self) -> bool {
        self.count += 1;
        let odds = if self.stores.is_empty() { 16.0 / (32.0 + self.count as f64) } else { 0.5 };
        self.bytes < MAX_BYTES && happens(mix([self.seed, u64::MAX - 1, self.count]), odds)
    }

    pub fn push(&mut self, to: Span, bytes: &[u8]) {
        self.bytes += bytes.len();
        self.stores.push((to, bytes.into()));
    }

    /// When the delayed stores are to land, if there are any. The first call starts their time.
    pub fn due(&mut self, now: Time) -> Option<Time> {
        (!self.stores.is_empty()).then(|| *self.due.get_or_insert(now + DELAY))
    }

    pub fn take(&mut self) -> Vec<(Span, Box<[u8]>)> {
        (self.bytes, self.due) = (0, None);
        std::mem::take(&mut self.stores)
    }
}
