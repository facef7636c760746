//! The messages that a peer sends on an exchange that is under way.

use super::description::{Terms, ack_timeout};
use super::messages::{CommIds, Message, Mra, Reject, Reply, SidrRep, sidr_status, subject};
use super::timers::SERVICE_TIMEOUT;
use super::{CmParams, CmState, Entry, Envelope, EventKind, Id, Manager, Offer, rejection};
use crate::mad::Mad;
use crate::types::{Psn, QKey, Qpn, Time};

/// A message's addressing, and its transaction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub envelope: Envelope,
    pub transaction: u64,
}

impl Arrival {
    /// The high half of a REQ's transaction ID, which all those of one host share.
    pub fn agent(self) -> u64 {
        self.transaction >> 32
    }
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
    pub(super) fn offer(&self, private_data: &[u8], srq: bool, flow_control: bool) -> Offer {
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
        let arrival = Arrival { envelope, transaction };
        self.now = now;
        match message {
            Message::Request(request) => self.requested(arrival, &request),
            Message::SidrReq(sidr_req) => self.sidr_requested(arrival, &sidr_req),
            Message::Reply(reply) => self.replied(arrival, &reply),
            Message::SidrRep(sidr_rep) => self.sidr_replied(arrival, &sidr_rep),
            Message::Reject(reject) => self.rejected(arrival, &reject),
            Message::Dreq(ids) => self.asked_to_disconnect(arrival, ids),
            Message::Drep(ids) => self.disconnected(arrival, ids),
            Message::Mra(mra) => {
                let theirs = if mra.subject == subject::REQUEST { 0 } else { mra.local };
                if let Some((id, CmState::RequestSent | CmState::ReplySent)) =
                    self.find(arrival, mra.remote, theirs)
                {
                    self.extend_wait(id, mra.timeout);
                }
            }
            Message::Rtu(ids) => {
                // A duplicate finds the connection established already.
                let _ = self.find(arrival, ids.remote, ids.local).map(|(id, _)| self.confirmed(id));
            }
        }
        true
    }

    /// The identifier that a message is for, given our number for it and the sender's. That is 0
    /// until the sender has answered our request.
    fn find(&self, arrival: Arrival, ours: u32, theirs: u32) -> Option<(Id, CmState)> {
        let entry = self.entries.get(&Id(ours)).filter(|entry| !entry.destroyed)?;
        let from_peer = entry.about.route?.address == arrival.envelope.peer;
        (from_peer && entry.remote == theirs && entry.about.state.has_peer())
            .then_some((Id(ours), entry.about.state))
    }

    pub(super) fn respond(&mut self, arrival: Arrival, message: Message) {
        self.outbox.push((arrival.envelope, message.to_mad(arrival.transaction)));
    }

    /// Answers a REQ or a REP that has come before: with an MRA while the program has yet to act.
    pub(super) fn repeat_answer(&mut self, id: Id, subject: u8) {
        let Entry { about, remote, sent, .. } = self.entries[&id];
        let mra = Mra { local: id.0, remote, subject, timeout: SERVICE_TIMEOUT };
        match (about.state, sent) {
            (CmState::RequestReceived | CmState::ReplyReceived, _) if !about.datagram => {
                self.transmit(id, Message::Mra(mra))
            }
            (CmState::Established, Some(message @ Message::Rtu(_))) => self.transmit(id, message),
            _ => {}
        }
    }

