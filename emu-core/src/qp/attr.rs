//! A queue pair's attributes, and changes to them.

use std::fmt;

use bitflags::bitflags;

use crate::memory::Access;
use crate::types::{Gid, Mtu, Psn, QKey, Qpn};

/// A queue pair's state, with the values of `ibv_qp_state`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum QpState {
    /// New, or wiped: it takes no work.
    #[default]
    Reset,
    /// It takes receives, but no packets.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// Send queue drained: it finishes the sends that it started, and starts none.
    Sqd,
    /// Send queue error, on UC and UD: sends are flushed and receives go on.
    Sqe,
    /// Failed: all work is flushed.
    Error,
}

impl QpState {
    /// Every state, in the order of their values.
    pub const ALL: [Self; 7] =
        [Self::Reset, Self::Init, Self::Rtr, Self::Rts, Self::Sqd, Self::Sqe, Self::Error];

    /// Whether a send may be posted.
    #[doc(hidden)]
    pub const fn takes_sends(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Rtr)
    }

    /// Whether sends are flushed in place of being carried out.
    #[doc(hidden)]
    pub const fn flushes_sends(self) -> bool {
        matches!(self, Self::Sqe | Self::Error)
    }

    /// Whether arriving packets are processed.
    #[doc(hidden)]
    pub const fn takes_packets(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Error)
    }
}

impl fmt::Display for QpState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"][*self as usize])
    }
}

/// The path to a port: `ibv_ah_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct AddressVector {
    /// Whether it has a GID, as every path on Ethernet must.
    pub global: bool,
    /// The far port.
    pub dgid: Gid,
    /// The local port, counted from 1.
    pub port: u8,
    /// Which of the local port's GIDs to send from.
    pub sgid_index: u8,
    /// IPv4's time to live, or IPv6's hop limit. A unicast RoCE path takes its route's instead.
    pub hop_limit: u8,
    /// IPv4's type of service, or IPv6's traffic class.
    pub traffic_class: u8,
    /// Stored and read back, but not put on the wire.
    pub flow_label: u32,
    /// Stored and read back, but not put on the wire.
    pub service_level: u8,
    /// The most that a QP sends on the path, in Mb/s, or 0 for no limit.
    pub static_rate_mbps: u32,
    /// The far port, on InfiniBand.
    pub dlid: u16,
    /// Stored and read back.
    pub src_path_bits: u8,
}

/// The path that a connection moves to when its own fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct AlternatePath {
    /// The path, with its local port.
    pub path: AddressVector,
    /// The partition, as an index into that port's P_Key table.
    pub pkey_index: u16,
    /// The ACK timeout on it.
    pub timeout: u8,
}

impl AlternatePath {
    /// An alternate path in the port's first partition.
    pub fn new(path: AddressVector, timeout: u8) -> Self {
        Self { path, pkey_index: 0, timeout }
    }
}

impl AddressVector {
    /// The path from port 1 to `dgid`.
    pub fn new(dgid: Gid) -> Self {
        Self { global: true, dgid, port: 1, hop_limit: 64, ..Self::default() }
    }

    /// The path from port 1 to a LID, for InfiniBand.
    pub fn to_lid(dlid: u16) -> Self {
        Self { dlid, port: 1, ..Self::default() }
    }
}

bitflags! {
    /// Which attributes a change sets, with the values of `ibv_qp_attr_mask`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct AttrMask: u32 {
        /// The state to move to.
        const STATE = 1;
        /// The state that the caller takes the QP to be in.
        const CUR_STATE = 1 << 1;
        /// Whether draining raises an event.
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        /// What peers may do.
        const ACCESS_FLAGS = 1 << 3;
        /// The partition.
        const PKEY_INDEX = 1 << 4;
        /// The local port.
        const PORT = 1 << 5;
        /// The Q_Key.
        const QKEY = 1 << 6;
        /// The path to the peer.
        const AV = 1 << 7;
        /// The path MTU.
        const PATH_MTU = 1 << 8;
        /// The ACK timeout.
        const TIMEOUT = 1 << 9;
        /// The retries for lost packets.
        const RETRY_CNT = 1 << 10;
        /// The retries for a receiver that is not ready.
        const RNR_RETRY = 1 << 11;
        /// The first PSN to expect.
        const RQ_PSN = 1 << 12;
        /// The READs and atomics that the QP may have outstanding.
        const MAX_QP_RD_ATOMIC = 1 << 13;
        /// The alternate path.
        const ALT_PATH = 1 << 14;
        /// The wait that RNR NAKs ask for.
        const MIN_RNR_TIMER = 1 << 15;
        /// The first PSN to send.
        const SQ_PSN = 1 << 16;
        /// The READs and atomics that the peer may have outstanding.
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        /// The path migration state.
        const PATH_MIG_STATE = 1 << 18;
        /// The queues' sizes.
        const CAP = 1 << 19;
        /// The peer's QP.
        const DEST_QPN = 1 << 20;
    }
}

impl fmt::Display for AttrMask {
    /// Lists the names: "AV, RQ_PSN and DEST_QPN".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.iter().count();
        for (index, flag) in self.iter().enumerate() {
            if index > 0 {
                f.write_str(if index + 1 == count { " and " } else { ", " })?;
            }
            bitflags::parser::to_writer(&flag, &mut *f)?;
        }
        Ok(())
    }
}

