//! The events of a connection manager's identifier.

use emu_core::cm::{Event, EventKind, Offer, rejection};

use super::CmId;
use crate::{AddressVector, CmParams, QKey, Qpn, Result};

/// Where to send datagrams.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DatagramPeer {
    /// For an address handle.
    pub path: AddressVector,
    /// The QP to send to.
    pub qpn: Qpn,
    /// Its Q_Key.
    pub qkey: QKey,
    /// What the peer gave when it accepted.
    pub private_data: Vec<u8>,
}

impl DatagramPeer {
    pub(super) fn new(path: AddressVector, offer: Offer) -> Self {
        Self { path, qpn: offer.qpn, qkey: offer.qkey, private_data: offer.params.private_data }
    }
}

/// The reason of a rejection, as InfiniBand numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RejectReason(pub u16);

impl RejectReason {
    /// Nothing listens on the port.
    pub const NO_LISTENER: Self = Self(rejection::NO_LISTENER);
    /// The QP is still in another connection.
    pub const STALE_CONNECTION: Self = Self(rejection::STALE_CONNECTION);
    /// The path MTU is too large for the peer. Neither Linux nor rdma-emu gives this reason.
    pub const MTU: Self = Self(rejection::MTU);
    /// The program refused.
    pub const PROGRAM: Self = Self(rejection::PROGRAM);
}

/// Something that has happened to a [`CmId`].
#[derive(Debug)]
#[non_exhaustive]
pub enum CmEvent {
    /// A peer asks a listener for a connection. Accept or reject it through the new identifier.
    Request(CmId, CmParams),
    /// The peer has accepted an RC request. Call [`CmId::establish`].
    Accepted(CmParams),
    /// The peer has accepted a UD request.
    Found(DatagramPeer),
    /// The peer has confirmed our acceptance.
    Established,
    /// The peer, or its host, has refused.
    #[non_exhaustive]
    Rejected {
        /// Why.
        reason: RejectReason,
        /// What the program gave.
        private_data: Vec<u8>,
    },
    /// The peer's host never answered.
    Unreachable,
    /// The connection has ended. If the peer ended it, answer with [`CmId::disconnect`].
    #[non_exhaustive]
    Disconnected {
        /// Whether the peer knows. If not, it never answered our ending it.
        answered: bool,
    },
    /// No packet of the connection can still be on its way, so its QP may be used again.
    TimewaitExit,
    /// Its device has been unplugged. It can only be dropped.
    DeviceRemoval,
}

impl CmEvent {
    /// There is no result for the events that an identifier's own methods wait for. `new_id` makes
    /// the identifier of a request.
    pub(super) fn new(event: Event, new_id: impl FnOnce() -> Result<CmId>) -> Result<Option<Self>> {
        let offer = event.offer.unwrap_or_default();
        let rejected = |reason| Self::Rejected {
            reason: RejectReason(reason),
            private_data: offer.params.private_data.clone(),
        };
        Ok(Some(match event.kind {
            EventKind::Request => Self::Request(new_id()?, offer.params),
            EventKind::Response => Self::Accepted(offer.params),
            EventKind::SidrResolved(path) => Self::Found(DatagramPeer::new(path, offer)),
            EventKind::Established => Self::Established,
            EventKind::Rejected(reason) => rejected(reason),
            kind @ EventKind::SidrRefused(_) if kind.lacks_listener() => {
                rejected(rejection::NO_LISTENER)
            }
            EventKind::SidrRefused(_) => rejected(rejection::PROGRAM),
            EventKind::Unreachable => Self::Unreachable,
            EventKind::Disconnected(answered) => Self::Disconnected { answered },
            EventKind::TimewaitExit => Self::TimewaitExit,
            EventKind::DeviceRemoval => Self::DeviceRemoval,
            EventKind::AddressResolved
            | EventKind::AddressError(_)
            | EventKind::RouteResolved
            | EventKind::User(_)
            | EventKind::Joined(_) => return Ok(None),
        }))
    }
}
