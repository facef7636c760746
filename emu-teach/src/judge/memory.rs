//! What the peer's memory must hold, by what we have written to it.

use std::collections::HashMap;

use emu_core::types::{Mtu, Psn};
use emu_core::wire::{Headers, Kind};

use super::{Breach, Offence, Sighting};

const PAGE: u64 = 256;

/// A byte, and the PSN of the request that stored it last. An atomic's result is not known.
#[derive(Clone, Copy)]
struct Stored {
    psn: Psn,
    value: Option<u8>,
}

pub(super) struct PeerMemory {
    mtu: Mtu,
    pages: HashMap<u64, [Option<Stored>; PAGE as usize]>,
    /// The PSN of our latest request that was not a resend.
    latest: Option<Psn>,
    /// Where the WRITE that is under way goes on.
    cursor: u64,
    /// The first PSN and address of each READ.
    reads: Vec<(Psn, u64)>,
    has_written: bool,
    has_compared: bool,
}

impl PeerMemory {
    pub fn new(mtu: Mtu) -> Self {
        let (pages, latest, cursor, reads, has_written, has_compared) = Default::default();
        Self { mtu, pages, latest, cursor, reads, has_written, has_compared }
    }

    pub fn is_unread(&self) -> bool {
        self.has_written && !self.has_compared
    }

    fn store(&mut self, psn: Psn, start: u64, values: impl Iterator<Item = Option<u8>>) {
        for (value, offset) in values.zip(0..) {
            let address = start.wrapping_add(offset);
            let page = self.pages.entry(address / PAGE).or_insert([None; PAGE as usize]);
            page[(address % PAGE) as usize] = Some(Stored { psn, value });
        }
    }

    /// Takes note of a request of ours. One that is lost comes again before any READ behind it is answered.
    pub fn asked(&mut self, packet: &Sighting<'_>) {
        let (psn, header) = (packet.psn(), packet.header);
        if self.latest.is_some_and(|latest| psn.since(latest) <= 0) {
            return;
        }
        self.latest = Some(packet.next_psn(self.mtu).previous());
        match packet.kind() {
            Kind::Write | Kind::Placement => {
                let start =
                    if header.has(Headers::RETH) { header.reth.address } else { self.cursor };
                self.store(psn, start, packet.payload.iter().copied().map(Some));
                self.cursor = start.wrapping_add(packet.payload.len() as u64);
                self.has_written |= !packet.payload.is_empty();
            }
            Kind::Atomic => self.store(psn, header.atomic.address, [None; 8].into_iter()),
            Kind::Read => self.reads.push((psn, header.reth.address)),
            _ => {}
        }
    }

    /// A READ may or may not see a WRITE that comes after it, so such bytes are passed over.
    pub fn response(&mut self, packet: &Sighting<'_>) -> Option<Breach> {
        let psn = packet.psn();
        let earlier = &self.reads[..self.reads.partition_point(|(first, _)| first.since(psn) <= 0)];
        let &(first, base) = earlier.last()?;
        let start = base.wrapping_add(psn.since(first) as u64 * u64::from(self.mtu.bytes()));
        for (&found, offset) in packet.payload.iter().zip(0..) {
            let address = start.wrapping_add(offset);
            let stored =
                self.pages.get(&(address / PAGE)).and_then(|page| page[(address % PAGE) as usize]);
            let Some(Stored { psn: write, value: Some(written) }) = stored else { continue };
            self.has_compared |= write.since(first) < 0;
            if write.since(first) < 0 && found != written {
                return Offence::WrongData.because(format!(
                    "byte {offset} of its response to PSN {} is {found:#04x}, but PSN {} wrote {written:#04x} there",
                    psn.get(),
                    write.get()
                ));
            }
        }
        None
    }
}
