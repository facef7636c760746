//! The frames of a pcapng file.
//!
//! pcap-file's reader refuses a whole file for one odd option, such as a name that is not UTF-8 or a
//! list with no end marker, and takes every tick for a nanosecond. Wireshark does neither.

use std::ffi::CStr;
use std::io::{BufRead, BufReader, Read};
use std::net::IpAddr;
use std::time::Duration;

use bytes::Buf;
use pcap_file::pcapng::blocks::{
    ENHANCED_PACKET_BLOCK, INTERFACE_DESCRIPTION_BLOCK, NAME_RESOLUTION_BLOCK, PACKET_BLOCK,
    SECTION_HEADER_BLOCK, SIMPLE_PACKET_BLOCK,
};
use pcap_file::{DataLink, Endianness};

use super::file::{Frame, Names, Stop};
use crate::packet::Link;

/// The same as pcap-file's for a record of a pcap file.
const LONGEST_BLOCK: usize = 8_000_000;
const MOST_INTERFACES: usize = 4096;
/// The bytes of a comment that are kept.
const MOST_COMMENT: usize = 256;
/// The most names of addresses that are kept, and the longest.
const MOST_NAMES: usize = 4096;
const LONGEST_NAME: usize = 24;

/// The codes of options.
const COMMENT: u64 = 1;
const TIME_RESOLUTION: u64 = 9;
const TIME_OFFSET: u64 = 14;

struct Interface {
    link: Link,
    snap_length: u64,
    ticks_per_second: u128,
    /// In seconds.
    offset: i64,
}

impl Interface {
    /// The time that a count of its ticks stands for.
    fn time(&self, ticks: u64) -> Duration {
        let nanos = u128::from(ticks) * 1_000_000_000 / self.ticks_per_second;
        let nanos = nanos.saturating_add_signed(i128::from(self.offset) * 1_000_000_000);
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

/// A block's body, in its section's byte order.
struct Body<'a>(&'a [u8], Endianness);

impl<'a> Body<'a> {
    fn number(&mut self, size: usize) -> Option<u64> {
        match self.1 {
            Endianness::Big => self.0.try_get_uint(size).ok(),
            Endianness::Little => self.0.try_get_uint_le(size).ok(),
        }
    }

    /// Takes `length` bytes and their padding.
    fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        let bytes = self.0.get(..length as usize)?;
        self.0 = self.0.get(bytes.len().next_multiple_of(4)..).unwrap_or_default();
        Some(bytes)
    }

    /// The codes and values of its options, up to their end marker or to one that is damaged.
    fn options(mut self) -> impl Iterator<Item = (u64, &'a [u8])> {
        std::iter::from_fn(move || {
            let (code, length) = (self.number(2).filter(|&code| code != 0)?, self.number(2)?);
            Some((code, self.bytes(length)?))
        })
    }

    fn comment(self) -> Option<&'a [u8]> {
        let (_, text) = self.options().find(|&(code, _)| code == COMMENT)?;
        Some(&text[..text.len().min(MOST_COMMENT)])
    }

    fn interface(mut self) -> Option<Interface> {
        let (link, _reserved, snap_length) = (self.number(2)?, self.number(2)?, self.number(4)?);
        let (link, order) = (DataLink::from(link as u32).into(), self.1);
        let snap_length = if snap_length == 0 { u64::MAX } else { snap_length };
        let (mut ticks_per_second, mut offset) = (1_000_000, 0);
        for option in self.options() {
            match option {
                (TIME_RESOLUTION, &[power @ 0x80..=0xff]) => ticks_per_second = 1 << (power & 0x7f),
                (TIME_RESOLUTION, &[power]) => {
                    ticks_per_second = 10u128.saturating_pow(power.into())
                }
                (TIME_OFFSET, seconds) => {
                    offset = Body(seconds, order).number(8).unwrap_or(0).cast_signed()
                }
                _ => {}
            }
        }
        Some(Interface { link, snap_length, ticks_per_second, offset })
    }

    /// Reads the records of a name resolution block, up to the end or to one that is damaged.
    fn names(self, names: &mut Names) -> Option<()> {
        for record in self.options() {
            let (address, text) = match record {
                _ if names.len() >= MOST_NAMES => break,
                (1, record) => {
                    record.split_first_chunk::<4>().map(|(ip, text)| (IpAddr::from(*ip), text))?
                }
                (2, record) => {
                    record.split_first_chunk::<16>().map(|(ip, text)| (IpAddr::from(*ip), text))?
                }
                _ => continue,
            };
            let name = CStr::from_bytes_until_nul(text).ok()?.to_string_lossy();
            if (1..=LONGEST_NAME).contains(&name.len()) {
                names.insert(address, name.into());
            }
        }
        Some(())
    }

    fn frame(mut self, kind: u32, interfaces: &[Interface]) -> Option<Frame<'a>> {
        if kind == SIMPLE_PACKET_BLOCK {
            let (length, first) = (self.number(4)?, interfaces.first()?);
            let bytes = self.bytes(length.min(first.snap_length))?;
            return Some(Frame { time: None, link: first.link, interface: 0, bytes, comment: &[] });
        }
        // The obsolete block gives half of this field to a count of drops.
        let size = if kind == PACKET_BLOCK { 2 } else { 4 };
        let (interface, _) = (self.number(size)? as u32, self.number(4 - size)?);
        let described = interfaces.get(interface as usize)?;
        let time = Some(described.time(self.number(4)? << 32 | self.number(4)?));
        let (captured, _on_the_wire) = (self.number(4)?, self.number(4)?);
        let (bytes, comment) = (self.bytes(captured)?, self.comment().unwrap_or_default());
        Some(Frame { time, link: described.link, interface, bytes, comment })
    }
}

