//! Checking an ICRC against the routing headers that were captured with it.
//!
//! The device has to work out an ID and assume the flags. A capture has them, so here all 32 bits
//! of the check hold.

use emu_core::wire::{BTH_LEN, ICRC_LEN};

use super::frame::{LRH_LEN, UDP_LEN};
use super::{Carrier, Datagram, Icrc};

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
        // Where a packet has no LRH, or crosses routers that replace it, ones stand in for it.
        let mut lrh = [0xff; LRH_LEN];
        let headers = match self.carrier {
            Carrier::RoceV2 => self.mask_ip_and_udp(headers, packet.len(), index),
            Carrier::RoceV1 => mask_grh(headers),
            Carrier::InfiniBand { .. } if headers.len() > LRH_LEN => {
                mask_grh(&mut headers[LRH_LEN..])
            }
            Carrier::InfiniBand { .. } => {
                lrh.copy_from_slice(headers);
                // The virtual lane.
                lrh[0] |= 0xf0;
                &[]
            }
        };
        // FECN, BECN and their reserved bits.
        bth[4] = 0xff;

        let mut crc = crc32fast::Hasher::new();
        [&lrh, headers, &bth, rest].into_iter().for_each(|part| crc.update(part));
        // In the order of the wire, as Wireshark shows it.
        match (u32::from_be_bytes(*found), crc.finalize().swap_bytes()) {
            (found, right) if found == right => Icrc::Right(found),
            (found, right) => Icrc::Wrong { found, right },
        }
    }

    fn mask_ip_and_udp<'a>(&self, headers: &'a mut [u8], length: usize, index: usize) -> &'a [u8] {
        let (udp, udp_length) = (headers.len() - UDP_LEN, UDP_LEN + length);
        let (id, ones) = (usize::from(u16::from_be_bytes([headers[4], headers[5]])), 0xffff);
        let words: &[_] = if self.destination.is_ipv4() {
            // The type of service and the time to live.
            (headers[1], headers[8]) = (0xff, 0xff);
            &[(2, udp + udp_length), (4, id + index), (10, ones)]
        } else {
            mask_grh(headers);
            &[(4, udp_length)]
        };
        for &(at, value) in words.iter().chain(&[(udp + 4, udp_length), (udp + 6, ones)]) {
            headers[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
        }
        headers
    }
}

/// Masks the traffic class, the flow label and the hop limit of a GRH or an IPv6 header.
fn mask_grh(header: &mut [u8]) -> &[u8] {
    header[0] |= 0x0f;
    header[1..4].fill(0xff);
    header[7] = 0xff;
    header
}
