//! Why things went as they did. Every drop, NAK and error completion has its reason here, and
//! counters are a view of these.

use crate::counter::Counter;
use crate::memory::{Access, KeyError};
use crate::port::PortState;
use crate::profile::Quirks;
use crate::qp::QpState;
use crate::types::{Gid, PKey, Psn, QKey, Qpn};
use crate::window::WindowError;
use crate::wire::{Malformed, Nak, Operation};
use crate::work::Status;

/// Why a work request failed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub enum Failure {
    /// The QP was in an error state.
    #[error("flushed, because the QP is in an error state")]
    Flushed,
    /// The message is longer than the port, or the receive, can take.
    #[error("a message of {length} bytes is over the limit of {limit}")]
    #[non_exhaustive]
    TooLong {
        /// Its length, or as much of it as had arrived.
        length: u64,
        /// The most that fits.
        limit: u32,
    },
    /// The message is longer than the receive, on a device that takes that for its own failure.
    #[error("a message of {0} bytes or more does not fit the receive")]
    ReceiveOverflow(u64),
    /// The buffer for an atomic's result is not 8 bytes long.
    #[error("an atomic needs a local buffer of 8 bytes, not {0}")]
    AtomicLength(u64),
    /// A local buffer is not open to the QP.
    #[error("local buffer refused: {0}")]
    LocalKey(KeyError),
    /// The same for a receive, on a device that takes that for a failure of the QP.
    #[error("local buffer refused: {0}")]
    ReceiveKey(KeyError),
    /// A send could not start, on a device that reports that as a flush.
    #[error("{0}")]
    FlushedFor(SendError),
    /// A WRITE with immediate data took the receive, and its rkey did not allow it.
    #[error("the peer's WRITE with immediate data was refused: {0}")]
    WriteKey(KeyError),
    /// The same, on a device that gives the receive the requester's status.
    #[error("the peer's WRITE with immediate data was refused: {0}")]
    WriteKeyAsRemote(KeyError),
    /// The message that took the receive was invalid, on such a device.
    #[error("the peer's message does not fit the path MTU, or the receive")]
    InvalidMessage,
    /// A window could not be bound or invalidated.
    #[error("{0}")]
    Window(WindowError),
    /// A response is of another kind than its request asks for.
    #[error("the response, {0}, is not of the kind that the request asks for")]
    ResponseOpcode(Operation),
    /// A response has the wrong length for its request.
    #[error("the response, {operation} with {length} bytes, does not fit the request")]
    #[non_exhaustive]
    BadResponse {
        /// What came.
        operation: Operation,
        /// Its payload's length.
        length: u32,
    },
    /// The responder sent an invalid request NAK.
    #[error("the peer refused the request as invalid")]
    RemoteInvalidRequest,
    /// The responder sent a remote access NAK.
    #[error("the peer refused access to its memory")]
    RemoteAccess,
    /// The responder sent a remote operational NAK.
    #[error("the peer could not store the message")]
    RemoteOperation,
    /// The retries for lost packets ran out.
    #[error("no acknowledgement after {0} transmission{plural}", plural = if *.0 == 1 { "" } else { "s" })]
    RetryExceeded(u8),
    /// The retries for a receiver that is not ready ran out.
    #[error("the peer had no receive posted {}", if *.0 == 1 { "when it came".into() } else { format!("on any of {} transmissions", .0) })]
    RnrRetryExceeded(u8),
    /// A fault rule asked for this status.
    #[error("a fault rule asked for this status")]
    Injected(Status),
}

/// Why a send could not start.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub enum SendError {
    /// A local buffer is not open to the QP.
    #[error("local buffer refused: {0}")]
    Key(KeyError),
    /// A window could not be bound or invalidated.
    #[error("{0}")]
    Window(WindowError),
    /// The QP's service lacks the operation.
    #[error("this type of QP does not have the operation")]
    Opcode,
    /// The address handle is of another protection domain.
    #[error("the address handle belongs to another protection domain than the QP")]
    AddressDomain,
}

impl Failure {
    /// How a device reports a send that could not start.
    pub(crate) const fn of_send(error: SendError, quirks: &Quirks) -> Self {
        match error {
            SendError::Key(error) if !quirks.soft_roce_errors => Self::LocalKey(error),
            SendError::Window(error) if !quirks.soft_roce_errors => Self::Window(error),
            _ => Self::FlushedFor(error),
        }
    }

