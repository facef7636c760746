//! From what was seen at both ends to the cause of a failure. Nothing here is a guess: each cause
//! states values that some QP met.

mod cm;
mod infer;
mod loss;
mod text;

use serde::{Deserialize, Serialize};

pub use cm::PeerRnrLimit;
pub use infer::{Evidence, Hearsay};
pub use loss::{NetStats, SocketStats};

use crate::cluster::Node;
use crate::reason::{Dropped, Failure, Refusal};
use crate::types::{Gid, Mtu, PKey, Psn, QKey, Qpn, Time};

/// What lay behind a failure. It displays as the cause, and [`Diagnosis::advice`] says what to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The cause.
    pub cause: Cause,
    /// Whether the QP, region or port that it speaks of is the peer's.
    pub at_peer: bool,
}

impl From<Cause> for Diagnosis {
    fn from(cause: Cause) -> Self {
        Self { cause, at_peer: false }
    }
}

/// The addresses that a region's keys open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Extent {
    /// The first.
    pub start: u64,
    /// How many.
    pub length: u64,
}

/// The cause of a failure or a drop. A later release may know more, and give a more exact one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cause {
    /// No more is known than this.
    Failed(Failure),
    /// The responder refused the request.
    Refused(Refusal),
    /// The packet was dropped.
    Dropped(Dropped),
    /// A region's lkey was used as its rkey, or the reverse.
    #[non_exhaustive]
    SwappedKey {
        /// The key that was used.
        used: u32,
        /// The right one.
        right: u32,
        /// Whether an rkey was needed.
        remote: bool,
        /// The region.
        region: Extent,
    },
    /// The key's region has been deregistered.
    #[non_exhaustive]
    Deregistered {
        /// The key.
        key: u32,
        /// The region.
        region: Extent,
    },
    /// The access starts before its region or ends after it.
    #[non_exhaustive]
    OutOfBounds {
        /// Where it starts.
        address: u64,
        /// Its length.
        length: u32,
        /// The region.
        region: Extent,
    },
    /// The region's memory was unmapped, moved or purged after it was registered.
    #[non_exhaustive]
    StaleMemory {
        /// The region's lkey.
        lkey: u32,
        /// The region.
        region: Extent,
    },
    /// The two ends have different path MTUs.
    #[non_exhaustive]
    MtuMismatch {
        /// This end's.
        own: Mtu,
        /// The peer's.
        peer: Mtu,
    },
    /// The responder has taken nothing, and expects another PSN than was sent.
    #[non_exhaustive]
    PsnMismatch {
        /// The PSN that was sent.
        sent: Psn,
        /// The responder's `rq_psn`.
        expected: Psn,
    },
    /// The datagram's Q_Key is not the QP's.
    #[non_exhaustive]
    QKeyMismatch {
        /// The datagram's.
        sent: QKey,
        /// The QP's.
        expected: QKey,
    },
    /// The packet's P_Key does not match the QP's.
    #[non_exhaustive]
    PKeyMismatch {
        /// The packet's.
        sent: PKey,
        /// The QP's.
        expected: PKey,
    },
    /// The peer's QP is connected to the QP with this number, and not to ours.
    OtherQp(Qpn),
    /// The packet came from another address than the QP is connected to.
    #[non_exhaustive]
    OtherAddress {
        /// Where it came from.
        source: Gid,
        /// What the QP is connected to.
        expected: Gid,
    },
    /// The path's source GID is of a kind that cannot reach its destination.
    #[non_exhaustive]
    WrongGid {
        /// The path's `sgid_index`.
        index: u8,
        /// The GID there.
        source: Gid,
        /// The destination.
        destination: Gid,
        /// An index that holds the port's IP address, as RoCE v2.
        works: u8,
    },
    /// The path leads from the port's IP address to a link-local GID.
    #[non_exhaustive]
    WrongPeerGid {
        /// That GID.
        destination: Gid,
        /// The index that holds the IP address on this port.
        works: u8,
    },
    /// The host's fault rules harmed packets, or stalled the peer, while the QP waited.
    FaultRules,
    /// The RNR retries ran out that the peer had allowed through the connection manager.
    PeerRnrLimit(PeerRnrLimit),
    /// The peer's process is stopped.
    PeerStopped,
    /// The two nodes of a cluster are on different sides of a partition, or were while the QP waited.
    #[non_exhaustive]
    Partitioned {
        /// This end's.
        own: Node,
        /// The peer's.
        peer: Node,
        /// Whether they have been joined again.
        healed: bool,
    },
    /// The peer's node has crashed.
    #[non_exhaustive]
    NodeCrashed {
        /// That node.
        node: Node,
        /// Whether it has been started again.
        restarted: bool,
    },
    /// The peer's device has been unplugged.
    #[non_exhaustive]
    Unplugged {
        /// The address that it had.
        address: Gid,
    },
    /// A socket was full, and the kernel dropped packets while the QP waited.
    #[non_exhaustive]
    SocketOverflow {
        /// How many.
        packets: u64,
    },
    /// The peer is on this machine, and packets lie unread in its sockets.
    PeerNotReading,
    /// A router has reported that packets ran out of hops.
    #[non_exhaustive]
    HopLimitExceeded {
        /// The peer's port.
        address: Gid,
    },
    /// A router, or the peer's machine, has reported that packets could not be delivered.
    #[non_exhaustive]
    Unreachable {
        /// The peer's port.
        address: Gid,
    },
    /// No answer came, and nothing is known of why.
    #[non_exhaustive]
    Unanswered {
        /// The peer's port.
        address: Gid,
        /// The peer's QP.
        qpn: Qpn,
        /// Whether that port is one of this host's, or of its cluster's.
        on_host: bool,
        /// Whether packets have come from it on this connection.
        answered_before: bool,
    },
}

impl Cause {
    /// The cause for two nodes that a partition has come between.
    #[doc(hidden)]
    pub fn partitioned(own: Node, peer: Node, healed: bool) -> Self {
        Self::Partitioned { own, peer, healed }
    }

    /// The cause for a peer whose node has crashed.
    #[doc(hidden)]
    pub fn node_crashed(node: Node, restarted: bool) -> Self {
        Self::NodeCrashed { node, restarted }
    }

    /// The cause for a peer whose device has been unplugged.
    #[doc(hidden)]
    pub fn unplugged(address: Gid) -> Self {
        Self::Unplugged { address }
    }

    /// The same cause, as something of the peer's.
    #[doc(hidden)]
    pub fn at_peer(self) -> Diagnosis {
        Diagnosis { cause: self, at_peer: true }
    }
}

/// How a QP is connected.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Card {
    /// Its number.
    pub qpn: Qpn,
    /// Its port's address.
    pub address: Gid,
    /// Its peer's number.
    pub dest_qpn: Qpn,
    /// Its peer's address.
    pub peer: Gid,
    /// The PSN that it started sending at.
    pub first_sent: Psn,
    /// Its `rq_psn`, while it has executed nothing.
    pub first_expected: Option<Psn>,
    /// Its path MTU.
    pub mtu: Mtu,
    /// Its partition.
    pub pkey: PKey,
}

/// Why a receiver did not execute a request, for the sender to read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DropReason {
    /// When.
    pub time: Time,
    /// Where the request came from.
    pub source: Gid,
    /// Why.
    pub cause: Cause,
    /// The receiving QP, if there is one.
    pub card: Option<Card>,
}
