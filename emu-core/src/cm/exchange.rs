//! The steps of the protocol that a program takes.

use super::description::{Terms, ack_timeout};
use super::messages::{
    self, CommIds, Message, Reject, Reply, Request, SidrRep, SidrReq, padded, sidr_status, subject,
};
use super::timers::{MAX_RETRIES, RESPONSE_TIMEOUT, duration};
use super::{
    CmError, CmState, DATAGRAM_QKEY, Entry, Envelope, EventKind, Id, Manager, Offer, rejection,
};
use crate::mad::PERMISSIVE_LID;

/// 4.096 µs times 2 to this power bounds how long a device holds an ACK.
const ACK_DELAY: u8 = 15;

impl Manager {
    /// Sends a message to an identifier's peer, in the transaction that is under way.
    pub(super) fn transmit(&mut self, id: Id, message: Message) {
        self.strangers.insert(id);
        let entry = &self.entries[&id];
        if let Some((place, route)) = entry.about.place.zip(entry.about.route) {
            let envelope = Envelope {
                place,
                peer: route.address,
                pkey: route.pkey,
                traffic_class: route.path.traffic_class,
            };
            self.outbox.push((envelope, message.to_mad(entry.transaction)));
        }
    }

    /// Sends a message, keeps it to send again, and moves to a state with no timer.
    pub(super) fn advance(&mut self, id: Id, message: Message, state: CmState) {
        self.transmit(id, message);
        self.entry(id).sent = Some(message);
        self.enter(id, state);
    }

    /// Starts a transaction with a message that is resent until it is answered.
    fn ask(&mut self, id: Id, message: Message, state: CmState) {
        // A connection's two transactions differ in a bit that no identifier has.
        let number = id.0 | u32::from(state == CmState::DisconnectSent) << 31;
        self.entry(id).transaction = u64::from(self.agent) << 32 | u64::from(number);
        self.advance(id, message, state);
        self.await_answer(id);
    }

    pub(super) fn ids(&self, id: Id) -> CommIds {
        CommIds { local: id.0, remote: self.entries[&id].remote, qpn: 0 }
    }

    fn guid(&self, id: Id) -> u64 {
        self.entries[&id]
            .about
            .place
            .map_or(0, |place| self.devices[place.device].ports()[0].address.guid())
    }

    pub(super) fn connect(&mut self, id: Id, offer: &Offer) -> Result<(), CmError> {
        let (about, params) = (self.entry_in(id, &[CmState::RouteResolved])?.about, &offer.params);
        let (Some(local), Some(peer), Some(place), Some(route)) =
            (about.local, about.peer, about.place, about.route)
        else {
            return Err(CmError::OutOfTurn(about.state));
        };
        let (service, addresses, pkey) = (
            messages::service_id(about.space, peer.port()),
            messages::write_addresses(local, peer.ip()),
            route.pkey.0,
        );
        if about.datagram {
            let sidr_req = SidrReq {
                request: id.0,
                pkey,
                service,
                addresses,
                private_data: padded(&params.private_data)?,
            };
            self.ask(id, Message::SidrReq(sidr_req), CmState::RequestSent);
            return Ok(());
        }
        let request = Request {
            local: id.0,
            service,
            guid: self.guid(id),
            qpn: offer.qpn.get(),
            responder_resources: params.responder_resources,
            initiator_depth: params.initiator_depth,
            remote_response_timeout: RESPONSE_TIMEOUT,
            transport: 0,
            flow_control: offer.flow_control,
            psn: about.rq_psn.get(),
            local_response_timeout: RESPONSE_TIMEOUT,
            retry_count: params.retry_count.min(7),
            pkey,
            mtu: route.mtu.code(),
            rnr_retry_count: params.rnr_retry_count.min(7),
            max_retries: MAX_RETRIES,
            srq: offer.srq,
            local_lid: PERMISSIVE_LID,
            remote_lid: PERMISSIVE_LID,
            local_gid: self.port(place).address,
            remote_gid: route.address,
            flow_label: route.path.flow_label,
            traffic_class: route.path.traffic_class,
            hop_limit: route.path.hop_limit,
            ack_timeout: ack_timeout(ACK_DELAY, route.packet_lifetime),
            addresses,
            private_data: padded(&params.private_data)?,
        };
        let entry = self.entry(id);
        entry.response_time += 2 * duration(route.packet_lifetime);
        entry.about.terms = Some(Terms {
            responder_resources: request.responder_resources,
            retry_count: request.retry_count,
            ..Terms::default()
        });
        self.ask(id, Message::Request(request), CmState::RequestSent);
        Ok(())
    }

    fn send_sidr_rep(&mut self, id: Id, status: u8, qpn: u32, data: &[u8]) -> Result<(), CmError> {
        let entry = self.entry(id);
        let service = messages::service_id(
            entry.about.space,
            entry.about.local.map_or(0, |local| local.port()),
        );
        let found = SidrRep {
            request: entry.remote,
            status,
            qpn,
            service,
            qkey: if status == sidr_status::FOUND { DATAGRAM_QKEY.0 } else { 0 },
            private_data: padded(data)?,
        };
        self.advance(id, Message::SidrRep(found), CmState::Answered);
        Ok(())
    }

