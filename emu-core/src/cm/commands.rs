//! What programs ask of the connection manager, and what they are told.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CmError, Description};
use crate::qp::AddressVector;
use crate::types::{QKey, Qpn};

/// Names a queue of events, and the identifiers that report to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChannelId(pub u64);

/// Names a listener, one end of a connection, or a membership of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(pub u32);

/// A set of port numbers, with the values of `rdma_port_space`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PortSpace {
    /// For RC.
    Tcp = 0x0106,
    /// For UD.
    Udp = 0x0111,
    /// For either.
    Ib = 0x013f,
    /// For UD.
    Ipoib = 0x0002,
}

impl PortSpace {
    /// The space with this value.
    pub fn from_code(code: u16) -> Option<Self> {
        [Self::Tcp, Self::Udp, Self::Ib, Self::Ipoib]
            .into_iter()
            .find(|&space| space as u16 == code)
    }
}

/// What one side of a connection offers the other. An event gives the peer's offer from the
/// point of view of the side that reads it, so it can be passed on to accept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CmParams {
    /// Bytes for the peer. They arrive with zeros after them, up to the most that fit: 56 in a
    /// request, 196 in an acceptance, and for UD 180 and 136.
    pub private_data: Vec<u8>,
    /// How many READs and atomics this side serves at once. The default is 16.
    pub responder_resources: u8,
    /// How many this side has outstanding. The default is 16.
    pub initiator_depth: u8,
    /// The retries for lost packets, of both QPs. Only a request sets it. The default is 7.
    pub retry_count: u8,
    /// The peer's retries when this side has no receive. The default is 7: no limit.
    pub rnr_retry_count: u8,
}

impl Default for CmParams {
    fn default() -> Self {
        Self {
            private_data: Vec::new(),
            responder_resources: 16,
            initiator_depth: 16,
            retry_count: 7,
            rnr_retry_count: 7,
        }
    }
}

impl CmParams {
    /// The defaults, with these bytes for the peer.
    pub fn with_data(private_data: &[u8]) -> Self {
        Self { private_data: private_data.into(), ..Self::default() }
    }
}

/// A QP and its terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The QP's number.
    pub qpn: Qpn,
    /// Its Q_Key, for UD.
    pub qkey: QKey,
    /// Whether it takes receives from an SRQ.
    pub srq: bool,
    /// Whether it gives credits.
    pub flow_control: bool,
    /// The rest.
    pub params: CmParams,
}

/// An option of an identifier, as `rdma_set_option` has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CmOption {
    /// The traffic class of the connection, at both ends. Set it on the active side, before resolving.
    TypeOfService(u8),
    /// Whether others that set this too may bind the same address, until one listens.
    ReuseAddress(bool),
    /// Whether an IPv6 wildcard leaves IPv4 to others.
    FamilyOnly(bool),
    /// The QP's ACK timeout. A listener does not pass it on.
    AckTimeout(u8),
}

/// Something to do on a channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Makes an identifier.
    Create {
        /// Its port space.
        space: PortSpace,
        /// Whether it is for UD.
        datagram: bool,
        /// A value for its events to carry.
        tag: u64,
    },
    /// Takes the oldest event.
    Take,
    /// Moves an identifier of another channel, and its events, to this one.
    Adopt(Id),
    /// Acts on one of the channel's identifiers.
    On(Id, Action),
}

/// The arguments of `rdma_resolve_addr`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AddressQuery {
    /// What to bind, if the identifier is not bound yet.
    pub source: Option<SocketAddr>,
    /// The peer.
    pub destination: SocketAddr,
    /// How long to wait for the neighbour that leads there.
    pub timeout: Duration,
    /// Whether the caller may bind a privileged port.
    pub privileged: bool,
}