/// Reads one block into `block`, and gives its type and its body. A section's header sets `order`.
fn next_block<'a>(
    input: &mut impl Read,
    order: &mut Endianness,
    block: &'a mut Vec<u8>,
) -> Result<(u32, Body<'a>), Stop> {
    let damaged = |what: &str| Stop::Damaged(what.into());
    // The shortest block has its type, and its length twice.
    block.resize(12, 0);
    input.read_exact(block)?;
    if block.starts_with(&SECTION_HEADER_BLOCK.to_be_bytes()) {
        *order = match block[8..] {
            [0x1a, 0x2b, 0x3c, 0x4d] => Endianness::Big,
            [0x4d, 0x3c, 0x2b, 0x1a] => Endianness::Little,
            _ => return Err(damaged("a section has no byte order")),
        };
    }
    let order = *order;
    let number = |bytes: &[u8]| Body(bytes, order).number(4).unwrap_or(0) as usize;
    let (kind, length) = (number(block), number(&block[4..]));
    if length > LONGEST_BLOCK {
        return Err(Stop::overlong());
    } else if length < 12 {
        return Err(damaged("a block is too short to hold its own length"));
    }
    // Some writers leave the padding out of the length.
    block.resize(length.next_multiple_of(4), 0);
    input.read_exact(&mut block[12..])?;
    let (body, trailer) = block[8..].split_at(block.len() - 12);
    if number(trailer).next_multiple_of(4) != block.len() {
        return Err(damaged("a block's two lengths differ"));
    }
    Ok((kind as u32, Body(body, order)))
}

pub(super) fn read(
    input: impl Read,
    names: &mut Names,
    each: &mut dyn FnMut(Frame<'_>),
) -> Result<(), Stop> {
    let mut input = BufReader::with_capacity(1 << 20, input);
    let (mut order, mut block, mut interfaces) = (Endianness::Big, Vec::new(), Vec::new());
    while !input.fill_buf()?.is_empty() {
        match next_block(&mut input, &mut order, &mut block)? {
            (SECTION_HEADER_BLOCK, _) => interfaces.clear(),
            (INTERFACE_DESCRIPTION_BLOCK, _) if interfaces.len() == MOST_INTERFACES => {
                return Err(Stop::Refused(format!(
                    "it is over the limit of {MOST_INTERFACES} interfaces"
                )));
            }
            (INTERFACE_DESCRIPTION_BLOCK, body) => {
                let cut = || Stop::Damaged("an interface has no link type".into());
                interfaces.push(body.interface().ok_or_else(cut)?);
            }
            (NAME_RESOLUTION_BLOCK, body) => drop(body.names(names)),
            (kind @ (ENHANCED_PACKET_BLOCK | SIMPLE_PACKET_BLOCK | PACKET_BLOCK), body) => {
                let odd =
                    || Stop::Damaged("a packet has no interface, or overruns its block".into());
                each(body.frame(kind, &interfaces).ok_or_else(odd)?);
            }
            _ => {}
        }
    }
    Ok(())
}