    /// The status that verbs report for it.
    pub const fn status(&self) -> Status {
        match self {
            Self::Flushed | Self::FlushedFor(_) => Status::Flushed,
            Self::Injected(status) => *status,
            Self::TooLong { .. } | Self::AtomicLength(_) | Self::BadResponse { .. } => {
                Status::LocalLength
            }
            Self::ReceiveOverflow(_) | Self::ReceiveKey(_) | Self::ResponseOpcode(_) => {
                Status::LocalQpOperation
            }
            Self::LocalKey(_) => Status::LocalProtection,
            Self::Window(_) => Status::Window,
            Self::WriteKey(_) => Status::LocalAccess,
            Self::RemoteInvalidRequest | Self::InvalidMessage => Status::RemoteInvalidRequest,
            Self::RemoteAccess | Self::WriteKeyAsRemote(_) => Status::RemoteAccess,
            Self::RemoteOperation => Status::RemoteOperation,
            Self::RetryExceeded(_) => Status::RetryExceeded,
            Self::RnrRetryExceeded(_) => Status::RnrRetryExceeded,
        }
    }
}

/// Why a responder refused a request. RC answers with a NAK and fails; UC drops the message.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub enum Refusal {
    /// The packet starts a message inside another, or continues none.
    #[error("{0} is out of order in its message")]
    OpcodeOrder(Operation),
    /// The device lacks the operation.
    #[error("{0} is not supported")]
    Unsupported(Operation),
    /// The payload's length does not fit the packet's place in its message.
    #[error("a payload of {length} bytes does not fit {operation} at path MTU {mtu}")]
    #[non_exhaustive]
    PayloadLength {
        /// The packet's operation.
        operation: Operation,
        /// Its payload's length.
        length: u32,
        /// The responder's path MTU.
        mtu: u32,
    },
    /// A WRITE's packets do not add up to its RETH, or a RETH asks for more than 2 GiB.
    #[error("the RETH's length, {0}, does not fit the message")]
    DmaLength(u32),
    /// A datagram does not fit its receive, on a device that then drops it.
    #[error("with its 40 bytes of header it has {0} bytes, which do not fit the receive")]
    DatagramLength(u32),
    /// The QP's access flags forbid the operation.
    #[error("the QP's access flags lack {0}")]
    QpAccess(Access),
    /// An atomic's address is not a multiple of 8.
    #[error("atomic address {0:#x} is not a multiple of 8")]
    Misaligned(u64),
    /// More READs and atomics came at once than `max_dest_rd_atomic`.
    #[error("more than {0} READs and atomics are outstanding")]
    TooManyFetches(u8),
    /// The QP's XRC domain has no such SRQ, or the message began with another.
    #[error(
        "SRQ {0:#x} is not in the QP's XRC domain, or is not the one that the message began with"
    )]
    XrcSrq(u32),
    /// The rkey does not allow the access.
    #[error("{0}")]
    Key(KeyError),
    /// The receive could not take the message. Its completion reports this.
    #[error("{0}")]
    Receive(Failure),
}

impl Refusal {
    /// The NAK that RC answers with.
    #[doc(hidden)]
    pub const fn nak(&self) -> Nak {
        match self {
            Self::Key(_) | Self::Receive(Failure::Window(_)) => Nak::RemoteAccess,
            Self::Receive(
                Failure::LocalKey(_)
                | Failure::ReceiveKey(_)
                | Failure::ReceiveOverflow(_)
                | Failure::Injected(_),
            ) => Nak::RemoteOperation,
            _ => Nak::InvalidRequest,
        }
    }
}

