//! Which host each connection is with, and what follows when that host dies.

use super::receive::data_only;
use super::{Entry, EventKind, Manager, State, rejection};
use crate::types::{Gid, Time};

/// Tells a host from others that have had its address, or will.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Incarnation(pub u32);

impl Manager {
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
        // A successor sends its request again.
        self.parked.retain(|(_, arrival, _)| arrival.0.peer != peer);
        let theirs = |entry: &Entry| {
            entry.about.route.is_some_and(|route| route.address == peer)
                && entry.peer_host.is_none_or(|known| known == host)
        };
        let lost = self.entries.iter().filter(|(_, entry)| theirs(entry));
        for (id, state) in lost.map(|(id, entry)| (*id, entry.state)).collect::<Vec<_>>() {
            let (next, kind, offer) = match (state, self.entry(id).about.datagram) {
                (State::RequestSent, true) => (State::Closed, EventKind::Unreachable, None),
                (
                    State::RequestSent
                    | State::RequestReceived
                    | State::ReplySent
                    | State::ReplyReceived,
                    false,
                ) => (State::Closed, EventKind::Rejected(rejection::PROGRAM), Some(data_only(&[]))),
                (State::Established, _) => {
                    (State::DisconnectReceived, EventKind::Disconnected(true), None)
                }
                (State::DisconnectSent, _) => {
                    (State::Timewait, EventKind::Disconnected(true), None)
                }
                _ => continue,
            };
            self.entry(id).sent = None;
            self.enter(id, next);
            self.raise(id, kind, offer);
        }
    }
}
