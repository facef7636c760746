//! Opening a device.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use emu_core::fault::Verb;
use emu_transport::os::fd_guard::LocalFd;
use rustix::fs::{Mode, OFlags};

use super::device::Device;
use super::events::Targets;
use super::object::Object;
use super::{
    capabilities, cq, cq_ex, device_memory, domain, memory, port, post, qp, srq, window, xrc,
};
use crate::abi::*;
use crate::boundary::*;

/// One for each pipeline.
pub const COMP_VECTORS: c_int = emu_transport::shared::ranges::PIPELINES as c_int;

pub struct Opened {
    pub context: emu_verbs::Context,
    pub targets: Arc<Targets>,
    /// Takes no commands, but programs duplicate it on their way to `ibv_import_device`.
    _command_file: LocalFd,
}

pub type Context = Object<verbs_context, Opened>;

pub fn surrounding(context: *mut ibv_context) -> Outcome<*mut verbs_context> {
    ensure(!context.is_null(), invalid("the context is NULL"))?;
    Ok(context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast())
}

/// # Safety
/// `context` must be null or open.
pub unsafe fn opened<'a>(context: *mut ibv_context) -> Outcome<&'a Opened> {
    // SAFETY: every open context is the last field of one of ours.
    Ok(unsafe { Context::get(surrounding(context)?) }?)
}

/// Fails if a fault rule wants this call to. A context that has been closed is past their reach.
///
/// # Safety
/// No other thread may be closing the context.
pub unsafe fn inject_fault(
    context: *mut ibv_context,
    verb: Verb,
    qpn: Option<emu_verbs::Qpn>,
) -> Outcome {
    // SAFETY: no other thread is closing the context.
    unsafe { opened(context) }
        .map_or(Ok(()), |opened| Ok(opened.context.inject_fault(verb, qpn)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    pointer(control("ibv_open_device", || {
        crate::signals::take_over();
        // SAFETY: libibverbs requires `device` to be live.
        let listed = &unsafe { Device::get(device) }?.device;
        ensure(listed.is_present(), Errno::new(libc::ENOENT, "the device has been unplugged"))?;
        let context = listed.open()?;
        let command_file =
            rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        let ops = ibv_context_ops {
            _compat_query_device: Some(capabilities::ibv_query_device),
            _compat_query_port: Some(port::ibv_query_port),
            alloc_mw: Some(window::alloc_mw),
            bind_mw: Some(window::bind_mw),
            dealloc_mw: Some(window::dealloc_mw),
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
            query_device_ex: Some(capabilities::query_device_ex),
            query_rt_values: Some(capabilities::query_rt_values),
            advise_mr: Some(memory::advise_mr),
            alloc_null_mr: Some(memory::alloc_null_mr),
            alloc_dm: Some(device_memory::alloc_dm),
            free_dm: Some(device_memory::free_dm),
            reg_dm_mr: Some(device_memory::reg_dm_mr),
            open_xrcd: Some(xrc::open_xrcd),
            close_xrcd: Some(xrc::close_xrcd),
            open_qp: Some(qp::open_qp),
            get_srq_num: Some(srq::get_srq_num),
            create_qp_ex: Some(qp::create_qp_ex),
            create_srq_ex: Some(srq::create_srq_ex),
            sz: size_of::<verbs_context>(),
            context: ibv_context {
                device,
                ops,
                cmd_fd: command_file.as_raw_fd(),
                async_fd: context.as_fd().as_raw_fd(),
                num_comp_vectors: COMP_VECTORS,
                abi_compat: VERBS_ABI_IS_EXTENDED,
                ..Default::default()
            },
            ..Default::default()
        };
        let outer = Context::create(
            c,
            Opened {
                context,
                targets: Targets::new(),
                _command_file: LocalFd::shared(command_file),
            },
        );
        Ok(outer.wrapping_byte_add(offset_of!(verbs_context, context)).cast())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    // SAFETY: libibverbs requires `context` to be live.
    minus_one(control("ibv_close_device", || unsafe {
        // As on Linux, what the program has not destroyed stops working.
        opened(context)?.context.close();
        Context::destroy(surrounding(context)?, |_| Ok(()))
    }))
}
