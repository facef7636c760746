//! The steps of the protocol that a program takes.

use super::messages::{
    self, Found, Lookup, Message, Pair, Reject, Reply, Request, lookup, padded, subject,
};
use super::timers::{LOOKUP_TIMEOUT, MAX_RETRIES, RESPONSE_TIMEOUT};
use super::{CmError, DATAGRAM_QKEY, Envelope, EventKind, Id, Manager, Offer, State, rejection};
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
    pub(super) fn advance(&mut self, id: Id, message: Message, state: State) {
        self.transmit(id, message);
        self.entry(id).sent = Some(message);
        self.enter(id, state);
    }

    /// Starts a transaction with a message that is resent until it is answered.
    fn ask(&mut self, id: Id, message: Message, state: State, timeout: u8) {
        self.entry(id).transaction =
            (1 + u64::from(state == State::DisconnectSent)) << 32 | u64::from(id.0);
        self.advance(id, message, state);
        self.await_answer(id, timeout);
    }

    pub(super) fn pair(&self, id: Id) -> Pair {
        Pair { local: id.0, remote: self.entries[&id].remote, qpn: 0 }
    }

    fn guid(&self, id: Id) -> u64 {
        self.entries[&id]
            .about
            .place
            .map_or(0, |place| self.devices[place.device].ports()[0].address.guid())
    }

    pub(super) fn connect(&mut self, id: Id, offer: &Offer) -> Result<(), CmError> {
        let (about, params) = (self.entry_in(id, &[State::RouteResolved])?.about, &offer.params);
        let (Some(local), Some(peer), Some(place), Some(route)) =
            (about.local, about.peer, about.place, about.route)
        else {
            return Err(CmError::OutOfTurn);
        };
        let (service, addresses, pkey) = (
            messages::service_id(about.space, peer.port()),
            messages::write_addresses(local, peer.ip()),
            route.pkey.0,
        );
        if about.datagram {
            let lookup = Lookup {
                request: id.0,
                pkey,
                service,
                addresses,
                private_data: padded(&params.private_data)?,
            };
            self.ask(id, Message::Lookup(lookup), State::RequestSent, LOOKUP_TIMEOUT);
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
            flow_label: 0,
            traffic_class: route.path.traffic_class,
            hop_limit: route.path.hop_limit,
            ack_timeout: about.ack_timeout.filter(|&timeout| timeout != 0).unwrap_or(route.timeout),
            addresses,
            private_data: padded(&params.private_data)?,
        };
        self.entry(id).retry_count = request.retry_count;
        self.ask(id, Message::Request(request), State::RequestSent, RESPONSE_TIMEOUT);
        Ok(())
    }

    fn answer_lookup(&mut self, id: Id, status: u8, qpn: u32, data: &[u8]) -> Result<(), CmError> {
        let entry = self.entry(id);
        let service = messages::service_id(
            entry.about.space,
            entry.about.local.map_or(0, |local| local.port()),
        );
        let found = Found {
            request: entry.remote,
            status,
            qpn,
            service,
            qkey: DATAGRAM_QKEY.0,
            private_data: padded(data)?,
        };
        self.advance(id, Message::Found(found), State::Closed);
        Ok(())
    }

    pub(super) fn accept(&mut self, id: Id, tag: u64, offer: &Offer) -> Result<(), CmError> {
        let (about, params) = (self.entry_in(id, &[State::RequestReceived])?.about, &offer.params);
        if about.datagram {
            self.answer_lookup(id, lookup::FOUND, offer.qpn.get(), &params.private_data)?;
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
            self.advance(id, Message::Reply(reply), State::ReplySent);
            self.await_answer(id, RESPONSE_TIMEOUT);
        }
        self.entry(id).tag = Some(tag);
        Ok(())
    }

    pub(super) fn establish(&mut self, id: Id) -> Result<(), CmError> {
        self.entry_in(id, &[State::ReplyReceived])?;
        self.advance(id, Message::Ready(self.pair(id)), State::Established);
        Ok(())
    }

    pub(super) fn confirmed(&mut self, id: Id) -> Result<(), CmError> {
        self.entry_in(id, &[State::ReplySent])?;
        self.enter(id, State::Established);
        self.raise(id, EventKind::Established, None);
        Ok(())
    }

    pub(super) fn reject(&mut self, id: Id, reason: u16, data: &[u8]) -> Result<(), CmError> {
        let entry = self.entry(id);
        let subject = match entry.state {
            State::RequestReceived if entry.about.datagram => {
                return self.answer_lookup(id, lookup::REJECTED, 0, data);
            }
            State::RequestReceived => subject::REQUEST,
            State::ReplyReceived => subject::REPLY,
            State::RequestSent | State::ReplySent if !entry.about.datagram => subject::OTHER,
            _ => return Err(CmError::OutOfTurn),
        };
        let mut reject = Reject {
            local: id.0,
            remote: entry.remote,
            subject,
            reason,
            private_data: padded(data)?,
            ..Reject::default()
        };
        if reason == rejection::TIMEOUT {
            // The peer's number is not known yet, so it finds the connection by our GUID.
            (reject.info, reject.info_length) = (self.guid(id), 8);
        }
        self.advance(id, Message::Reject(reject), State::Closed);
        Ok(())
    }

    pub(super) fn disconnect(&mut self, id: Id) -> Result<(), CmError> {
        let (pair, entry) = (self.pair(id), self.entry(id));
        let terms = entry.about.terms.ok_or(CmError::OutOfTurn);
        match entry.state {
            State::Established => self.ask(
                id,
                Message::Disconnect(Pair { qpn: terms?.peer_qpn.get(), ..pair }),
                State::DisconnectSent,
                RESPONSE_TIMEOUT,
            ),
            State::DisconnectReceived => {
                self.advance(id, Message::Disconnected(pair), State::Timewait)
            }
            State::Idle | State::Bound | State::AddressResolved | State::RouteResolved => {
                return Err(CmError::OutOfTurn);
            }
            _ => {}
        }
        Ok(())
    }

    /// Tells the peer, if there is one, that the program has gone.
    pub(super) fn abandon(&mut self, id: Id) {
        let state = self.entry(id).state;
        // Each of these fails, and does nothing, where the peer needs no telling.
        let _ = match state {
            State::Established | State::DisconnectReceived => self.disconnect(id),
            State::RequestSent if self.entry(id).about.datagram => {
                return self.enter(id, State::Closed);
            }
            State::RequestSent => self.reject(id, rejection::TIMEOUT, &[]),
            _ => self.reject(id, rejection::PROGRAM, &[]),
        };
    }
}
