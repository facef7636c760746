//! Creating and destroying queue pairs.

use std::ffi::c_int;
use std::sync::Arc;

use emu_core::fault::Verb;
use emu_transport::os::privilege::has_capability;
use emu_verbs::{Capacity, QpInit, Qpn, QueuePair, Quirks, Service, SharedQp};
use rustix::thread::CapabilitySet;

use super::context::{inject_fault, opened};
use super::cq::Cq;
use super::domain::Pd;
use super::events::{Key, Target};
use super::object::{Object, Section, new_handle, not_destroyed, unused};
use super::qp_ex::{self, Builder};
use super::srq::Srq;
use super::xrc::Xrcd;
use crate::abi::*;
use crate::boundary::*;

pub struct QpParts {
    /// First, so that dropping waits for its events to be acknowledged.
    pub target: Target,
    pub pair: Arc<QueuePair>,
    /// Present if it is an XRC QP that receives, which can be opened many times.
    _opening: Option<SharedQp>,
    pub quirks: Quirks,
    /// As it was created, with the capacities that it got.
    pub init: ibv_qp_init_attr,
    /// Present if it was created for the `ibv_wr_*` calls.
    pub builder: Option<Section<Builder>>,
}

/// Every QP has room for the extended struct.
pub type Qp = Object<ibv_qp_ex, QpParts>;

/// Copies the five sizes between the C struct and the Rust one, in either direction.
macro_rules! copy_capacity {
    ($from:expr => $to:expr) => {
        ($to.max_send_wr, $to.max_recv_wr) = ($from.max_send_wr, $from.max_recv_wr);
        ($to.max_send_sge, $to.max_recv_sge) = ($from.max_send_sge, $from.max_recv_sge);
        $to.max_inline_data = $from.max_inline_data;
    };
}

/// # Safety
/// `pd` and each object that `attr` names must be null or live.
unsafe fn create(
    pd: *mut ibv_pd,
    attr: &mut ibv_qp_init_attr,
    send_ops: Option<u64>,
) -> Outcome<*mut ibv_qp> {
    let service = match attr.qp_type {
        IBV_QPT_RC => Service::Rc,
        IBV_QPT_UC => Service::Uc,
        IBV_QPT_UD => Service::Ud,
        IBV_QPT_XRC_SEND => Service::Xrc,
        IBV_QPT_RAW_PACKET if !has_capability(CapabilitySet::NET_RAW) => {
            return Err(Errno::new(
                libc::EPERM,
                "a raw packet QP needs CAP_NET_RAW, and the device has no such QPs",
            ));
        }
        IBV_QPT_RAW_PACKET => return Err(unsupported("the device has no raw packet QPs")),
        _ => return Err(invalid("qp_type is not RC, UC, UD or XRC")),
    };
    // SAFETY: the domain, the CQs and the SRQ are each null or live.
    unsafe {
        let (domain, context) = (Pd::get(pd)?, (*pd).context);
        ensure(
            send_ops.is_none()
                || service != Service::Ud
                || opened(context)?.context.device().features().ud_send_ops,
            unsupported("the device's profile has no send_ops_flags on a UD QP"),
        )?;
        let offered = qp_ex::operations_of(service, &opened(context)?.context);
        ensure(
            send_ops.is_none_or(|ops| ops & !offered == 0),
            unsupported(
                "send_ops_flags has an operation that this type of QP, or the profile, lacks",
            ),
        )?;
        let mut init = QpInit::new(service, &Cq::get(attr.send_cq)?.queue);
        if service != Service::Xrc {
            init.recv_cq = &Cq::get(attr.recv_cq)?.queue;
            init.srq = Srq::optional(attr.srq)?.map(|srq| &srq.queue);
        }
        init.signal_all = attr.sq_sig_all != 0;
        copy_capacity!(attr.cap => init.capacity);
        wrap(context, pd, (Arc::new(domain.create_qp(&init)?), None), attr, send_ops.is_some())
    }
}

/// Gives a QP its C struct, and tells `attr` its capacities.
///
/// # Safety
/// `context` must be live.
unsafe fn wrap(
    context: *mut ibv_context,
    pd: *mut ibv_pd,
    (pair, _opening): (Arc<QueuePair>, Option<SharedQp>),
    attr: &mut ibv_qp_init_attr,
    builds: bool,
) -> Outcome<*mut ibv_qp> {
    let granted: Capacity = pair.capacity();
    copy_capacity!(granted => attr.cap);
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, qp_type, .. } = *attr;
    let (handle, qp_num, state) = (new_handle(), pair.qpn().get(), pair.state() as u32);
    let qp_base = ibv_qp {
        context,
        qp_context,
        pd,
        send_cq,
        recv_cq,
        srq,
        handle,
        qp_num,
        qp_type,
        state,
        ..Default::default()
    };
    // SAFETY: the context is live, and the QP is read only after it is made.
    unsafe {
        let target = Target::new(&opened(context)?.targets, Key::Qp(pair.qpn()));
        let quirks = opened(context)?.context.device().quirks();
        let builder = builds.then(|| Section::new(Builder::default()));
        let qp = Qp::create(
            qp_ex::extend(qp_base),
            QpParts { target, pair, _opening, quirks, init: *attr, builder },
        );
        Qp::get(qp)?.target.announce(qp.cast());
        Ok(qp.cast())
    }
}

