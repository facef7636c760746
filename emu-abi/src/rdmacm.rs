//! What a caller of librdmacm sees. `cm.rs` has what lies beneath it.

use super::*;

c_types! {
    /// It is readable while events wait.
    struct rdma_event_channel {
        fd: c_int,
    }

    /// What one end offers the other.
    struct rdma_conn_param {
        private_data: *const c_void,
        private_data_len: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        srq: u8,
        qp_num: u32,
    }

    /// Where to send datagrams.
    struct rdma_ud_param {
        private_data: *const c_void,
        private_data_len: u8,
        ah_attr: ibv_ah_attr,
        qp_num: u32,
        qkey: u32,
    }

    /// The details of an event, by the port space.
    union cm_event_param in struct rdma_cm_event.param {
        conn: rdma_conn_param,
        ud: rdma_ud_param,
    }

    /// The answer of `rdma_get_cm_event`.
    struct rdma_cm_event {
        id: *mut c_void,
        listen_id: *mut c_void,
        event: u32,
        status: c_int,
        param: cm_event_param,
    }
}

c_constants! {
    // `rdma_cm_event::event`
    u32 {
        RDMA_CM_EVENT_ADDR_RESOLVED = 0,
        RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
        RDMA_CM_EVENT_CONNECT_REQUEST = 4,
        RDMA_CM_EVENT_CONNECT_RESPONSE = 5,
        RDMA_CM_EVENT_REJECTED = 8,
        RDMA_CM_EVENT_ESTABLISHED = 9,
    }
}
