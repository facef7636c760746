//! Which host each connection is with and which of its QPs, and what follows when that host dies.

use super::messages::{Message, Reject, subject};
use super::receive::{Arrival, data_only};
use super::{CmState, Entry, EventKind, Id, Manager, rejection};
use crate::types::{Gid, Qpn, Time};

/// Tells a host from others that have had its address, or will.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Incarnation(pub u32);

/// A peer's QP: the GUID of its device, and its number.
pub(super) type PeerQp = (u64, Qpn);

impl Manager {
    pub(super) fn note_peer_qp(&mut self, id: Id, qp: PeerQp) {
        self.entry(id).peer_qp = Some(qp);
        self.peer_qps.insert(qp, id);
    }

    /// A QP can be in only one connection. If a REQ or a REP offers one that is in another, this
    /// answers with `reject`, disconnects that other, and returns true.
    pub(super) fn refuse_stale(&mut self, arrival: Arrival, qp: PeerQp, reject: Reject) -> bool {
        let Some(&id) = self.peer_qps.get(&qp) else { return false };
        let Entry { peer_agent, about, .. } = *self.entry(id);
        // A new run at the same address uses the same numbers again, where Linux would go on counting.
        let is_new_run = peer_agent.is_some_and(|agent| agent != arrival.agent());
        if reject.subject == subject::REQUEST && is_new_run {
            return false;
        }
        let reason = rejection::STALE_CONNECTION;
        self.respond(arrival, Message::Reject(Reject { reason, ..reject }));
        if about.state == CmState::Established {
            self.send_dreq(id);
        }
        true
    }

    /// From now on the peer's QP is free, and a duplicate of its request counts as a new one.
    pub(super) fn forget_peer(&mut self, id: Id) {
        let Entry { peer_qp, about, remote, .. } = *self.entry(id);
        if let Some(qp) = peer_qp.filter(|qp| self.peer_qps.get(qp) == Some(&id)) {
            self.peer_qps.remove(&qp);
        }
        let request = about.route.map(|route| (route.address, remote));
        if let Some(request) = request.filter(|key| self.requests.get(key) == Some(&id)) {
            self.requests.remove(&request);
        }
    }

    /// Asks which host is now at the peer's address, for each connection that does not know and
    /// has been active since the last call.
    pub fn identify_peers(&mut self, mut host_at: impl FnMut(Gid) -> Option<Incarnation>) {
        while let Some(id) = self.strangers.pop_first() {
            let entry = self.entry(id);
            entry.peer_host = entry.peer_host.or_else(|| host_at(entry.about.route?.address));
        }
    }

    /// Ends the connections to a host that has died, as its own last messages would have. Those
    /// that are known to be with its successor stay.
    pub fn lose(&mut self, now: Time, peer: Gid, host: Incarnation) {
        self.now = now;
        let theirs = |entry: &Entry| {
            !entry.destroyed
                && entry.about.route.is_some_and(|route| route.address == peer)
                && entry.peer_host.is_none_or(|known| known == host)
        };
        let lost = self.entries.iter().filter(|(_, entry)| theirs(entry));
        for (id, state) in lost.map(|(id, entry)| (*id, entry.about.state)).collect::<Vec<_>>() {
            self.forget_peer(id);
            let (next, kind, offer) = match (state, self.entry(id).about.datagram) {
                (CmState::RequestSent, true) => {
                    (CmState::Unreachable, EventKind::Unreachable, None)
                }
                (_, false) if state.is_connecting() => (
                    CmState::RejectReceived,
                    EventKind::Rejected(rejection::PROGRAM),
                    Some(data_only(&[])),
                ),
                (CmState::Established, _) => {
                    (CmState::DisconnectReceived, EventKind::Disconnected(true), None)
                }
                (CmState::DisconnectSent, _) => {
                    (CmState::Timewait, EventKind::Disconnected(true), None)
                }
                _ => continue,
            };
            self.enter(id, next);
            self.raise(id, kind, offer);
        }
    }
}
