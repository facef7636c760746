//! Finding room for frames, and queueing them.
//!
//! A segment holds frames for one receiver, and is free once that has consumed them. Every receiver can have
//! one segment, whatever the others hold, so one that is stopped blocks no other. Beyond that a receiver may
//! hold as many as are left of a budget, as in a switch's shared buffer.

#![allow(unsafe_code, reason = "it writes into its own segments")]

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::memory::{HEADER, LINE, PacketFile, PacketMemory, prefetch_for_write};
use crate::os::fork::Generation;
use crate::ring::frame_queue::{Head, may_hold, unconsumed};
use crate::shared::segments::{Owner, SEGMENT};
use crate::shared::{SharedMemory, SocketId};

/// The most bytes in a frame.
pub(crate) const MAX_FRAME: usize = SEGMENT - HEADER;
/// The segments that all receivers share. One alone gets half.
const BUDGET: usize = 64;
/// How much of a segment is used beyond the budget. This bounds the memory of a sender with many receivers.
const SHORT_SEGMENT: usize = 12 << 10;
/// The most frames that wait at a receiver, from all its senders. ACKs have a quarter more.
const MAX_QUEUED: u32 = 2048;
/// How many other receivers are asked for free segments each time that there is none.
const SWEEP: usize = 8;

struct Segment {
    index: u32,
    /// The ticket of its last frame.
    ticket: u32,
    /// The serial numbers of its frames.
    serials: std::ops::Range<u64>,
}

struct Receiver {
    id: SocketId,
    /// The socket that has its bell.
    bell: SocketId,
    /// Its queue's head and its consumed ticket, when we last looked. Looking takes a cache line from it.
    head: Head,
    consumed: u32,
    /// Those that may hold frames, oldest first.
    segments: VecDeque<Segment>,
    /// What is left of the last of them, as byte offsets.
    room: std::ops::Range<usize>,
    /// That of the next frame.
    serial: u64,
}

pub(crate) struct FrameWriter {
    shared_memory: Arc<SharedMemory>,
    memory: PacketMemory,
    owner: Owner,
    generation: Generation,
    receivers: Vec<Receiver>,
    indexes: BTreeMap<u32, usize>,
    /// The index of the receiver of the next frame.
    current: usize,
    /// Our segments that hold no frame, and the count of the others.
    free: Vec<u32>,
    busy: usize,
    /// Where the searches for a new segment, and for a receiver's free ones, go on.
    next_segment: u32,
    next_swept: usize,
}

impl FrameWriter {
    pub fn new(
        shared_memory: Arc<SharedMemory>,
        file: Arc<PacketFile>,
        owner: Owner,
    ) -> io::Result<Self> {
        let mut writer = Self {
            shared_memory,
            memory: PacketMemory::new(file)?,
            owner,
            generation: Generation::current(),
            receivers: Vec::new(),
            indexes: BTreeMap::new(),
            current: 0,
            free: Vec::with_capacity(BUDGET),
            busy: 0,
            next_segment: 0,
            next_swept: 0,
        };
        // With one segment it can always go on, however short the host is of them.
        let first = writer.take_segment().ok_or(io::ErrorKind::OutOfMemory)?;
        writer.free.push(first);
        Ok(writer)
    }

    /// Chooses the receiver of the frames that follow. `bell` is the socket that has its bell.
    pub fn select(&mut self, id: SocketId, bell: SocketId) {
        self.current = *self.indexes.entry(id.0).or_insert_with(|| {
            let queue = &self.shared_memory[id].frames;
            let (consumed, head) = (queue.consumed(), queue.head());
            let segments = VecDeque::with_capacity(2);
            self.receivers.push(Receiver {
                id,
                bell,
                head,
                consumed,
                segments,
                room: 0..0,
                serial: 0,
            });
            self.receivers.len() - 1
        });
    }

    /// Makes room for a frame of at least `length` bytes, and returns the most that it can have. There is
    /// none while the receiver is too far behind. An `urgent` frame may go a little further.
    #[inline]
    pub fn reserve(&mut self, length: usize, urgent: bool) -> Option<usize> {
        let most = MAX_QUEUED + u32::from(urgent) * (MAX_QUEUED / 4);
        let Receiver { head, consumed, .. } = self.receivers[self.current];
        if may_hold(most, head.ticket(), consumed) {
            self.reclaim(self.current);
            if unconsumed(head.ticket(), self.receivers[self.current].consumed) >= most {
                return None;
            }
        }
        if self.receivers[self.current].room.len() < HEADER + length {
            self.open_segment(length, urgent)?;
        }
        Some(self.receivers[self.current].room.len() - HEADER)
    }

    /// Some bytes of the frame that has been reserved.
    #[inline]
    pub fn bytes(&mut self, offset: usize, length: usize) -> &mut [u8] {
        let room = &self.receivers[self.current].room;
        assert!(HEADER + offset + length <= room.len());
        // SAFETY: the room is in a segment of ours, behind all the frames that are queued.
        let bytes = unsafe { self.memory.bytes_mut(room.start + HEADER + offset, length) };
        // These are for the next header after a long packet, and for those that follow a short one.
        for ahead in [0, 4 * LINE] {
            prefetch_for_write(bytes.as_ptr_range().end.wrapping_add(ahead));
        }
        bytes
    }

