//! The way in: from a link to the QP that a packet names.

use std::sync::atomic::Ordering::Acquire;

use emu_core::multicast;
use emu_core::reason::{Dropped, Note};
use emu_core::types::Time;
use emu_core::wire::{Header, IpHeader, Kind, Packet, Service};

use super::drop_reasons::report_stray;
use super::gro::Followers;
use super::late_receives::{Admission, LateReceives};
use super::poll_mode::PollMode;
use super::qp_context::SharedQpContext;
use super::qp_table::Slot;
use super::qps::Qps;
use crate::device::link::{Arrival, Receive};
use crate::device::trace::Act;
use crate::shared::ranges::{index_of, range_of};

#[derive(Default)]
pub(super) struct Ingress {
    packets: u64,
    /// The link may have more.
    has_unread: bool,
    last_read: Time,
}

impl Ingress {
    /// How many packets have been consumed.
    #[inline]
    pub fn packets(&self) -> u64 {
        self.packets
    }

    #[inline]
    pub fn has_unread(&self) -> bool {
        self.has_unread
    }

    /// Has the next turn read the link, whether or not it is told of packets.
    pub fn expect_more(&mut self) {
        self.has_unread = true;
    }

    #[inline]
    pub fn last_read(&self) -> Time {
        self.last_read
    }

    /// Processes one batch from the link.
    pub fn receive(
        &mut self,
        link: &mut impl Receive,
        qps: &mut Qps,
        late: &mut LateReceives,
        poll_mode: &mut PollMode,
    ) {
        (self.has_unread, self.last_read) = (link.fetch(), qps.now());
        if link.peek().is_none() {
            return;
        }
        poll_mode.begin_batch();
        // The arrival is taken apart and rebuilt for speed. A copy of the whole struct uses wide loads, which
        // stall until the stores of the previous payload have finished.
        while let Some(Arrival { origin, id, bytes, followers }) = link.peek() {
            let arrival = Arrival { origin, id, bytes, followers };
            let followers = dispatch(&arrival, qps, late, poll_mode).unwrap_or_else(|dropped| {
                let qpn = Packet::dest_qp(bytes).unwrap_or_default();
                qps.context.tracer.add(qpn, || Act::Noted(Note::Dropped(dropped)));
                qps.context.socket_states.note(origin.port, Note::Dropped(dropped));
                0
            });
            link.consume(followers);
            self.packets += 1 + followers as u64;
        }
    }
}

/// Whether a request for a QP came from a QP of this very process.
fn is_self_sent(context: &SharedQpContext, slot: &Slot, ip: &IpHeader, header: &Header) -> bool {
    let is_datagram = header.bth.opcode.service == Service::Ud;
    let sender = if is_datagram { header.deth.source_qp } else { slot.qp.card().dest_qpn };
    let socket = context.socket_states.of_peer(&context.device.subnet, ip.source, range_of(sender));
    socket.is_some_and(|(_, socket_state)| socket_state.reader.load(Acquire) == std::process::id())
}

/// Hands a packet to its QP, with the followers that are like it. Returns how many of those there were.
#[inline]
fn dispatch(
    arrival: &Arrival<'_>,
    qps: &mut Qps,
    late: &mut LateReceives,
    poll_mode: &mut PollMode,
) -> Result<usize, Dropped> {
    let (port, context) = (arrival.origin.port, &mut qps.context);
    let (mut ip, mut packet) = arrival.admit(&context.device.ports()[usize::from(port) - 1])?;
    multicast::restore(arrival.bytes, &mut ip, &mut packet, |gid| qps.reporter.view().is_near(gid));

    let (qpn, opcode, now) = (packet.header.bth.dest_qp, packet.header.bth.opcode, context.now);
    let (index, lane) = (index_of(qpn), context.socket_states.lane());
    let in_range = range_of(qpn) == context.socket_states.range;
    context.socket_states.on(port).count_received(Some(lane), &ip, 1);
    let Some(slot) = qps.table.get_mut(index).filter(|_| in_range) else {
        let place = (context.socket_states.first_port + usize::from(port) - 1, now);
        let existed = !in_range || qps.table.has_used(index);
        report_stray(qps.reporter.view(), place, (&ip, &packet.header), existed);
        return Err(Dropped::NoSuchQp(qpn));
    };
    if let Some(auditor) = &context.auditor
        && opcode.operation.kind() == Kind::Write
        && !is_self_sent(context, slot, &ip, &packet.header)
    {
        auditor.heard_from_peer();
    }

    let is_reliable = opcode.service.is_reliable();
    let admission = if is_reliable { Admission::Deliver } else { late.admission(slot, &packet) };
    if admission == Admission::SetAside {
        let self_sent = is_self_sent(context, slot, &ip, &packet.header);
        if late.set_aside(slot, (port, ip, &packet), self_sent, now) {
            context.socket_states.on(port).pause_senders(qpn, true);
        }
        return Ok(0);
    }

    context.receives_hidden = admission == Admission::Drop;
    let (qp, mut nic) = slot.open(context);
    let mut followers = Followers::of(arrival, is_reliable);
    loop {
        nic.shared.tracer.add(qpn, || Act::Arrived(packet.header));
        qp.receive(&ip, &packet, &mut nic);
        poll_mode.saw(&packet.header, now);
        if nic.shared.incident.is_some() || !followers.advance(&mut packet) {
            break;
        }
    }
    context.receives_hidden = false;
    context.socket_states.on(port).count_received(Some(lane), &ip, followers.taken as u64);
    match context.incident.take() {
        None => slot.debug_state.heard_from_peer = true,
        Some(note) => {
            qps.reporter.about(slot, context).record_drop(note, (port, ip.source, &packet.header));
        }
    }
    qps.took(index, opcode.operation.kind(), 1 + followers.taken as u32);
    qps.touched(index);
    Ok(followers.taken)
}
