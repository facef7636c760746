//! Whether a completion queue holds a completion that has been neither polled nor followed by an event.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Arm;
use crate::shared::ranges::PIPELINES;

/// The completions of a ring are numbered from 1.
#[derive(Default)]
struct Ring {
    /// The number of the newest completion.
    newest: AtomicU64,
    /// That of the newest one that is solicited or failed.
    newest_solicited: AtomicU64,
    /// Those up to this number have been polled, or came before an event.
    known: AtomicU64,
}

/// The queue's fences order all of this.
#[derive(Default)]
pub(super) struct Unannounced([Ring; PIPELINES]);

impl Unannounced {
    /// The number of a ring's next completion. Only the ring's pipeline may ask.
    pub fn next_number(&self, ring: usize) -> u64 {
        self.0[ring].newest.load(Relaxed) + 1
    }

    pub fn added(&self, ring: usize, number: u64, solicited: bool) {
        self.0[ring].newest.store(number, Relaxed);
        if solicited {
            self.0[ring].newest_solicited.store(number, Relaxed);
        }
    }

    pub fn polled(&self, ring: usize, number: u64) {
        self.0[ring].known.fetch_max(number, Relaxed);
    }

    /// An event announces every completion before it.
    pub fn announce_all(&self) {
        for ring in &self.0 {
            ring.known.fetch_max(ring.newest.load(Relaxed), Relaxed);
        }
    }

    /// Whether there is one that would have met this arming.
    pub fn meets(&self, arm: Arm) -> bool {
        self.0.iter().any(|ring| {
            let newest = match arm {
                Arm::Any => &ring.newest,
                Arm::Solicited => &ring.newest_solicited,
            };
            newest.load(Relaxed) > ring.known.load(Relaxed)
        })
    }
}
