//! An ACK that a process holds back, written where its host can send it if it dies or stops.
//!
//! A send costs more than all else in a round trip, and most receivers reply at once, so the ACK
//! waits to leave with the reply. But a program may exit as soon as it has its completion.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use emu_core::types::Gid;

use super::flag::SharedFlag;

/// A BTH, an AETH and an ICRC.
pub(crate) const ACK_LEN: usize = 20;

#[repr(C)]
pub(crate) struct DeferredAck {
    valid: SharedFlag,
    gid: [AtomicU32; 4],
    packet: [AtomicU32; ACK_LEN / 4],
}

fn store(words: &[AtomicU32], bytes: &[u8]) {
    for (word, chunk) in words.iter().zip(bytes.as_chunks().0) {
        word.store(u32::from_ne_bytes(*chunk), Relaxed);
    }
}

fn load<const N: usize>(words: &[AtomicU32]) -> [u8; N] {
    std::array::from_fn(|index| words[index / 4].load(Relaxed).to_ne_bytes()[index % 4])
}

impl DeferredAck {
    pub fn write(&self, to: Gid, packet: &[u8; ACK_LEN]) {
        store(&self.gid, &to.0);
        store(&self.packet, packet);
        self.valid.store(true, Release);
    }

    pub fn cancel(&self) {
        self.valid.store(false, Release);
    }

    pub fn exists(&self) -> bool {
        self.valid.load(Acquire)
    }

    /// Takes the ACK and its destination, if there is one.
    pub fn take(&self) -> Option<(Gid, [u8; ACK_LEN])> {
        self.valid.swap(false, Acquire).then(|| (Gid(load(&self.gid)), load(&self.packet)))
    }
}
