//! Asking what a device can do.

use std::ffi::c_int;

use emu_core::multicast;

use emu_core::fault::Verb;

use super::context::{inject_fault, opened};
use super::device::text;
use crate::abi::*;
use crate::boundary::*;

pub(super) fn only_if<T: Default>(offered: bool, value: T) -> T {
    if offered { value } else { T::default() }
}

pub fn device_cap_flags(device: &emu_verbs::Device) -> u32 {
    let (features, limits) = (device.features(), device.limits());
    device.capability_flags()
        | only_if(features.path_migration, IBV_DEVICE_AUTO_PATH_MIG)
        | only_if(limits.max_srq > 0 && features.srq_resize, IBV_DEVICE_SRQ_RESIZE)
        | only_if(features.xrc, IBV_DEVICE_XRC)
        | only_if(
            limits.max_mw > 0,
            IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS,
        )
}

/// What each service can do on demand is all that it can do. The second part is XRC's.
fn on_demand(context: &emu_verbs::Context) -> (ibv_odp_caps, u32) {
    let features = context.device().features();
    let ud_odp_caps = IBV_ODP_SUPPORT_SEND
        | IBV_ODP_SUPPORT_RECV
        | only_if(context.limits().max_srq > 0, IBV_ODP_SUPPORT_SRQ_RECV);
    let uc = ud_odp_caps | IBV_ODP_SUPPORT_WRITE;
    let rc_odp_caps = uc
        | IBV_ODP_SUPPORT_READ
        | IBV_ODP_SUPPORT_ATOMIC
        | only_if(features.flush, IBV_ODP_SUPPORT_FLUSH | IBV_ODP_SUPPORT_ATOMIC_WRITE);
    let per_transport_caps =
        odp_transport_caps { rc_odp_caps, uc_odp_caps: only_if(features.uc, uc), ud_odp_caps };
    let caps = ibv_odp_caps {
        general_caps: IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
        per_transport_caps,
    };
    only_if(
        features.on_demand_paging,
        (caps, only_if(features.xrc, rc_odp_caps & !IBV_ODP_SUPPORT_RECV)),
    )
}

fn describe(context: &emu_verbs::Context) -> Outcome<ibv_device_attr> {
    let (limits, guid) = (context.limits(), context.device().guid().to_be());
    let (fetches, features) = (c_int::from(limits.max_rd_atomic), context.device().features());
    let (vendor_id, part) = (context.device().vendor_id(), context.device().vendor_part_id());
    Ok(ibv_device_attr {
        fw_ver: text(env!("CARGO_PKG_VERSION")),
        node_guid: guid,
        sys_image_guid: guid,
        vendor_id,
        vendor_part_id: part.into(),
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        max_qp: limits.max_qp as c_int,
        max_qp_wr: limits.max_qp_wr as c_int,
        device_cap_flags: device_cap_flags(context.device()),
        max_mw: limits.max_mw as c_int,
        max_sge: limits.max_sge as c_int,
        max_sge_rd: limits.max_sge as c_int,
        max_cq: limits.max_cq as c_int,
        max_cqe: limits.max_cqe as c_int,
        max_mr: limits.max_mr as c_int,
        max_pd: limits.max_pd as c_int,
        max_qp_rd_atom: fetches,
        max_res_rd_atom: limits.max_res_rd_atomic as c_int,
        max_qp_init_rd_atom: fetches,
        atomic_cap: if features.global_atomics { IBV_ATOMIC_GLOB } else { IBV_ATOMIC_HCA },
        max_mcast_grp: only_if(features.multicast, multicast::MAX_GROUPS as c_int),
        max_mcast_qp_attach: only_if(features.multicast, multicast::MAX_GROUP_MEMBERS as c_int),
        max_total_mcast_qp_attach: only_if(features.multicast, multicast::MAX_MEMBERS as c_int),
        max_ah: limits.max_ah as c_int,
        max_srq: limits.max_srq as c_int,
        max_srq_wr: limits.max_srq_wr as c_int,
        max_srq_sge: limits.max_srq_sge as c_int,
        max_pkeys: context.query_port(1)?.pkey_tbl_len,
        // 4.096 µs times 2 to this power: a thread may have to wait for a core before it answers.
        local_ca_ack_delay: 15,
        phys_port_cnt: context.device().port_count(),
        ..Default::default()
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    attr: *mut ibv_device_attr,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call.
    status(control("ibv_query_device", || unsafe {
        inject_fault(context, Verb::QueryDevice, None)?;
        answer(attr, describe(&opened(context)?.context)?)
    }))
}

pub unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
    input: *const ibv_query_device_ex_input,
    attr: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `input` and `attr` to be valid during
    // the call.
    status(control("ibv_query_device_ex", || unsafe {
        ensure(
            input.as_ref().is_none_or(|input| input.comp_mask == 0)
                && size >= size_of::<ibv_device_attr>(),
            invalid("comp_mask is not 0, or the struct is too small"),
        )?;
        inject_fault(context, Verb::QueryDevice, None)?;
        let context = &opened(context)?.context;
        let (orig_attr, (odp_caps, xrc_odp_caps)) = (describe(context)?, on_demand(context));
        // The clock counts nanoseconds, and its rate is given in kHz.
        let (completion_timestamp_mask, hca_core_clock) =
            only_if(context.device().features().timestamps, (u64::MAX, 1_000_000));
        let placement = IB_UVERBS_DEVICE_FLUSH_GLOBAL
            | IB_UVERBS_DEVICE_FLUSH_PERSISTENT
            | IB_UVERBS_DEVICE_ATOMIC_WRITE;
        let device_cap_flags_ex = u64::from(orig_attr.device_cap_flags)
            | only_if(context.device().features().flush, placement);
        let phys_port_cnt_ex = orig_attr.phys_port_cnt.into();
        answer_sized(
            attr,
            size,
            ibv_device_attr_ex {
                orig_attr,
                device_cap_flags_ex,
                phys_port_cnt_ex,
                odp_caps,
                xrc_odp_caps,
                completion_timestamp_mask,
                hca_core_clock,
                max_dm_size: context.limits().max_dm_size.into(),
                ..Default::default()
            },
        )
    }))
}

pub unsafe extern "C" fn query_rt_values(
    context: *mut ibv_context,
    values: *mut ibv_values_ex,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `values` to be valid during the call.
    status(control("ibv_query_rt_values", || unsafe {
        let context = &opened(context)?.context;
        ensure(
            context.device().features().timestamps && context.device().features().clock_query,
            unsupported("the profile has no device clock to query"),
        )?;
        ensure(
            !values.is_null() && (*values).comp_mask & !IBV_VALUES_MASK_RAW_CLOCK == 0,
            invalid("values is NULL, or comp_mask has more than RAW_CLOCK"),
        )?;
        // As on mlx5, the whole count of ticks is in the nanoseconds.
        (*values).raw_clock =
            libc::timespec { tv_sec: 0, tv_nsec: context.clock().as_nanos() as _ };
        Ok(())
    }))
}
