//! RC's verdict on a PSN: execute it, report a gap, or answer a duplicate.

use std::cmp::Ordering;

use super::reply::Reply;
use super::{Halt, Responder};
use crate::nic::Nic;
use crate::qp::Context;
use crate::reason::{Dropped, Note, Refusal};
use crate::wire::{Header, Kind, Nak, Packet, Syndrome};

impl Responder {
    pub(super) fn receive_reliable(
        &mut self,
        qp: &Context,
        packet: &Packet<'_>,
        nic: &mut impl Nic,
    ) -> Result<(), Refusal> {
        let (psn, expected) = (packet.header.bth.psn, self.expected);
        match psn.since(expected).cmp(&0) {
            Ordering::Equal => return self.in_sequence(qp, packet, nic),
            Ordering::Less => self.duplicate(qp, &packet.header, nic),
            Ordering::Greater if self.nak_sent => {
                nic.note(Note::Dropped(Dropped::OutOfSequence { psn, expected }));
            }
            Ordering::Greater => {
                nic.note(Note::Gap(expected));
                self.nak(Syndrome::Nak(Nak::Sequence));
            }
        }
        Ok(())
    }

    fn nak(&mut self, syndrome: Syndrome) {
        self.owed = Some((self.expected, syndrome));
        self.nak_sent = true;
    }

    fn in_sequence(
        &mut self,
        qp: &Context,
        packet: &Packet<'_>,
        nic: &mut impl Nic,
    ) -> Result<(), Refusal> {
        let header = &packet.header;
        match self.execute(qp, packet, nic) {
            Ok(()) => {
                let operation = header.operation();
                let asks = header.bth.ack_request || operation.position().ends();
                self.nak_sent = false;
                self.owed = match operation.kind() {
                    // Its response acknowledges everything before it.
                    Kind::Read | Kind::Atomic | Kind::Placement => None,
                    _ => (asks || self.owed.is_some()).then_some((header.bth.psn, Syndrome::ACK)),
                };
            }
            Err(Halt::NoReceive) => {
                nic.note(Note::NotReady(header.bth.psn));
                self.nak(Syndrome::Rnr { timer: qp.attr.min_rnr_timer });
            }
            Err(Halt::Refused(refusal)) => {
                nic.note(Note::Refused(refusal));
                self.nak(Syndrome::Nak(refusal.nak()));
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Answers a request again without executing it. Only a READ touches memory anew.
    fn duplicate(&mut self, qp: &Context, header: &Header, nic: &mut impl Nic) {
        let (psn, kind) = (header.bth.psn, header.operation().kind());
        nic.note(Note::Duplicate(psn));
        if matches!(kind, Kind::Send | Kind::Write) {
            // A NAK that is waiting to go acknowledges as much.
            self.owed.get_or_insert((self.expected.previous(), Syndrome::ACK));
            return;
        }
        let psns =
            if kind == Kind::Read { qp.attr.path_mtu.packets(header.reth.length) } else { 1 };
        let record = self.records.iter_mut().rfind(|record| record.covers(psn, psns));
        match (record.map(|record| (&mut record.reply, &mut record.due)), kind) {
            (Some((reply @ Reply::Read { .. }, due)), Kind::Read) => {
                *reply = Reply::read(psn, header.reth);
                *due = true;
            }
            (Some((Reply::Atomic { .. }, due)), Kind::Atomic)
            | (Some((Reply::Placed, due)), Kind::Placement) => *due = true,
            _ => nic.note(Note::Dropped(Dropped::Stale(psn))),
        }
    }
}
