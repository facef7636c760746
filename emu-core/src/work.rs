//! Work requests and their completions.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use smallvec::SmallVec;

use crate::diagnosis::Diagnosis;
use crate::memory::Access;
use crate::profile::Quirks;
use crate::qp::AddressVector;
use crate::reason::Failure;
use crate::types::{Lkey, QKey, Qpn, Rkey};
use crate::window::WindowBind;
use crate::wire::Service;

/// A scatter/gather entry: a range of registered memory. Laid out like `ibv_sge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    /// Where it starts.
    pub address: u64,
    /// Its length in bytes.
    pub length: u32,
    /// The key of the region that holds it.
    pub lkey: Lkey,
}

/// The sum of the entries' lengths.
pub fn total_length(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.length)).sum()
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct RemoteAddress {
    /// The address.
    pub address: u64,
    /// The key of the region that holds it.
    pub rkey: Rkey,
}

/// What a send work request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SendOp {
    /// A SEND.
    #[default]
    Send,
    /// An RDMA WRITE.
    Write(RemoteAddress),
    /// An RDMA READ.
    Read(RemoteAddress),
    /// Adds to a 64-bit word.
    FetchAdd {
        /// The word.
        target: RemoteAddress,
        /// What to add.
        add: u64,
    },
    /// Replaces a 64-bit word if it has a given value.
    CompareSwap {
        /// The word.
        target: RemoteAddress,
        /// The value that it must have.
        compare: u64,
        /// Its new value.
        swap: u64,
    },
    /// Stores a 64-bit word, all at once.
    AtomicWrite(RemoteAddress, u64),
    /// Has earlier WRITEs placed.
    Flush {
        /// Where the range starts.
        target: RemoteAddress,
        /// Its length, or none for all of the region.
        length: Option<u32>,
        /// Some of [`Access::FLUSH`].
        placement: Access,
    },
    /// Binds a window.
    Bind(WindowBind),
    /// Invalidates a window.
    Invalidate(Rkey),
}

impl SendOp {
    /// Whether it is carried out here, with no packet.
    pub const fn is_local(&self) -> bool {
        matches!(self, Self::Bind(_) | Self::Invalidate(_))
    }

    /// Whether it has a response of its own, so that a plain ACK cannot complete it.
    pub const fn fetches(&self) -> bool {
        !matches!(self, Self::Send | Self::Write(_)) && !self.is_local()
    }

    /// How its completion names it.
    pub const fn completion_kind(&self) -> CompletionKind {
        match self {
            Self::Send => CompletionKind::Send,
            Self::Write(_) => CompletionKind::Write,
            Self::Read(_) => CompletionKind::Read,
            Self::FetchAdd { .. } => CompletionKind::FetchAdd,
            Self::CompareSwap { .. } => CompletionKind::CompareSwap,
            Self::AtomicWrite(..) => CompletionKind::AtomicWrite,
            Self::Flush { .. } => CompletionKind::Flush,
            Self::Bind(_) => CompletionKind::Bind,
            Self::Invalidate(_) => CompletionKind::Invalidate,
        }
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Destination {
    /// The path to the port.
    pub path: AddressVector,
    /// The receiving QP.
    pub qpn: Qpn,
    /// Its Q_Key.
    pub qkey: QKey,
    /// The address handle is of another protection domain than the QP that sends.
    pub is_foreign: bool,
}

/// What a request carries for the sake of debugging.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// A fault rule has it fail with this status.
    pub injected_status: Option<Status>,
    /// The number of the record that a check keeps of it.
    pub record: Option<NonZeroU32>,
}

/// A send work request, without its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendHeader {
    /// Comes back in the completion.
    pub wr_id: u64,
    /// The operation.
    pub op: SendOp,
    /// Immediate data for a SEND or WRITE.
    pub immediate: Option<u32>,
    /// The peer's window that a SEND invalidates.
    pub invalidate: Option<Rkey>,
    /// The number of the peer's SRQ, for XRC.
    pub srq: u32,
    /// Completes even when it succeeds.
    pub signaled: bool,
    /// Waits for earlier READs and atomics.
    pub fence: bool,
    /// Asks for a solicited event at the receiver.
    pub solicited: bool,
    /// Used by UD alone.
    pub destination: Destination,
    /// For debugging.
    pub marks: Marks,
}

