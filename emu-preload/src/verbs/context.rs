//! Opening a device, and asking what it can do.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use emu_transport::multicast;

use super::device::{Device, text};
use super::events::Targets;
use super::object::Object;
use super::{cq, cq_ex, domain, port, post, qp, srq};
use crate::abi::*;
use crate::boundary::*;

/// One for each pipeline.
pub const COMP_VECTORS: c_int = emu_transport::PIPELINES as c_int;

pub struct Opened {
    pub context: emu_verbs::Context,
    pub targets: Arc<Targets>,
}

type Context = Object<verbs_context, Opened>;

fn surrounding(context: *mut ibv_context) -> Outcome<*mut verbs_context> {
    ensure(!context.is_null(), INVALID)?;
    Ok(context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast())
}

/// # Safety
/// `context` must be null or open.
pub unsafe fn opened<'a>(context: *mut ibv_context) -> Outcome<&'a Opened> {
    // SAFETY: every open context is the last field of one of ours.
    Ok(unsafe { Context::get(surrounding(context)?) }?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    pointer(control(|| {
        // SAFETY: the contract.
        let context = unsafe { Device::get(device) }?.device.open()?;
        let ops = ibv_context_ops {
            _compat_query_device: Some(ibv_query_device),
            _compat_query_port: Some(port::ibv_query_port),
            poll_cq: Some(cq::poll_cq),
            req_notify_cq: Some(cq::req_notify_cq),
            post_srq_recv: Some(post::post_srq_recv),
            post_send: Some(post::post_send),
            post_recv: Some(post::post_recv),
            ..Default::default()
        };
        let c = verbs_context {
            query_port: Some(port::query_port),
            alloc_parent_domain: Some(domain::alloc_parent_domain),
            alloc_td: Some(domain::alloc_td),
            dealloc_td: Some(domain::dealloc_td),
            create_cq_ex: Some(cq_ex::create_cq_ex),
            query_device_ex: Some(query_device_ex),
            create_qp_ex: Some(qp::create_qp_ex),
            create_srq_ex: Some(srq::create_srq_ex),
            sz: size_of::<verbs_context>(),
            context: ibv_context {
                device,
                ops,
                cmd_fd: -1,
                async_fd: context.as_fd().as_raw_fd(),
                num_comp_vectors: COMP_VECTORS,
                abi_compat: VERBS_ABI_IS_EXTENDED,
                ..Default::default()
            },
            ..Default::default()
        };
        let outer = Context::create(c, Opened { context, targets: Arc::default() });
        Ok(outer.wrapping_byte_add(offset_of!(verbs_context, context)).cast())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    // SAFETY: the contract.
    minus_one(control(|| unsafe {
        // As on Linux, what the program has not destroyed stops working.
        opened(context)?.context.close();
        Context::destroy(surrounding(context)?, |_| false)
    }))
}

fn describe(context: &emu_verbs::Context) -> Outcome<ibv_device_attr> {
    let (limits, guid) = (context.limits(), context.device().guid().to_be());
    let (fetches, features) = (c_int::from(limits.max_rd_atomic), context.device().features());
    let (vendor_id, part) = context.device().vendor();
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
        device_cap_flags: IBV_DEVICE_BAD_PKEY_CNTR
            | IBV_DEVICE_BAD_QKEY_CNTR
            | (IBV_DEVICE_AUTO_PATH_MIG * u32::from(features.path_migration))
            | IBV_DEVICE_PORT_ACTIVE_EVENT
            | IBV_DEVICE_CURR_QP_STATE_MOD
            | IBV_DEVICE_SYS_IMAGE_GUID
            | IBV_DEVICE_RC_RNR_NAK_GEN,
        max_sge: limits.max_sge as c_int,
        max_sge_rd: limits.max_sge as c_int,
        max_cq: limits.max_cq as c_int,
        max_cqe: limits.max_cqe as c_int,
        max_mr: limits.max_mr as c_int,
        max_pd: limits.max_pd as c_int,
        max_qp_rd_atom: fetches,
        max_res_rd_atom: limits.max_res_rd_atomic as c_int,
        max_qp_init_rd_atom: fetches,
        atomic_cap: IBV_ATOMIC_GLOB,
        max_mcast_grp: multicast::MAX_GROUPS as c_int,
        max_mcast_qp_attach: multicast::MAX_GROUP_MEMBERS as c_int,
        max_total_mcast_qp_attach: multicast::MAX_MEMBERS as c_int,
        max_ah: limits.max_ah as c_int,
        max_srq: limits.max_srq as c_int,
        max_srq_wr: limits.max_srq_wr as c_int,
        max_srq_sge: limits.max_srq_sge as c_int,
        max_pkeys: context.port(1)?.pkey_tbl_len,
        // 4.096 µs times 2 to this power: a thread may have to wait for a core before it answers.
        local_ca_ack_delay: 15,
        phys_port_cnt: context.device().port_count(),
        ..Default::default()
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    attr: *mut ibv_device_attr,
) -> c_int {
    // SAFETY: the contract.
    status(control(|| unsafe { answer(attr, describe(&opened(context)?.context)?) }))
}

unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
    input: *const ibv_query_device_ex_input,
    attr: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    // SAFETY: the contract.
    status(control(|| unsafe {
        ensure(
            input.as_ref().is_none_or(|input| input.comp_mask == 0)
                && size >= size_of::<ibv_device_attr>(),
            INVALID,
        )?;
        let orig_attr = describe(&opened(context)?.context)?;
        let (device_cap_flags_ex, phys_port_cnt_ex) =
            (orig_attr.device_cap_flags.into(), orig_attr.phys_port_cnt.into());
        answer_sized(
            attr,
            size,
            ibv_device_attr_ex {
                orig_attr,
                device_cap_flags_ex,
                phys_port_cnt_ex,
                ..Default::default()
            },
        )
    }))
}
