//! Conversions between the kernel's structs and the library's, for librdmacm.
//!
//! Each takes two valid pointers to separate structs. The destination may be uninitialised, and
//! the fields that are not converted keep their values.

use crate::abi::*;

/// Copies the fields that have the same name on both sides, converting their integer types.
macro_rules! copy {
    ($from:expr => $to:expr; $($field:ident),* $(,)?) => { $($to.$field = $from.$field as _;)* };
}

/// Copies all of a path record but its GIDs, in either direction.
macro_rules! copy_path {
    ($from:expr => $to:expr) => {
        copy! { $from => $to;
            dlid, slid, raw_traffic, flow_label, hop_limit, traffic_class, reversible, numb_path,
            pkey, sl, mtu_selector, mtu, rate_selector, rate, packet_life_time_selector,
            packet_life_time, preference,
        }
    };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_copy_ah_attr_from_kern(
    to: *mut ibv_ah_attr,
    from: *const ib_uverbs_ah_attr,
) {
    // SAFETY: the caller passes valid pointers.
    unsafe {
        (*to).grh.dgid.raw = (*from).grh.dgid;
        copy! { (*from).grh => (*to).grh; flow_label, sgid_index, hop_limit, traffic_class }
        copy! { *from => *to; dlid, sl, src_path_bits, static_rate, is_global, port_num }
    }
}

/// Leaves `qp_state` alone: librdmacm has put the state that it wants there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_copy_qp_attr_from_kern(
    to: *mut ibv_qp_attr,
    from: *const ib_uverbs_qp_attr,
) {
    // SAFETY: the caller passes valid pointers.
    unsafe {
        ibv_copy_ah_attr_from_kern(&raw mut (*to).ah_attr, &raw const (*from).ah_attr);
        ibv_copy_ah_attr_from_kern(&raw mut (*to).alt_ah_attr, &raw const (*from).alt_ah_attr);
        copy! { *from => (*to).cap;
            max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data,
        }
        copy! { *from => *to;
            cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn, dest_qp_num,
            qp_access_flags, pkey_index, alt_pkey_index, en_sqd_async_notify, sq_draining,
            max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt,
            rnr_retry, alt_port_num, alt_timeout,
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_copy_path_rec_from_kern(
    to: *mut ibv_sa_path_rec,
    from: *const ib_user_path_rec,
) {
    // SAFETY: the caller passes valid pointers.
    unsafe {
        (*to).dgid.raw = (*from).dgid;
        (*to).sgid.raw = (*from).sgid;
        copy_path!(*from => *to);
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_copy_path_rec_to_kern(
    to: *mut ib_user_path_rec,
    from: *const ibv_sa_path_rec,
) {
    // SAFETY: the caller passes valid pointers, and any bytes are a GID.
    unsafe {
        (*to).dgid = (*from).dgid.raw;
        (*to).sgid = (*from).sgid.raw;
        copy_path!(*from => *to);
    }
}
