//! The way in: from a [`Link`](crate::link::Link) to the QP that a packet names.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::port::Port;
use emu_core::reason::{Dropped, Note};
use emu_core::types::Time;
use emu_core::wire::{BTH_LEN, Headers, ICRC_LEN, IpHeader, Kind, Packet};

use super::engine::{Engine, Slot, index_of};
use super::run::Run;
use super::schedule::Half;
use super::witness::report_stray;
use crate::link::Arrival;
use crate::trace::Act;
use crate::{multicast, range_of};

/// A program with this many unpolled completions is behind, rather than out of receives.
const BACKLOG: usize = 8;
/// How long such a program gets to post more.
const PATIENCE: Duration = Duration::from_millis(200);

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
    /// The next packet is being held for want of a receive.
    pub holding: bool,
}

impl Ingress {
    pub fn has_more(&self) -> bool {
        self.unread || self.holding
    }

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
        self.unread && !self.holding
    }
}

impl Slot {
    /// Whether to keep back a UC or UD packet that would be dropped for want of a receive.
    ///
    /// Hardware meets a program that keeps pace with it. Here the program may have had no core
    /// since the burst began, and dropping would be a loss that it did nothing to earn.
    fn holds(&mut self, packet: &Packet<'_>, staged: usize, now: Time) -> bool {
        let header = &packet.header;
        let takes_receive =
            header.operation().kind() == Kind::Send || header.has(Headers::IMMEDIATE);
        if header.bth.opcode.service.is_reliable() || !takes_receive || self.qp.holds_receive() {
            return false;
        }
        if self.queues.receive.len() > 0 {
            self.patience_ends = None;
            return false;
        }
        self.qp.state().takes_packets()
            && self.queues.receive_cq.len() + staged >= BACKLOG
            && now < *self.patience_ends.get_or_insert(now + PATIENCE)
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
        // More may have come behind a packet that was held.
        self.ingress.unread = std::mem::take(&mut self.ingress.holding) || self.egress.link.fetch();
        self.standby.last_read = self.shell.now;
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
            let port = &self.shell.device.ports()[usize::from(port_number) - 1];
            let delivered = admit(port, &arrival).and_then(|(mut ip, mut packet)| {
                let is_own = |gid| self.shell.device.subnet.iter().any(|port| port.address == gid);
                multicast::restore(bytes, &mut ip, &mut packet, is_own);
                let (qpn, opcode) = (packet.header.bth.dest_qp, packet.header.bth.opcode);
                let ours = range_of(qpn) == self.shell.accounts.range;
                let mut slot = self.slots.get(index_of(qpn)).filter(|_| ours);
                let held = self.delays.as_ref().map_or(0, |delays| delays.held());
                let (staged, now) = (self.shell.staged.len() + held, self.shell.now);
                self.ingress.holding = self.egress.link.has_thread()
                    && slot.as_mut().is_some_and(|slot| slot.holds(&packet, staged, now));
                if self.ingress.holding {
                    return Ok(());
                }
                self.shell.accounts.on(port_number).count_received(Some(self.lane), &ip, 1);
                let Some(slot) = slot else {
                    let port = self.shell.accounts.first_port + usize::from(port_number) - 1;
                    let existed = !ours || (1..self.slots.0.len()).contains(&index_of(qpn));
                    report_stray(&self.follower.view, (port, now), (&ip, &packet.header), existed);
                    return Err(Dropped::NoSuchQp(qpn));
                };

                let (qp, mut nic) = slot.open(&mut self.shell);
                let mut run = Run::after(&arrival, takes_runs && opcode.service.is_reliable());
                loop {
                    nic.shell.tracer.add(qpn, || Act::Arrived(packet.header));
                    qp.receive(&ip, &packet, &mut nic);
                    self.standby.saw(&packet.header, now, visits);
                    if nic.shell.incident.is_some() || !run.advance(&mut packet) {
                        break;
                    }
                }
                self.shell.accounts.on(port_number).count_received(
                    Some(self.lane),
                    &ip,
                    run.taken as u64,
                );
                let incident =
                    self.shell.incident.take().map(|note| (note, ip.source, packet.header));
                followers_taken = run.taken;
                taken = Some((index_of(qpn), opcode.operation.kind(), incident));
                Ok(())
            });
            if self.ingress.holding {
                return;
            }
            self.egress.tap.iter().for_each(|tap| tap.record_received(&arrival, self.shell.now));
            if let Err(dropped) = delivered {
                let qpn = Packet::dest_qp(bytes).unwrap_or_default();
                self.shell.tracer.add(qpn, || Act::Noted(Note::Dropped(dropped)));
                self.shell.accounts.note(port_number, Note::Dropped(dropped));
            }

            self.egress.link.consume(followers_taken);
            self.ingress.packets += 1 + followers_taken as u64;
            let Some((index, kind, incident)) = &taken else { continue };
            self.took(*index, *kind, 1 + followers_taken as u32);
            if let Some((note, source, header)) = incident {
                self.witness(*index, *note, (port_number, *source, header));
            }
            self.touched(*index);
        }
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
