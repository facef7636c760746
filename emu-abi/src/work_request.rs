//! Work requests.

use super::*;

c_types! {
    /// A piece of registered memory.
    struct ibv_sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    /// A piece of inline data.
    struct ibv_data_buf {
        addr: *mut c_void,
        length: usize,
    }

    /// A request for a receive queue.
    struct ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
    }

    /// A request for a send queue.
    /// 
    /// `imm_data` is big-endian. C also calls it `invalidate_rkey`, in host order, and overlays
    /// `bind_mw` with a smaller `tso`. Programs leave the fields of other opcodes uninitialised.
    struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        wr: send_wr_target,
        qp_type: send_wr_qp_type,
        bind_mw: send_wr_bind_mw,
    }

    /// Where a request goes. The opcode and the QP type choose the member.
    union send_wr_target in struct ibv_send_wr.wr {
        rdma: send_wr_rdma,
        atomic: send_wr_atomic,
        ud: send_wr_ud,
    }

    /// The target of a READ or WRITE.
    struct send_wr_rdma in struct ibv_send_wr.wr.rdma {
        remote_addr: u64,
        rkey: u32,
    }

    /// The target and operands of an atomic.
    struct send_wr_atomic in struct ibv_send_wr.wr.atomic {
        remote_addr: u64,
        compare_add: u64,
        swap: u64,
        rkey: u32,
    }

    /// The target of a datagram.
    struct send_wr_ud in struct ibv_send_wr.wr.ud {
        ah: *mut ibv_ah,
        remote_qpn: u32,
        remote_qkey: u32,
    }

    /// What only one QP type needs.
    union send_wr_qp_type in struct ibv_send_wr.qp_type {
        xrc: send_wr_xrc,
    }

    /// The SRQ that an XRC request is for.
    struct send_wr_xrc in struct ibv_send_wr.qp_type.xrc {
        remote_srqn: u32,
    }

    /// The operands of a window bind.
    struct send_wr_bind_mw in struct ibv_send_wr.bind_mw {
        mw: *mut ibv_mw,
        rkey: u32,
        bind_info: ibv_mw_bind_info,
    }
}

c_constants! {
    // `opcode`
    u32 {
        IBV_WR_RDMA_WRITE = 0,
        IBV_WR_RDMA_WRITE_WITH_IMM = 1,
        IBV_WR_SEND = 2,
        IBV_WR_SEND_WITH_IMM = 3,
        IBV_WR_RDMA_READ = 4,
        IBV_WR_ATOMIC_CMP_AND_SWP = 5,
        IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
        IBV_WR_LOCAL_INV = 7,
        IBV_WR_BIND_MW = 8,
        IBV_WR_SEND_WITH_INV = 9,
        IBV_WR_TSO = 10,
        IBV_WR_FLUSH = 14,
        IBV_WR_ATOMIC_WRITE = 15,
    }

    // `send_flags`
    u32 {
        IBV_SEND_FENCE = 1 << 0,
        IBV_SEND_SIGNALED = 1 << 1,
        IBV_SEND_SOLICITED = 1 << 2,
        IBV_SEND_INLINE = 1 << 3,
        IBV_SEND_IP_CSUM = 1 << 4,
    }
}
