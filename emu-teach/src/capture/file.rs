//! The frames of a pcap or pcapng file, gzipped or not, one at a time.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::{self, Cursor, ErrorKind, Read};
use std::net::IpAddr;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use pcap_file::pcap::PcapReader;
use pcap_file::{PcapError, TsResolution};

use super::pcapng;
use crate::packet::Link;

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

impl Stop {
    pub fn overlong() -> Self {
        Self::Damaged("a record is over the limit of 8 MB".into())
    }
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
        PCAPNG => return pcapng::read(input, names, each),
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
        Err(Stop::Cut) if !ended.get() => Err(Stop::overlong()),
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
