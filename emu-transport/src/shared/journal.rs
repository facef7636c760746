//! The messages of all a host's processes. Adding one needs no descriptor and waits for no one, so a
//! message is kept whatever its process does next.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use emu_core::message::{Message, MessageKind};

const ENTRIES: usize = 8192;
/// Pages that no message reaches cost nothing.
const ROOM: usize = 16 << 20;

#[repr(C)]
struct Entry {
    start: AtomicUsize,
    /// It is zero until the bytes are whole.
    length: AtomicUsize,
    repeats: AtomicU64,
}

#[repr(C)]
pub(crate) struct Journal {
    entries_used: AtomicUsize,
    bytes_used: AtomicUsize,
    /// Grows with every change.
    version: AtomicU64,
    /// How many messages found no room.
    pub omitted: AtomicU64,
    entries: [Entry; ENTRIES],
    bytes: [AtomicU8; ROOM],
}

fn reserve(used: &AtomicUsize, amount: usize, most: usize) -> Option<usize> {
    let take = |used: usize| used.checked_add(amount).filter(|&end| end <= most);
    used.fetch_update(Relaxed, Relaxed, take).ok()
}

impl Journal {
    /// Returns the message's place, if there is room. Half of the room is kept for findings.
    pub fn add(&self, message: &Message) -> Option<usize> {
        let share = if message.kind == MessageKind::Finding && !message.suppressed { 1 } else { 2 };
        let text = serde_json::to_vec(message).ok()?;
        let start = reserve(&self.bytes_used, text.len(), ROOM / share);
        let place =
            start.and_then(|start| Some((start, reserve(&self.entries_used, 1, ENTRIES / share)?)));
        if let Some((start, index)) = place {
            self.bytes[start..]
                .iter()
                .zip(&text)
                .for_each(|(cell, &byte)| cell.store(byte, Relaxed));
            self.entries[index].start.store(start, Relaxed);
            self.entries[index].length.store(text.len(), Release);
        } else {
            self.omitted.fetch_add(1, Relaxed);
        }
        self.version.fetch_add(1, Release);
        place.map(|(_, index)| index)
    }

    /// Counts a repeat of the message in this place.
    pub fn repeat(&self, index: usize) {
        self.entries[index].repeats.fetch_add(1, Relaxed);
        self.version.fetch_add(1, Release);
    }

    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// The messages that are whole, oldest first.
    pub fn read(&self) -> Vec<Message> {
        let read = |entry: &Entry| {
            let length = entry.length.load(Acquire);
            let cells = self.bytes.get(entry.start.load(Relaxed)..)?.get(..length)?;
            let text: Vec<_> = cells.iter().map(|cell| cell.load(Relaxed)).collect();
            let mut message: Message = serde_json::from_slice(&text).ok()?;
            message.count = message.count.saturating_add(entry.repeats.load(Relaxed));
            Some(message)
        };
        self.entries.iter().take(self.entries_used.load(Relaxed)).filter_map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::SharedMemory;

    #[test]
    fn a_flood_of_explanations_leaves_room_for_findings() {
        let memory = SharedMemory::private(1).unwrap();
        let journal = &memory.host_state().journal;
        let message = |kind| Message::new(kind, "leaks", "text".into(), (1, "program".into()));
        let kept =
            (0..ENTRIES).filter_map(|_| journal.add(&message(MessageKind::Explanation))).count();
        assert_eq!((kept, journal.omitted.load(Relaxed)), (ENTRIES / 2, ENTRIES as u64 / 2));
        journal.repeat(journal.add(&message(MessageKind::Finding)).unwrap());
        let last = journal.read().pop().unwrap();
        assert_eq!((last.kind, last.count), (MessageKind::Finding, 2));
    }
}