impl SendHeader {
    /// Whether a QP of this service can carry it out, or else why not.
    #[inline]
    pub fn suits(&self, service: Service, quirks: &Quirks) -> Result<(), &'static str> {
        match self.op {
            SendOp::Send if self.invalidate.is_some() && !service.is_reliable() => {
                Err("only an RC or XRC SEND can invalidate")
            }
            SendOp::Send => Ok(()),
            _ if service == Service::Ud => Err("a UD QP can only SEND"),
            op if op.fetches() && service == Service::Uc => {
                Err("READs, atomics and FLUSH need an RC or XRC QP")
            }
            SendOp::Invalidate(_) if service == Service::Uc && quirks.soft_roce_errors => {
                Err("only an RC QP can invalidate")
            }
            _ => Ok(()),
        }
    }
}

/// A posted send. Its lists keep their capacity from one request to the next.
#[derive(Clone, Debug, Default)]
pub struct SendWqe {
    /// What to do.
    pub header: SendHeader,
    /// The local buffers. Empty when the data is inline.
    pub sges: SmallVec<[Sge; 2]>,
    /// Data copied at the post.
    pub inline: SmallVec<[u8; 32]>,
}

impl SendWqe {
    /// The length of the message.
    pub fn length(&self) -> u64 {
        total_length(&self.sges) + self.inline.len() as u64
    }
}

/// A posted receive.
#[derive(Clone, Debug, Default)]
pub struct ReceiveWqe {
    /// Comes back in the completion.
    pub wr_id: u64,
    /// Where the message goes.
    pub sges: SmallVec<[Sge; 2]>,
    /// For debugging.
    pub marks: Marks,
}

/// How a work request ended, with the values of `ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Status {
    /// It succeeded.
    Success = 0,
    /// The message was too long for the port, the operation or the receive.
    LocalLength = 1,
    /// The QP could not carry the request out.
    LocalQpOperation = 2,
    /// An lkey did not open its buffer.
    LocalProtection = 4,
    /// The QP was in an error state, so the request did not run to its end.
    Flushed = 5,
    /// A window could not be bound or invalidated.
    Window = 6,
    /// The responder's answer was unexpected. Only a fault rule gives this.
    BadResponse = 7,
    /// The rkey of the WRITE with immediate data that took the receive did not allow the access.
    LocalAccess = 8,
    /// The responder found the request invalid.
    RemoteInvalidRequest = 9,
    /// The rkey did not allow the access.
    RemoteAccess = 10,
    /// The responder failed on its own side.
    RemoteOperation = 11,
    /// No acknowledgement came within `retry_cnt` retries.
    RetryExceeded = 12,
    /// The responder still had no receive after `rnr_retry` retries.
    RnrRetryExceeded = 13,
    /// The device has failed. Only a fault rule gives this.
    Fatal = 19,
    /// None of the others. Only a fault rule gives this.
    General = 21,
}

/// The names of one status.
#[derive(Clone, Copy, Debug)]
pub struct StatusNames {
    /// The status.
    pub status: Status,
    /// As `ibv_wc_status` names it, and so as a fault rule does.
    pub verbs: &'static str,
    /// As a scenario does.
    pub scenario: &'static str,
    /// As messages do.
    pub text: &'static str,
}

macro_rules! status_names {
    ($($status:ident $verbs:literal $scenario:literal $text:literal)*) => {
        /// The names of every status, success first.
        pub const STATUS_NAMES: &[StatusNames] = &[$(
            StatusNames { status: Status::$status, verbs: $verbs, scenario: $scenario, text: $text }
        ),*];

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$status => $text,)* })
            }
        }
    };
}

status_names! {
    Success              "success"           "success"                "success"
    LocalLength          "loc_len_err"       "local-length-error"     "local length error"
    LocalQpOperation     "loc_qp_op_err"     "local-operation-error"  "local QP operation error"
    LocalProtection      "loc_prot_err"      "local-protection-error" "local protection error"
    Flushed              "wr_flush_err"      "flushed"                "flushed"
    Window               "mw_bind_err"       "memory-window-error"    "memory window error"
    BadResponse          "bad_resp_err"      "bad-response"           "bad response"
    LocalAccess          "loc_access_err"    "local-access-error"     "local access error"
    RemoteInvalidRequest "rem_inv_req_err"   "remote-invalid-request" "remote invalid request"
    RemoteAccess         "rem_access_err"    "remote-access-error"    "remote access error"
    RemoteOperation      "rem_op_err"        "remote-operation-error" "remote operation error"
    RetryExceeded        "retry_exc_err"     "retry-exceeded"         "retries exceeded"
    RnrRetryExceeded     "rnr_retry_exc_err" "rnr-retry-exceeded"     "RNR retries exceeded"
    Fatal                "fatal_err"         "fatal-error"            "fatal error"
    General              "general_err"       "general-error"          "general error"
}