/// Something to do with an identifier.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Ends whatever it has begun, and drops its unread events.
    Destroy,
    /// The same, unless that would take the last events from a channel that has some.
    DestroyUnlessUnread,
    /// Describes it.
    Query,
    /// Sets an option.
    Set(CmOption),
    /// Gives it a local address.
    Bind {
        /// The address.
        address: SocketAddr,
        /// Whether the caller may bind a privileged port.
        privileged: bool,
    },
    /// Takes requests, with this many unread at most.
    Listen(u32),
    /// Finds the port that reaches an address.
    ResolveAddress(AddressQuery),
    /// Finds the path, within this time.
    ResolveRoute(Duration),
    /// Sends a request.
    Connect(Offer),
    /// Accepts a request. From now on the identifier has events, with this tag.
    Accept(u64, Offer),
    /// Confirms the peer's acceptance.
    Establish,
    /// Refuses a request or an acceptance, with a reason and private data.
    Reject(u16, Vec<u8>),
    /// Ends the connection, or answers the peer's ending it.
    Disconnect,
    /// Says that data has come, and so the peer has confirmed.
    Notify,
    /// Makes a membership of a multicast group, with this tag.
    Join(IpAddr, u64),
    /// Queues an event of the program's own.
    Write(UserEvent),
}

/// The events of an identifier that have been taken. librdmacm waits until they are acknowledged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reported {
    /// How many.
    pub count: u32,
    /// The last of them.
    pub last: Option<EventKind>,
    /// The identifier's tag.
    pub tag: Option<u64>,
}

/// How a command ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    /// There is nothing to say.
    Done,
    /// The new identifier or membership.
    Created(Id),
    /// The identifier has been destroyed or moved.
    Reported(Reported),
    /// Nothing was done, because of its unread events.
    Unread,
    /// The oldest event.
    Event(Option<Box<Event>>),
    /// The answer to a query.
    Description(Box<Description>),
}

/// Some reasons of a rejection.
pub mod rejection {
    /// The sender gave up waiting.
    pub const TIMEOUT: u16 = 4;
    /// The receiver knows of no such connection.
    pub const UNKNOWN_CONNECTION: u16 = 6;
    /// Nothing listens on the port.
    pub const NO_LISTENER: u16 = 8;
    /// The request is for another service than RC.
    pub const TRANSPORT: u16 = 9;
    /// The sender's QP is still in another connection.
    pub const STALE_CONNECTION: u16 = 10;
    /// The path MTU is too large for the receiver. Linux never says so, and nor does this manager.
    pub const MTU: u16 = 26;
    /// The program refused, or it listens on another address.
    pub const PROGRAM: u16 = 28;
}

/// What has happened to an identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    /// A port reaches the address.
    AddressResolved,
    /// None does.
    AddressError(CmError),
    /// There is a path.
    RouteResolved,
    /// A request has come to the parent. The identifier is new.
    Request,
    /// The peer has accepted, and awaits confirmation.
    Response,
    /// The peer has confirmed.
    Established,
    /// The peer's UD QP is known, and this is the path to it.
    SidrResolved(AddressVector),
    /// The peer offers no UD QP, and gave this status.
    SidrRefused(u8),
    /// The parent has joined the group at the end of this path.
    Joined(AddressVector),
    /// The peer never answered.
    Unreachable,
    /// The peer refused, for this reason.
    Rejected(u16),
    /// The connection has ended, with the peer's knowledge or without.
    Disconnected(bool),
    /// No packet of the connection can still be on its way.
    TimewaitExit,
    /// Its device has been unplugged.
    DeviceRemoval,
    /// The program wrote it.
    User(UserEvent),
}

/// The arguments of `rdma_write_cm_event`, which come back in its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserEvent {
    /// Its `rdma_cm_event_type`.
    pub number: u32,
    /// Its status.
    pub status: i32,
    /// Its argument.
    pub argument: u64,
}

impl EventKind {
    /// Whether it says that nothing listens on the peer's port.
    pub fn lacks_listener(self) -> bool {
        matches!(
            self,
            Self::Rejected(rejection::NO_LISTENER)
                | Self::SidrRefused(super::messages::sidr_status::UNSUPPORTED)
        )
    }
}

/// An event on a channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// Whom it is about.
    pub id: Id,
    /// The listener of a request, or the owner of a membership.
    pub parent: Option<Id>,
    /// The identifier's tag, or a request's listener's.
    pub tag: u64,
    /// Whether the identifier is for UD.
    pub datagram: bool,
    /// What happened.
    pub kind: EventKind,
    /// What the peer sent with it.
    pub offer: Option<Offer>,
}