    /// The serial number of the frame that has been reserved.
    #[inline]
    pub fn serial(&self) -> u64 {
        self.receivers[self.current].serial
    }

    /// Queues the first `length` bytes of that frame.
    #[inline]
    pub fn publish(&mut self, length: usize, label: u64) {
        let receiver = &mut self.receivers[self.current];
        let (start, header) = (receiver.room.start, self.memory.header(receiver.room.start));
        header.length.store(length as u32, Relaxed);
        header.label.store(label, Relaxed);
        receiver.head = self.shared_memory[receiver.id].frames.push(
            (start / LINE) as u32,
            receiver.head,
            |before| header.before.store(before, Relaxed),
            &*self.shared_memory[receiver.bell].bell,
        );
        receiver.room.start += (HEADER + length).next_multiple_of(LINE);
        receiver.serial += 1;
        let segment = receiver.segments.back_mut().expect("a frame is in a segment");
        (segment.ticket, segment.serials.end) = (receiver.head.ticket(), receiver.serial);
    }

    /// Whether a receiver may have yet to consume the frame with this serial number.
    pub fn is_unconsumed(&mut self, id: SocketId, serial: u64) -> bool {
        let Some(&index) = self.indexes.get(&id.0) else { return false };
        let (receiver, consumed) =
            (&self.receivers[index], self.shared_memory[id].frames.consumed());
        let segment = receiver.segments.iter().find(|segment| segment.serials.contains(&serial));
        segment.is_some_and(|segment| unconsumed(segment.ticket, consumed) > 0)
    }

    /// Frees the segments that a receiver has consumed, or never will.
    fn reclaim(&mut self, index: usize) {
        let receiver = &mut self.receivers[index];
        let socket_state = &self.shared_memory[receiver.id];
        // The host names a socket's next reader first, and only then drops the frames that are queued.
        receiver.consumed = match socket_state.reader.load(Acquire) {
            0 => receiver.head.ticket(),
            _ => socket_state.frames.consumed(),
        };
        let is_consumed =
            |segment: &mut Segment| unconsumed(segment.ticket, receiver.consumed) == 0;
        while let Some(segment) = receiver.segments.pop_front_if(is_consumed) {
            self.free.push(segment.index);
            self.busy -= 1;
        }
        if receiver.segments.is_empty() {
            receiver.room = 0..0;
        }
    }

    fn open_segment(&mut self, length: usize, urgent: bool) -> Option<()> {
        debug_assert!(length <= MAX_FRAME);
        self.reclaim(self.current);
        let held = self.receivers[self.current].segments.len();
        if self.free.is_empty() || held + self.busy >= BUDGET {
            for _ in 0..SWEEP.min(self.receivers.len()) {
                self.next_swept = (self.next_swept + 1) % self.receivers.len();
                if self.next_swept != self.current
                    && !self.receivers[self.next_swept].segments.is_empty()
                {
                    self.reclaim(self.next_swept);
                }
            }
        }
        let allowed = BUDGET.saturating_sub(self.busy).max(1) + 2 * usize::from(urgent);
        if held >= allowed {
            return None;
        }
        let index = self.free.pop().or_else(|| self.take_segment())?;
        let size = if self.busy < BUDGET || HEADER + length > SHORT_SEGMENT {
            SEGMENT
        } else {
            SHORT_SEGMENT
        };
        let (receiver, start) = (&mut self.receivers[self.current], index as usize * SEGMENT);
        self.shared_memory.host_state().segments.set(index, self.owner, receiver.id);
        let (ticket, serials) = (receiver.head.ticket(), receiver.serial..receiver.serial);
        receiver.segments.push_back(Segment { index, ticket, serials });
        (receiver.room, self.busy) = (start..start + size, self.busy + 1);
        Some(())
    }

    #[cold]
    fn take_segment(&mut self) -> Option<u32> {
        let (table, end) = (&self.shared_memory.host_state().segments, self.memory.file.segments());
        let index = (table.take(self.owner, self.next_segment..end))
            .or_else(|| table.take(self.owner, 0..self.next_segment))?;
        if self.memory.map(index as usize * SEGMENT).is_err() {
            table.free(index);
            return None;
        }
        self.next_segment = index + 1;
        Some(index)
    }
}

impl Drop for FrameWriter {
    /// The host frees the segments, once their frames are consumed.
    fn drop(&mut self) {
        if self.generation.is_inherited() {
            return;
        }
        let table = &self.shared_memory.host_state().segments;
        for &index in &self.free {
            table.set(index, Owner::GONE, SocketId::NONE);
        }
        for receiver in &self.receivers {
            for segment in &receiver.segments {
                table.set(segment.index, Owner::GONE, receiver.id);
            }
        }
    }
}
