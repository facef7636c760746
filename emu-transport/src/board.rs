//! The head of the ledger: what the host tells all its processes, and what they share by port.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};

use crossbeam_utils::CachePadded;
use emu_core::counter::Counter;

use crate::shared_flag::SharedFlag;
use crate::testimony::Testimonies;

/// The most ports that a host can have.
pub const MAX_PORTS: usize = 128;
/// Pages that a bulletin does not reach cost nothing.
const ROOM: usize = 1 << 20;

/// What the processes of a host share about one port.
#[repr(C)]
pub(crate) struct Shared {
    /// Until when it is sending what it has been given.
    pub busy_until: CachePadded<AtomicU64>,
    /// On a device's first port: counts QPs, which take the pipelines in turn.
    pub placements: AtomicU32,
    /// What each counter stood at when it was last cleared.
    pub cleared: [AtomicU64; Counter::ALL.len()],
}

#[repr(C)]
struct Sheet {
    length: AtomicUsize,
    bytes: [AtomicU8; ROOM],
}

/// The host writes one sheet while processes read the other, so a stopped host blocks no reader.
#[repr(C)]
pub(crate) struct Board {
    version: CachePadded<AtomicU64>,
    /// Some fault rule acts on calls or on posts.
    pub sabotaged: CachePadded<SharedFlag>,
    /// When a fault rule last harmed a packet.
    pub harmed: AtomicU64,
    /// How many mistakes the checks have reported.
    pub findings: AtomicU64,
    pub testimonies: Testimonies,
    pub ports: [Shared; MAX_PORTS],
    sheets: [Sheet; 2],
}

impl Board {
    /// How many bulletins have been posted.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// Only the host may call this. Returns false if the bulletin is too long.
    pub fn post(&self, bulletin: &[u8]) -> bool {
        if bulletin.len() > ROOM {
            return false;
        }
        let version = self.version() + 1;
        let sheet = &self.sheets[version as usize % 2];
        // A reader that sees any of these bytes then sees that its version has passed.
        fence(Release);
        sheet.bytes.iter().zip(bulletin).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        sheet.length.store(bulletin.len(), Relaxed);
        self.version.store(version, Release);
        true
    }

    /// The latest bulletin, and its version.
    pub fn read(&self) -> (u64, Vec<u8>) {
        loop {
            let version = self.version();
            let sheet = &self.sheets[version as usize % 2];
            let cells = sheet.bytes.iter().take(sheet.length.load(Relaxed));
            let bulletin = cells.map(|cell| cell.load(Relaxed)).collect();
            fence(Acquire);
            if self.version() == version {
                return (version, bulletin);
            }
        }
    }
}
