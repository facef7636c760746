//! The invariant CRC: CRC-32 over the IP, UDP and transport headers and the payload, with the
//! fields that routers may change replaced by ones.
//!
//! It covers the IPv4 Identification field, which a UDP socket can neither set nor read. A sender
//! knows which ID the kernel will use. A receiver works the ID out from the CRC itself.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use super::{BTH_LEN, ICRC_LEN, UDP_PORT};
use crate::types::Gid;

/// The part of the IP and UDP headers that differs between flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The sender's address and UDP port.
    pub source: SocketAddr,
    /// The receiver's address. Its port is always [`UDP_PORT`].
    pub destination: IpAddr,
}

const UDP_LEN: usize = 8;
const DONT_FRAGMENT: u16 = 0x4000;
const PROTOCOL_UDP: u8 = 17;

/// Eight bytes that stand for InfiniBand's local route header, then IPv6 and UDP.
const MASKED_LEN: usize = 8 + 40 + UDP_LEN;
/// The headers of both versions end together, so those of IPv4 start later.
const IPV4_START: usize = 20;
const UDP_START: usize = 48;

/// The byte of the BTH that switches may change.
const CONGESTION_BYTE: usize = 4;
/// The longest packet that is copied behind its headers to be checked.
const SHORT: usize = 72;

/// The CRC of a packet's IP and UDP headers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prefix(u32);

impl Prefix {
    /// As [`Sealer::seal`], for a packet of the length that this was made for.
    #[inline]
    pub fn seal(self, packet: &mut [u8]) {
        let (covered, icrc) = packet.split_at_mut(packet.len() - ICRC_LEN);
        let marks = std::mem::replace(&mut covered[CONGESTION_BYTE], 0xff);
        let mut crc = crc32fast::Hasher::new_with_initial(self.0);
        crc.update(covered);
        covered[CONGESTION_BYTE] = marks;
        icrc.copy_from_slice(&crc.finalize().to_le_bytes());
    }
}

/// Computes the ICRCs of one flow. It keeps the headers that all its packets share.
#[derive(Clone, Copy, Debug)]
pub struct Sealer {
    masked: [u8; MASKED_LEN],
    ipv4: bool,
}