/// # Safety
/// `xrcd` must be null or live.
unsafe fn create_receiver(
    xrcd: *mut ibv_xrcd,
    attr: &mut ibv_qp_init_attr,
) -> Outcome<*mut ibv_qp> {
    // SAFETY: `xrcd` is null or live, and is read only once `get` has accepted it.
    unsafe {
        let qp = Xrcd::get(xrcd)?.create_shared_qp()?;
        wrap((*xrcd).context, std::ptr::null_mut(), (Arc::clone(&qp), Some(qp)), attr, false)
    }
}

pub unsafe extern "C" fn open_qp(
    context: *mut ibv_context,
    attr: *mut ibv_qp_open_attr,
) -> *mut ibv_qp {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call. An
    // optional field is read only if the mask names it.
    pointer(control("ibv_open_qp", || unsafe {
        let needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
        ensure(
            !attr.is_null()
                && (*attr).comp_mask & !IBV_QP_OPEN_ATTR_CONTEXT == needed
                && (*attr).qp_type == IBV_QPT_XRC_RECV,
            invalid(
                "comp_mask must name the number, the XRC domain and the type, which must be XRC_RECV",
            ),
        )?;
        let (domain, number) = (Xrcd::get((*attr).xrcd)?, (*attr).qp_num);
        ensure(
            (*domain.c()).context == context && Qpn::new(number).get() == number,
            invalid("the context has no XRC_RECV QP with that number in the domain"),
        )?;
        let mut init = ibv_qp_init_attr { qp_type: IBV_QPT_XRC_RECV, ..Default::default() };
        if (*attr).comp_mask & IBV_QP_OPEN_ATTR_CONTEXT != 0 {
            init.qp_context = (*attr).qp_context;
        }
        let qp = domain.open_qp(Qpn::new(number))?;
        wrap(context, std::ptr::null_mut(), (Arc::clone(&qp), Some(qp)), &mut init, false)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(pd: *mut ibv_pd, attr: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    // SAFETY: libibverbs requires `pd` to be live, and `attr` to be valid during the call.
    pointer(control("ibv_create_qp", || unsafe {
        create(pd, attr.as_mut().ok_or(NULL_ARGUMENT)?, None)
    }))
}

pub unsafe extern "C" fn create_qp_ex(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call. The
    // struct starts as the plain one does, and an optional field is read only if the mask names it.
    pointer(control("ibv_create_qp_ex", || unsafe {
        ensure(!attr.is_null(), NULL_ARGUMENT)?;
        let has = |bit| (*attr).comp_mask & bit != 0;
        ensure(
            !has(!(IBV_QP_INIT_ATTR_PD
                | IBV_QP_INIT_ATTR_XRCD
                | IBV_QP_INIT_ATTR_CREATE_FLAGS
                | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)),
            unsupported("comp_mask asks for TSO or receive hashing, which the device lacks"),
        )?;
        ensure(
            !has(IBV_QP_INIT_ATTR_CREATE_FLAGS) || (*attr).create_flags == 0,
            unsupported("the device has none of the create_flags"),
        )?;
        if (*attr).qp_type == IBV_QPT_XRC_RECV {
            ensure(
                has(IBV_QP_INIT_ATTR_XRCD) && (*Xrcd::get((*attr).xrcd)?.c()).context == context,
                invalid("an XRC_RECV QP needs an XRC domain of its context, named in comp_mask"),
            )?;
            return create_receiver((*attr).xrcd, &mut *attr.cast());
        }
        ensure(
            has(IBV_QP_INIT_ATTR_PD) && (*Pd::get((*attr).pd)?.c()).context == context,
            invalid("the QP needs a protection domain of its context, named in comp_mask"),
        )?;
        let (pd, send_ops) =
            ((*attr).pd, has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).then(|| (*attr).send_ops_flags));
        create(pd, &mut *attr.cast(), send_ops)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    // SAFETY: libibverbs requires `qp` to be live.
    let extended = unsafe { Qp::get(qp) }.is_ok_and(|qp| qp.builder.is_some());
    if extended { qp.cast() } else { std::ptr::null_mut() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: libibverbs requires `qp` to be live.
    status(control("ibv_destroy_qp", || unsafe {
        Qp::destroy(qp, |qp| {
            inject_fault((*qp.c()).qp_base.context, Verb::DestroyQp, Some(qp.pair.qpn()))?;
            not_destroyed(qp.pair.is_destroyed())?;
            unused(!qp.pair.multicast_groups().is_empty(), "detach it from its multicast groups")?;
            unused(
                qp.pair.is_held_by_window(),
                "invalidate or deallocate the type 2 windows that it has bound",
            )?;
            qp.target.check_acknowledged()
        })
    }))
}

/// The last byte of a message is stored last, but the bytes before it come in no promised order.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp_data_in_order(_qp: *mut ibv_qp, _opcode: u32, _flags: u32) -> c_int {
    0
}