    /// As in Linux, an acceptance that fails rejects the peer.
    pub(super) fn accept(&mut self, id: Id, tag: u64, offer: &Offer) -> Result<(), CmError> {
        self.send_reply(id, offer).inspect_err(|_| _ = self.reject(id, rejection::PROGRAM, &[]))?;
        self.entry(id).tag = Some(tag);
        Ok(())
    }

    fn send_reply(&mut self, id: Id, offer: &Offer) -> Result<(), CmError> {
        let (about, params) =
            (self.entry_in(id, &[CmState::RequestReceived])?.about, &offer.params);
        if about.datagram {
            self.send_sidr_rep(id, sidr_status::FOUND, offer.qpn.get(), &params.private_data)?;
        } else {
            let reply = Reply {
                local: id.0,
                remote: self.entry(id).remote,
                qpn: offer.qpn.get(),
                psn: about.rq_psn.get(),
                responder_resources: params.responder_resources,
                initiator_depth: params.initiator_depth,
                ack_delay: ACK_DELAY,
                flow_control: offer.flow_control,
                rnr_retry_count: params.rnr_retry_count.min(7),
                srq: offer.srq,
                guid: self.guid(id),
                private_data: padded(&params.private_data)?,
            };
            if let Some(terms) = &mut self.entry(id).about.terms {
                (terms.responder_resources, terms.initiator_depth) =
                    (params.responder_resources, params.initiator_depth);
            }
            self.advance(id, Message::Reply(reply), CmState::ReplySent);
            self.await_answer(id);
        }
        Ok(())
    }

    /// To Linux this is an acceptance with no parameters, so it too rejects the peer if it fails.
    pub(super) fn establish(&mut self, id: Id) -> Result<(), CmError> {
        let about = self.entry(id).about;
        match about.state {
            CmState::RequestReceived if about.datagram => {
                self.send_sidr_rep(id, sidr_status::FOUND, 0, &[])
            }
            CmState::ReplyReceived => {
                self.advance(id, Message::Rtu(self.ids(id)), CmState::Established);
                Ok(())
            }
            state => {
                let _ = self.reject(id, rejection::PROGRAM, &[]);
                Err(CmError::OutOfTurn(state))
            }
        }
    }

    pub(super) fn confirmed(&mut self, id: Id) -> Result<(), CmError> {
        if self.entry(id).about.state == CmState::Established {
            return Err(CmError::Connected);
        }
        self.entry_in(id, &[CmState::ReplySent])?;
        self.enter(id, CmState::Established);
        self.raise(id, EventKind::Established, None);
        Ok(())
    }

    pub(super) fn reject(&mut self, id: Id, reason: u16, data: &[u8]) -> Result<(), CmError> {
        let Entry { about, remote, .. } = *self.entry(id);
        let subject = match about.state {
            CmState::RequestReceived if about.datagram => {
                return self.send_sidr_rep(id, sidr_status::REJECTED, 0, data);
            }
            CmState::RequestReceived => subject::REQUEST,
            CmState::ReplyReceived => subject::REPLY,
            CmState::RequestSent | CmState::ReplySent if !about.datagram => subject::OTHER,
            state => return Err(CmError::OutOfTurn(state)),
        };
        let private_data = padded(data)?;
        let mut reject =
            Reject { local: id.0, remote, subject, reason, private_data, ..Reject::default() };
        if reason == rejection::TIMEOUT {
            // The peer's number is not known yet, so it finds the connection by our GUID.
            (reject.info, reject.info_length) = (self.guid(id), 8);
        }
        self.advance(id, Message::Reject(reject), CmState::RejectSent);
        Ok(())
    }

    pub(super) fn send_dreq(&mut self, id: Id) {
        let qpn = self.entry(id).about.terms.map_or(0, |terms| terms.peer_qpn.get());
        self.ask(id, Message::Dreq(CommIds { qpn, ..self.ids(id) }), CmState::DisconnectSent);
    }

    /// During a handshake, and after the connection's end, this succeeds and does nothing.
    pub(super) fn disconnect(&mut self, id: Id) -> Result<(), CmError> {
        let about = self.entry(id).about;
        match about.state {
            CmState::Established => self.send_dreq(id),
            CmState::DisconnectReceived => {
                self.advance(id, Message::Drep(self.ids(id)), CmState::Timewait)
            }
            CmState::Listening if about.place.is_some() => {}
            state if state.has_peer() => {}
            state => return Err(CmError::OutOfTurn(state)),
        }
        Ok(())
    }

    /// Tells the peer, if there is one, that the program has gone.
    pub(super) fn abandon(&mut self, id: Id) {
        // Each of these fails, and does nothing, where the peer needs no telling.
        let _ = match self.entry(id).about.state {
            CmState::Established | CmState::DisconnectReceived => self.disconnect(id),
            CmState::RequestSent => self.reject(id, rejection::TIMEOUT, &[]),
            _ => self.reject(id, rejection::PROGRAM, &[]),
        };
    }
}
