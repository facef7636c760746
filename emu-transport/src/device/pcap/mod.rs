//! The records of a capture, and its file format. Each pipeline records what it sends, and what reaches it from other hosts.

mod frame;

use std::borrow::Cow;
use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use emu_core::types::{Gid, Qpn};
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::pcapng::blocks::name_resolution::{
    Ipv4Record, NameResolutionBlock, Record as NameRecord,
};

pub(crate) use frame::{frame, headers};

use super::link::Arrival;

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
    /// `time` counts from the host's start, and `comment` names the faults that touched the packet.
    fn record(&self, packet: &Arrival<'_>, time: Duration, comment: &str);
    /// Whether the packets from this address are recorded as they are sent.
    fn covers_sender(&self, source: Gid) -> bool;

    /// Records a packet that has come, unless its sender has.
    fn record_arrival(&self, arrival: &Arrival<'_>, time: Duration) {
        if !self.covers_sender(arrival.origin.ip.source) {
            let id = arrival.origin.sealer.verify(arrival.id, arrival.bytes).unwrap_or(arrival.id);
            self.record(&Arrival { id, ..*arrival }, time, "");
        }
    }

    /// Whether it also keeps what QPs do.
    fn is_tracing(&self) -> bool {
        false
    }
    fn trace(&self, _device: Gid, _qpn: Qpn, _act: crate::device::trace::Act) {}
}

/// Turns records into the blocks of a pcapng file.
pub(crate) struct Encoder {
    writer: PcapNgWriter<Vec<u8>>,
    /// The time of day at which the host started.
    epoch: Duration,
}

impl Encoder {
    /// It starts with the file's header.
    pub fn new(epoch: Duration) -> io::Result<Self> {
        let mut writer = PcapNgWriter::new(Vec::new()).map_err(io::Error::other)?;
        let options = vec![InterfaceDescriptionOption::IfTsResol(9)];
        let interface =
            InterfaceDescriptionBlock { linktype: DataLink::ETHERNET, snaplen: 0, options };
        writer.write_pcapng_block(interface).map_err(io::Error::other)?;
        Ok(Self { writer, epoch })
    }

    /// Gives addresses the names that readers are to show for them.
    pub fn name(&mut self, names: &[(IpAddr, String)]) -> io::Result<()> {
        let record = |(address, name): &(IpAddr, String)| {
            let IpAddr::V4(address) = address else { return None };
            let (ip_addr, names) = (address.octets().to_vec().into(), vec![name.clone().into()]);
            Some(NameRecord::Ipv4(Ipv4Record { ip_addr, names }))
        };
        let records: Vec<_> = names.iter().filter_map(record).collect();
        if !records.is_empty() {
            let block = NameResolutionBlock { records, options: Vec::new() };
            self.writer.write_pcapng_block(block).map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// `length` is that of the whole frame, which may have been cut short.
    pub fn add(
        &mut self,
        time: Duration,
        comment: &str,
        frame: &[u8],
        length: u32,
    ) -> io::Result<()> {
        let comment = (!comment.is_empty()).then(|| EnhancedPacketOption::Comment(comment.into()));
        let block = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: self.epoch + time,
            original_len: length,
            data: Cow::Borrowed(frame),
            options: comment.into_iter().collect(),
        };
        self.writer.write_pcapng_block(block).map(drop).map_err(io::Error::other)
    }

    /// The bytes so far. The caller may take them.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        self.writer.get_mut()
    }
}

/// Writes a whole capture, with times that count from 1970.
pub(crate) fn write_pcapng(mut out: impl Write, records: Vec<Record>) -> io::Result<()> {
    let mut encoder = Encoder::new(Duration::ZERO)?;
    for Record { time, comment, frame } in records {
        encoder.add(time, &comment, &frame, frame.len() as u32)?;
    }
    out.write_all(encoder.bytes())?;
    out.flush()
}
