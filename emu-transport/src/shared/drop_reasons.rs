//! Where a host's receivers say why they did not execute a request, for its senders to read.
//!
//! It is a hashed table in shared memory, with any number of writers and no lock. An entry that is
//! torn or overwritten fails its checksum or its key, and reads as nothing.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use emu_core::chance::mix;
use emu_core::diagnosis::DropReason;
use emu_core::types::Qpn;

const ENTRIES: usize = 2048;
const ROOM: usize = 1024;

/// Whom an entry is about. A refusal is kept apart, since drops follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Subject {
    /// Among all the host's ports.
    pub port: usize,
    pub qpn: Qpn,
    pub refused: bool,
}

/// Each entry has a checksum, and then JSON up to a zero.
#[repr(C)]
pub(crate) struct DropReasons([[AtomicU8; ROOM]; ENTRIES]);

impl DropReasons {
    fn entry(&self, subject: Subject) -> &[AtomicU8; ROOM] {
        &self.0[mix([subject.port as u64, subject.qpn.get().into(), subject.refused.into()])
            as usize
            % ENTRIES]
    }

    pub fn record(&self, subject: Subject, drop_reason: &DropReason) {
        let text = serde_json::to_vec(&(subject, drop_reason)).unwrap_or_default();
        let bytes = crc32fast::hash(&text).to_ne_bytes().into_iter().chain(text).chain([0]);
        self.entry(subject).iter().zip(bytes).for_each(|(cell, byte)| cell.store(byte, Release));
    }

    pub fn read(&self, subject: Subject) -> Option<DropReason> {
        // A writer takes a microsecond, so one that was met is gone by the next try.
        (0..3).find_map(|_| {
            let bytes = self.entry(subject).each_ref().map(|cell| cell.load(Acquire));
            let (checksum, rest) = bytes.split_first_chunk()?;
            let text = rest.split(|&byte| byte == 0).next()?;
            let text =
                Some(text).filter(|text| crc32fast::hash(text).to_ne_bytes() == *checksum)?;
            let (about, drop_reason): (Subject, _) = serde_json::from_slice(text).ok()?;
            (about == subject).then_some(drop_reason)
        })
    }
}
