//! One doorbell for each QP of a pipeline. Answering costs nothing for those that did not ring.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::ring::sync::AtomicU64;

const WORDS: usize = Doorbells::COUNT / 64;

pub(crate) struct Doorbells {
    /// Which words may have a bit set.
    summary: [AtomicU64; WORDS / 64],
    words: [AtomicU64; WORDS],
}

fn take_bits(word: &AtomicU64, mut each: impl FnMut(usize)) {
    let mut bits = if word.load(Acquire) == 0 { 0 } else { word.swap(0, AcqRel) };
    while bits != 0 {
        each(bits.trailing_zeros() as usize);
        bits &= bits - 1;
    }
}

impl Default for Doorbells {
    fn default() -> Self {
        let silent = |_| AtomicU64::new(0);
        Self { summary: std::array::from_fn(silent), words: std::array::from_fn(silent) }
    }
}

impl Doorbells {
    pub const COUNT: usize = 1 << 14;

    pub fn ring(&self, index: usize) {
        let word = index / 64;
        self.words[word].fetch_or(1 << (index % 64), AcqRel);
        self.summary[word / 64].fetch_or(1 << (word % 64), AcqRel);
    }

    pub fn answer(&self, mut each: impl FnMut(usize)) {
        for (high, summary) in self.summary.iter().enumerate() {
            take_bits(summary, |low| {
                let word = high * 64 + low;
                take_bits(&self.words[word], |bit| each(word * 64 + bit));
            });
        }
    }
}
