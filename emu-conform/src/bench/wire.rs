//! Sending packets, taking them in, and waiting for them.

use std::time::Duration;

use emu_core::cm::GSI_QPN;
use emu_core::cm::messages::Message;
use emu_core::types::{PKey, Qpn, Time};
use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{self, BTH_LEN, Headers, ICRC_LEN, Kind, Operation, UDP_PORT};
use emu_teach::judge::Sighting;
use emu_teach::{Happening, span};
use emu_transport::sim::Delivery;
use emu_verbs::conformance::Packet;

use super::{Bench, DEVICE, Outcome, Stop, TESTER, breach, describe};

/// No case needs a tenth of these.
const MOST_HAPPENINGS: usize = 5000;
/// The first and the longest pause between two looks at the device's queues.
const NAPS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(10)];

fn is_plain_ack(packet: &Packet) -> bool {
    packet.operation == Operation::Ack && packet.syndrome.is_none_or(|syndrome| syndrome < 0x20)
}

impl Bench<'_> {
    /// The UDP payload of a packet to the QP, with its ICRC.
    pub fn bytes_of(&self, packet: &Packet) -> Vec<u8> {
        self.sealed(packet.encode(self.setup.service(), Qpn::new(self.qpn)))
    }

    fn flow(&self) -> Flow {
        Flow {
            source: (self.tester_address(), UDP_PORT).into(),
            destination: self.device_address(),
        }
    }

    /// Puts the ICRC in the last four bytes.
    pub fn sealed(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if bytes.len() >= BTH_LEN + ICRC_LEN {
            Sealer::new(&self.flow()).seal(0, &mut bytes);
        }
        bytes
    }

    /// Sends any UDP payload.
    pub fn inject_bytes(&mut self, traffic_class: u8, bytes: Vec<u8>) -> Outcome {
        let (time, flow) = (Time(0) + self.now(), self.flow());
        let packet = Delivery { time, flow, traffic_class, hop_limit: 64, bytes };
        self.rig.wire.send(&packet).map_err(|error| {
            Stop::Network(format!(
                "cannot send {} bytes to {}: {error}",
                packet.bytes.len(),
                flow.destination
            ))
        })?;
        self.happenings.push(Happening::Packet(TESTER, packet));
        Ok(())
    }

    /// Sends a response, or a request that the device is not to execute.
    pub fn inject(&mut self, mut packet: Packet) -> Outcome {
        if packet.operation.kind().is_response() {
            let covered =
                if packet.syndrome > Some(0x1f) { packet.psn.previous() } else { packet.psn };
            let ended = self.connection.ends.iter().filter(|end| end.since(covered) <= 0);
            packet.msn = packet.msn.or(Some(ended.count() as u32));
        }
        let (bytes, time) = (self.bytes_of(&packet), self.now());
        if let (Ok(wire::Packet { header, payload }), Some(judge)) =
            (wire::Packet::parse(&bytes), &mut self.connection.judge)
            && packet.dest_qp.is_none()
        {
            judge.sent(Sighting { time, header: &header, payload }, true);
        }
        self.inject_bytes(packet.traffic_class.unwrap_or(0), bytes)
    }

    /// Files a packet that has come. What no rule allows is a breach of whichever is running.
    fn admit(&mut self, delivery: Delivery) -> Outcome {
        let (source, dest_qp) = (delivery.flow.source.ip(), wire::Packet::dest_qp(&delivery.bytes));
        if source != self.device_address() {
            self.stranger = Some(source);
            return Ok(());
        } else if dest_qp.is_some_and(|qpn| self.rig.claimed.contains(&qpn.get())) {
            return Ok(());
        }
        let parsed = wire::Packet::parse(&delivery.bytes);
        // The first credits come unasked, so they say nothing of the path's delay.
        let is_unasked = parsed.is_ok_and(|wire::Packet { header, .. }| {
            header.operation() == Operation::Ack
                && header.bth.psn.plus(1).get() == self.setup.rq_psn
        });
        self.has_heard |= dest_qp != Some(GSI_QPN) && !is_unasked;
        self.happenings.push(Happening::Packet(DEVICE, delivery.clone()));
        if self.happenings.len() > MOST_HAPPENINGS {
            return breach("a few packets", format!("more than {MOST_HAPPENINGS}"));
        }
        let parsed = parsed.or_else(|why| {
            breach("a packet that can be read", format!("a malformed one: {why}"))
        })?;
        let wire::Packet { header, payload } = parsed;
        let packet = Packet::decode(&parsed)
            .traffic_class(delivery.traffic_class)
            .hop_limit(delivery.hop_limit);
        if !delivery.has_right_icrc() {
            let ip = if source.is_ipv4() {
                ", which covers the IPv4 header with its ID and DF"
            } else {
                ""
            };
            return breach(
                format!("a right ICRC{ip}"),
                format!("{}, with a wrong one", describe::packet(&packet)),
            );
        } else if header.bth.dest_qp == GSI_QPN && header.has(Headers::DETH) {
            self.pending.cm_messages.extend(payload.try_into().ok().and_then(Message::parse));
            return Ok(());
        } else if header.bth.dest_qp != self.peer_qpn() {
            let seen = format!("{}, for QP {}", describe::packet(&packet), header.bth.dest_qp);
            return breach(format!("packets for QP {}", self.peer_qpn()), seen);
        } else if header.operation().kind() == Kind::Cnp {
            self.pending.cnps.push_back(packet);
            return Ok(());
        }
        // A real peer would drop a packet of another service or partition.
        let addressed = packet.clone().service(self.setup.service()).pkey(PKey::DEFAULT);
        if let Some(field) = addressed.difference(&packet) {
            let (expected, seen) = describe::difference(field, &addressed, &packet);
            return breach(expected, seen);
        }
        let sighting = Sighting { time: delivery.time - Time(0), header: &header, payload };
        let found = self.connection.judge.as_mut().and_then(|judge| judge.received(sighting));
        self.pending.packets.push_back(packet);
        // Each offence fails its own rule alone, so that one fault does not hide the others. The
        // judge takes all of the tester's packets for valid, which they are only in those rules.
        match found.filter(|found| found.offence.rule() == Some(self.rule)) {
            Some(found) => breach(describe::duty(found.offence), found.text),
            None => Ok(()),
        }
    }

    /// Takes in one packet, if it comes by `deadline`.
    pub(super) fn listen(&mut self, deadline: Duration) -> Outcome<bool> {
        loop {
            let left = deadline.saturating_sub(self.now());
            match self
                .rig
                .wire
                .receive(left)
                .map_err(|error| Stop::Network(format!("cannot receive: {error}")))?
            {
                // A flood must not keep a wait from ending.
                Some(packet) if packet.time > Time(0) + deadline => {
                    return self.admit(packet).map(|()| false);
                }
                Some(packet) => return self.admit(packet).map(|()| true),
                None if left.is_zero() => return Ok(false),
                None => {}
            }
        }
    }

    /// Asks until there is an answer or the deadline has passed, and takes packets in meanwhile.
    pub(super) fn wait_for<T>(
        &mut self,
        deadline: Duration,
        mut ask: impl FnMut(&mut Self) -> Outcome<Option<T>>,
    ) -> Outcome<Option<T>> {
        let (mut nap, mut until) = (Duration::ZERO, self.now());
        loop {
            while self.listen(until)? {}
            let is_last = self.now() >= deadline;
            match ask(self)? {
                None if !is_last => {
                    nap = (2 * nap).clamp(NAPS[0], NAPS[1].mul_f64(self.rig.pace.scale.max(1.0)))
                }
                answer => return Ok(answer),
            }
            until = deadline.min(self.now() + nap);
        }
    }

    /// Whether a device may send this whenever it likes: an ACK of what it has executed.
    fn is_optional(&mut self, packet: &Packet) -> bool {
        let Self { connection, rig, .. } = self;
        let allowed = connection.allowed.iter().position(|each| each.difference(packet).is_none());
        !rig.is_exact
            && (is_plain_ack(packet) && packet.psn.since(connection.executed) <= 0
                || allowed.map(|index| connection.allowed.remove(index)).is_some())
    }

    /// Lets another device than ours send this packet once.
    pub fn allow(&mut self, packet: Packet) {
        self.connection.allowed.push(packet);
    }

    /// The next packet that is `wanted` or not optional, if one comes by `deadline`.
    pub(super) fn next_packet(
        &mut self,
        deadline: Duration,
        wanted: impl Fn(&Packet) -> bool,
    ) -> Outcome<Option<Packet>> {
        let mut is_open = true;
        loop {
            while let Some(packet) = self.pending.packets.pop_front() {
                if !packet.operation.kind().is_response() {
                    self.note_request(&packet);
                }
                if wanted(&packet) || !self.is_optional(&packet) {
                    return Ok(Some(packet));
                }
            }
            if !is_open {
                return Ok(None);
            }
            is_open = self.listen(deadline)?;
        }
    }

    /// Holds a packet to the fields that are set in `expected`, but for those that are a device's choice.
    pub(super) fn compare(&mut self, expected: &Packet, found: Packet) -> Outcome<Packet> {
        let mut expected = expected.clone();
        if !self.rig.is_exact {
            (expected.ack_request, expected.migrated, expected.hop_limit, expected.msn) =
                (None, None, None, None);
            expected.syndrome.take_if(|syndrome| *syndrome < 0x20);
        }
        if let Some(field) = expected.difference(&found) {
            let (expected, seen) = describe::difference(field, &expected, &found);
            return breach(expected, seen);
        }
        self.has_evidence = true;
        Ok(found)
    }

    /// The next packet, if one comes by `deadline`, must be this one.
    pub(super) fn expect_by(
        &mut self,
        deadline: Duration,
        expected: &Packet,
    ) -> Outcome<Option<Packet>> {
        let is_it = |found: &Packet| {
            (found.operation, found.psn, is_plain_ack(found))
                == (expected.operation, expected.psn, is_plain_ack(expected))
        };
        self.next_packet(deadline, is_it)?.map(|found| self.compare(expected, found)).transpose()
    }

    pub(super) fn nothing_came<T>(&self, expected: String, since: Duration) -> Outcome<T> {
        breach(expected, format!("nothing in {}", span(self.now() - since)))
    }

    /// Expects a packet that a timer of this length sends. The judge knows whether it is early.
    pub fn expect_after(&mut self, time: Duration, expected: Packet) -> Outcome<Packet> {
        let began = self.now();
        let Some(found) = self.expect_by(self.deadline(time), &expected)? else {
            return self.nothing_came(describe::packet(&expected), began);
        };
        self.ours(|b| super::same("a wait of", time, b.now() - began)).map(|()| found)
    }

    pub fn expect(&mut self, expected: Packet) -> Outcome<Packet> {
        self.expect_after(Duration::ZERO, expected)
    }

    /// Expects one of these packets. Our own device must send the first.
    pub fn expect_one_of(&mut self, choices: &[Packet]) -> Outcome {
        let began = self.now();
        let choices = if self.rig.is_exact { &choices[..1] } else { choices };
        let chosen = |found: &Packet| choices.iter().find(|each| each.difference(found).is_none());
        let deadline = self.deadline(Duration::ZERO);
        let Some(found) = self.next_packet(deadline, |found| chosen(found).is_some())? else {
            return self.nothing_came(describe::packet(&choices[0]), began);
        };
        self.compare(chosen(&found).unwrap_or(&choices[0]), found).map(drop)
    }

    fn silent_until(&mut self, deadline: Duration) -> Outcome {
        match self.next_packet(deadline, |_| false)? {
            Some(found) => breach("no packet", describe::packet(&found)),
            None => Ok(()),
        }
    }

    /// Expects no packet for now.
    pub fn silent(&mut self) -> Outcome {
        self.silent_until(self.quiet_until())
    }

    /// Expects no packet for this long.
    pub fn silent_for(&mut self, time: Duration) -> Outcome {
        self.silent_until(self.now() + time)
    }

    /// Expects no packet for now, but for ACKs and those of this operation, which stay to be expected.
    pub fn silent_but_for(&mut self, operation: Operation) -> Outcome {
        let is_other = |each: &&Packet| each.operation != operation && !is_plain_ack(each);
        let found = self.wait_for(self.quiet_until(), |b| {
            Ok(b.pending.packets.iter().find(is_other).map(describe::packet))
        })?;
        found.map_or(Ok(()), |found| breach("no such packet", found))
    }

    /// Expects no packet at all, not even an ACK that RC may send unasked.
    pub fn hears_no_ack(&mut self) -> Outcome {
        let found = self.next_packet(self.quiet_until(), |_| true)?;
        found.map_or(Ok(()), |found| breach("no packet", describe::packet(&found)))
    }

    /// Expects none for several usual ACK timeouts, or on the virtual clock for minutes.
    pub fn stays_silent(&mut self) -> Outcome {
        let time =
            if self.rig.is_exact { Duration::from_secs(100) } else { 20 * self.rig.pace.quiet() };
        self.silent_for(time)
    }

    /// Passes over the packets that come for now.
    pub fn skip(&mut self) -> Outcome {
        let deadline = self.quiet_until();
        while self.next_packet(deadline, |_| false)?.is_some() {}
        Ok(())
    }

    /// Waits for any packet at all, however wrong.
    pub fn hears_anything(&mut self) -> Outcome<bool> {
        let deadline = self.deadline(Duration::ZERO);
        while !self.has_heard {
            match self.listen(deadline) {
                Ok(true) | Err(Stop::Breach { .. }) if self.now() < deadline => {}
                Ok(_) | Err(Stop::Breach { .. }) => break,
                Err(other) => return Err(other),
            }
        }
        Ok(self.has_heard)
    }

    /// Expects a CNP, which may come before or after other packets.
    pub fn notifies(&mut self, expected: Packet) -> Outcome {
        let began = self.now();
        let found =
            self.wait_for(self.deadline(Duration::ZERO), |b| Ok(b.pending.cnps.pop_front()))?;
        let Some(mut found) = found else { return self.nothing_came("a CNP".into(), began) };
        found.psn = expected.psn;
        self.compare(&expected, found).map(drop)
    }

    pub fn sends_no_cnp(&mut self) -> Outcome {
        let found = self.wait_for(self.quiet_until(), |b| Ok(b.pending.cnps.pop_front()))?;
        found.map_or(Ok(()), |_| breach("no CNP", "a CNP"))
    }
}
