//! A simulation's capture. A packet is recorded as its host sends it, and a switch that marks or drops it
//! amends that record.

use std::collections::HashMap;
use std::net::IpAddr;

use emu_core::switch::PauseFrame;
use emu_core::types::Time;
use emu_core::wire::{BTH_LEN, IpHeader};
use pnet_packet::ipv4::{self, MutableIpv4Packet};
use pnet_packet::ipv6::MutableIpv6Packet;

use crate::device::pcap::Record;

const ETHERNET_LEN: usize = 14;
/// The destination, and after the source the EtherType and the opcode, of a PFC frame.
const PAUSE_ADDRESS: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 1];
const PAUSE_KIND: [u8; 4] = [0x88, 0x08, 0x01, 0x01];
/// The shortest Ethernet frame, without its check sequence.
const SHORTEST_FRAME: usize = 60;

/// What tells a packet from the others that are about to leave: its source and its BTH.
type Key = (IpAddr, [u8; BTH_LEN]);

fn key(source: IpAddr, bytes: &[u8]) -> Option<Key> {
    Some((source, *bytes.first_chunk()?))
}

#[derive(Default)]
pub(super) struct Records {
    pub all: Vec<Record>,
    /// How many it may keep.
    pub room: usize,
    /// How many it has had no room for.
    pub omitted: u64,
    /// The places of those that no packet has claimed.
    unclaimed: HashMap<Key, usize>,
}

impl Records {
    /// Returns its place, if there is room.
    pub fn add(&mut self, record: impl FnOnce() -> Record) -> Option<usize> {
        if self.all.len() == self.room {
            self.omitted += 1;
            return None;
        }
        self.all.push(record());
        Some(self.all.len() - 1)
    }

    /// Says that the record in a place is of this UDP payload, which may be sent next.
    pub fn offer(&mut self, place: usize, source: IpAddr, bytes: &[u8]) {
        self.unclaimed.extend(key(source, bytes).map(|key| (key, place)));
    }

    /// The place of the record of a packet that is being sent.
    pub fn claim(&mut self, source: IpAddr, bytes: &[u8]) -> Option<usize> {
        (!self.unclaimed.is_empty()).then(|| self.unclaimed.remove(&key(source, bytes)?))?
    }

    pub fn mark(&mut self, place: usize, switch: &str) {
        let Record { frame, comment, .. } = &mut self.all[place];
        let ip = &mut frame[ETHERNET_LEN..];
        if ip[0] >> 4 == 4 {
            let Some(mut ip) = MutableIpv4Packet::new(ip) else { return };
            ip.set_ecn(IpHeader::CONGESTION);
            ip.set_checksum(ipv4::checksum(&ip.to_immutable()));
        } else if let Some(mut ip) = MutableIpv6Packet::new(ip) {
            ip.set_traffic_class(ip.get_traffic_class() | IpHeader::CONGESTION);
        }
        if comment.is_empty() {
            *comment = format!("marked at {switch}");
        }
    }

    pub fn drop_at(&mut self, place: usize, switch: &str) {
        self.all[place].comment = format!("fault: drop at {switch}");
    }

    /// Records a frame that leaves by a port. `names` gives those of its sender and its receiver.
    pub fn add_pause<'a>(
        &mut self,
        now: Time,
        port: usize,
        pause: PauseFrame,
        names: impl FnOnce() -> [&'a str; 2],
    ) {
        self.add(|| {
            let (PauseFrame { priority, pauses }, [high, low]) =
                (pause, (port as u16).to_be_bytes());
            let mut frame =
                [&PAUSE_ADDRESS[..], &[2, 1, 0, 0, high, low], &PAUSE_KIND, &[0, 1 << priority]]
                    .concat();
            let quanta = frame.len() + 2 * usize::from(priority);
            frame.resize(SHORTEST_FRAME, 0);
            frame[quanta..quanta + 2].fill(if pauses { u8::MAX } else { 0 });
            let ([sender, receiver], verb) = (names(), if pauses { "pauses" } else { "resumes" });
            Record { time: now - Time(0), comment: format!("{sender} {verb} {receiver}"), frame }
        });
    }
}
