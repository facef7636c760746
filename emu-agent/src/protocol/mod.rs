//! The JSON lines between `rdma-emu conform` and an agent. `docs/agents.md` says what each field means.

#![allow(missing_docs, reason = "the fields are those of libibverbs, and the manual explains them")]

mod names;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_with::{hex::Hex, serde_as, skip_serializing_none};

pub use names::{
    CmEventKind, Event, Feature, Flag, Opcode, QpType, Right, State, Status, WcOpcode,
};

/// Raised only for a change that an older agent would misread.
pub const FORMAT: u32 = 1;
/// The longest line, in either direction.
pub const LONGEST_LINE: u64 = 1 << 20;
/// The most requests that wait in one queue.
pub const QUEUE_DEPTH: u32 = 32;
/// The most entries in one `sg_list`.
pub const MOST_SGES: u32 = 3;
/// The most bytes in an inline request.
pub const MOST_INLINE: u32 = 32;
/// The error for what a device does not offer.
pub const UNSUPPORTED: &str = "EOPNOTSUPP";

/// What a new region holds. No two packets' worth are alike.
pub fn pattern(range: std::ops::Range<usize>) -> Vec<u8> {
    range.map(|index| (index % 251) as u8).collect()
}

/// An agent's first line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub format: u32,
    #[serde(default)]
    pub name: String,
    pub address: IpAddr,
    pub mtus: Vec<u32>,
    #[serde(default)]
    pub max_rd_atomic: u8,
    /// Text, since a later release may know more of them.
    pub features: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub lkey: u32,
}

/// Each that is there stands for its bit of `ibv_modify_qp`'s mask.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub state: Option<State>,
    pub port: Option<u8>,
    pub pkey_index: Option<u16>,
    pub access: Option<Vec<Right>>,
    pub qkey: Option<u32>,
    pub peer: Option<IpAddr>,
    pub traffic_class: Option<u8>,
    pub path_mtu: Option<u32>,
    pub dest_qpn: Option<u32>,
    pub rq_psn: Option<u32>,
    pub max_dest_rd_atomic: Option<u8>,
    pub min_rnr_timer: Option<u8>,
    pub sq_psn: Option<u32>,
    pub timeout: Option<u8>,
    pub retry_cnt: Option<u8>,
    pub rnr_retry: Option<u8>,
    pub max_rd_atomic: Option<u8>,
    pub en_sqd_async_notify: Option<bool>,
}

/// A request for a send queue.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub wr_id: u64,
    pub opcode: Opcode,
    pub flags: Vec<Flag>,
    pub sg_list: Vec<Sge>,
    pub remote_address: Option<u64>,
    pub rkey: Option<u32>,
    pub immediate: Option<u32>,
    pub compare_add: Option<u64>,
    pub swap: Option<u64>,
    pub peer: Option<IpAddr>,
    pub remote_qpn: Option<u32>,
    pub remote_qkey: Option<u32>,
    pub access: Option<Vec<Right>>,
}

#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Order {
    Reset,
    RegMr {
        length: u32,
        access: Vec<Right>,
        pd: u8,
    },
    DeregMr {
        lkey: u32,
    },
    Load {
        lkey: u32,
        offset: u32,
        length: u32,
    },
    Store {
        lkey: u32,
        offset: u32,
        #[serde_as(as = "Hex")]
        data: Vec<u8>,
    },
    CreateQp {
        r#type: QpType,
        srq: bool,
    },
    ModifyQp {
        qpn: u32,
        #[serde(flatten)]
        attributes: Attributes,
    },
    QueryQp {
        qpn: u32,
    },
    PostSend {
        qpn: u32,
        #[serde(flatten)]
        work: Work,
    },
    /// With no QP, it is for the SRQ.
    PostRecv {
        qpn: Option<u32>,
        wr_id: u64,
        sg_list: Vec<Sge>,
    },
    Poll,
    CreateSrq {
        pd: u8,
    },
    ModifySrq {
        limit: u32,
    },
    AllocMw {
        r#type: u8,
    },
    DeallocMw,
    CmListen,
    CmConnect {
        qpn: u32,
        peer: IpAddr,
        port: u16,
        #[serde_as(as = "Hex")]
        private_data: Vec<u8>,
    },
    CmAccept {
        qpn: u32,
        #[serde_as(as = "Hex")]
        private_data: Vec<u8>,
    },
    CmReject {
        #[serde_as(as = "Hex")]
        private_data: Vec<u8>,
    },
    CmDisconnect,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completion {
    pub wr_id: u64,
    pub status: Status,
    pub opcode: Option<WcOpcode>,
    pub byte_len: Option<u32>,
    pub immediate: Option<u32>,
    pub invalidated_rkey: Option<u32>,
    pub src_qp: Option<u32>,
}

impl Completion {
    /// One with no details, as after a failure.
    pub fn new(wr_id: u64, status: Status) -> Self {
        let (opcode, byte_len, immediate, invalidated_rkey, src_qp) = Default::default();
        Self { wr_id, status, opcode, byte_len, immediate, invalidated_rkey, src_qp }
    }
}

#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CmEvent {
    pub event: CmEventKind,
    #[serde(default)]
    #[serde_as(as = "Hex")]
    pub private_data: Vec<u8>,
    pub reason: Option<u16>,
}

/// The answer to any order. Each order has its own few of the fields.
#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub error: Option<String>,
    pub address: Option<u64>,
    pub lkey: Option<u32>,
    pub rkey: Option<u32>,
    pub qpn: Option<u32>,
    pub port: Option<u16>,
    #[serde_as(as = "Option<Hex>")]
    pub data: Option<Vec<u8>>,
    pub attributes: Option<Attributes>,
    pub completions: Option<Vec<Completion>>,
    pub events: Option<Vec<Event>>,
    pub cm_events: Option<Vec<CmEvent>>,
}

impl Reply {
    /// A refusal.
    pub fn error(why: impl Into<String>) -> Self {
        Self { error: Some(why.into()), ..Self::default() }
    }
}
