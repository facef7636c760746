//! The frames of a pcap or pcapng file, gzipped or not, one at a time.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::CStr;
use std::io::{self, Cursor, ErrorKind, Read};
use std::net::IpAddr;
use std::time::Duration;

use bytes::Buf;
use flate2::read::MultiGzDecoder;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::PcapNgReader;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::pcapng::blocks::{
    ENHANCED_PACKET_BLOCK, NAME_RESOLUTION_BLOCK, PACKET_BLOCK, SIMPLE_PACKET_BLOCK,
};
use pcap_file::{Endianness, PcapError, TsResolution};

use crate::packet::Link;

const MOST_INTERFACES: usize = 4096;
/// The bytes of a comment that are kept.
const MOST_COMMENT: usize = 256;
/// The most names of addresses that are kept, and the longest.
const MOST_NAMES: usize = 4096;
const LONGEST_NAME: usize = 24;

/// The names that a capture gives to addresses, as a cluster's does.
pub(super) type Names = HashMap<IpAddr, String>;

const GZIP: &[u8] = b"\x1f\x8b";
const PCAPNG: &[u8] = b"\n\r\r\n";
const PCAP: [&[u8]; 4] =
    [b"\xa1\xb2\xc3\xd4", b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\x3c\x4d", b"\x4d\x3c\xb2\xa1"];
/// What else a capture may be packed with.
const PACKERS: [(&[u8], &str); 5] = [
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"\xfd7zX", "xz"),
    (b"BZh", "bzip2"),
    (b"PK\x03\x04", "zip"),
];

pub(super) struct Frame<'a> {
    /// Since 1970. A simple packet block has none.
    pub time: Option<Duration>,
    pub link: Link,
    pub interface: u32,
    pub bytes: &'a [u8],
    pub comment: &'a [u8],
}

/// Why the frames end before the file should.
#[derive(Debug, thiserror::Error)]
pub(super) enum Stop {
    #[error("the file is cut short")]
    Cut,
    #[error("the file is damaged ({0})")]
    Damaged(String),
    #[error("{0}")]
    Refused(String),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Cut,
            ErrorKind::InvalidInput | ErrorKind::InvalidData => Self::Damaged(error.to_string()),
            _ => Self::Refused(format!("it cannot be read: {error}")),
        }
    }
}

impl From<PcapError> for Stop {
    fn from(error: PcapError) -> Self {
        match error {
            PcapError::IoError(error) => error.into(),
            other => Self::Damaged(other.to_string()),
        }
    }
}

/// Notes whether the input has run out, which tells a cut file from a record that is too long.
struct Watched<'a, R>(R, &'a Cell<bool>);

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = self.0.read(buffer);
        self.1.set(!matches!(outcome, Ok(1..)));
        outcome
    }
}

/// The first four bytes, and the input with them put back.
fn peek(mut input: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Read::chain(Cursor::new(magic), input)))
}

