//! The identifiers of a host, as `rdma resource` and `rdma-emu status` show them.

use std::net::SocketAddr;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::{CmState, Id, Manager, Place, PortSpace};
use crate::types::Qpn;

/// An rdma_cm identifier of some process of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CmStatus {
    /// Its number on the host.
    pub id: Id,
    /// The process that opened its channel.
    pub process: u32,
    /// Its port space.
    pub space: PortSpace,
    /// Whether it is for UD.
    pub datagram: bool,
    /// How far it has come.
    pub state: CmState,
    /// What it is bound to.
    pub local: Option<SocketAddr>,
    /// Whom it connects to.
    pub peer: Option<SocketAddr>,
    /// Its port. A wildcard has none.
    pub place: Option<Place>,
    /// The QP that it has offered its peer.
    pub qpn: Option<Qpn>,
    /// How many of its events the program has taken. A listener's are its requests.
    pub events_taken: u32,
    /// Whether its channel holds events that the program has not taken.
    pub has_unread_events: bool,
}

impl Manager {
    /// The identifiers that programs have, in order, from the one that follows `after`.
    pub fn identifiers(&self, after: Id) -> impl Iterator<Item = CmStatus> {
        let entries = self.entries.range((Bound::Excluded(after), Bound::Unbounded));
        let listed = entries.filter(|(_, entry)| !entry.destroyed && entry.owner.is_none());
        listed.map(|(&id, entry)| CmStatus {
            id,
            process: self.openers.get(&entry.channel).copied().unwrap_or(0),
            space: entry.about.space,
            datagram: entry.about.datagram,
            state: entry.about.state,
            local: entry.about.local,
            peer: entry.about.peer,
            place: entry.about.place,
            qpn: entry.qpn,
            events_taken: entry.reported,
            has_unread_events: self.has_events(entry.channel),
        })
    }
}
