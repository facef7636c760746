//! Admitting a packet, and handing it to the half of the QP that it is for.

use super::QueuePair;
use crate::nic::Nic;
use crate::reason::{Dropped, Note};
use crate::wire::{Header, IpHeader, Kind, Packet, Service};

impl QueuePair {
    fn admit(&mut self, ip: &IpHeader, header: &Header, nic: &mut impl Nic) -> Result<(), Dropped> {
        let (service, state) = (self.context.setup.service, self.state());
        let is_cnp = header.operation().kind() == Kind::Cnp;
        let is_request = !is_cnp && !header.operation().kind().is_response();
        if header.bth.opcode.service != service && !(is_cnp && service != Service::Ud)
            || is_request && service == Service::Xrc && self.context.setup.xrc_domain.is_none()
        {
            return Err(Dropped::Service);
        }
        if !state.takes_packets() {
            return Err(Dropped::State(state));
        }
        if is_cnp {
            return self.context.route.admits(ip, header);
        }
        self.follow_peer(ip, header, nic)?;
        self.context.route.admits(ip, header)?;
        if service == Service::Ud && header.deth.qkey != self.context.attr.qkey {
            return Err(Dropped::QKey(header.deth.qkey));
        }
        self.arm(header);
        Ok(())
    }

    /// Processes a packet whose ICRC has passed.
    pub fn receive(&mut self, ip: &IpHeader, packet: &Packet<'_>, nic: &mut impl Nic) {
        if let Err(dropped) = self.admit(ip, &packet.header, nic) {
            return nic.note(Note::Dropped(dropped));
        }
        let kind = packet.header.operation().kind();
        if kind == Kind::Cnp {
            self.pacer.cut(nic.now(), &self.context.setup.dcqcn);
            return nic.note(Note::RateCut);
        }
        if ip.traffic_class & IpHeader::CONGESTION == IpHeader::CONGESTION {
            nic.note(Note::Marked);
            if self.context.setup.service != Service::Ud {
                self.notifier.marked(nic.now(), &self.context.setup.dcqcn);
            }
        }
        if kind.is_response() {
            match self.requester.receive(&self.context, packet, nic) {
                Ok(()) => self.check_drained(nic),
                Err(failed) => self.send_failed(failed, nic),
            }
        } else if let Err(refusal) = self.responder.receive(&self.context, ip, packet, nic) {
            let is_reported = self.responder.report(&self.context, refusal, nic);
            self.responder_failed(refusal, is_reported, nic);
        }
    }
}
