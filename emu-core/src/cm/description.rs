//! What an identifier knows of its connection, and the QP attributes that follow.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{CmError, DATAGRAM_QKEY, PortSpace};
use crate::memory::Access;
use crate::qp::{AddressVector, QpChange, QpState};
use crate::types::{Gid, Mtu, PKey, Psn, Qpn};

/// One of a host's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The index of its device.
    pub device: usize,
    /// Its number there, counted from 1.
    pub port: u8,
}

/// The way to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// The IP address of the peer's port. It differs from the one that the program gave when that
    /// was one of the machine's.
    pub address: Gid,
    /// For the QP.
    pub path: AddressVector,
    /// The path MTU.
    pub mtu: Mtu,
    /// The partition.
    pub pkey: PKey,
    /// Its place in the port's table.
    pub pkey_index: u16,
    /// The ACK timeout.
    pub timeout: u8,
}

/// What the two sides have agreed, as far as this side's QP goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Terms {
    pub peer_qpn: Qpn,
    pub sq_psn: Psn,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
}

/// An identifier, as a program may see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// Its port space.
    pub space: PortSpace,
    /// Whether it is for UD.
    pub datagram: bool,
    /// What it is bound to.
    pub local: Option<SocketAddr>,
    /// Whom it connects to.
    pub peer: Option<SocketAddr>,
    /// Its port. A wildcard has none.
    pub place: Option<Place>,
    /// The way to the peer.
    pub route: Option<Route>,
    /// Whether the program has been told of the route.
    pub routed: bool,
    /// Whether it is a request that awaits the program's answer.
    pub pending: bool,
    /// Whether its handshake is over.
    pub settled: bool,
    pub(super) ack_timeout: Option<u8>,
    /// The CM's starting PSN is the first that its sender expects.
    pub(super) rq_psn: Psn,
    pub(super) terms: Option<Terms>,
}

impl Description {
    pub(super) fn new(space: PortSpace, datagram: bool, rq_psn: Psn) -> Self {
        Self {
            space,
            datagram,
            local: None,
            peer: None,
            place: None,
            route: None,
            routed: false,
            pending: false,
            settled: false,
            ack_timeout: None,
            rq_psn,
            terms: None,
        }
    }

    /// The change that takes the identifier's QP to `state`, from the state before it.
    pub fn change(&self, state: QpState) -> Result<QpChange, CmError> {
        let (place, change) = (self.place.ok_or(CmError::OutOfTurn)?, QpChange::to(state));
        let init =
            change.port(place.port).pkey_index(self.route.map_or(0, |route| route.pkey_index));
        let fetches = Access::REMOTE_READ | Access::REMOTE_ATOMIC;
        Ok(match (state, self.route.zip(self.terms)) {
            (QpState::Init, _) if self.datagram => init.qkey(DATAGRAM_QKEY),
            (QpState::Rtr, _) if self.datagram => change,
            (QpState::Rts, _) if self.datagram => change.sq_psn(self.rq_psn),
            (QpState::Init, None) => init.access(Access::empty()),
            (QpState::Init, Some((_, terms))) if terms.responder_resources == 0 => {
                init.access(Access::REMOTE_WRITE)
            }
            (QpState::Init, Some(_)) => init.access(Access::REMOTE_WRITE | fetches),
            (QpState::Rtr, Some((route, terms))) => change
                .path(route.path)
                .path_mtu(route.mtu)
                .dest_qpn(terms.peer_qpn)
                .rq_psn(self.rq_psn)
                .max_dest_rd_atomic(terms.responder_resources)
                .min_rnr_timer(0),
            (QpState::Rts, Some((route, terms))) => change
                .sq_psn(terms.sq_psn)
                .timeout(self.ack_timeout.unwrap_or(route.timeout))
                .retry_cnt(terms.retry_count)
                .rnr_retry(terms.rnr_retry_count)
                .max_rd_atomic(terms.initiator_depth),
            _ => return Err(CmError::OutOfTurn),
        })
    }
}