/// Whether an alternate path is in use, with the values of `ibv_mig_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum MigrationState {
    /// There is no alternate path.
    #[default]
    Migrated,
    /// An alternate path is loaded.
    Rearm,
    /// Both ends are ready to move to the alternate path.
    Armed,
}

/// A call that the peer of a QP made to the connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum PeerCall {
    /// `rdma_connect`.
    Connect,
    /// `rdma_accept`.
    Accept,
}

macro_rules! attributes {
    ($($(#[$doc:meta])* $mask:ident $name:ident: $type:ty,)*) => {
        /// A queue pair's attributes.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub struct QpAttr {
            $($(#[$doc])* pub $name: $type,)*
            /// Whether the QP is in SQD with sends still unfinished.
            pub sq_draining: bool,
            /// The call that chose `rnr_retry`, if the connection manager set the QP up.
            pub rnr_retry_source: Option<PeerCall>,
        }

        impl QpChange {
            $(
                $(#[$doc])*
                #[must_use]
                pub fn $name(mut self, $name: $type) -> Self {
                    self.mask |= AttrMask::$mask;
                    self.values.$name = $name;
                    self
                }
            )*

            pub(super) fn apply(&self, attr: &mut QpAttr) {
                $(if self.mask.contains(AttrMask::$mask) {
                    attr.$name = self.values.$name;
                })*
                if self.mask.contains(AttrMask::RNR_RETRY) {
                    attr.rnr_retry_source = self.values.rnr_retry_source;
                }
            }
        }
    };
}

attributes! {
    /// The state.
    STATE state: QpState,
    /// Whether the end of draining in SQD raises an event.
    EN_SQD_ASYNC_NOTIFY en_sqd_async_notify: bool,
    /// What peers may do through this QP.
    ACCESS_FLAGS access: Access,
    /// The partition, as an index into the port's P_Key table.
    PKEY_INDEX pkey_index: u16,
    /// The local port, counted from 1.
    PORT port: u8,
    /// The key that datagrams must carry.
    QKEY qkey: QKey,
    /// The path to the peer.
    AV path: AddressVector,
    /// The most payload in one packet. Both ends must agree.
    PATH_MTU path_mtu: Mtu,
    /// The ACK timeout, 0 to 31: 4.096 µs times 2 to this power, or none for 0.
    TIMEOUT timeout: u8,
    /// How often to resend after a timeout or sequence NAK, 0 to 7.
    RETRY_CNT retry_cnt: u8,
    /// How often to resend after an RNR NAK, 0 to 6, or 7 for no limit.
    RNR_RETRY rnr_retry: u8,
    /// The next PSN to expect.
    RQ_PSN rq_psn: Psn,
    /// How many READs and atomics this QP may have outstanding. Zero acts as one.
    MAX_QP_RD_ATOMIC max_rd_atomic: u8,
    /// The code, 0 to 31, of the wait that this QP's RNR NAKs ask for.
    MIN_RNR_TIMER min_rnr_timer: u8,
    /// The next PSN to send.
    SQ_PSN sq_psn: Psn,
    /// How many READs and atomics the peer may have outstanding.
    MAX_DEST_RD_ATOMIC max_dest_rd_atomic: u8,
    /// The alternate path.
    ALT_PATH alternate: AlternatePath,
    /// The path migration state. Set `Rearm` to use the alternate path, and `Migrated` to move now.
    PATH_MIG_STATE path_mig_state: MigrationState,
    /// The peer's QP.
    DEST_QPN dest_qpn: Qpn,
}

/// A change to a queue pair. Each method sets one attribute and its bit of the mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpChange {
    pub(super) mask: AttrMask,
    pub(super) values: QpAttr,
    pub(super) current_state: QpState,
}

impl QpChange {
    /// A change that moves the QP to `state`. The default change keeps the state.
    pub fn to(state: QpState) -> Self {
        Self::default().state(state)
    }

    /// Refuses the change unless the QP is in this state.
    #[must_use]
    pub fn current_state(mut self, state: QpState) -> Self {
        self.mask |= AttrMask::CUR_STATE;
        self.current_state = state;
        self
    }

    /// Says that the peer chose its `rnr_retry`, in this call.
    #[must_use]
    #[doc(hidden)]
    pub fn rnr_retry_source(mut self, call: PeerCall) -> Self {
        self.values.rnr_retry_source = Some(call);
        self
    }

    /// The `max_dest_rd_atomic` that it sets, if it does.
    #[doc(hidden)]
    pub fn responder_resources(&self) -> Option<u8> {
        self.mask.contains(AttrMask::MAX_DEST_RD_ATOMIC).then_some(self.values.max_dest_rd_atomic)
    }

    /// Its mask, and the values that the mask names.
    #[doc(hidden)]
    pub fn parts(&self) -> (AttrMask, QpAttr) {
        (self.mask, self.values)
    }

    /// Sets bits of the mask without giving values, as a C caller can.
    #[must_use]
    #[doc(hidden)]
    pub fn with_mask(mut self, mask: AttrMask) -> Self {
        self.mask |= mask;
        self
    }
}
