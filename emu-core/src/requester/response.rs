//! Acting on ACKs, NAKs, READ responses and atomic results.

use super::{Requester, SendFailed};
use crate::nic::{Nic, scatter};
use crate::qp::Context;
use crate::reason::{Dropped, Failure, Note, Retry};
use crate::wire::{Headers, Kind, Nak, Operation, Packet, Syndrome};
use crate::work::SendOp;

impl Requester {
    pub fn receive(
        &mut self,
        qp: &Context,
        packet: &Packet<'_>,
        nic: &mut impl Nic,
    ) -> Result<(), SendFailed> {
        let header = &packet.header;
        let ahead = u64::try_from(header.bth.psn.since(self.psn(self.acknowledged))).ok();
        let Some(number) = ahead.map(|n| self.acknowledged + n).filter(|&n| n < self.sent) else {
            nic.note(Note::Dropped(Dropped::Stale(header.bth.psn)));
            return Ok(());
        };
        let plain = header.operation().kind() == Kind::Ack;
        let positive = matches!(header.aeth.syndrome, Syndrome::Ack { .. });

        // Every response acknowledges the packets before its own.
        if !self.acknowledge(qp, number + u64::from(plain && positive), nic) {
            return self.retry(qp, Retry::ImpliedNak, nic);
        }
        if !plain {
            let well_formed = positive || !header.has(Headers::AETH);
            return self.store(qp, packet, well_formed, nic);
        }
        let failure = match header.aeth.syndrome {
            Syndrome::Ack { credit } => {
                self.credits.grant(credit);
                return Ok(());
            }
            Syndrome::Rnr { timer } => return self.wait_for_receiver(qp, timer, nic),
            Syndrome::Nak(Nak::Sequence) => return self.retry(qp, Retry::SequenceNak, nic),
            Syndrome::Nak(Nak::InvalidRequest) => Failure::RemoteInvalidRequest,
            Syndrome::Nak(Nak::RemoteAccess) => Failure::RemoteAccess,
            Syndrome::Nak(Nak::RemoteOperation) => Failure::RemoteOperation,
        };
        Err(self.fail_oldest(qp, failure, nic))
    }

    /// Acknowledges the packets before `target`. Returns false if that would pass over a READ or
    /// atomic, which only its own response can complete.
    fn acknowledge(&mut self, qp: &Context, target: u64, nic: &mut impl Nic) -> bool {
        while self.acknowledged < target {
            let oldest = &self.started[0];
            if oldest.wqe.header.op.fetches() {
                return false;
            }
            self.progress(qp, target.min(oldest.end), nic);
        }
        true
    }

    /// Stores the data of a response to the oldest unacknowledged packet.
    fn store(
        &mut self,
        qp: &Context,
        packet: &Packet<'_>,
        well_formed: bool,
        nic: &mut impl Nic,
    ) -> Result<(), SendFailed> {
        let (send, operation) = (&self.started[0], packet.header.operation());
        let mtu = qp.attr.path_mtu.bytes();
        let offset = (self.acknowledged - send.first) as u32 * mtu;
        let next = self.acknowledged + 1;
        let original = packet.header.original.to_ne_bytes();
        let length = packet.payload.len() as u32;
        // The data of a response of the right kind, and whether its length is right too.
        let data = match (&send.wqe.header.op, operation.kind()) {
            // After a repeated request, FIRST may come anywhere; but only LAST or ONLY may end it.
            (SendOp::Read(_), Kind::ReadResponse) => Some((
                packet.payload,
                length == (send.length - offset).min(mtu)
                    && (next < send.end || operation.position().ends()),
            )),
            (SendOp::AtomicWrite(..) | SendOp::Flush { .. }, _)
                if operation == Operation::ReadResponseOnly =>
            {
                Some((packet.payload, length == 0))
            }
            (SendOp::FetchAdd { .. } | SendOp::CompareSwap { .. }, Kind::AtomicAck) => {
                Some((&original[..], true))
            }
            _ => None,
        };
        let stored = match data.filter(|_| well_formed) {
            Some((data, true)) => scatter(nic.memory(), qp.setup.pd, &send.wqe.sges, offset, data)
                .map_err(Failure::LocalKey),
            Some((_, false)) => Err(Failure::BadResponse { operation, length }),
            None => Err(Failure::ResponseOpcode(operation)),
        };
        match stored {
            Ok(()) => {
                self.progress(qp, next, nic);
                Ok(())
            }
            Err(failure) => Err(self.fail_oldest(qp, failure, nic)),
        }
    }

    /// Marks the oldest send as acknowledged up to `target`, and completes it if that is its end.
    fn progress(&mut self, qp: &Context, target: u64, nic: &mut impl Nic) {
        self.acknowledged = target;
        self.cursor = self.cursor.max(target);
        self.fetches.pop_front_if(|end| *end <= target);
        if let Some(claim) = self.started[0].claim.filter(|claim| claim.packet < target) {
            self.credits.meet(claim);
        }
        if self.started[0].end == target {
            self.finish_oldest(qp, None, nic);
        }
        self.retries = Default::default();
        self.timer = None;
        self.restart_ack_timer(qp, nic.now());
    }
}
