//! The private interface between libibverbs and the drivers of real NICs.
//!
//! Programs such as perftest link libmlx5 and libefa, which do not load unless these names
//! resolve. No device of theirs is ever listed, so only their constructors call in.

use super::refuse;
use std::sync::atomic::AtomicBool;

/// A flag that providers read while they destroy an object.
#[unsafe(no_mangle)]
static verbs_allow_disassociate_destroy: AtomicBool = AtomicBool::new(false);

/// Defines `verbs_register_driver_N`, which a provider's constructor calls, for each release.
macro_rules! ignore_drivers {
    ($($release:literal)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("verbs_register_driver_", $release))]
            extern "C" fn register() {}
        };
    )*};
}

// The releases that have a node in the version script.
ignore_drivers! {
    17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48
    49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64 65 66 67 68 69 70 71 72 73 74 75 76 77 78 79 80
    81 82 83 84 85 86 87 88 89 90 91 92 93 94 95 96 97 98 99
}

refuse! { nothing:
    __verbs_log, ibv_dmabuf_heap_destroy, ibv_dmabuf_heap_free, ibv_register_driver, verbs_init_cq,
    verbs_set_ops, verbs_uninit_context,
}

refuse! { null:
    _verbs_init_and_alloc_context, ibv_dmabuf_heap_alloc, ibv_dmabuf_heap_cc_shared_init,
    verbs_open_device,
}

refuse! { minus_one:
    ibv_cmd_poll_cq, ibv_cmd_export_dmabuf_fd, ibv_get_fw_ver, ibv_read_ibdev_sysfs_file,
}

refuse! { errno:
    execute_ioctl, ibv_cmd_advise_mr, ibv_cmd_alloc_dm, ibv_cmd_alloc_dmah, ibv_cmd_alloc_mw,
    ibv_cmd_alloc_pd, ibv_cmd_attach_mcast, ibv_cmd_close_xrcd, ibv_cmd_create_ah,
    ibv_cmd_create_comp_cntr, ibv_cmd_create_counters, ibv_cmd_create_cq, ibv_cmd_create_cq_ex2,
    ibv_cmd_create_cq_ex, ibv_cmd_create_flow, ibv_cmd_create_flow_action_esp, ibv_cmd_create_qp,
    ibv_cmd_create_qp_ex2, ibv_cmd_create_qp_ex, ibv_cmd_create_rwq_ind_table, ibv_cmd_create_srq,
    ibv_cmd_create_srq_ex, ibv_cmd_create_wq, ibv_cmd_dealloc_mw, ibv_cmd_dealloc_pd,
    ibv_cmd_dereg_mr, ibv_cmd_destroy_ah, ibv_cmd_destroy_comp_cntr, ibv_cmd_destroy_counters,
    ibv_cmd_destroy_cq, ibv_cmd_destroy_flow, ibv_cmd_destroy_flow_action, ibv_cmd_destroy_qp,
    ibv_cmd_destroy_rwq_ind_table, ibv_cmd_destroy_srq, ibv_cmd_destroy_wq, ibv_cmd_detach_mcast,
    ibv_cmd_free_dm, ibv_cmd_free_dmah, ibv_cmd_get_context, ibv_cmd_inc_comp_cntr,
    ibv_cmd_inc_err_comp_cntr, ibv_cmd_modify_cq, ibv_cmd_modify_flow_action_esp, ibv_cmd_modify_qp,
    ibv_cmd_modify_qp_ex, ibv_cmd_modify_srq, ibv_cmd_modify_wq, ibv_cmd_open_qp, ibv_cmd_open_xrcd,
    ibv_cmd_post_recv, ibv_cmd_post_send, ibv_cmd_post_srq_recv, ibv_cmd_qp_attach_comp_cntr,
    ibv_cmd_query_comp_cntr_caps, ibv_cmd_query_context, ibv_cmd_query_device,
    ibv_cmd_query_device_any, ibv_cmd_query_device_ex, ibv_cmd_query_mr,
    ibv_cmd_query_port, ibv_cmd_query_port_speed, ibv_cmd_query_qp, ibv_cmd_query_srq,
    ibv_cmd_read_comp_cntr, ibv_cmd_read_counters, ibv_cmd_read_err_comp_cntr, ibv_cmd_reg_dm_mr,
    ibv_cmd_reg_dmabuf_mr, ibv_cmd_reg_mr, ibv_cmd_reg_mr_ex, ibv_cmd_req_notify_cq,
    ibv_cmd_rereg_mr, ibv_cmd_resize_cq, ibv_cmd_set_comp_cntr, ibv_cmd_set_err_comp_cntr,
}

/// Providers size an array on their stack by the answer, so it cannot be an error code.
#[unsafe(no_mangle)]
extern "C" fn __ioctl_final_num_attrs(own_attrs: u32) -> u32 {
    own_attrs
}
