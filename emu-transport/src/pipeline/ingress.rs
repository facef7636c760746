//! The way in: from a [`Link`](crate::link::Link) to the QP that a packet names.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use emu_core::port::Port;
use emu_core::reason::{Dropped, Note};
use emu_core::wire::{BTH_LEN, Header, ICRC_LEN, IpHeader, Kind, Packet, Service};

use super::drop_reasons::report_stray;
use super::engine::{Engine, Slot, index_of};
use super::late_receives::Admission;
use super::qp_context::SharedQpContext;
use super::run::Run;
use super::schedule::Half;
use crate::link::Arrival;
use crate::trace::Act;
use crate::{multicast, range_of};

/// The WRITE packets that one ACK may answer.
const COALESCE: u32 = 64;

#[derive(Default)]
pub(super) struct Ingress {
    /// How many packets have been consumed.
    pub packets: u64,
    /// The WRITE packets since the last answers, if nothing else has come.
    writes: Option<u32>,
    /// The link may have more.
    unread: bool,
}

impl Ingress {
    pub fn can_coalesce(&self) -> bool {
        self.writes.is_some_and(|writes| (1..COALESCE).contains(&writes))
    }

    pub fn expect_more(&mut self) {
        self.unread = true;
    }

    pub fn answered(&mut self) {
        self.writes = Some(0);
    }

    pub fn wants_turn(&self) -> bool {
        self.unread
    }
}

impl SharedQpContext {
    /// Whether a request for a QP came from a QP of this very process.
    fn is_self_sent(&self, slot: &Slot, ip: &IpHeader, header: &Header) -> bool {
        let is_datagram = header.bth.opcode.service == Service::Ud;
        let sender = if is_datagram { header.deth.source_qp } else { slot.qp.card().dest_qpn };
        self.socket_states.of_peer(&self.device.subnet, ip.source, range_of(sender)).is_some_and(
            |(_, socket_state)| socket_state.reader.load(Acquire) == std::process::id(),
        )
    }
}

/// Checks that a port takes packets, and then a packet's ICRC, and parses it.
#[inline]
pub(crate) fn admit<'a>(
    port: &Port,
    arrival: &Arrival<'a>,
) -> Result<(IpHeader, Packet<'a>), Dropped> {
    if !port.receives() {
        return Err(Dropped::NotReceiving(port.state));
    }
    let Arrival { origin, bytes, .. } = *arrival;
    let id = origin.verify(arrival.id, bytes);
    if id.is_none() && bytes.len() >= BTH_LEN + ICRC_LEN {
        return Err(Dropped::Icrc);
    }
    let packet = Packet::parse(bytes).map_err(Dropped::Malformed)?;
    Ok((Arrival { id: id.unwrap_or(0), ..*arrival }.ip_header(), packet))
}

