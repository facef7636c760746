//! The atomic word that decides who runs a pipeline. Its lowest bit is the claim, and the others
//! are marks, which tell the holder of work.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::ring::sync::AtomicU32;

const CLAIMED: u32 = 1;

#[derive(Default)]
pub(crate) struct Claim(AtomicU32);

impl Claim {
    /// Leaves the marks, and returns whether the caller is now the holder.
    #[inline]
    pub fn take(&self, marks: u32) -> bool {
        self.0.fetch_or(CLAIMED | marks, AcqRel) & CLAIMED == 0
    }

    /// The same with no mark, and with no write while another holds it.
    #[inline]
    pub fn take_if_free(&self) -> bool {
        self.0.load(Relaxed) & CLAIMED == 0 && self.take(0)
    }

    /// Has the holder, who calls this, take another turn.
    pub fn mark(&self, marks: u32) {
        self.0.fetch_or(marks, AcqRel);
    }

    /// Takes turns as the holder, and lets go. Each turn gets the new marks, and returns whether it
    /// has left work. If work or a mark remains after the last, `wake` must have another come.
    #[inline]
    pub fn hold(&self, turns: u32, mut turn: impl FnMut(u32) -> bool, wake: impl FnOnce()) {
        for _ in 0..turns {
            let more = turn(self.0.swap(CLAIMED, AcqRel) & !CLAIMED);
            if !more && self.0.compare_exchange(CLAIMED, 0, Release, Acquire).is_ok() {
                return;
            }
        }
        self.0.fetch_and(!CLAIMED, Release);
        wake();
    }
}
