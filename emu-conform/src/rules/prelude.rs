//! What every topic uses.

pub(super) use std::time::Duration;

pub(super) use emu_agent::protocol::{
    Attributes, Event, Feature, Flag, Opcode, Order, QpType, Right, Sge, State, Status, WcOpcode,
    Work, pattern,
};
pub(super) use emu_core::counter::Counter;
pub(super) use emu_core::types::{PKey, Psn, QKey, Qpn, Rkey};
pub(super) use emu_core::wire::Operation::{self, *};
pub(super) use emu_core::wire::Service;
pub(super) use emu_core::work::RemoteAddress;
pub(super) use emu_teach::judge::ack_timeout;
pub(super) use emu_verbs::conformance::Packet;

pub(super) use super::Source::{Disputed, In, Unchecked};
pub(super) use crate::bench::{
    Bench, FAR, INBOX, Outcome, QKEY, RQ_PSN, SQ_PSN, Stop, Verb, WorkExt, breach, far, same,
};

/// The syndromes of NAKs. That of an RNR NAK has a timer's code added.
pub(super) const RNR: u8 = 0x20;
pub(super) const SEQUENCE: u8 = 0x60;
pub(super) const INVALID: u8 = 0x61;
pub(super) const ACCESS: u8 = 0x62;
pub(super) const OPERATION: u8 = 0x63;

pub(super) fn write_only(psn: u32) -> Packet {
    Packet::new(WriteOnly, psn)
}

pub(super) fn send_only(psn: u32) -> Packet {
    Packet::new(SendOnly, psn)
}

/// A message of the tester's, unlike anything in the device's memory.
pub(super) fn message(length: usize) -> Vec<u8> {
    pattern(0..length).into_iter().map(|byte| !byte).collect()
}

impl Bench<'_> {
    /// The packets of a WRITE.
    pub(super) fn write_packets(&self, psn: u32, place: RemoteAddress, data: &[u8]) -> Vec<Packet> {
        let mut packets = self.cut(|position| Operation::write(position, false), psn, data);
        packets[0].reth = Some((place, data.len() as u32));
        packets
    }

    pub(super) fn send_packets(&self, psn: u32, data: &[u8]) -> Vec<Packet> {
        self.cut(|position| Operation::send(position, false), psn, data)
    }

    /// The responses to a READ of these bytes of the memory, as it was at the start.
    pub(super) fn responses(&self, psn: u32, range: std::ops::Range<usize>) -> Vec<Packet> {
        self.cut(Operation::read_response, psn, &pattern(range))
    }

    /// Sends a message, of which only the last packet asks for an ACK, and expects that.
    pub(super) fn delivers(&mut self, mut packets: Vec<Packet>) -> Outcome {
        let last = packets.pop().expect("a message has a packet");
        packets.into_iter().try_for_each(|packet| self.request(packet))?;
        self.acks(last).map(drop)
    }

    /// Acknowledges the request that ends at this PSN, which must then complete.
    pub(super) fn finishes(&mut self, psn: u32, wr_id: u64) -> Outcome {
        self.inject(Packet::ack(psn))?;
        self.succeeds(wr_id).map(drop)
    }

    /// An ACK of this request's own PSN, which brings no data, must not make it succeed.
    pub(super) fn outlasts_plain_ack(&mut self, verb: Verb) -> Outcome {
        self.rc()?;
        self.post_verb(verb, 1)?;
        self.sends([verb.request(SQ_PSN)])?;
        self.inject(Packet::ack(SQ_PSN))?;
        self.no_success()
    }

    /// Three entries that are not in the order of their addresses, and three packets of data that fill them.
    pub(super) fn scattered_message(&self) -> ([Sge; 3], Vec<u8>) {
        let mtu = self.mtu;
        let ranges = [4 * mtu..4 * mtu + 100, 8 * mtu..8 * mtu + 3, 0..2 * mtu];
        (ranges.map(|range| self.memory.sge(range)), message(2 * mtu + 103))
    }

    /// The entries hold this data in their order, and the byte after each part is untouched.
    pub(super) fn holds_across(&mut self, entries: &[Sge], mut data: &[u8]) -> Outcome {
        for entry in entries {
            let start = (entry.address - self.memory.address) as usize;
            let (part, rest) = data.split_at(data.len().min(entry.length as usize));
            let end = start + part.len();
            self.holds(start, &[part, &pattern(end..end + 1)].concat())?;
            data = rest;
        }
        Ok(())
    }

    /// The QP has executed nothing, and still takes a request at its first PSN.
    pub(super) fn is_unmoved(&mut self) -> Outcome {
        self.acks(self.data_to(RQ_PSN, INBOX, b"good"))?;
        self.holds(INBOX, b"good")?;
        self.untouched(0..INBOX)
    }

    /// Passes one WRITE in each direction that the device offers.
    pub(super) fn carries_writes(&mut self, rq_psn: u32) -> Outcome {
        if self.has(&[Feature::Requester]) {
            self.post_write(90, 8)?;
            self.sends([write_only(SQ_PSN).payload(&pattern(0..8))])?;
            self.finishes(SQ_PSN, 90)?;
        }
        if self.has(&[Feature::Responder]) {
            self.acks(self.write_to(rq_psn, 64, b"good"))?;
            self.holds(64, b"good")?;
        }
        Ok(())
    }

    /// Our device has failed the QP, with this event or none.
    pub(super) fn ours_has_failed(&mut self, event: Option<Event>) -> Outcome {
        self.ours(|b| {
            event.map(|event| b.raises(event)).transpose()?;
            b.raises_nothing()?;
            b.is_in(State::Error)
        })
    }
}
