//! The commands of `/dev/infiniband/rdma_cm`, from `<rdma/rdma_user_cm.h>`.

use super::*;

c_types! {
    /// Starts every command.
    struct rdma_ucm_cmd_hdr {
        cmd: u32,
        r#in: u16,
        out: u16,
    }

    /// An address of either IP version. IPv4 has its own in place of the flow label.
    struct sockaddr_in6 {
        sin6_family: u16,
        sin6_port: u16,
        sin6_flowinfo: u32,
        sin6_addr: [u8; 16],
        sin6_scope_id: u32,
    }

    struct rdma_ucm_create_id {
        uid: u64,
        response: u64,
        ps: u16,
        qp_type: u8,
        reserved: [u8; 5],
    }

    /// A query, and leaving a group, have the same fields.
    struct rdma_ucm_destroy_id {
        response: u64,
        id: u32,
        reserved: u32,
    }

    struct rdma_ucm_bind_ip {
        response: u64,
        addr: sockaddr_in6,
        id: u32,
    }

    struct rdma_ucm_resolve_ip {
        src_addr: sockaddr_in6,
        dst_addr: sockaddr_in6,
        id: u32,
        timeout_ms: u32,
    }

    struct rdma_ucm_resolve_route {
        id: u32,
        timeout_ms: u32,
    }

    struct rdma_ucm_query_route_resp {
        node_guid: u64,
        ib_route: [ib_user_path_rec; 2],
        src_addr: sockaddr_in6,
        dst_addr: sockaddr_in6,
        num_paths: u32,
        port_num: u8,
        reserved: [u8; 3],
        ibdev_index: u32,
        reserved1: u32,
    }

    struct rdma_ucm_conn_param {
        qp_num: u32,
        qkey: u32,
        private_data: [u8; 256],
        private_data_len: u8,
        srq: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        valid: u8,
    }

    struct rdma_ucm_ud_param {
        qp_num: u32,
        qkey: u32,
        ah_attr: ib_uverbs_ah_attr,
        private_data: [u8; 256],
        private_data_len: u8,
        reserved: [u8; 7],
    }

    struct rdma_ucm_connect {
        conn_param: rdma_ucm_conn_param,
        id: u32,
        reserved: u32,
        ece: [u32; 2],
    }

    struct rdma_ucm_listen {
        id: u32,
        backlog: u32,
    }

    struct rdma_ucm_accept {
        uid: u64,
        conn_param: rdma_ucm_conn_param,
        id: u32,
        reserved: u32,
        ece: [u32; 2],
    }

    struct rdma_ucm_reject {
        id: u32,
        private_data_len: u8,
        reason: u8,
        reserved: [u8; 2],
        private_data: [u8; 256],
    }

    struct rdma_ucm_init_qp_attr {
        response: u64,
        id: u32,
        qp_state: u32,
    }

    struct rdma_ucm_notify {
        id: u32,
        event: u32,
    }

    struct rdma_ucm_join_ip_mcast {
        response: u64,
        uid: u64,
        addr: sockaddr_in6,
        id: u32,
    }

    union event_param in struct rdma_ucm_event_resp.param {
        conn: rdma_ucm_conn_param,
        ud: rdma_ucm_ud_param,
    }

    struct rdma_ucm_event_resp {
        uid: u64,
        id: u32,
        event: u32,
        status: i32,
        param: event_param,
        reserved: u32,
        ece: [u32; 2],
    }

    struct rdma_ucm_set_option {
        optval: u64,
        id: u32,
        level: u32,
        optname: u32,
        optlen: u32,
    }

    struct rdma_ucm_migrate_id {
        response: u64,
        id: u32,
        fd: u32,
    }
}

c_constants! {
    u32 {
        RDMA_USER_CM_CMD_CREATE_ID = 0,
        RDMA_USER_CM_CMD_DESTROY_ID = 1,
        RDMA_USER_CM_CMD_BIND_IP = 2,
        RDMA_USER_CM_CMD_RESOLVE_IP = 3,
        RDMA_USER_CM_CMD_RESOLVE_ROUTE = 4,
        RDMA_USER_CM_CMD_QUERY_ROUTE = 5,
        RDMA_USER_CM_CMD_CONNECT = 6,
        RDMA_USER_CM_CMD_LISTEN = 7,
        RDMA_USER_CM_CMD_ACCEPT = 8,
        RDMA_USER_CM_CMD_REJECT = 9,
        RDMA_USER_CM_CMD_DISCONNECT = 10,
        RDMA_USER_CM_CMD_INIT_QP_ATTR = 11,
        RDMA_USER_CM_CMD_GET_EVENT = 12,
        RDMA_USER_CM_CMD_GET_OPTION = 13,
        RDMA_USER_CM_CMD_SET_OPTION = 14,
        RDMA_USER_CM_CMD_NOTIFY = 15,
        RDMA_USER_CM_CMD_JOIN_IP_MCAST = 16,
        RDMA_USER_CM_CMD_LEAVE_MCAST = 17,
        RDMA_USER_CM_CMD_MIGRATE_ID = 18,
        RDMA_USER_CM_CMD_QUERY = 19,
        RDMA_USER_CM_CMD_BIND = 20,
        RDMA_USER_CM_CMD_RESOLVE_ADDR = 21,
        RDMA_USER_CM_CMD_JOIN_MCAST = 22,
        RDMA_OPTION_ID = 0,
        RDMA_OPTION_ID_TOS = 0,
        RDMA_OPTION_ID_REUSEADDR = 1,
        RDMA_OPTION_ID_AFONLY = 2,
        RDMA_OPTION_ID_ACK_TIMEOUT = 3,
    }
}
