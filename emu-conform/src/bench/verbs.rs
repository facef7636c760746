//! The four operations, for rules that try each of them.

use emu_agent::protocol::{Feature, Opcode, QpType, Work};
use emu_core::wire::Operation;
use emu_verbs::conformance::Packet;

use super::{Bench, Outcome, QKEY};

/// Where in the memory the tester's messages go, unless a rule has a place of its own.
pub(crate) const INBOX: usize = 64;
/// No byte of a new region has this value.
pub(crate) const SPECIMEN: [u8; 8] = [0xff; 8];

/// An operation on 8 bytes, which is one packet and one answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Verb {
    pub feature: Feature,
    pub opcode: Opcode,
    request: Operation,
    answer: Operation,
}

impl Verb {
    pub const WRITE: Self =
        Self::new(Feature::Write, Opcode::Write, Operation::WriteOnly, Operation::Ack);
    pub const SEND: Self =
        Self::new(Feature::Send, Opcode::Send, Operation::SendOnly, Operation::Ack);
    pub const READ: Self =
        Self::new(Feature::Read, Opcode::Read, Operation::ReadRequest, Operation::ReadResponseOnly);
    pub const ATOMIC: Self =
        Self::new(Feature::Atomic, Opcode::FetchAdd, Operation::FetchAdd, Operation::AtomicAck);
    pub const ALL: [Self; 4] = [Self::WRITE, Self::SEND, Self::READ, Self::ATOMIC];

    const fn new(feature: Feature, opcode: Opcode, request: Operation, answer: Operation) -> Self {
        Self { feature, opcode, request, answer }
    }

    /// Whether its answer brings data.
    pub fn is_fetch(self) -> bool {
        self.answer != Operation::Ack
    }

    pub fn suits(self, kind: QpType) -> bool {
        match kind {
            QpType::Rc => true,
            QpType::Uc => !self.is_fetch(),
            QpType::Ud => self == Self::SEND,
        }
    }

    /// Its request, to be expected.
    pub fn request(self, psn: u32) -> Packet {
        Packet::new(self.request, psn)
    }

    /// Its answer, to be expected.
    pub fn answer(self, psn: u32) -> Packet {
        Packet::new(self.answer, psn)
    }
}

impl Bench<'_> {
    /// Those that the device offers.
    pub fn verbs(&self) -> Vec<Verb> {
        Verb::ALL.into_iter().filter(|verb| self.has(&[verb.feature])).collect()
    }

    pub fn post_verb(&mut self, verb: Verb, wr_id: u64) -> Outcome {
        let mut work = self.work(verb.opcode, wr_id, SPECIMEN.len());
        if verb == Verb::ATOMIC {
            work = Work { compare_add: Some(1), swap: Some(0), ..work };
        } else if self.setup.kind == QpType::Ud {
            let (peer, remote_qpn) = (Some(self.tester_address()), Some(self.peer_qpn().get()));
            work = Work { peer, remote_qpn, remote_qkey: Some(QKEY.0), ..work };
        }
        self.post(work)
    }

    /// A valid request of the tester's, for the inbox. Only the headers of its own operation are sent.
    pub fn specimen(&self, verb: Verb, psn: u32) -> Packet {
        let place = self.memory.remote(INBOX);
        let packet = verb.request(psn).reth((place, SPECIMEN.len() as u32)).atomic((place, 1, 0));
        packet.deth((QKEY, self.peer_qpn())).payload(if verb.is_fetch() { &[] } else { &SPECIMEN })
    }

    /// Posts a receive at the inbox, if the operation takes one. It has room for four packets.
    pub fn make_room(&mut self, verb: Verb, wr_id: u64) -> Outcome {
        if verb != Verb::SEND {
            return Ok(());
        }
        self.post_receive(wr_id, INBOX..INBOX + 4 * self.mtu)
    }
}
