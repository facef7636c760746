//! What the progress thread does between the packets of a stream.
//!
//! Waking a thread costs the sender more than its packet does, so the thread stays up for a
//! moment. In a long stream of WRITEs it also lets one ACK answer several. Either guess can be
//! wrong: the program may need this core, or the sender that ACK. Each is then tried less often.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use crate::device::pipeline::Pipeline;

/// The silence that ends a stream.
const STREAM_GAP: Duration = Duration::from_micros(40);
/// The reads that show a guess to have been right. Fewer come anyway, as ACKs for our answers.
const STREAM: u32 = 3;
const LONG_STREAM: u32 = 64;
const MAX_BACKOFF: u32 = 4096;

#[derive(Default)]
pub(super) struct BusyPoll {
    /// After staying up in vain, the thread goes straight back to sleep for this many wake-ups.
    backoff: u32,
    /// How many of those are left.
    skip: u32,
    /// The reads, beyond a long stream's, before ACKs are coalesced.
    ack_backoff: u32,
}

fn back_off(backoff: u32, right: bool) -> u32 {
    if right { 0 } else { (2 * backoff + 1).min(MAX_BACKOFF) }
}

impl BusyPoll {
    /// Runs a pipeline that packets have woken.
    pub fn serve(&mut self, pipeline: &Pipeline, stopped: &AtomicBool) {
        let before = pipeline.activity().0;
        pipeline.serve(false);
        if matches!(pipeline.activity(), (reads, false) if reads != before) {
            self.after_packets(pipeline, stopped);
        }
    }

    fn after_packets(&mut self, pipeline: &Pipeline, stopped: &AtomicBool) {
        if self.skip > 0 {
            self.skip -= 1;
            return;
        }
        let (first, threshold) = (pipeline.activity().0, LONG_STREAM * (1 + self.ack_backoff));
        let (mut reads, mut since, mut relieved) = (0, Instant::now(), false);
        while since.elapsed() < STREAM_GAP && !relieved && !stopped.load(Acquire) {
            pipeline.serve(reads >= threshold);
            let (count, poll_mode) = pipeline.activity();
            relieved = poll_mode;
            if count.wrapping_sub(first) != reads {
                (reads, since) = (count.wrapping_sub(first), Instant::now());
            }
        }
        if reads >= threshold {
            pipeline.serve(false);
            self.ack_backoff = back_off(self.ack_backoff, reads >= threshold + LONG_STREAM);
        }
        self.backoff = back_off(self.backoff, reads >= STREAM || relieved);
        self.skip = self.backoff;
    }
}