impl Sealer {
    /// Lays out the headers, with zeros for the lengths and the ID.
    pub fn new(flow: &Flow) -> Self {
        let mut masked = [0xff; MASKED_LEN];
        let ipv4 = match (flow.source.ip(), flow.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let mut out = &mut masked[IPV4_START + 8..];
                out.put_slice(&[0x45, 0xff, 0, 0, 0, 0]);
                out.put_u16(DONT_FRAGMENT);
                out.put_slice(&[0xff, PROTOCOL_UDP, 0xff, 0xff]);
                out.put_slice(&source.octets());
                out.put_slice(&destination.octets());
                true
            }
            (source, destination) => {
                let mut out = &mut masked[8..];
                out.put_slice(&[0x6f, 0xff, 0xff, 0xff, 0, 0, PROTOCOL_UDP, 0xff]);
                out.put_slice(&Gid::from(source).0);
                out.put_slice(&Gid::from(destination).0);
                false
            }
        };
        let mut out = &mut masked[UDP_START..];
        out.put_u16(flow.source.port());
        out.put_u16(UDP_PORT);
        Self { masked, ipv4 }
    }

    /// The CRC of all that precedes the BTH, for a UDP payload of `length`. IPv6 ignores `id`.
    pub fn prefix(&self, id: u16, length: usize) -> Prefix {
        let mut masked = self.masked;
        let start = self.fill_in(&mut masked, id, length);
        Prefix(crc32fast::hash(&masked[start..]))
    }

    /// Completes a copy of the headers, and returns where they start in it.
    #[inline]
    fn fill_in(&self, masked: &mut [u8], id: u16, length: usize) -> usize {
        let udp_length = (UDP_LEN + length) as u16;
        let mut put =
            |at: usize, value: u16| masked[at..at + 2].copy_from_slice(&value.to_be_bytes());
        put(UDP_START + 4, udp_length);
        if self.ipv4 {
            put(IPV4_START + 10, udp_length.wrapping_add(20));
            put(IPV4_START + 12, id);
        } else {
            put(12, udp_length);
        }
        if self.ipv4 { IPV4_START } else { 0 }
    }

    /// Writes the ICRC into the end of `packet`, a UDP payload that will travel with IPv4 ID `id`.
    ///
    /// # Panics
    /// If `packet` has no room for a BTH and an ICRC.
    pub fn seal(&self, id: u16, packet: &mut [u8]) {
        self.prefix(id, packet.len()).seal(packet);
    }

    /// Checks the ICRC of a UDP payload, and returns the IPv4 ID for which it holds (0 on IPv6).
    ///
    /// `expected_id` is tried first. Solving for another ID uses up 16 of the CRC's 32 bits, so a
    /// caller that knows which IDs are possible should refuse the rest.
    pub fn verify(&self, expected_id: u16, packet: &[u8]) -> Option<u16> {
        let (covered, carried) = packet.split_last_chunk::<ICRC_LEN>()?;

        // Each run of the CRC has a fixed cost, so the headers share one with the BTH, or with all of a short packet.
        let (head, rest) = covered.split_at_checked(if covered.len() <= SHORT {
            covered.len().max(BTH_LEN)
        } else {
            BTH_LEN
        })?;
        let mut joined = [0; MASKED_LEN + SHORT];
        joined[..MASKED_LEN].copy_from_slice(&self.masked);
        joined[MASKED_LEN..][..head.len()].copy_from_slice(head);
        joined[MASKED_LEN + CONGESTION_BYTE] = 0xff;
        let (start, mut crc) =
            (self.fill_in(&mut joined, expected_id, packet.len()), crc32fast::Hasher::new());
        crc.update(&joined[start..MASKED_LEN + head.len()]);
        if !rest.is_empty() {
            crc.update(rest);
        }
        let difference = crc.finalize() ^ u32::from_le_bytes(*carried);
        if !self.ipv4 {
            return (difference == 0).then_some(0);
        }
        if difference == 0 {
            return Some(expected_id);
        }
        // A CRC is linear: changing the word that holds the ID and flags changes the result by
        // that change times x^(8n), where n counts the bytes from that word on. Divide to get it.
        let [id_high, id_low, flags @ ..] = rewind(difference, 16 + UDP_LEN + covered.len());
        (flags == [0, 0]).then_some(expected_id ^ u16::from_be_bytes([id_high, id_low]))
    }
}

/// CRC-32's polynomial. As in the CRC itself, bit 31 stands for x^0.
const POLYNOMIAL: u32 = 0xedb8_8320;

const fn multiply(mut a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    while a != 0 {
        product ^= b * (a >> 31);
        a <<= 1;
        b = (b >> 1) ^ (POLYNOMIAL * (b & 1));
    }
    product
}

/// Entry k is x^(-8 * 2^k).
const INVERSE_POWERS: [u32; 17] = {
    // The polynomial P has a constant term, so x times (P + 1) / x is 1.
    let mut power = POLYNOMIAL << 1 | 1;
    let mut table = [0; 17];
    let mut squarings = 0;
    while squarings < 3 + table.len() {
        if squarings >= 3 {
            table[squarings - 3] = power;
        }
        power = multiply(power, power);
        squarings += 1;
    }
    table
};

/// The four bytes that, `distance` bytes before the end of a message, change its CRC by `difference`.
fn rewind(difference: u32, distance: usize) -> [u8; 4] {
    let powers = INVERSE_POWERS.iter().enumerate().filter(|(bit, _)| distance >> bit & 1 != 0);
    powers.fold(difference, |value, (_, &power)| multiply(value, power)).to_le_bytes()
}
