//! Shared receive queues.

use super::*;

c_types! {
    /// An XRC domain.
    struct ibv_xrcd {
        context: *mut ibv_context,
    }

    /// The arguments of `ibv_open_xrcd`.
    struct ibv_xrcd_init_attr {
        comp_mask: u32,
        fd: c_int,
        oflags: c_int,
    }

    /// A shared receive queue.
    struct ibv_srq {
        context: *mut ibv_context,
        srq_context: *mut c_void,
        pd: *mut ibv_pd,
        handle: u32,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        events_completed: u32,
    }

    /// Its capacities and its limit.
    struct ibv_srq_attr {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }

    /// The arguments of `ibv_create_srq`.
    struct ibv_srq_init_attr {
        srq_context: *mut c_void,
        attr: ibv_srq_attr,
    }

    /// The arguments of `ibv_create_srq_ex`. Read an optional field only if `comp_mask` names it.
    struct ibv_srq_init_attr_ex {
        srq_context: *mut c_void,
        attr: ibv_srq_attr,
        comp_mask: u32,
        srq_type: u32,
        pd: *mut ibv_pd,
        xrcd: *mut ibv_xrcd,
        cq: *mut ibv_cq,
        tm_cap: ibv_tm_cap,
    }

    /// The capacities of a tag-matching queue.
    struct ibv_tm_cap {
        max_num_tags: u32,
        max_ops: u32,
    }
}

c_constants! {
    // The mask of `ibv_modify_srq`.
    u32 {
        IBV_SRQ_MAX_WR = 1 << 0,
        IBV_SRQ_LIMIT = 1 << 1,
    }

    // `ibv_xrcd_init_attr::comp_mask`
    u32 {
        IBV_XRCD_INIT_ATTR_FD = 1 << 0,
        IBV_XRCD_INIT_ATTR_OFLAGS = 1 << 1,
    }

    // `srq_type`
    u32 {
        IBV_SRQT_BASIC = 0,
        IBV_SRQT_XRC = 1,
    }

    // `ibv_srq_init_attr_ex::comp_mask`
    u32 {
        IBV_SRQ_INIT_ATTR_TYPE = 1 << 0,
        IBV_SRQ_INIT_ATTR_PD = 1 << 1,
        IBV_SRQ_INIT_ATTR_XRCD = 1 << 2,
        IBV_SRQ_INIT_ATTR_CQ = 1 << 3,
    }
}
