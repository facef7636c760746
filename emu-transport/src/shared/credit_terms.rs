//! What a sender must know of a host's sockets to charge them, and the record of who does.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use emu_core::chance::mix;
use emu_core::types::Gid;

use super::flag::SharedFlag;

#[repr(C)]
pub(crate) struct CreditTerms {
    /// The receive buffer that each socket really has.
    pub buffer: AtomicU64,
    /// Whether the kernel delivers packets to their pipelines. If not, the host forwards them.
    pub steering: SharedFlag,
    /// The host has ended.
    pub has_ended: SharedFlag,
    /// A bit for the hash of each address whose packets are charged for. A wrong bit only gives credit away.
    senders: [AtomicU64; 1 << 14],
}

impl CreditTerms {
    fn bit(&self, address: Gid) -> (&AtomicU64, u64) {
        let hash = mix(address.0.as_chunks().0.iter().map(|half| u64::from_ne_bytes(*half)));
        (&self.senders[(hash >> 6) as usize % self.senders.len()], 1 << (hash % 64))
    }

    /// Says that the packets from an address are charged for from now on.
    pub fn add_sender(&self, address: Gid) {
        let (word, bit) = self.bit(address);
        word.fetch_or(bit, Release);
    }

    #[inline]
    pub fn is_sender(&self, address: Gid) -> bool {
        let (word, bit) = self.bit(address);
        word.load(Acquire) & bit != 0
    }
}
