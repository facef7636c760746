//! Captures. Each pipeline records what it sends, and what reaches it from other hosts.

mod frame;
mod spool;

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::Duration;

use emu_core::types::{Gid, Qpn};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::{DataLink, PcapError};

pub(crate) use frame::frame;
pub(crate) use spool::{Spool, SpoolWriter};

/// One captured packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    /// Since the host started.
    pub time: Duration,
    /// The faults that touched it, or nothing.
    pub comment: String,
    /// From its Ethernet header on.
    pub frame: Vec<u8>,
}

pub(crate) trait Recorder: Send + Sync {
    fn record(&self, record: Record);

    /// Whether it also keeps what QPs do.
    fn is_tracing(&self) -> bool {
        false
    }
    fn trace(&self, _device: Gid, _qpn: Qpn, _act: crate::trace::Act) {}
}

/// Writes records as pcapng. `epoch` is the time of day at which the host started.
pub(crate) fn write_pcapng(
    out: impl Write,
    epoch: Duration,
    records: impl Iterator<Item = io::Result<Record>>,
) -> io::Result<()> {
    let plain = |error| match error {
        PcapError::IoError(error) => error,
        other => io::Error::other(other),
    };
    let mut writer = PcapNgWriter::new(io::BufWriter::new(out)).map_err(plain)?;
    let options = vec![InterfaceDescriptionOption::IfTsResol(9)];
    writer
        .write_pcapng_block(InterfaceDescriptionBlock {
            linktype: DataLink::ETHERNET,
            snaplen: 0,
            options,
        })
        .map_err(plain)?;
    for record in records {
        let Record { time, comment, frame } = record?;
        let comment = (!comment.is_empty()).then(|| EnhancedPacketOption::Comment(comment.into()));
        let block = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: epoch + time,
            original_len: frame.len() as u32,
            data: Cow::Owned(frame),
            options: comment.into_iter().collect(),
        };
        writer.write_pcapng_block(block).map_err(plain)?;
    }
    writer.into_inner().flush()
}
