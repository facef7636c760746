//! Messages for the rules that need some data to move, and do not mind how: WRITEs, or SENDs for a
//! device that has no WRITE.

use std::ops::Range;

use super::prelude::*;
use crate::bench::Setup;

/// No case delivers more messages.
const MOST_MESSAGES: u64 = 8;

impl Bench<'_> {
    pub(super) fn carrier(&self) -> Verb {
        if self.has(&[Feature::Write]) { Verb::WRITE } else { Verb::SEND }
    }

    pub(super) fn data_work(&self, wr_id: u64, length: usize) -> Work {
        self.work(self.carrier().opcode, wr_id, length)
    }

    pub(super) fn post_data(&mut self, wr_id: u64, length: usize) -> Outcome {
        self.post(self.data_work(wr_id, length))
    }

    /// The device's message of one packet.
    pub(super) fn only(&self, psn: u32) -> Packet {
        self.carrier().request(psn)
    }

    /// One such message at each PSN.
    pub(super) fn singles(&self, psns: Range<u32>) -> Vec<Packet> {
        psns.map(|psn| self.only(psn)).collect()
    }

    /// The packets of a message. A WRITE is to this place.
    pub(super) fn data_packets(&self, psn: u32, place: RemoteAddress, data: &[u8]) -> Vec<Packet> {
        match self.carrier() {
            Verb::WRITE => self.write_packets(psn, place, data),
            _ => self.send_packets(psn, data),
        }
    }

    /// Only the operations and PSNs of the device's message of this many packets.
    pub(super) fn outline(&self, psn: u32, packets: usize) -> Vec<Packet> {
        let packets = self.data_packets(psn, FAR, &vec![0; packets * self.mtu]);
        packets.iter().map(|each| Packet::new(each.operation, each.psn.get())).collect()
    }

    /// Starts a case in which the device takes the tester's messages.
    pub(super) fn receiving_with(&mut self, change: impl FnOnce(&mut Setup)) -> Outcome {
        self.with(change)?;
        (0..MOST_MESSAGES).try_for_each(|wr_id| self.make_room(self.carrier(), wr_id))
    }

    pub(super) fn receiving(&mut self) -> Outcome {
        self.receiving_with(|_| {})
    }

    /// The tester's message of one packet. A WRITE goes to `offset`, and a SEND always to the inbox.
    pub(super) fn data_to(&self, psn: u32, offset: usize, data: &[u8]) -> Packet {
        self.data_packets(psn, self.memory.remote(offset), data).remove(0)
    }
}
