//! Sending what the responder owes, in PSN order.

use super::Responder;
use super::execute::open;
use crate::memory::{Access, PdId};
use crate::nic::{Memory, Nic, Wire};
use crate::qp::{Context, Stop};
use crate::reason::{Dropped, Note, Refusal};
use crate::types::{Msn, Psn};
use crate::wire::{Aeth, Operation, Position, Reth, Syndrome, credit_code};

type Step = Result<(), Stop<Refusal>>;

/// An ACK with the QP's credits. An SRQ's receives are not one QP's to promise.
fn ack(qp: &Context, nic: &impl Nic) -> Syndrome {
    match qp.setup.srq_pd.is_none() && qp.setup.quirks.credits {
        false => Syndrome::ACK,
        true => Syndrome::Ack { credit: credit_code(nic.posted_receives()) },
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Reply {
    Read {
        /// The PSN of the next response.
        psn: Psn,
        /// The bytes still to send.
        rest: Reth,
        begun: bool,
    },
    Atomic {
        original: u64,
    },
    /// To a FLUSH or an ATOMIC WRITE.
    Placed,
}

impl Reply {
    pub const fn read(psn: Psn, reth: Reth) -> Self {
        Self::Read { psn, rest: reth, begun: false }
    }
}

/// One of the `max_dest_rd_atomic` resources: a READ or atomic that has been accepted.
#[derive(Debug)]
pub(super) struct Record {
    first: Psn,
    psns: u32,
    msn: Msn,
    pd: PdId,
    pub reply: Reply,
    /// The reply is waiting to be sent, for the first time or again.
    pub due: bool,
    /// The reply has been sent to its end at least once.
    pub answered: bool,
}

impl Record {
    pub const fn new(first: Psn, psns: u32, msn: Msn, pd: PdId, reply: Reply) -> Self {
        Self { first, psns, msn, pd, reply, due: true, answered: false }
    }

    /// Whether `psns` PSNs from `psn` on all belong to this request.
    pub fn covers(&self, psn: Psn, psns: u32) -> bool {
        u32::try_from(psn.since(self.first)).is_ok_and(|skipped| skipped + psns <= self.psns)
    }

    fn send(&mut self, qp: &Context, nic: &mut impl Nic, wire: &mut impl Wire) -> Step {
        let aeth = Aeth { syndrome: ack(qp, nic), msn: self.msn };
        let mut middle = false;
        let finished = match &mut self.reply {
            Reply::Atomic { original } => {
                let mut header = qp.header(Operation::AtomicAck, self.first);
                (header.aeth, header.original) = (aeth, *original);
                wire.start(&qp.attr.path, &header, 0)?;
                true
            }
            Reply::Placed => {
                let mut header = qp.header(Operation::ReadResponseOnly, self.first);
                header.aeth = aeth;
                wire.start(&qp.attr.path, &header, 0)?;
                true
            }
            Reply::Read { psn, rest, begun } => {
                let length = rest.length.min(qp.attr.path_mtu.bytes());
                let position = Position::new(!*begun, length == rest.length);
                let mut header = qp.header(Operation::read_response(position), *psn);
                header.aeth = aeth;
                let span = open(qp, self.pd, Reth { length, ..*rest }, Access::REMOTE_READ, nic);
                let span = span.map_err(Stop::Failed)?;
                let out = wire.start(&qp.attr.path, &header, length as usize)?;
                if let Some(span) = span {
                    nic.memory().read(span, out).map_err(|e| Stop::Failed(Refusal::Key(e)))?;
                }
                (*psn, *begun) = (psn.plus(1), true);
                rest.address = rest.address.wrapping_add(length.into());
                rest.length -= length;
                middle = position == Position::Middle;
                position.ends()
            }
        };
        wire.commit();
        if middle {
            self.send_run(qp, nic, wire);
        }
        self.due = !finished;
        self.answered |= finished;
        Ok(())
    }

    /// Sends the MIDDLE responses that follow one.
    fn send_run(&mut self, qp: &Context, nic: &mut impl Nic, wire: &mut impl Wire) {
        let Reply::Read { psn, rest, .. } = &mut self.reply else { return };
        let length = qp.attr.path_mtu.bytes();
        // A response that fails is tried again on its own, which reports it.
        let Ok(Some(span)) = open(qp, self.pd, *rest, Access::REMOTE_READ, nic) else { return };
        wire.repeat(qp.attr.path_mtu.packets(rest.length) - 1, |payload| {
            nic.memory()
                .read(span.part(span.length() - rest.length as usize, payload.len()), payload)
                .ok()?;
            *psn = psn.plus(1);
            (rest.address, rest.length) =
                (rest.address.wrapping_add(length.into()), rest.length - length);
            Some(false)
        });
    }
}

impl Responder {
    /// Sends the next response packet.
    pub fn transmit(&mut self, qp: &Context, nic: &mut impl Nic, wire: &mut impl Wire) -> Step {
        if let Some(record) = self.records.iter_mut().find(|record| record.due) {
            let step = record.send(qp, nic, wire);
            // The READ was answered in full, so its region's owner was free to let it go.
            if let (Err(Stop::Failed(refusal)), true) = (&step, record.answered) {
                record.due = false;
                nic.note(Note::Dropped(Dropped::Refused(*refusal)));
                return Ok(());
            }
            // The region went away under the READ: a NAK takes the place of the next response.
            if let (Err(Stop::Failed(refusal)), Reply::Read { psn, .. }) = (&step, record.reply) {
                nic.note(Note::Refused(*refusal));
                self.records.clear();
                self.owed = Some((psn, Syndrome::Nak(refusal.nak())));
            }
            return step;
        }
        let (psn, syndrome) = self.owed.ok_or(Stop::Idle)?;
        let mut header = qp.header(Operation::Ack, psn);
        header.aeth = Aeth {
            syndrome: if syndrome == Syndrome::ACK { ack(qp, nic) } else { syndrome },
            msn: self.msn,
        };
        wire.start(&qp.attr.path, &header, 0)?;
        wire.commit();
        self.owed = None;
        Ok(())
    }
}
