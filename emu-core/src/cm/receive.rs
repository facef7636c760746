//! The steps of the protocol that a peer takes.

use super::description::Terms;
use super::messages::{
    Found, Lookup, Message, Pair, Receipt, Reject, Reply, Request, lookup, read_addresses, subject,
};
use super::timers::{GRACE, LOOKUP_TIMEOUT, SERVICE_TIMEOUT};
use super::{CmParams, Envelope, Event, EventKind, Id, Manager, Offer, Route, State, rejection};
use crate::mad::Mad;
use crate::types::{Mtu, Psn, QKey, Qpn, Time};

/// A message's addressing, and its transaction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival(pub Envelope, u64);

/// What REQ and SIDR_REQ share.
struct Call {
    remote: u32,
    service: u64,
    addresses: [u8; 36],
    /// None for UD.
    terms: Option<Terms>,
    offer: Offer,
}

pub(super) fn data_only(private_data: &[u8]) -> Offer {
    let params = CmParams {
        private_data: private_data.into(),
        responder_resources: 0,
        initiator_depth: 0,
        retry_count: 0,
        rnr_retry_count: 0,
    };
    Offer { params, ..Offer::default() }
}

impl Terms {
    fn offer(&self, private_data: &[u8], srq: bool, flow_control: bool) -> Offer {
        let Self { responder_resources, initiator_depth, retry_count, rnr_retry_count, .. } = *self;
        let params = CmParams {
            private_data: private_data.into(),
            responder_resources,
            initiator_depth,
            retry_count,
            rnr_retry_count,
        };
        Offer { qpn: self.peer_qpn, qkey: QKey(0), srq, flow_control, params }
    }
}

impl Manager {
    /// Takes a MAD that came to QP 1. Returns whether it is one of the CM's.
    pub fn receive(&mut self, now: Time, envelope: Envelope, mad: &Mad) -> bool {
        let Some((message, transaction)) = Message::parse(mad) else { return false };
        self.now = now;
        self.dispatch(Arrival(envelope, transaction), message, now + GRACE);
        true
    }

    /// `until` ends a request's wait for a server that seems about to listen.
    pub(super) fn dispatch(&mut self, arrival: Arrival, message: Message, until: Time) {
        match message {
            Message::Request(request) => self.requested(arrival, &request, until),
            Message::Lookup(lookup) => self.looked_up(arrival, &lookup, until),
            Message::Reply(reply) => self.replied(arrival, &reply),
            Message::Found(found) => self.found(arrival, &found),
            Message::Reject(reject) => self.rejected(arrival, &reject),
            Message::Disconnect(pair) => self.asked_to_disconnect(arrival, pair),
            Message::Receipt(receipt) => {
                if let Some((id, State::RequestSent | State::ReplySent)) =
                    self.find(arrival, receipt.remote, receipt.local)
                {
                    self.be_patient(id, receipt.timeout);
                }
            }
            Message::Ready(pair) => {
                // A duplicate finds the connection established already.
                let _ =
                    self.find(arrival, pair.remote, pair.local).map(|(id, _)| self.confirmed(id));
            }
            Message::Disconnected(pair) => {
                if let Some((id, State::DisconnectSent)) =
                    self.find(arrival, pair.remote, pair.local)
                {
                    self.enter(id, State::Timewait);
                    self.raise(id, EventKind::Disconnected(true), None);
                }
            }
        }
    }

    /// The identifier that a message is for, given our number for it and the sender's.
    fn find(&self, arrival: Arrival, ours: u32, theirs: u32) -> Option<(Id, State)> {
        let entry = self.entries.get(&Id(ours))?;
        let from_peer = entry.about.route?.address == arrival.0.peer
            && (entry.remote == theirs || entry.remote == 0);
        from_peer.then_some((Id(ours), entry.state))
    }

    fn respond(&mut self, Arrival(envelope, transaction): Arrival, message: Message) {
        self.outbox.push((envelope, message.to_mad(transaction)));
    }

    /// Answers a message that has come before: with an MRA while the program has yet to act.
    fn repeat_answer(&mut self, id: Id, subject: u8) {
        let entry = &self.entries[&id];
        let receipt =
            Receipt { local: id.0, remote: entry.remote, subject, timeout: SERVICE_TIMEOUT };
        match (entry.state, entry.sent) {
            (State::RequestReceived | State::ReplyReceived, _) if !entry.about.datagram => {
                self.transmit(id, Message::Receipt(receipt))
            }
            (
                State::ReplySent | State::Closed,
                Some(message @ (Message::Reply(_) | Message::Reject(_) | Message::Found(_))),
            )
            | (State::Established, Some(message @ Message::Ready(_))) => self.transmit(id, message),
            _ => {}
        }
    }

