//! The device as a responder: the tester's requests, and what must come of them.

use emu_core::wire::Operation;
use emu_verbs::conformance::Packet;

use super::{Bench, Outcome};

impl Bench<'_> {
    /// A WRITE of `data` to the memory.
    pub fn write_to(&self, psn: u32, offset: usize, data: &[u8]) -> Packet {
        Packet::new(Operation::WriteOnly, psn)
            .reth((self.memory.remote(offset), data.len() as u32))
            .payload(data)
    }

    pub fn read_from(&self, psn: u32, offset: usize, length: usize) -> Packet {
        Packet::new(Operation::ReadRequest, psn).reth((self.memory.remote(offset), length as u32))
    }

    /// A packet that fills the MTU with one byte.
    pub fn full(&self, operation: Operation, psn: u32, byte: u8) -> Packet {
        Packet::new(operation, psn).payload(&vec![byte; self.mtu])
    }

    /// Sends a valid request, which the device may acknowledge whenever it likes.
    pub fn request(&mut self, packet: Packet) -> Outcome {
        let length = packet
            .reth
            .filter(|_| packet.operation == Operation::ReadRequest)
            .map_or(0, |reth| reth.1);
        let last = packet.psn.plus(self.setup.mtu.packets(length) - 1);
        if last.since(self.connection.executed) > 0 {
            self.connection.executed = last;
        }
        self.inject(packet)
    }

    /// Sends a valid request that asks for an ACK. These must come in return.
    pub fn answers(
        &mut self,
        packet: Packet,
        answers: impl IntoIterator<Item = Packet>,
    ) -> Outcome {
        self.request(packet.ack_request(true))?;
        answers.into_iter().try_for_each(|answer| self.expect(answer).map(drop))?;
        self.ours(Self::silent)
    }

    /// The same, where the answer is its ACK. Returns that.
    pub fn acks(&mut self, packet: Packet) -> Outcome<Packet> {
        let ack = Packet::ack(packet.psn.get());
        self.request(packet.ack_request(true))?;
        let found = self.expect(ack)?;
        self.ours(Self::silent).map(|()| found)
    }

    /// Sends a request that must not be executed, and must draw this answer.
    pub fn rejects(&mut self, packet: Packet, answer: Packet) -> Outcome {
        self.inject(packet.ack_request(true))?;
        self.expect(answer)?;
        self.ours(Self::silent)
    }

    /// Sends a request that must draw a NAK of its own PSN, with one of these syndromes.
    pub fn naks(&mut self, packet: Packet, syndromes: &[u8]) -> Outcome {
        let psn = packet.psn.get();
        self.inject(packet.ack_request(true))?;
        let choices: Vec<_> = syndromes.iter().map(|&each| Packet::nak(psn, each)).collect();
        self.expect_one_of(&choices)?;
        self.ours(Self::silent)
    }

    /// Sends a duplicate, whose ACK may have the latest PSN or its own.
    pub fn acks_duplicate(&mut self, packet: Packet) -> Outcome {
        let choices = [self.connection.executed, packet.psn].map(|psn| Packet::ack(psn.get()));
        self.inject(packet.ack_request(true))?;
        self.expect_one_of(&choices)?;
        self.ours(Self::silent)
    }

    /// Sends a packet that must draw nothing.
    pub fn ignores(&mut self, packet: Packet) -> Outcome {
        self.inject(packet.ack_request(true))?;
        self.silent()
    }
}
