//! Checking an ICRC against the IP header that was captured with it.
//!
//! The device has to work out an ID and assume the flags. A capture has them, so here all 32 bits
//! of the check hold.

use emu_core::wire::{BTH_LEN, ICRC_LEN};

use super::frame::UDP_LEN;
use super::{Datagram, Icrc};

/// The longest IPv4 header, and UDP's.
const MOST_HEADERS: usize = 60 + UDP_LEN;

impl Datagram<'_> {
    /// Checks a whole packet as the kernel sends it when it is segment `index` of this datagram.
    pub(super) fn check(&self, packet: &[u8], index: usize) -> Icrc {
        let Some((covered, found)) = packet.split_last_chunk::<ICRC_LEN>() else {
            return Icrc::Unchecked;
        };
        let Some((&bth, rest)) = covered.split_first_chunk::<BTH_LEN>() else {
            return Icrc::Unchecked;
        };
        let (mut bth, mut room) = (bth, [0; MOST_HEADERS]);
        let headers = &mut room[..self.headers.len()];
        headers.copy_from_slice(self.headers);
        let (udp, udp_length) = (headers.len() - UDP_LEN, UDP_LEN + packet.len());
        let (id, ones) = (usize::from(u16::from_be_bytes([headers[4], headers[5]])), 0xffff);
        if self.destination.is_ipv4() {
            // The type of service and the time to live.
            (headers[1], headers[8]) = (0xff, 0xff);
        } else {
            // The traffic class, the flow label and the hop limit.
            (headers[0], headers[1], headers[7]) = (headers[0] | 0x0f, 0xff, 0xff);
        }
        let words: &[_] = match self.destination.is_ipv4() {
            true => &[(2, udp + udp_length), (4, id + index), (10, ones)],
            false => &[(2, ones), (4, udp_length)],
        };
        for &(at, value) in words.iter().chain(&[(udp + 4, udp_length), (udp + 6, ones)]) {
            headers[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
        }
        // FECN, BECN and their reserved bits.
        bth[4] = 0xff;

        let mut crc = crc32fast::Hasher::new();
        [&[0xff; 8], &*headers, &bth, rest].into_iter().for_each(|part| crc.update(part));
        // In the order of the wire, as Wireshark shows it.
        match (u32::from_be_bytes(*found), crc.finalize().swap_bytes()) {
            (found, right) if found == right => Icrc::Right(found),
            (found, right) => Icrc::Wrong { found, right },
        }
    }
}
