//! Taking the frames of one queue, in order. Nothing in the shared memory is trusted.

#![allow(unsafe_code, reason = "it reads the frames that are queued for it")]

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::memory::{HEADER, LINE, PacketFile, PacketMemory};
use crate::ring::frame_queue::FrameQueue;
use crate::shared::segments::SEGMENT;

/// A frame's header, copied and checked.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// The byte offset of its contents.
    start: usize,
    pub length: usize,
    pub label: u64,
}

pub(crate) struct FrameReader {
    memory: PacketMemory,
    /// Those that have been found and not passed, newest first.
    frames: Vec<Frame>,
    /// The ticket of the newest, and the last that the senders were given back.
    seen: u32,
    consumed: u32,
}

impl FrameReader {
    pub fn new(file: Arc<PacketFile>, queue: &FrameQueue) -> io::Result<Self> {
        let (frames, consumed) = (Vec::with_capacity(4096), queue.consumed());
        Ok(Self { memory: PacketMemory::new(file)?, frames, seen: consumed, consumed })
    }

    /// Looks for new frames, if it has passed all the others. Returns how many could not be read.
    #[inline]
    pub fn fill(&mut self, queue: &FrameQueue) -> u32 {
        if !self.frames.is_empty() {
            return 0;
        }
        queue.walk(&mut self.seen, |place| {
            let offset = (place as usize).checked_mul(LINE)?;
            self.memory.map(offset).ok()?;
            let header = self.memory.header(offset);
            let (start, length) = (offset + HEADER, header.length.load(Relaxed) as usize);
            if length > SEGMENT - start % SEGMENT {
                return None;
            }
            self.frames.push(Frame { start, length, label: header.label.load(Relaxed) });
            Some(header.before.load(Relaxed))
        })
    }

    /// The oldest frame that has not been passed.
    #[inline]
    pub fn frame(&self) -> Option<&Frame> {
        self.frames.last()
    }

    /// How many frames have not been passed.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.frames.len()
    }

    /// The oldest frame's contents.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the frame was queued for this reader, which consumes it only after it has passed it.
        self.frame().map_or(&[], |frame| unsafe { self.memory.bytes(frame.start, frame.length) })
    }

    #[inline]
    pub fn pass(&mut self) {
        self.frames.pop();
    }

    /// Whether it has passed every frame up to this ticket.
    pub fn has_passed(&self, ticket: u32) -> bool {
        self.frames.is_empty() && self.seen == ticket
    }

    /// Gives the frames that it has passed back to their senders.
    #[inline]
    pub fn consume(&mut self, queue: &FrameQueue) {
        let passed = self.seen.wrapping_sub(self.frames.len() as u32);
        if std::mem::replace(&mut self.consumed, passed) != passed {
            queue.consume(passed);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::os::futex::Futex;
    use crate::ring::frame_queue::PLACE_BITS;

    /// Mostly a number that is small enough to be followed.
    fn word() -> impl Strategy<Value = u32> {
        prop_oneof![4 => 0..16u32, 1 => 0..2 * SEGMENT as u32, 1 => any::<u32>()]
    }

    fn read_all(headers: &[(u32, u32)], places: &[u32], consumed: u32) {
        let (file, queue) = (PacketFile::create().unwrap(), FrameQueue::default());
        let memory = PacketMemory::new(file.clone()).unwrap();
        for (line, (before, length)) in headers.iter().copied().enumerate() {
            memory.header(line * LINE).before.store(before, Relaxed);
            memory.header(line * LINE).length.store(length, Relaxed);
        }
        queue.consume(consumed);
        let mut reader = FrameReader::new(file, &queue).unwrap();
        for place in places {
            queue.push(place % (1 << PLACE_BITS), queue.head(), drop, &Futex::default());
            reader.fill(&queue);
            while let Some(&Frame { start, length, .. }) = reader.frame() {
                assert!(start % SEGMENT + length <= SEGMENT && reader.bytes().len() == length);
                reader.pass();
            }
            assert!(reader.has_passed(queue.head().ticket()));
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn whatever_a_queue_and_its_frames_hold_the_reader_stays_within_a_segment(
            headers in vec((word(), word()), 16),
            places in vec(word(), 0..20),
            consumed in prop_oneof![Just(0), (0..70_000u32).prop_map(u32::wrapping_neg), any::<u32>()],
        ) {
            // In this crate's tests the queue's atomics are loom's.
            loom::model(move || read_all(&headers, &places, consumed));
        }
    }
}
