//! An open device, and the tables through which the inline verbs of the C header call us.

use super::*;

/// The value of `ibv_context::abi_compat` which says that a [`verbs_context`] surrounds it.
pub const VERBS_ABI_IS_EXTENDED: *mut c_void = std::ptr::without_provenance_mut(usize::MAX);

c_types! {
    /// An open device. It is always the last field of a [`verbs_context`].
    struct ibv_context {
        device: *mut ibv_device,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        mutex: pthread_mutex_t,
        abi_compat: *mut c_void,
    }

    /// The original table of verbs.
    /// 
    /// The header calls the posting, polling and arming entries without checking for null.
    /// `_compat_query_port` may write only the fields before `port_cap_flags2`.
    struct ibv_context_ops {
        _compat_query_device: Option<
            unsafe extern "C" fn(*mut ibv_context, *mut ibv_device_attr) -> c_int,
        >,
        _compat_query_port: Option<
            unsafe extern "C" fn(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int,
        >,
        _compat_alloc_pd: Unsupported,
        _compat_dealloc_pd: Unsupported,
        _compat_reg_mr: Unsupported,
        _compat_rereg_mr: Unsupported,
        _compat_dereg_mr: Unsupported,
        alloc_mw: Option<unsafe extern "C" fn(*mut ibv_pd, u32) -> *mut ibv_mw>,
        bind_mw: Option<unsafe extern "C" fn(*mut ibv_qp, *mut ibv_mw, *mut ibv_mw_bind) -> c_int>,
        dealloc_mw: Option<unsafe extern "C" fn(*mut ibv_mw) -> c_int>,
        _compat_create_cq: Unsupported,
        poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _compat_cq_event: Unsupported,
        _compat_resize_cq: Unsupported,
        _compat_destroy_cq: Unsupported,
        _compat_create_srq: Unsupported,
        _compat_modify_srq: Unsupported,
        _compat_query_srq: Unsupported,
        _compat_destroy_srq: Unsupported,
        post_srq_recv: Option<
            unsafe extern "C" fn(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
        >,
        _compat_create_qp: Unsupported,
        _compat_query_qp: Unsupported,
        _compat_modify_qp: Unsupported,
        _compat_destroy_qp: Unsupported,
        post_send: Option<
            unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
        >,
        post_recv: Option<
            unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
        >,
        _compat_create_ah: Unsupported,
        _compat_destroy_ah: Unsupported,
        _compat_attach_mcast: Unsupported,
        _compat_detach_mcast: Unsupported,
        _compat_async_event: Unsupported,
    }

    /// The table of extended verbs, found by stepping back from `context`.
    /// 
    /// New entries go at the front, so the newest layout serves every older program too.
    /// `sz` holds the size of this struct.
    struct verbs_context {
        free_buf: Unsupported,
        alloc_buf: Unsupported,
        dm_export_dmabuf_fd: Unsupported,
        reg_mr_ex: Unsupported,
        dealloc_dmah: Unsupported,
        alloc_dmah: Unsupported,
        query_port: Option<
            unsafe extern "C" fn(*mut ibv_context, u8, *mut ibv_port_attr, usize) -> c_int,
        >,
        advise_mr: Option<unsafe extern "C" fn(*mut ibv_pd, u32, u32, *mut ibv_sge, u32) -> c_int>,
        alloc_null_mr: Option<unsafe extern "C" fn(*mut ibv_pd) -> *mut ibv_mr>,
        read_counters: Unsupported,
        attach_counters_point_flow: Unsupported,
        create_counters: Unsupported,
        destroy_counters: Unsupported,
        reg_dm_mr: Option<unsafe extern "C" fn(*mut ibv_pd, *mut ibv_dm, u64, usize, u32) -> *mut ibv_mr>,
        alloc_dm: Option<unsafe extern "C" fn(*mut ibv_context, *mut ibv_alloc_dm_attr) -> *mut ibv_dm>,
        free_dm: Option<unsafe extern "C" fn(*mut ibv_dm) -> c_int>,
        modify_flow_action_esp: Unsupported,
        destroy_flow_action: Unsupported,
        create_flow_action_esp: Unsupported,
        modify_qp_rate_limit: Unsupported,
        alloc_parent_domain: Option<
            unsafe extern "C" fn(*mut ibv_context, *mut ibv_parent_domain_init_attr) -> *mut ibv_pd,
        >,
        dealloc_td: Option<unsafe extern "C" fn(*mut ibv_td) -> c_int>,
        alloc_td: Option<unsafe extern "C" fn(*mut ibv_context, *mut ibv_td_init_attr) -> *mut ibv_td>,
        modify_cq: Unsupported,
        post_srq_ops: Unsupported,
        destroy_rwq_ind_table: Unsupported,
        create_rwq_ind_table: Unsupported,
        destroy_wq: Unsupported,
        modify_wq: Unsupported,
        create_wq: Unsupported,
        query_rt_values: Option<unsafe extern "C" fn(*mut ibv_context, *mut ibv_values_ex) -> c_int>,
        create_cq_ex: Option<
            unsafe extern "C" fn(*mut ibv_context, *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex,
        >,
        r#priv: *mut c_void,
        query_device_ex: Option<
            unsafe extern "C" fn(
                *mut ibv_context,
                *const ibv_query_device_ex_input,
                *mut ibv_device_attr_ex,
                usize,
            ) -> c_int,
        >,
        ibv_destroy_flow: Unsupported,
        ABI_placeholder2: Unsupported,
        ibv_create_flow: Unsupported,
        ABI_placeholder1: Unsupported,
        open_qp: Option<unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_open_attr) -> *mut ibv_qp>,
        create_qp_ex: Option<
            unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp,
        >,
        get_srq_num: Option<unsafe extern "C" fn(*mut ibv_srq, *mut u32) -> c_int>,
        create_srq_ex: Option<
            unsafe extern "C" fn(*mut ibv_context, *mut ibv_srq_init_attr_ex) -> *mut ibv_srq,
        >,
        open_xrcd: Option<unsafe extern "C" fn(*mut ibv_context, *mut ibv_xrcd_init_attr) -> *mut ibv_xrcd>,
        close_xrcd: Option<unsafe extern "C" fn(*mut ibv_xrcd) -> c_int>,
        _ABI_placeholder3: u64,
        sz: usize,
        context: ibv_context,
    }
}

c_constants! {}
