//! The device as a requester: what it must send, and the answers that the tester gives.

use std::time::Duration;

use emu_agent::protocol::{QpType, Status};
use emu_core::wire::{Kind, Operation, Position};
use emu_teach::judge::ack_timeout;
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

    /// The same, once a timer of this length has fired. A device may go back further, to the start
    /// of the message.
    pub fn resends_after(&mut self, time: Duration, packets: &[Packet]) -> Outcome {
        let (began, deadline) = (self.now(), self.deadline(time));
        while !self.rig.is_exact {
            let Some(found) = self.next_packet(deadline, |_| false)? else {
                return self.nothing_came(describe::packet(&packets[0]), began);
            };
            if found.psn.since(packets[0].psn) >= 0 {
                self.pending.packets.push_front(found);
                break;
            }
            self.acknowledge_if_asked(&found)?;
        }
        let first = self.expect_after(time, packets[0].clone())?;
        if packets.len() > 1 {
            self.acknowledge_if_asked(&first)?;
        }
        self.transfers(packets[1..].to_vec())
    }

    /// The same at once, as after a NAK.
    pub fn resends(&mut self, packets: &[Packet]) -> Outcome {
        self.resends_after(Duration::ZERO, packets)
    }

    /// Holds a request to the READ of `data` that starts at `psn`, and returns its responses. It may
    /// ask for all of the rest, or for some whole packets of that.
    fn responses_to(&mut self, found: Packet, psn: u32, data: &[u8]) -> Outcome<Vec<Packet>> {
        let index = found.psn.get().wrapping_sub(psn) as usize;
        let index = index.min(data.len().saturating_sub(1) / self.mtu);
        let (first, mut part) = (psn + index as u32, &data[index * self.mtu..]);
        let asked = found.reth.map_or(0, |(_, length)| length as usize);
        if (1..part.len()).contains(&asked) && asked.is_multiple_of(self.mtu) && !self.rig.is_exact
        {
            part = &part[..asked];
        }
        let mut request = Packet::new(Operation::ReadRequest, first).ack_request(true);
        // A READ of nothing needs no address.
        request.reth = (!data.is_empty()).then_some((far(index * self.mtu), part.len() as u32));
        self.compare(&request, found)?;
        Ok(self.cut(Operation::read_response, first, part))
    }

    /// Expects the requests of a READ that starts at `psn`, and answers them with `data`. `check`
    /// runs before each response.
    pub fn serves_read(
        &mut self,
        psn: u32,
        data: &[u8],
        check: impl Fn(&mut Self) -> Outcome,
    ) -> Outcome {
        let (mut next, end) = (psn, psn + self.setup.mtu.packets(data.len() as u32));
        while next < end {
            let found = self.expect(Packet::new(Operation::ReadRequest, next))?;
            self.ours(Self::silent)?;
            for response in self.responses_to(found, psn, data)? {
                check(self)?;
                self.inject(response)?;
                next += 1;
            }
        }
        Ok(())
    }

    /// Answers every request of such a READ until it has succeeded, but loses one response once.
    pub fn serves_read_with_loss(&mut self, psn: u32, data: &[u8], lost: u32) -> Outcome {
        let (began, mut times_asked) = (self.now(), 0);
        let ended = self.wait_for(self.deadline(ack_timeout(self.setup.timeout)), |b| {
            while let Some(found) = b.next_packet(b.now(), |_| false)? {
                for response in b.responses_to(found, psn, data)? {
                    times_asked += u32::from(response.psn.get() == lost);
                    if response.psn.get() != lost || times_asked > 1 {
                        b.inject(response)?;
                    }
                }
            }
            b.poll()?;
            Ok(b.pending.completions.first().map(|completion| completion.status))
        })?;
        let expected = format!("another request for PSN {lost}, and then a success");
        match ended {
            Some(Status::Success) if times_asked > 1 => Ok(()),
            Some(status) => breach(expected, format!("the READ ends with {status}")),
            None => self.nothing_came(expected, began),
        }
    }
}