    /// Gives a request to its listener. Returns false if there is none.
    fn announce(
        &mut self,
        Arrival(envelope, transaction): Arrival,
        call: Call,
        shape: impl FnOnce(&mut Route),
    ) -> bool {
        if let Some(&id) = self.requests.get(&(envelope.peer, call.remote)) {
            self.repeat_answer(id, subject::REQUEST);
            return true;
        }
        let datagram = call.terms.is_none();
        let Some((space, peer, local)) = read_addresses(call.service, &call.addresses) else {
            return false;
        };
        let (Some(listener), Some(mut route)) = (
            self.listener(envelope.place, (space, datagram), local),
            self.route(envelope.place, envelope.peer),
        ) else {
            return false;
        };
        let pkeys = &self.port(envelope.place).pkeys;
        (route.pkey, route.pkey_index) = (
            envelope.pkey,
            pkeys.iter().position(|&pkey| pkey == envelope.pkey).unwrap_or(0) as u16,
        );
        shape(&mut route);

        let entry = self.entry(listener);
        // With the backlog full, the request is to come again, at the pace that Linux resends it.
        let (State::Listening(room @ 1..), Some(channel), Some(tag)) =
            (&mut entry.state, entry.channel, entry.tag)
        else {
            let receipt = Receipt {
                local: 0,
                remote: call.remote,
                subject: subject::REQUEST,
                timeout: LOOKUP_TIMEOUT,
            };
            if !datagram {
                self.respond(Arrival(envelope, transaction), Message::Receipt(receipt));
            }
            return true;
        };
        *room -= 1;
        let ack_timeout = entry.about.ack_timeout;
        route.path.traffic_class = entry.options.traffic_class.unwrap_or(route.path.traffic_class);
        let id = self.create(channel, None, space, datagram);
        self.requests.insert((envelope.peer, call.remote), id);
        self.strangers.insert(id);
        let entry = self.entry(id);
        (entry.state, entry.remote, entry.transaction) =
            (State::RequestReceived, call.remote, transaction);
        let about = &mut entry.about;
        (about.local, about.peer, about.place) = (Some(local), Some(peer), Some(envelope.place));
        (about.route, about.routed, about.terms, about.ack_timeout) =
            (Some(route), true, call.terms, ack_timeout);
        self.post(
            channel,
            [Event {
                id,
                parent: Some(listener),
                tag,
                datagram,
                kind: EventKind::Request,
                offer: Some(call.offer),
            }],
        );
        true
    }

    /// Whether a server shows signs of listening on this service soon.
    fn expects_listener(&self, service: u64, addresses: &[u8; 36]) -> bool {
        let holders = read_addresses(service, addresses)
            .and_then(|(space, _, local)| self.bindings.get(&(space, local.port())));
        holders.into_iter().flatten().any(|id| self.entries[id].state == State::Bound)
            || self.is_served(service)
    }

    /// Whether a connection that was accepted on this service's port number, in any space, still stands.
    fn is_served(&self, service: u64) -> bool {
        self.requests.values().map(|id| &self.entries[id]).any(|entry| {
            (entry.state == State::Established
                || entry.about.datagram && entry.channel.and(entry.tag).is_some())
                && entry.about.local.is_some_and(|local| local.port() == service as u16)
        })
    }

    fn requested(&mut self, arrival: Arrival, request: &Request, until: Time) {
        let terms = Terms {
            peer_qpn: Qpn::new(request.qpn),
            sq_psn: Psn::new(request.psn),
            responder_resources: request.initiator_depth,
            initiator_depth: request.responder_resources,
            retry_count: request.retry_count,
            rnr_retry_count: request.rnr_retry_count,
        };
        let offer = terms.offer(&request.private_data, request.srq, request.flow_control);
        let call = Call {
            remote: request.local,
            service: request.service,
            addresses: request.addresses,
            terms: Some(terms),
            offer,
        };
        let most = self.port(arrival.0.place).active_mtu;
        let shape = |route: &mut Route, mtu| {
            (route.mtu, route.timeout) = (mtu, request.ack_timeout);
            (route.path.traffic_class, route.path.flow_label) =
                (request.traffic_class, request.flow_label);
        };
        let reason = match Mtu::from_code(request.mtu).filter(|&mtu| mtu <= most) {
            _ if request.transport != 0 => rejection::TRANSPORT,
            None => rejection::MTU,
            Some(mtu) if self.announce(arrival, call, |route| shape(route, mtu)) => return,
            Some(_)
                if self.now < until
                    && self.expects_listener(request.service, &request.addresses) =>
            {
                return self.parked.push_back((until, arrival, Message::Request(*request)));
            }
            Some(_) => rejection::NO_LISTENER,
        };
        self.respond(
            arrival,
            Message::Reject(Reject {
                remote: request.local,
                subject: subject::REQUEST,
                reason,
                ..Reject::default()
            }),
        );
    }