    fn replied(&mut self, arrival: Arrival, reply: &Reply) {
        let Some((id, CmState::RequestSent)) = self.find(arrival, reply.remote, 0) else {
            if let Some((id, _)) = self.find(arrival, reply.remote, reply.local) {
                self.repeat_answer(id, subject::REPLY);
            }
            return;
        };
        let about = self.entry(id).about;
        let Some((asked, route)) = about.terms.zip(about.route) else { return };
        let peer_qpn = Qpn::new(reply.qpn);
        let reject = Reject {
            local: id.0,
            remote: reply.local,
            subject: subject::REPLY,
            ..Reject::default()
        };
        if self.refuse_stale(arrival, (reply.guid, peer_qpn), reject) {
            return;
        }
        let terms = Terms {
            peer_qpn,
            sq_psn: Psn::new(reply.psn),
            responder_resources: reply.initiator_depth,
            initiator_depth: reply.responder_resources,
            rnr_retry_count: reply.rnr_retry_count,
            ack_timeout: ack_timeout(reply.ack_delay, route.packet_lifetime),
            ..asked
        };
        let entry = self.entry(id);
        (entry.remote, entry.about.terms) = (reply.local, Some(terms));
        self.note_peer_qp(id, (reply.guid, peer_qpn));
        self.enter(id, CmState::ReplyReceived);
        // A REP has no retry count.
        let told = Terms { retry_count: 0, ..terms };
        let offer = told.offer(&reply.private_data, reply.srq, reply.flow_control);
        self.raise(id, EventKind::Response, Some(offer));
    }

    fn sidr_replied(&mut self, arrival: Arrival, sidr_rep: &SidrRep) {
        let Some((id, CmState::RequestSent)) = self.find(arrival, sidr_rep.request, 0) else {
            return;
        };
        let about = self.entry(id).about;
        let Some(route) = about.route.filter(|_| about.datagram) else { return };
        let mut offer = data_only(&sidr_rep.private_data);
        let kind = if sidr_rep.status == sidr_status::FOUND {
            (offer.qpn, offer.qkey) = (Qpn::new(sidr_rep.qpn), QKey(sidr_rep.qkey));
            EventKind::SidrResolved(route.path)
        } else {
            EventKind::SidrRefused(sidr_rep.status)
        };
        self.enter(id, CmState::Answered);
        self.raise(id, kind, Some(offer));
    }

    fn rejected(&mut self, arrival: Arrival, reject: &Reject) {
        let found = if reject.reason == rejection::TIMEOUT && reject.remote == 0 {
            // A sender that gives up before any answer does not know our number.
            let ours = self.requests.get(&(arrival.envelope.peer, reject.local));
            ours.and_then(|id| self.find(arrival, id.0, reject.local))
        } else {
            let theirs = if reject.subject == subject::REQUEST { 0 } else { reject.local };
            self.find(arrival, reject.remote, theirs)
        };
        let Some((id, state)) = found.filter(|(id, _)| !self.entries[id].about.datagram) else {
            return;
        };
        if state.is_connecting() || matches!(state, CmState::Established | CmState::DisconnectSent)
        {
            self.enter(id, CmState::RejectReceived);
            let offer = data_only(&reject.private_data);
            self.raise(id, EventKind::Rejected(reject.reason), Some(offer));
        }
    }

    /// The DREP waits for the program to disconnect too, even if the two DREQs have crossed.
    fn asked_to_disconnect(&mut self, arrival: Arrival, ids: CommIds) {
        let answer = Message::Drep(CommIds { local: ids.remote, remote: ids.local, qpn: 0 });
        match self.find(arrival, ids.remote, ids.local) {
            Some((id, CmState::Established | CmState::ReplySent | CmState::DisconnectSent)) => {
                self.entry(id).transaction = arrival.transaction;
                self.enter(id, CmState::DisconnectReceived);
                self.raise(id, EventKind::Disconnected(true), None);
            }
            None | Some((_, CmState::Timewait)) => self.respond(arrival, answer),
            Some(_) => {}
        }
    }

    fn disconnected(&mut self, arrival: Arrival, ids: CommIds) {
        match self.find(arrival, ids.remote, ids.local) {
            Some((id, CmState::DisconnectSent)) => {
                self.enter(id, CmState::Timewait);
                self.raise(id, EventKind::Disconnected(true), None);
            }
            Some((id, CmState::DisconnectReceived)) => self.enter(id, CmState::Timewait),
            Some(_) => {}
            None => {
                let id = Id(ids.remote);
                if self
                    .entries
                    .get(&id)
                    .is_some_and(|gone| gone.destroyed && gone.remote == ids.local)
                {
                    self.forget(id);
                }
            }
        }
    }
}
