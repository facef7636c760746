//! What an identifier knows of its connection, and the QP attributes that follow.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{CmError, CmState, DATAGRAM_QKEY, PortSpace};
use crate::memory::Access;
use crate::qp::{AddressVector, PeerCall, QpChange, QpState};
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
    /// A packet lives for 4.096 µs times 2 to this power.
    pub packet_lifetime: u8,
}

/// The code of the smallest timeout that covers a round trip and a device's delay in sending an ACK.
/// All three are powers of two, so the sum is the larger term, or twice that if the other is close.
pub(super) fn ack_timeout(ack_delay: u8, packet_lifetime: u8) -> u8 {
    let round_trip = packet_lifetime + 1;
    (round_trip.max(ack_delay) + u8::from(round_trip.abs_diff(ack_delay) <= 1)).min(31)
}

/// What the two sides have agreed, as far as this side's QP goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Terms {
    pub peer_qpn: Qpn,
    pub sq_psn: Psn,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub ack_timeout: u8,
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
    /// How far it has come.
    pub state: CmState,
    /// Whether a request made it.
    pub passive: bool,
    /// Whether its device offers FLUSH.
    pub(super) flush: bool,
    /// The option, which overrides the terms.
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
            state: CmState::Idle,
            passive: false,
            flush: false,
            ack_timeout: None,
            rq_psn,
            terms: None,
        }
    }

    /// Whether the program has been told of a path. A UD request brings none.
    pub fn is_routed(&self) -> bool {
        self.state == CmState::RouteResolved
            || self.state.has_peer() && !(self.passive && self.datagram)
    }

    /// Its port, or why it has none.
    pub fn require_place(&self) -> Result<Place, CmError> {
        self.place.ok_or(match self.state {
            CmState::Bound | CmState::Listening => CmError::Wildcard,
            state => CmError::OutOfTurn(state),
        })
    }

    /// What `rdma_init_qp_attr` gives: the change that takes the identifier's QP to `state`, from
    /// the state before it. For UD, and before any request, that has INIT's attributes for any state.
    pub fn change(&self, state: QpState) -> Result<QpChange, CmError> {
        let (place, change) = (self.require_place()?, QpChange::to(state));
        let init =
            change.port(place.port).pkey_index(self.route.map_or(0, |route| route.pkey_index));
        if self.state == CmState::Listening && !self.datagram {
            return Err(CmError::OutOfTurn(self.state));
        }
        let Some((route, terms)) = self.route.zip(self.terms) else {
            return Ok(if self.datagram {
                init.qkey(DATAGRAM_QKEY)
            } else {
                init.access(Access::empty())
            });
        };
        let is_open = self.state.is_connecting() || self.state == CmState::Established;
        let knows_peer = is_open && self.state != CmState::RequestSent;
        Ok(match state {
            QpState::Init if is_open => {
                let mut access = Access::REMOTE_WRITE;
                if terms.responder_resources != 0 {
                    access |= Access::REMOTE_READ | Access::REMOTE_ATOMIC;
                    access.set(Access::FLUSH, self.flush);
                }
                init.access(access)
            }
            QpState::Rtr if knows_peer => change
                .path(route.path)
                .path_mtu(route.mtu)
                .dest_qpn(terms.peer_qpn)
                .rq_psn(self.rq_psn)
                .max_dest_rd_atomic(terms.responder_resources)
                .min_rnr_timer(0),
            QpState::Rts if knows_peer => change
                .sq_psn(terms.sq_psn)
                .timeout(self.ack_timeout.unwrap_or(terms.ack_timeout))
                .retry_cnt(terms.retry_count)
                .rnr_retry(terms.rnr_retry_count)
                .rnr_retry_source(if self.passive { PeerCall::Connect } else { PeerCall::Accept })
                .max_rd_atomic(terms.initiator_depth),
            _ => return Err(CmError::OutOfTurn(self.state)),
        })
    }
}
