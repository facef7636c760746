//! UC and UD: what cannot be executed is dropped, and the sender is never told.

use super::execute::check_payload;
use super::{Halt, Message, Responder};
use crate::nic::Nic;
use crate::qp::Context;
use crate::reason::{Dropped, Note, Refusal};
use crate::wire::{GRH_LEN, IpHeader, Packet};
use crate::work::Sender;

impl Responder {
    pub(super) fn receive_connected(
        &mut self,
        qp: &Context,
        packet: &Packet<'_>,
        nic: &mut impl Nic,
    ) -> Result<(), Refusal> {
        let (psn, expected) = (packet.header.bth.psn, self.expected);
        if packet.header.operation().position().starts() {
            // A new message is taken at any PSN, and ends one that broke off.
            self.message = Message::None;
        } else if psn != expected {
            self.message = Message::None;
            nic.note(Note::Dropped(Dropped::OutOfSequence { psn, expected }));
            return Ok(());
        }
        self.execute(qp, packet, nic).or_else(|halt| self.drop_message(qp, halt, nic))
    }

    pub(super) fn receive_datagram(
        &mut self,
        qp: &Context,
        ip: &IpHeader,
        packet: &Packet<'_>,
        nic: &mut impl Nic,
    ) -> Result<(), Refusal> {
        self.deliver(qp, ip, packet, nic).or_else(|halt| self.drop_message(qp, halt, nic))
    }

    fn deliver(
        &mut self,
        qp: &Context,
        ip: &IpHeader,
        packet: &Packet<'_>,
        nic: &mut impl Nic,
    ) -> Result<(), Halt> {
        check_payload(qp, packet)?;
        self.receive.is_solicited = packet.header.bth.solicited;
        let length = (GRH_LEN + packet.payload.len()) as u32;
        if qp.setup.quirks.soft_roce_errors && length > self.receive.take(qp, nic)? {
            return Err(Refusal::DatagramLength(length).into());
        }
        let (sender, grh) = nic.device().origin(qp.attr.port, ip);
        if let Some(grh) = grh {
            self.receive.store(qp, 0, &grh, nic)?;
        }
        self.receive.store(qp, GRH_LEN as u32, packet.payload, nic)?;
        let sender = Sender { qpn: packet.header.deth.source_qp, ..sender };
        self.receive.complete(qp, &packet.header, length, Some(sender), nic);
        Ok(())
    }

    /// Gives up the current message. The QP fails only if its own receive was at fault.
    fn drop_message(
        &mut self,
        qp: &Context,
        halt: Halt,
        nic: &mut impl Nic,
    ) -> Result<(), Refusal> {
        self.message = Message::None;
        let dropped = match halt {
            Halt::Refused(refusal @ Refusal::Receive(_)) => return Err(refusal),
            Halt::Refused(refusal) => {
                // Soft-RoCE cannot put a receive back into an SRQ.
                if qp.setup.quirks.soft_roce_errors && qp.setup.srq_pd.is_some() {
                    self.receive.fail_for(qp, refusal, nic);
                }
                Dropped::Refused(refusal)
            }
            Halt::NoReceive => Dropped::NoReceive,
        };
        nic.note(Note::Dropped(dropped));
        Ok(())
    }
}
