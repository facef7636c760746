//! The states of an identifier, and the calls that each allows.

use serde::{Deserialize, Serialize};

/// How far an identifier has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CmState {
    /// It has no address.
    Idle,
    /// It has a local address.
    Bound,
    /// It takes requests.
    Listening,
    /// It waits for a neighbour to answer.
    AddressQuery,
    /// It knows the port that reaches its peer.
    AddressResolved,
    /// It knows the path.
    RouteResolved,
    /// It has sent a REQ or a SIDR_REQ.
    RequestSent,
    /// The peer has accepted.
    ReplyReceived,
    /// A request has made it.
    RequestReceived,
    /// It has accepted an RC request.
    ReplySent,
    /// It is connected.
    Established,
    /// It has sent a DREQ.
    DisconnectSent,
    /// The peer has sent a DREQ.
    DisconnectReceived,
    /// Its connection has ended, and packets may still be on their way.
    Timewait,
    /// Its connection has ended, and no packet is left.
    Disconnected,
    /// It has rejected its peer.
    RejectSent,
    /// The peer has rejected it, or has given up.
    RejectReceived,
    /// The peer never answered.
    Unreachable,
    /// Its UD request has had its answer.
    Answered,
    /// It is a membership of a multicast group.
    Member,
    /// Its device has been unplugged.
    DeviceRemoved,
}

impl CmState {
    /// Whether the identifier has sent a request or was made by one, however that ended.
    pub fn has_peer(self) -> bool {
        use CmState::*;
        !matches!(
            self,
            Idle | Bound | Listening | AddressQuery | AddressResolved | RouteResolved | Member
        )
    }

    /// Whether its handshake is under way.
    pub fn is_connecting(self) -> bool {
        use CmState::*;
        matches!(self, RequestSent | ReplyReceived | RequestReceived | ReplySent)
    }

    /// The state in words, as in "is listening".
    pub fn in_words(self) -> &'static str {
        self.explanation().0
    }

    /// The state in words, and what a program may do next.
    pub(super) fn explanation(self) -> (&'static str, &'static str) {
        const USED_UP: &str = "rdma_destroy_id: an identifier serves only one connection attempt";
        match self {
            Self::Idle => {
                ("has no address yet", "rdma_bind_addr, rdma_resolve_addr or rdma_listen")
            }
            Self::Bound => (
                "is bound",
                "rdma_listen, rdma_resolve_addr or, for UD on a device's address, rdma_join_multicast",
            ),
            Self::Listening => (
                "is listening",
                "a wait for RDMA_CM_EVENT_CONNECT_REQUEST, whose event has a new identifier for the connection",
            ),
            Self::AddressQuery => {
                ("is still resolving its address", "a wait for RDMA_CM_EVENT_ADDR_RESOLVED")
            }
            Self::AddressResolved => (
                "has its address resolved, but not its route",
                "rdma_resolve_route or, for UD, rdma_join_multicast",
            ),
            Self::RouteResolved => {
                ("has its route resolved, and has not connected", "rdma_connect")
            }
            Self::RequestSent => (
                "has sent its request, and has had no answer",
                "a wait for the answer's event, or rdma_destroy_id",
            ),
            Self::ReplyReceived => (
                "has been accepted by its peer",
                "rdma_get_cm_event and, if the identifier has no QP, rdma_establish or rdma_reject",
            ),
            Self::RequestReceived => {
                ("holds a request that is not answered yet", "rdma_accept or rdma_reject")
            }
            Self::ReplySent => (
                "has accepted its request already",
                "a wait for RDMA_CM_EVENT_ESTABLISHED, or rdma_notify",
            ),
            Self::Established => ("is connected", "rdma_disconnect"),
            Self::DisconnectSent => {
                ("is disconnecting", "a wait for RDMA_CM_EVENT_DISCONNECTED, or rdma_destroy_id")
            }
            Self::DisconnectReceived => {
                ("has been disconnected by its peer", "rdma_disconnect or rdma_destroy_id")
            }
            Self::Timewait | Self::Disconnected => ("is disconnected", USED_UP),
            Self::RejectSent => {
                ("has rejected its peer, as a failed rdma_accept does too", USED_UP)
            }
            Self::RejectReceived => ("has been rejected, or its peer has given up", USED_UP),
            Self::Unreachable => ("has had no answer from its peer", USED_UP),
            Self::Answered => ("is for UD, and its request has been answered", USED_UP),
            Self::DeviceRemoved => ("has lost its device", "rdma_destroy_id"),
            Self::Member => ("is a membership of a multicast group", "rdma_leave_multicast"),
        }
    }
}