/// Why a packet was dropped without an answer.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub enum Dropped {
    /// It is not a packet.
    #[error("{0}")]
    Malformed(Malformed),
    /// Its ICRC is wrong.
    #[error("its ICRC is wrong")]
    Icrc,
    /// No QP has its number.
    #[error("there is no QP {0}")]
    NoSuchQp(Qpn),
    /// It came to QP 1, and is not a message of the connection manager.
    #[error("it is for QP 1, but not for the connection manager")]
    NoAgent,
    /// Its opcode is of another service than the QP.
    #[error("its service is not the QP's")]
    Service,
    /// The QP is not ready for it.
    #[error("the QP is in {0}")]
    State(QpState),
    /// It arrived on another port than the QP's.
    #[error("it arrived on another port than the QP's")]
    OtherPort,
    /// It came from another address than the QP's peer.
    #[error("it came from {0}, which is not the QP's peer")]
    Stranger(Gid),
    /// Its partition is not the QP's.
    #[error("its P_Key, {0}, does not match the QP's")]
    PKey(PKey),
    /// Its Q_Key is not the QP's.
    #[error("its Q_Key, {0}, does not match the QP's")]
    QKey(QKey),
    /// No receive was posted, on a service without RNR NAKs.
    #[error("no receive was posted")]
    NoReceive,
    /// An earlier packet of its message or connection is missing.
    #[error("its PSN is {psn}, but {expected} is next")]
    #[non_exhaustive]
    OutOfSequence {
        /// The packet's PSN.
        psn: Psn,
        /// The PSN that would be right.
        expected: Psn,
    },
    /// It answers, or repeats, a request that is no longer on record.
    #[error("PSN {0} is not outstanding")]
    Stale(Psn),
    /// An unreliable responder refused it, or it repeats a READ that can no longer be answered.
    #[error("{0}")]
    Refused(Refusal),
    /// The port cannot send to that address.
    #[error("{0} cannot be reached from this port")]
    Unroutable(Gid),
    /// No port of the host has that LID.
    #[error("no port of this host has LID {0}")]
    NoSuchLid(u16),
    /// The port that it was to leave from is not active.
    #[error("the sending port is {0}")]
    NotSending(PortState),
    /// The address that it was to leave from is gone.
    #[error("the sending port's network interface no longer has its address")]
    AddressLost,
    /// The port that it came to is neither armed nor active.
    #[error("the receiving port is {0}")]
    NotReceiving(PortState),
    /// The receiving process is stopped and its buffer is full.
    #[error("the receiving process is stopped")]
    ReceiverStopped,
}

/// Why a requester went back to resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Retry {
    /// The ACK timer fired.
    Timeout,
    /// The responder saw a gap.
    SequenceNak,
    /// A later response arrived while a READ or atomic was unanswered.
    ImpliedNak,
    /// The responder had no receive.
    Rnr,
}

/// One step of the protocol that is worth reporting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Note {
    /// A packet was dropped.
    Dropped(Dropped),
    /// A request came again.
    Duplicate(Psn),
    /// The responder saw a gap, and asks for this PSN.
    Gap(Psn),
    /// The responder had no receive for this PSN, and sent an RNR NAK.
    NotReady(Psn),
    /// The responder refused a request with a NAK.
    Refused(Refusal),
    /// The requester has cause to resend from this PSN.
    Retry(Retry, Psn),
    /// A packet arrived with an ECN mark.
    Marked,
    /// A CNP was sent.
    CnpSent,
    /// A CNP arrived, and the QP cut its rate.
    RateCut,
    /// A send failed.
    SendFailed(Failure),
    /// A receive failed.
    ReceiveFailed(Failure),
}

impl Note {
    /// The counter that it adds one to.
    pub const fn counter(&self) -> Counter {
        match self {
            Self::Dropped(dropped) => match dropped {
                Dropped::Malformed(_) => Counter::Malformed,
                Dropped::Icrc => Counter::IcrcErrors,
                Dropped::PKey(_) => Counter::PKeyViolations,
                Dropped::QKey(_) => Counter::QKeyViolations,
                Dropped::NoReceive => Counter::OutOfBuffer,
                Dropped::Unroutable(_)
                | Dropped::NoSuchLid(_)
                | Dropped::NotSending(_)
                | Dropped::AddressLost
                | Dropped::ReceiverStopped => Counter::TransmitDiscards,
                _ => Counter::ReceiveDiscards,
            },
            Self::Duplicate(_) => Counter::DuplicateRequests,
            Self::Gap(_) => Counter::OutOfSequence,
            Self::NotReady(_) => Counter::OutOfBuffer,
            Self::Refused(_) => Counter::RefusedRequests,
            Self::Retry(Retry::Timeout, _) => Counter::AckTimeouts,
            Self::Retry(Retry::SequenceNak, _) => Counter::SequenceNaks,
            Self::Retry(Retry::ImpliedNak, _) => Counter::ImpliedNaks,
            Self::Retry(Retry::Rnr, _) => Counter::RnrNaks,
            Self::Marked => Counter::EcnMarked,
            Self::CnpSent => Counter::CnpsSent,
            Self::RateCut => Counter::CnpsHandled,
            Self::SendFailed(_) => Counter::SendErrors,
            Self::ReceiveFailed(_) => Counter::ReceiveErrors,
        }
    }

    /// A second counter that it adds one to, which counts less.
    pub const fn narrower_counter(&self) -> Option<Counter> {
        match self {
            Self::NotReady(_) => Some(Counter::RnrNaksSent),
            Self::SendFailed(Failure::RetryExceeded(_)) => Some(Counter::RetryExceeded),
            Self::SendFailed(Failure::RnrRetryExceeded(_)) => Some(Counter::RnrRetryExceeded),
            _ => None,
        }
    }
}
