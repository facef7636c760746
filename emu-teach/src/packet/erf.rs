//! Endace's Extensible Record Format, as it is inside a pcap file.

use super::frame::{Foreign, Link, after};
use super::tunnel::Inner;

const HEADER_LEN: usize = 16;
const EXTENSION_LEN: usize = 8;
/// In the type, and in each extension header: an extension header follows.
const MORE: u8 = 0x80;

pub(super) fn open(record: &[u8]) -> Result<Inner<'_>, Foreign> {
    let byte = |at: usize| record.get(at).copied().ok_or(Foreign::Cut);
    let kind = byte(8)?;
    let (mut start, mut last) = (HEADER_LEN, kind);
    while last & MORE != 0 {
        (last, start) = (byte(start)?, start + EXTENSION_LEN);
    }
    let (link, padding) = match kind & !MORE {
        2 | 11 | 16 | 20 => (Link::Ethernet, 2),
        21 => (Link::InfiniBand, 0),
        22 | 23 => (Link::Ip, 0),
        // InfiniBand's flow control, and records about the capture itself.
        25 | 27 | 48 => return Err(Foreign::Traffic),
        other => return Err(Foreign::Erf(other)),
    };
    Ok(Inner { tunnel: None, link, frame: after(record, start + padding)?, place: 0 })
}
