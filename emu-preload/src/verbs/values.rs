//! The Rust values that cross to C as plain numbers must be the header's.

use emu_verbs::{
    Access, AttrMask, CompletionKind as Kind, GidType, LinkLayer, MigrationState, Mtu, PortState,
    QpState, Status,
};

use crate::abi::*;

macro_rules! same {
    ($($ours:expr => $theirs:ident,)*) => { $(const _: () = assert!($ours as u64 == $theirs as u64);)* };
}

same! {
    Status::Success => IBV_WC_SUCCESS,
    Status::LocalLength => IBV_WC_LOC_LEN_ERR,
    Status::LocalProtection => IBV_WC_LOC_PROT_ERR,
    Status::Flushed => IBV_WC_WR_FLUSH_ERR,
    Status::Window => IBV_WC_MW_BIND_ERR,
    Status::LocalAccess => IBV_WC_LOC_ACCESS_ERR,
    Status::Fatal => IBV_WC_FATAL_ERR,
    Status::General => IBV_WC_GENERAL_ERR,
    Status::BadResponse => IBV_WC_BAD_RESP_ERR,
    Status::RemoteInvalidRequest => IBV_WC_REM_INV_REQ_ERR,
    Status::RemoteAccess => IBV_WC_REM_ACCESS_ERR,
    Status::RemoteOperation => IBV_WC_REM_OP_ERR,
    Status::RetryExceeded => IBV_WC_RETRY_EXC_ERR,
    Status::RnrRetryExceeded => IBV_WC_RNR_RETRY_EXC_ERR,

    Kind::Send => IBV_WC_SEND,
    Kind::Write => IBV_WC_RDMA_WRITE,
    Kind::Read => IBV_WC_RDMA_READ,
    Kind::CompareSwap => IBV_WC_COMP_SWAP,
    Kind::FetchAdd => IBV_WC_FETCH_ADD,
    Kind::Bind => IBV_WC_BIND_MW,
    Kind::Invalidate => IBV_WC_LOCAL_INV,
    Kind::Flush => IBV_WC_FLUSH,
    Kind::AtomicWrite => IBV_WC_ATOMIC_WRITE,
    Kind::Receive => IBV_WC_RECV,
    Kind::ReceiveWriteImmediate => IBV_WC_RECV_RDMA_WITH_IMM,

    QpState::Reset => IBV_QPS_RESET,
    QpState::Init => IBV_QPS_INIT,
    QpState::Rtr => IBV_QPS_RTR,
    QpState::Rts => IBV_QPS_RTS,
    QpState::Sqd => IBV_QPS_SQD,
    QpState::Sqe => IBV_QPS_SQE,
    QpState::Error => IBV_QPS_ERR,

    MigrationState::Migrated => IBV_MIG_MIGRATED,
    MigrationState::Rearm => IBV_MIG_REARM,
    MigrationState::Armed => IBV_MIG_ARMED,

    PortState::Down => IBV_PORT_DOWN,
    Status::LocalQpOperation => IBV_WC_LOC_QP_OP_ERR,
    GidType::InfiniBand => IBV_GID_TYPE_IB,
    GidType::RoceV1 => IBV_GID_TYPE_ROCE_V1,
    GidType::RoceV2 => IBV_GID_TYPE_ROCE_V2,
    LinkLayer::InfiniBand => IBV_LINK_LAYER_INFINIBAND,
    LinkLayer::Ethernet => IBV_LINK_LAYER_ETHERNET,
    PortState::Init => IBV_PORT_INIT,
    PortState::Armed => IBV_PORT_ARMED,
    PortState::Active => IBV_PORT_ACTIVE,
    Mtu::Mtu256.code() => IBV_MTU_256,
    Mtu::Mtu4096.code() => IBV_MTU_4096,

    Access::LOCAL_WRITE.bits() => IBV_ACCESS_LOCAL_WRITE,
    Access::REMOTE_WRITE.bits() => IBV_ACCESS_REMOTE_WRITE,
    Access::REMOTE_READ.bits() => IBV_ACCESS_REMOTE_READ,
    Access::REMOTE_ATOMIC.bits() => IBV_ACCESS_REMOTE_ATOMIC,

    Access::MW_BIND.bits() => IBV_ACCESS_MW_BIND,
    Access::ZERO_BASED.bits() => IBV_ACCESS_ZERO_BASED,
    Access::ON_DEMAND.bits() => IBV_ACCESS_ON_DEMAND,
    Access::FLUSH_GLOBAL.bits() => IBV_ACCESS_FLUSH_GLOBAL,
    Access::FLUSH_PERSISTENT.bits() => IBV_ACCESS_FLUSH_PERSISTENT,
    AttrMask::STATE.bits() => IBV_QP_STATE,
    AttrMask::CUR_STATE.bits() => IBV_QP_CUR_STATE,
    AttrMask::EN_SQD_ASYNC_NOTIFY.bits() => IBV_QP_EN_SQD_ASYNC_NOTIFY,
    AttrMask::ACCESS_FLAGS.bits() => IBV_QP_ACCESS_FLAGS,
    AttrMask::PKEY_INDEX.bits() => IBV_QP_PKEY_INDEX,
    AttrMask::PORT.bits() => IBV_QP_PORT,
    AttrMask::QKEY.bits() => IBV_QP_QKEY,
    AttrMask::AV.bits() => IBV_QP_AV,
    AttrMask::PATH_MTU.bits() => IBV_QP_PATH_MTU,
    AttrMask::TIMEOUT.bits() => IBV_QP_TIMEOUT,
    AttrMask::RETRY_CNT.bits() => IBV_QP_RETRY_CNT,
    AttrMask::RNR_RETRY.bits() => IBV_QP_RNR_RETRY,
    AttrMask::RQ_PSN.bits() => IBV_QP_RQ_PSN,
    AttrMask::MAX_QP_RD_ATOMIC.bits() => IBV_QP_MAX_QP_RD_ATOMIC,
    AttrMask::ALT_PATH.bits() => IBV_QP_ALT_PATH,
    AttrMask::MIN_RNR_TIMER.bits() => IBV_QP_MIN_RNR_TIMER,
    AttrMask::SQ_PSN.bits() => IBV_QP_SQ_PSN,
    AttrMask::MAX_DEST_RD_ATOMIC.bits() => IBV_QP_MAX_DEST_RD_ATOMIC,
    AttrMask::PATH_MIG_STATE.bits() => IBV_QP_PATH_MIG_STATE,
    AttrMask::CAP.bits() => IBV_QP_CAP,
    AttrMask::DEST_QPN.bits() => IBV_QP_DEST_QPN,
}
