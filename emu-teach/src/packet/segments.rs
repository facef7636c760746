//! Cutting a datagram into its packets.
//!
//! A capture on loopback, or ahead of a NIC's offload, has a segmented send as one datagram and
//! does not say how long its segments are. They are all as long as the first but for the last.

use emu_core::types::{Mtu, Psn};
use emu_core::wire::{BTH_LEN, ICRC_LEN, Opcode, Packet};

use super::{Carrier, Datagram, Hidden, Icrc, Seen};

const SHORTEST: usize = BTH_LEN + ICRC_LEN;
/// The largest payload, behind XRC's headers for a WRITE with immediate.
const LONGEST: usize = SHORTEST + 24 + Mtu::Mtu4096.bytes() as usize;

pub(super) fn psn(bth: &[u8; BTH_LEN]) -> Psn {
    Psn::new(u32::from_be_bytes([0, bth[9], bth[10], bth[11]]))
}

impl Datagram<'_> {
    /// Whether the first packet ends at `size`: another starts there, and either follows on from
    /// it or comes after its ICRC.
    fn divides_at(&self, size: usize) -> bool {
        let bth = |at: usize| self.bytes.get(at..)?.first_chunk::<BTH_LEN>();
        let (Some(first), Some(next)) = (bth(0), bth(size)) else { return false };
        let follows = || {
            (&next[2..4], Packet::dest_qp(next)) == (&first[2..4], Packet::dest_qp(first))
                && psn(next) == psn(first).plus(1)
        };
        let is_bth =
            next[1] & 0x0f == 0 && next[2..4] != [0, 0] && Opcode::from_byte(next[0]).is_some();
        is_bth && (follows() || matches!(self.check(&self.bytes[..size], 0), Icrc::Right(_)))
    }

    fn segment(&self, index: usize, size: usize) -> Option<Seen> {
        let start = index * size;
        let (rest, length) = (self.bytes.get(start..)?, size.min(self.length - start));
        let bytes = &rest[..length.min(rest.len())];
        let icrc = if bytes.len() == length { self.check(bytes, index) } else { Icrc::Unchecked };
        (index == 0 || bytes.len() >= BTH_LEN.min(length).max(1))
            .then(|| Seen::read(self, bytes, length, icrc))
    }

    pub fn packets(&self) -> Vec<Seen> {
        let mut packets = Vec::new();
        self.read_packets(&mut packets);
        packets
    }

    /// Adds its packets to `packets`.
    pub fn read_packets(&self, packets: &mut Vec<Seen>) {
        if self.carrier != Carrier::RoceV2 {
            return packets.extend(self.segment(0, self.length));
        }
        let whole = (self.length <= LONGEST).then(|| self.segment(0, self.length)).flatten();
        if let Some(seen) = whole.as_ref().filter(|seen| matches!(seen.icrc, Icrc::Right(_))) {
            return packets.push(seen.clone());
        }
        let mut sizes = (SHORTEST..=LONGEST.min(self.bytes.len())).step_by(4);
        let Some(size) = sizes.find(|&size| self.divides_at(size)) else {
            let mut whole = whole.or_else(|| self.segment(0, self.length));
            whole.iter_mut().filter(|seen| hides_packets(seen)).for_each(|seen| {
                seen.hidden = Hidden::Packets;
            });
            return packets.extend(whole);
        };
        let before = packets.len();
        packets.extend((0..).map_while(|index| self.segment(index, size)));
        if packets.len() - before < self.length.div_ceil(size)
            && let Some(last) = packets.last_mut()
        {
            last.hidden = Hidden::Packets;
        }
    }
}

/// Whether a cut datagram is longer than its first packet can be.
fn hides_packets(seen: &Seen) -> bool {
    let Ok(header) = &seen.header else { return false };
    let fits = match header.operation().position().ends() {
        true => seen.payload <= Mtu::Mtu4096.bytes(),
        false => Mtu::ALL.iter().any(|mtu| mtu.bytes() == seen.payload),
    };
    seen.hidden != Hidden::Nothing && !fits
}