/// What completed, with the values of `ibv_wc_opcode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum CompletionKind {
    /// A SEND.
    Send = 0,
    /// An RDMA WRITE.
    Write = 1,
    /// An RDMA READ.
    Read = 2,
    /// A compare-and-swap.
    CompareSwap = 3,
    /// A fetch-and-add.
    FetchAdd = 4,
    /// The binding of a window.
    Bind = 5,
    /// The invalidation of one.
    Invalidate = 6,
    /// A FLUSH.
    Flush = 8,
    /// An ATOMIC WRITE.
    AtomicWrite = 9,
    /// A receive that a SEND filled.
    Receive = 128,
    /// A receive that a WRITE with immediate used up.
    ReceiveWriteImmediate = 129,
}

impl fmt::Display for CompletionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Send => "SEND",
            Self::Write => "WRITE",
            Self::Read => "READ",
            Self::CompareSwap => "compare-and-swap",
            Self::FetchAdd => "fetch-and-add",
            Self::Bind => "bind",
            Self::Invalidate => "invalidate",
            Self::Flush => "FLUSH",
            Self::AtomicWrite => "ATOMIC WRITE",
            Self::Receive | Self::ReceiveWriteImmediate => "receive",
        })
    }
}

/// The sender of a datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Sender {
    /// Its QP.
    pub qpn: Qpn,
    /// Whether the first 40 bytes of the buffer hold an IPv6 header rather than an IPv4 one.
    pub ipv6: bool,
    /// Whether those bytes hold a header at all. On InfiniBand that is the sender's choice.
    pub grh: bool,
    /// Its LID, on InfiniBand.
    pub lid: u16,
    /// The service level that it used, on InfiniBand.
    pub service_level: u8,
}

/// The end of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Completion {
    /// The request's identifier.
    pub wr_id: u64,
    /// The QP that it ran on.
    pub qpn: Qpn,
    /// What it was.
    pub kind: CompletionKind,
    /// Why it failed, if it did.
    pub failure: Option<Failure>,
    /// What lay behind that failure, unless it is a flush.
    #[serde(skip)]
    pub diagnosis: Option<Diagnosis>,
    /// The bytes moved. A UD receive counts the 40 bytes before its data.
    pub byte_len: u32,
    /// The immediate data that a receive brought.
    pub immediate: Option<u32>,
    /// Whether a send had immediate data.
    pub sent_immediate: bool,
    /// Who sent a datagram.
    pub sender: Option<Sender>,
    /// The window that a receive's message invalidated.
    pub invalidated: Option<Rkey>,
    /// When it ended, on the device's clock.
    pub timestamp: Duration,
}

impl Completion {
    #[doc(hidden)]
    pub const fn new(wr_id: u64, qpn: Qpn, kind: CompletionKind) -> Self {
        Self {
            wr_id,
            qpn,
            kind,
            failure: None,
            diagnosis: None,
            byte_len: 0,
            immediate: None,
            sent_immediate: false,
            sender: None,
            invalidated: None,
            timestamp: Duration::ZERO,
        }
    }

    /// The status that verbs report.
    pub fn status(&self) -> Status {
        self.failure.as_ref().map_or(Status::Success, Failure::status)
    }

    /// Fills the fields that a failure leaves undefined with values that look right.
    #[doc(hidden)]
    pub fn scramble(&mut self, random: u64) {
        use CompletionKind::{Read, Receive, ReceiveWriteImmediate, Send, Write};
        let others = [Send, Write, Read, Receive, ReceiveWriteImmediate].into_iter();
        let mut others = others.filter(|&kind| kind != self.kind);
        self.kind = others.nth(random as usize % 4).unwrap_or(Send);
        (self.byte_len, self.immediate) = ((random >> 32) as u32, Some(random as u32));
        let (qpn, lid) = (Qpn::new((random >> 8) as u32), (random >> 40) as u16);
        self.sender = Some(Sender { qpn, lid, grh: random & 4 != 0, ..Sender::default() });
    }

    /// The completion if it succeeded, else the reason.
    pub fn check(self) -> Result<Self, WorkError> {
        let Some(failure) = self.failure else { return Ok(self) };
        Err(WorkError {
            wr_id: self.wr_id,
            qpn: self.qpn,
            failure,
            diagnosis: self.diagnosis.unwrap_or(crate::diagnosis::Cause::Failed(failure).into()),
        })
    }
}

/// Why a work request failed. It displays as the status and the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {diagnosis}", .failure.status())]
#[non_exhaustive]
pub struct WorkError {
    /// The request's own number.
    pub wr_id: u64,
    /// Its QP.
    pub qpn: Qpn,
    /// What its own QP saw.
    pub failure: Failure,
    /// What lay behind that.
    pub diagnosis: Diagnosis,
}