pub(super) fn read_frames(
    input: impl Read,
    names: &mut Names,
    each: &mut dyn FnMut(Frame<'_>),
) -> Result<(), Stop> {
    let (magic, input) = peek(input)?;
    let input: Box<dyn Read> = if magic.starts_with(GZIP) {
        Box::new(MultiGzDecoder::new(input))
    } else {
        Box::new(input)
    };
    let (magic, input) = peek(input)?;
    let ended = Cell::new(false);
    let outcome = match &magic[..] {
        PCAPNG => read_pcapng(Watched(input, &ended), names, each),
        magic if PCAP.contains(&magic) => read_pcap(Watched(input, &ended), each),
        magic => {
            Err(Stop::Refused(match PACKERS.iter().find(|(mark, _)| magic.starts_with(mark)) {
                _ if magic.is_empty() => "it is empty".into(),
                Some((_, packer)) => format!("it is packed with {packer}: unpack it, or use gzip"),
                None => {
                    "it is neither pcap nor pcapng: `editcap -F pcapng` converts other captures"
                        .into()
                }
            }))
        }
    };
    match outcome {
        Err(Stop::Cut) if !ended.get() => {
            Err(Stop::Damaged("a record is over the limit of 8 MB".into()))
        }
        outcome => outcome,
    }
}

fn read_pcap(input: impl Read, each: &mut dyn FnMut(Frame<'_>)) -> Result<(), Stop> {
    let mut reader = PcapReader::new(input)?;
    let header = reader.header();
    let tick = if header.ts_resolution == TsResolution::MicroSecond { 1000 } else { 1 };
    while let Some(packet) = reader.next_raw_packet().transpose()? {
        let fraction = Duration::from_nanos(tick * u64::from(packet.ts_frac));
        let time = Some(Duration::from_secs(packet.ts_sec.into()) + fraction);
        each(Frame {
            time,
            link: header.datalink.into(),
            interface: 0,
            bytes: &packet.data,
            comment: &[],
        });
    }
    Ok(())
}

/// The time that a count of an interface's ticks stands for.
fn time_of(ticks: u64, interface: &InterfaceDescriptionBlock<'_>) -> Duration {
    let (mut per_second, mut offset) = (1_000_000, 0);
    for option in interface.options.iter().take(32) {
        match *option {
            InterfaceDescriptionOption::IfTsResol(power @ 0x80..) => {
                per_second = 1 << (power & 0x7f)
            }
            InterfaceDescriptionOption::IfTsResol(power) => {
                per_second = 10u128.saturating_pow(power.into())
            }
            InterfaceDescriptionOption::IfTsOffset(seconds) => offset = seconds.cast_signed(),
            _ => {}
        }
    }
    let nanos = u128::from(ticks) * 1_000_000_000 / per_second;
    let nanos = nanos.saturating_add_signed(i128::from(offset) * 1_000_000_000);
    Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
}

/// A block's body, in its section's byte order.
///
/// pcap-file's own reading of a packet takes every tick for a nanosecond, and refuses the whole
/// packet for one odd option.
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

    fn comment(mut self) -> Option<&'a [u8]> {
        loop {
            let (code, length) = (self.number(2)?, self.number(2)?);
            match (code, self.bytes(length)?) {
                (0, _) => return None,
                (1, text) => return Some(&text[..text.len().min(MOST_COMMENT)]),
                _ => {}
            }
        }
    }

    /// Reads the records of a name resolution block, up to the end or to one that is damaged.
    fn names(mut self, names: &mut Names) -> Option<()> {
        while names.len() < MOST_NAMES {
            let (kind, length) = (self.number(2)?, self.number(2)?);
            let (address, text) = match (kind, self.bytes(length)?) {
                (0, _) => break,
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

    fn frame(
        mut self,
        kind: u32,
        interfaces: &[InterfaceDescriptionBlock<'_>],
    ) -> Option<Frame<'a>> {
        if kind == SIMPLE_PACKET_BLOCK {
            let (length, first) = (self.number(4)?, interfaces.first()?);
            let snap = if first.snaplen == 0 { u32::MAX } else { first.snaplen };
            let bytes = self.bytes(length.min(snap.into()))?;
            return Some(Frame {
                time: None,
                link: first.linktype.into(),
                interface: 0,
                bytes,
                comment: &[],
            });
        }
        // The obsolete block gives half of this field to a count of drops.
        let size = if kind == PACKET_BLOCK { 2 } else { 4 };
        let (interface, _) = (self.number(size)? as u32, self.number(4 - size)?);
        let described = interfaces.get(interface as usize)?;
        let time = Some(time_of(self.number(4)? << 32 | self.number(4)?, described));
        let (captured, _on_the_wire) = (self.number(4)?, self.number(4)?);
        let (bytes, comment) = (self.bytes(captured)?, self.comment().unwrap_or_default());
        Some(Frame { time, link: described.linktype.into(), interface, bytes, comment })
    }
}

fn read_pcapng(
    input: impl Read,
    names: &mut Names,
    each: &mut dyn FnMut(Frame<'_>),
) -> Result<(), Stop> {
    let (mut reader, mut body) = (PcapNgReader::new(input)?, Vec::new());
    while let Some(block) = reader.next_raw_block().transpose()? {
        let kind = block.type_;
        block.body[..].clone_into(&mut body);
        if reader.interfaces().len() > MOST_INTERFACES {
            return Err(Stop::Refused(format!(
                "it is over the limit of {MOST_INTERFACES} interfaces"
            )));
        }
        if kind == NAME_RESOLUTION_BLOCK {
            Body(&body, reader.section().endianness).names(names);
        } else if [ENHANCED_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, PACKET_BLOCK].contains(&kind) {
            let frame = Body(&body, reader.section().endianness).frame(kind, reader.interfaces());
            each(frame.ok_or_else(|| {
                Stop::Damaged("a packet has no interface, or overruns its block".into())
            })?);
        }
    }
    Ok(())
}