impl Engine {
    /// Processes one batch from the link.
    pub(super) fn receive(&mut self) {
        self.ingress.unread = self.egress.link.fetch();
        self.poll_mode.last_read = self.qp_context.now;
        if self.egress.link.peek().is_some() {
            self.signals.reads.store(self.signals.reads.load(Relaxed).wrapping_add(1), Relaxed);
        }
        // The program's count is read once, since it may be changing on another core.
        let visits = self.signals.visits.load(Relaxed);
        // A tap records each packet by itself.
        let takes_runs = self.egress.tap.is_none();
        // Copying the result whole would wait for every store before it, the last payload's included.
        while let Some(Arrival { origin, id, bytes, followers }) = self.egress.link.peek() {
            let arrival = Arrival { origin, id, bytes, followers };
            let (mut taken, mut followers_taken, port_number) = (None, 0, origin.port);
            let port = &self.qp_context.device.ports()[usize::from(port_number) - 1];
            let delivered = admit(port, &arrival).and_then(|(mut ip, mut packet)| {
                let is_own =
                    |gid| self.qp_context.device.subnet.iter().any(|port| port.address == gid);
                multicast::restore(bytes, &mut ip, &mut packet, is_own);
                let (qpn, opcode) = (packet.header.bth.dest_qp, packet.header.bth.opcode);
                let ours = range_of(qpn) == self.qp_context.socket_states.range;
                let (slot, now) =
                    (self.slots.get(index_of(qpn)).filter(|_| ours), self.qp_context.now);
                self.qp_context.socket_states.on(port_number).count_received(
                    Some(self.lane),
                    &ip,
                    1,
                );
                let Some(slot) = slot else {
                    let port =
                        self.qp_context.socket_states.first_port + usize::from(port_number) - 1;
                    let existed = !ours || (1..self.slots.0.len()).contains(&index_of(qpn));
                    report_stray(&self.follower.view, (port, now), (&ip, &packet.header), existed);
                    return Err(Dropped::NoSuchQp(qpn));
                };

                if let Some(auditor) = &self.health.auditor
                    && opcode.operation.kind() == Kind::Write
                    && !self.qp_context.is_self_sent(slot, &ip, &packet.header)
                {
                    auditor.heard_from_peer();
                }
                let admission = match opcode.service.is_reliable() {
                    true => Admission::Deliver,
                    false => self.late.admission(slot, &packet),
                };
                if admission == Admission::SetAside {
                    let self_sent = self.qp_context.is_self_sent(slot, &ip, &packet.header);
                    let arrival = (port_number, ip, &packet);
                    if self.late.set_aside((slot, self.lane), arrival, self_sent, now) {
                        self.qp_context.socket_states.on(port_number).pause_senders(qpn, true);
                    }
                    return Ok(());
                }
                self.qp_context.receives_hidden = admission == Admission::Drop;
                let (qp, mut nic) = slot.open(&mut self.qp_context);
                let mut run = Run::after(&arrival, takes_runs && opcode.service.is_reliable());
                loop {
                    nic.shared.tracer.add(qpn, || Act::Arrived(packet.header));
                    qp.receive(&ip, &packet, &mut nic);
                    self.poll_mode.saw(&packet.header, now, visits);
                    if nic.shared.incident.is_some() || !run.advance(&mut packet) {
                        break;
                    }
                }
                self.qp_context.receives_hidden = false;
                slot.debug_state.heard_from_peer |= self.qp_context.incident.is_none();
                self.qp_context.socket_states.on(port_number).count_received(
                    Some(self.lane),
                    &ip,
                    run.taken as u64,
                );
                let incident =
                    self.qp_context.incident.take().map(|note| (note, ip.source, packet.header));
                followers_taken = run.taken;
                taken = Some((index_of(qpn), opcode.operation.kind(), incident));
                Ok(())
            });
            self.egress
                .tap
                .iter()
                .for_each(|tap| tap.record_received(&arrival, self.qp_context.now));
            if let Err(dropped) = delivered {
                let qpn = Packet::dest_qp(bytes).unwrap_or_default();
                self.qp_context.tracer.add(qpn, || Act::Noted(Note::Dropped(dropped)));
                self.qp_context.socket_states.note(port_number, Note::Dropped(dropped));
            }

            self.egress.link.consume(followers_taken);
            self.ingress.packets += 1 + followers_taken as u64;
            let Some((index, kind, incident)) = &taken else { continue };
            self.took(*index, *kind, 1 + followers_taken as u32);
            if let Some((note, source, header)) = incident {
                self.record_drop(*index, *note, (port_number, *source, header));
            }
            self.touched(*index);
        }
    }

    /// Hands a QP a packet that came to a port earlier.
    pub(super) fn deliver(
        &mut self,
        index: usize,
        (port, ip): (u8, &IpHeader),
        packet: &Packet<'_>,
    ) {
        let Some(slot) = self.slots.get(index) else { return };
        let (qp, mut nic) = slot.open(&mut self.qp_context);
        nic.shared.tracer.add(nic.qpn, || Act::Arrived(packet.header));
        qp.receive(ip, packet, &mut nic);
        self.took(index, packet.header.operation().kind(), 1);
        if let Some(note) = self.qp_context.incident.take() {
            self.record_drop(index, note, (port, ip.source, &packet.header));
        }
        self.touched(index);
    }

    /// Schedules what a QP may have to send, now that it has had packets of one kind.
    fn took(&mut self, index: usize, kind: Kind, packets: u32) {
        let Some(slot) = self.slots.get(index) else { return };
        self.schedule.wake(slot, if kind.is_response() { Half::Request } else { Half::Respond });
        if slot.qp.owes_cnp() {
            self.schedule.wake(slot, Half::Respond);
        }
        let may_wait = kind == Kind::Write && !slot.qp.owes_cnp();
        self.ingress.writes =
            self.ingress.writes.filter(|_| may_wait).map(|writes| writes + packets);
    }
}