    fn looked_up(&mut self, arrival: Arrival, asked: &Lookup, until: Time) {
        let Lookup { request, service, addresses, private_data, .. } = *asked;
        let call = Call {
            remote: request,
            service,
            addresses,
            terms: None,
            offer: data_only(&private_data),
        };
        if self.announce(arrival, call, |_| {}) {
            return;
        }
        if self.now < until && self.expects_listener(service, &addresses) {
            self.parked.push_back((until, arrival, Message::Lookup(*asked)));
        } else {
            self.respond(
                arrival,
                Message::Found(Found {
                    request,
                    status: lookup::UNSUPPORTED,
                    service,
                    ..Found::default()
                }),
            );
        }
    }

    fn replied(&mut self, arrival: Arrival, reply: &Reply) {
        match self.find(arrival, reply.remote, reply.local) {
            Some((id, State::RequestSent)) if !self.entry(id).about.datagram => {
                let entry = self.entry(id);
                let terms = Terms {
                    peer_qpn: Qpn::new(reply.qpn),
                    sq_psn: Psn::new(reply.psn),
                    responder_resources: reply.initiator_depth,
                    initiator_depth: reply.responder_resources,
                    retry_count: entry.retry_count,
                    rnr_retry_count: reply.rnr_retry_count,
                };
                (entry.remote, entry.about.terms) = (reply.local, Some(terms));
                self.enter(id, State::ReplyReceived);
                self.raise(
                    id,
                    EventKind::Response,
                    Some(terms.offer(&reply.private_data, reply.srq, reply.flow_control)),
                );
            }
            Some((id, _)) => self.repeat_answer(id, subject::REPLY),
            None => {
                let reject = Reject {
                    local: reply.remote,
                    remote: reply.local,
                    subject: subject::REPLY,
                    reason: rejection::UNKNOWN_CONNECTION,
                    ..Reject::default()
                };
                self.respond(arrival, Message::Reject(reject));
            }
        }
    }

    fn found(&mut self, arrival: Arrival, found: &Found) {
        let Some((id, State::RequestSent)) = self.find(arrival, found.request, 0) else { return };
        let about = self.entry(id).about;
        let Some(route) = about.route.filter(|_| about.datagram) else { return };
        let kind = if found.status == lookup::FOUND {
            EventKind::Found(route.path)
        } else {
            EventKind::NotFound(found.status)
        };
        self.enter(id, State::Closed);
        self.raise(
            id,
            kind,
            Some(Offer {
                qpn: Qpn::new(found.qpn),
                qkey: QKey(found.qkey),
                ..data_only(&found.private_data)
            }),
        );
    }

    fn rejected(&mut self, arrival: Arrival, reject: &Reject) {
        self.parked.retain(|(_, Arrival(from, _), message)| {
            from.peer != arrival.0.peer
                || !matches!(message, Message::Request(request) if request.local == reject.local)
        });
        // A sender that gives up before any answer does not know our number.
        let ours = self
            .requests
            .get(&(arrival.0.peer, reject.local))
            .filter(|_| reject.remote == 0)
            .map_or(reject.remote, |id| id.0);
        let (id, next) = match self.find(arrival, ours, reject.local) {
            Some((
                id,
                State::RequestSent
                | State::RequestReceived
                | State::ReplySent
                | State::ReplyReceived,
            )) => (id, State::Closed),
            Some((id, State::Established | State::DisconnectSent)) => (id, State::Timewait),
            _ => return,
        };
        self.entry(id).sent = None;
        self.enter(id, next);
        self.raise(id, EventKind::Rejected(reject.reason), Some(data_only(&reject.private_data)));
    }

    fn asked_to_disconnect(&mut self, arrival: Arrival, pair: Pair) {
        let answer = Message::Disconnected(Pair { local: pair.remote, remote: pair.local, qpn: 0 });
        match self.find(arrival, pair.remote, pair.local) {
            Some((id, State::Established | State::ReplySent | State::ReplyReceived)) => {
                self.entry(id).transaction = arrival.1;
                self.enter(id, State::DisconnectReceived);
                self.raise(id, EventKind::Disconnected(true), None);
            }
            // As in Linux, the DREP waits for the program to disconnect too.
            Some((_, State::DisconnectReceived)) => {}
            Some((id, State::DisconnectSent)) => {
                self.respond(arrival, answer);
                self.enter(id, State::Timewait);
                self.raise(id, EventKind::Disconnected(true), None);
            }
            _ => self.respond(arrival, answer),
        }
    }
}
