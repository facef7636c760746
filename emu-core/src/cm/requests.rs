//! The requests that peers send, and the listeners that get them.

use std::net::SocketAddr;

use super::description::Terms;
use super::messages::{
    Message, Reject, Request, SidrRep, SidrReq, read_addresses, sidr_status, subject,
};
use super::receive::{Arrival, data_only};
use super::timers::duration;
use super::{
    CmState, Envelope, Event, EventKind, Id, Manager, Offer, PortSpace, Reach, Route, rejection,
};
use crate::mad::Mad;
use crate::types::{Mtu, Psn, Qpn};

/// What REQ and SIDR_REQ share.
struct Call {
    remote: u32,
    service: u64,
    addresses: [u8; 36],
    datagram: bool,
}

/// Why a request made no identifier.
enum Refusal {
    /// Nothing on the device listens on the port number.
    NoListener,
    /// Something does, but on another address or for another type of QP.
    OtherListener,
    /// The request goes unanswered, and its sender will repeat it.
    BacklogFull,
}

impl Call {
    fn of_request(request: &Request) -> Self {
        let Request { local, service, addresses, .. } = *request;
        Self { remote: local, service, addresses, datagram: false }
    }

    fn of_sidr_req(sidr_req: &SidrReq) -> Self {
        let SidrReq { request, service, addresses, .. } = *sidr_req;
        Self { remote: request, service, addresses, datagram: true }
    }
}

impl Manager {
    /// The port number that a MAD asks for, if it is a new request and no listener would get it.
    pub fn missing_listener(&self, envelope: Envelope, mad: &Mad) -> Option<(PortSpace, u16)> {
        let call = match Message::parse(mad)?.0 {
            Message::Request(request) => Call::of_request(&request),
            Message::SidrReq(sidr_req) => Call::of_sidr_req(&sidr_req),
            _ => return None,
        };
        let (space, _, local) = read_addresses(call.service, &call.addresses)?;
        let is_new = !self.requests.contains_key(&(envelope.peer, call.remote));
        let listener = self.listener(envelope.place, (space, call.datagram), local);
        (is_new && listener.is_none()).then_some((space, local.port()))
    }

    /// Makes the identifier for a request. Returns it and its listener.
    fn admit(&mut self, arrival: Arrival, call: &Call) -> Result<(Id, Id), Refusal> {
        let Envelope { place, peer: sender, .. } = arrival.envelope;
        let (space, peer, local): (_, SocketAddr, _) =
            read_addresses(call.service, &call.addresses).ok_or(Refusal::NoListener)?;
        if self.listeners_on(place.device, space, local.port()).next().is_none() {
            return Err(Refusal::NoListener);
        }
        let listener = self.listener(place, (space, call.datagram), local);
        let (listener, route) =
            listener.zip(self.route_back(arrival.envelope)).ok_or(Refusal::OtherListener)?;
        let entry = self.entry(listener);
        entry.backlog_room = entry.backlog_room.checked_sub(1).ok_or(Refusal::BacklogFull)?;

        let channel = entry.channel;
        let id = self.create(channel, None, space, call.datagram);
        self.requests.insert((sender, call.remote), id);
        self.strangers.insert(id);
        let entry = self.entry(id);
        (entry.remote, entry.transaction) = (call.remote, arrival.transaction);
        let about = &mut entry.about;
        (about.state, about.passive) = (CmState::RequestReceived, true);
        (about.local, about.peer) = (Some(local), Some(peer));
        (about.place, about.route) = (Some(place), Some(route));
        Ok((id, listener))
    }

    fn route_back(&self, Envelope { place, peer, pkey, .. }: Envelope) -> Option<Route> {
        let mut route = self.route(place, peer)?;
        let index = self.port(place).pkeys.iter().position(|&own| own == pkey);
        (route.pkey, route.pkey_index) = (pkey, index.unwrap_or(0) as u16);
        if let Reach::HopLimit(limit) = self.reach(place, peer) {
            route.path.hop_limit = limit;
        }
        Some(route)
    }

    fn announce(&mut self, id: Id, listener: Id, offer: Offer) {
        let entry = self.entry(listener);
        let (channel, datagram, tag) =
            (entry.channel, entry.about.datagram, entry.tag.unwrap_or(0));
        let (parent, kind, offer) = (Some(listener), EventKind::Request, Some(offer));
        self.post(channel, [Event { id, parent, tag, datagram, kind, offer }]);
    }

    pub(super) fn requested(&mut self, arrival: Arrival, request: &Request) {
        if let Some(&id) = self.requests.get(&(arrival.envelope.peer, request.local)) {
            return self.repeat_answer(id, subject::REQUEST);
        }
        let peer_qp = (request.guid, Qpn::new(request.qpn));
        let reject =
            Reject { remote: request.local, subject: subject::REQUEST, ..Reject::default() };
        if self.refuse_stale(arrival, peer_qp, reject) {
            return;
        }
        let reason = match Mtu::from_code(request.mtu) {
            _ if request.transport != 0 => rejection::TRANSPORT,
            None => rejection::PROGRAM,
            Some(mtu) => match self.admit(arrival, &Call::of_request(request)) {
                Ok((id, listener)) => {
                    self.note_peer_qp(id, peer_qp);
                    self.entry(id).peer_agent = Some(arrival.agent());
                    let offer = self.take_terms(id, request, mtu);
                    return self.announce(id, listener, offer);
                }
                Err(Refusal::BacklogFull) => return,
                Err(Refusal::NoListener) => rejection::NO_LISTENER,
                Err(Refusal::OtherListener) => rejection::PROGRAM,
            },
        };
        self.respond(arrival, Message::Reject(Reject { reason, ..reject }));
    }

    /// The passive side takes its whole path from the REQ, even an MTU that its port lacks, and
    /// nothing from its listener's options.
    fn take_terms(&mut self, id: Id, request: &Request, mtu: Mtu) -> Offer {
        let packet_lifetime = request.ack_timeout.saturating_sub(1);
        let terms = Terms {
            peer_qpn: Qpn::new(request.qpn),
            sq_psn: Psn::new(request.psn),
            responder_resources: request.initiator_depth,
            initiator_depth: request.responder_resources,
            retry_count: request.retry_count,
            rnr_retry_count: request.rnr_retry_count,
            ack_timeout: packet_lifetime + 1,
        };
        let entry = self.entry(id);
        entry.about.terms = Some(terms);
        entry.response_time = duration(request.local_response_timeout);
        entry.max_retries = request.max_retries;
        if let Some(route) = &mut entry.about.route {
            (route.mtu, route.packet_lifetime) = (mtu, packet_lifetime);
            route.path.traffic_class = request.traffic_class;
            route.path.flow_label = request.flow_label;
        }
        terms.offer(&request.private_data, request.srq, request.flow_control)
    }

    pub(super) fn sidr_requested(&mut self, arrival: Arrival, asked: &SidrReq) {
        if self.requests.contains_key(&(arrival.envelope.peer, asked.request)) {
            return;
        }
        let status = match self.admit(arrival, &Call::of_sidr_req(asked)) {
            Ok((id, listener)) => {
                return self.announce(id, listener, data_only(&asked.private_data));
            }
            Err(Refusal::NoListener) => sidr_status::UNSUPPORTED,
            Err(Refusal::OtherListener | Refusal::BacklogFull) => sidr_status::REJECTED,
        };
        let SidrReq { request, service, .. } = *asked;
        self.respond(
            arrival,
            Message::SidrRep(SidrRep { request, status, service, ..SidrRep::default() }),
        );
    }
}
