//! The device as a requester: what it must send, and the answers that the tester gives.

use std::time::Duration;

use emu_agent::protocol::{QpType, Status};
use emu_core::wire::{Kind, Operation, Position};
use emu_verbs::conformance::Packet;

use super::{Bench, Outcome, Stop, breach, describe, far};

impl Bench<'_> {
    pub(super) fn note_request(&mut self, packet: &Packet) {
        let is_read = packet.operation == Operation::ReadRequest;
        let length = packet.reth.filter(|_| is_read).map_or(0, |(_, length)| length.min(1 << 30));
        let (last, connection) =
            (packet.psn.plus(self.setup.mtu.packets(length) - 1), &mut self.connection);
        if packet.operation.position().ends() && !connection.ends.contains(&last) {
            connection.ends.push(last);
        }
        let is_fetch = is_read || packet.operation.kind() == Kind::Atomic;
        connection.awaits_ack =
            self.setup.kind == QpType::Rc && (is_fetch || packet.ack_request == Some(true));
    }

    /// A message as packets, each with its payload.
    pub fn cut(
        &self,
        operation: impl Fn(Position) -> Operation,
        psn: u32,
        data: &[u8],
    ) -> Vec<Packet> {
        let count = data.len().div_ceil(self.mtu).max(1);
        let packet = |index: usize| {
            let payload = &data[index * self.mtu..data.len().min((index + 1) * self.mtu)];
            let position = Position::new(index == 0, index + 1 == count);
            Packet::new(operation(position), psn + index as u32).payload(payload)
        };
        (0..count).map(packet).collect()
    }

    /// Expects these requests, and leaves them unanswered.
    pub fn sends(&mut self, packets: impl IntoIterator<Item = Packet>) -> Outcome {
        for (sent, packet) in packets.into_iter().enumerate() {
            let began = self.now();
            match self.expect_by(self.deadline(Duration::ZERO), &packet)? {
                Some(_) => {}
                None if sent > 0 && self.connection.awaits_ack && !self.rig.is_exact => {
                    let why =
                        "the device waits for an answer before it sends more, and the rule needs";
                    return Err(Stop::Inconclusive(format!("{why} more than {sent} unanswered")));
                }
                None => return self.nothing_came(describe::packet(&packet), began),
            }
        }
        self.ours(Self::silent)
    }

    /// Waits for this request or for a completion, and says whether the request came.
    pub fn may_send(&mut self, packet: Packet) -> Outcome<bool> {
        let found = self.wait_for(self.deadline(Duration::ZERO), |b| {
            let has_come = b.expect_by(b.now(), &packet)?.is_some();
            b.poll()?;
            Ok((has_come || !b.pending.completions.is_empty()).then_some(has_come))
        })?;
        Ok(found == Some(true))
    }

    /// A device may send no more until it has the ACK that it has asked for.
    fn acknowledge_if_asked(&mut self, packet: &Packet) -> Outcome {
        let asks = self.connection.awaits_ack
            && matches!(packet.operation.kind(), Kind::Send | Kind::Write);
        if asks && !self.rig.is_exact { self.inject(Packet::ack(packet.psn.get())) } else { Ok(()) }
    }

    /// Expects these requests, and acknowledges those that ask, but for the last.
    pub fn transfers(&mut self, packets: impl IntoIterator<Item = Packet>) -> Outcome {
        let mut packets = packets.into_iter().peekable();
        while let Some(packet) = packets.next() {
            let found = self.expect(packet)?;
            packets.peek().map(|_| self.acknowledge_if_asked(&found)).transpose()?;
        }
        self.ours(Self::silent)
    }

    /// The same after a NAK. A device may go back further, to the start of the message.
    pub fn resends(&mut self, packets: &[Packet]) -> Outcome {
        let deadline = self.deadline(Duration::ZERO);
        while !self.rig.is_exact
            && let Some(found) = self.next_packet(deadline, |_| false)?
        {
            if found.psn.since(packets[0].psn) >= 0 {
                self.pending.packets.push_front(found);
                break;
            }
            self.acknowledge_if_asked(&found)?;
        }
        self.transfers(packets.to_vec())
    }

    /// Answers each request for the rest of a READ, which starts at `psn`, until that has completed.
    /// It may ask from any of its first `latest + 1` packets.
    pub fn serves_read(
        &mut self,
        psn: u32,
        data: &[u8],
        latest: usize,
        timeout: Duration,
    ) -> Outcome {
        let began = self.now();
        let ended = self.wait_for(self.deadline(timeout), |b| {
            while let Some(found) = b.next_packet(b.now(), |_| false)? {
                let index = found.psn.get().wrapping_sub(psn) as usize;
                if index > latest {
                    let expected =
                        format!("READ Request, PSN {} or an earlier one", psn as usize + latest);
                    return breach(expected, describe::packet(&found));
                }
                let (first, rest) = (found.psn.get(), &data[index * b.mtu..]);
                let request = Packet::new(Operation::ReadRequest, first)
                    .reth((far(index * b.mtu), rest.len() as u32));
                b.compare(&request, found)?;
                b.cut(Operation::read_response, first, rest)
                    .into_iter()
                    .try_for_each(|each| b.inject(each))?;
            }
            b.poll()?;
            Ok(b.pending.completions.first().map(|completion| completion.status))
        })?;
        match ended {
            Some(status) => {
                super::same("a READ that ends with", Status::Success.name(), status.name())
            }
            None => {
                self.nothing_came("a request for the rest, and then a completion".into(), began)
            }
        }
    }
}
