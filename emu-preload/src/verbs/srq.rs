//! Shared receive queues.

use std::ffi::{c_int, c_void};

use emu_core::fault::Verb;
use emu_verbs::SharedReceiveQueue;

use super::context::{inject_fault, opened};
use super::cq::Cq;
use super::domain::Pd;
use super::events::{Key, Target};
use super::object::{Object, new_handle, unused};
use super::xrc::Xrcd;
use crate::abi::*;
use crate::boundary::*;

pub struct SrqParts {
    /// First, so that dropping waits for its events to be acknowledged.
    pub target: Target,
    pub queue: SharedReceiveQueue,
}

pub type Srq = Object<ibv_srq, SrqParts>;

fn describe(srq: &SharedReceiveQueue) -> ibv_srq_attr {
    ibv_srq_attr { max_wr: srq.max_wr(), max_sge: srq.max_sge(), srq_limit: srq.limit() }
}

/// # Safety
/// `pd`, and the XRC domain and CQ if there are any, must each be null or live.
unsafe fn create(
    pd: *mut ibv_pd,
    xrc: Option<(*mut ibv_xrcd, *mut ibv_cq)>,
    srq_context: *mut c_void,
    attr: &mut ibv_srq_attr,
) -> Outcome<*mut ibv_srq> {
    // SAFETY: the domains and the CQ are each null or live, and the SRQ is read only after it is made.
    unsafe {
        let queue = match xrc {
            None => Pd::get(pd)?.create_srq(attr.max_wr, attr.max_sge)?,
            Some((xrcd, cq)) => Pd::get(pd)?.create_xrc_srq(
                Xrcd::get(xrcd)?,
                &Cq::get(cq)?.queue,
                attr.max_wr,
                attr.max_sge,
            )?,
        };
        *attr = ibv_srq_attr { srq_limit: attr.srq_limit, ..describe(&queue) };
        let c = ibv_srq {
            context: (*pd).context,
            srq_context,
            pd,
            handle: new_handle(),
            ..Default::default()
        };
        let target = Target::new(&opened(c.context)?.targets, Key::Srq(queue.id()));
        let srq = Srq::create(c, SrqParts { target, queue });
        Srq::get(srq)?.target.announce(srq.cast());
        Ok(srq)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_srq(pd: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    // SAFETY: libibverbs requires `pd` to be live, and `init` to be valid during the call.
    pointer(control("ibv_create_srq", || unsafe {
        let init = init.as_mut().ok_or(NULL_ARGUMENT)?;
        create(pd, None, init.srq_context, &mut init.attr)
    }))
}

pub unsafe extern "C" fn create_srq_ex(
    context: *mut ibv_context,
    init: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    // SAFETY: libibverbs requires `context` to be live, and `init` to be valid during the call. An
    // optional field is read only if the mask names it.
    pointer(control("ibv_create_srq_ex", || unsafe {
        ensure(!init.is_null(), NULL_ARGUMENT)?;
        let mask = (*init).comp_mask;
        let xrc = match if mask & IBV_SRQ_INIT_ATTR_TYPE == 0 {
            IBV_SRQT_BASIC
        } else {
            (*init).srq_type
        } {
            IBV_SRQT_BASIC => None,
            IBV_SRQT_XRC if !mask & (IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ) != 0 => {
                return Err(invalid("an XRC SRQ needs an XRC domain and a CQ, named in comp_mask"));
            }
            IBV_SRQT_XRC => Some(((*init).xrcd, (*init).cq)),
            _ => return Err(unsupported("the device has no tag matching")),
        };
        ensure(
            mask & IBV_SRQ_INIT_ATTR_PD != 0 && (*Pd::get((*init).pd)?.c()).context == context,
            invalid("the SRQ needs a protection domain of its context, named in comp_mask"),
        )?;
        create((*init).pd, xrc, (*init).srq_context, &mut (*init).attr)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_srq(srq: *mut ibv_srq, attr: *mut ibv_srq_attr) -> c_int {
    // SAFETY: libibverbs requires `srq` to be live, and `attr` to be valid during the call.
    status(control("ibv_query_srq", || unsafe { answer(attr, describe(&Srq::get(srq)?.queue)) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    // SAFETY: libibverbs requires `srq` to be live.
    status(control("ibv_destroy_srq", || unsafe {
        Srq::destroy(srq, |srq| {
            inject_fault((*srq.c()).context, Verb::DestroySrq, None)?;
            unused(srq.queue.is_in_use(), "destroy the QPs that draw on it")?;
            srq.target.check_acknowledged()
        })
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_srq(
    srq: *mut ibv_srq,
    attr: *mut ibv_srq_attr,
    mask: u32,
) -> c_int {
    // SAFETY: libibverbs requires `srq` to be live, and `attr` to be valid during the call. A field
    // is read only if the mask names it.
    status(control("ibv_modify_srq", || unsafe {
        ensure(
            !attr.is_null() && mask & !(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) == 0,
            invalid("the attributes are NULL, or the mask has more than MAX_WR and LIMIT"),
        )?;
        Ok(Srq::get(srq)?.queue.modify(
            (mask & IBV_SRQ_MAX_WR != 0).then(|| (*attr).max_wr),
            (mask & IBV_SRQ_LIMIT != 0).then(|| (*attr).srq_limit),
        )?)
    }))
}

pub unsafe extern "C" fn get_srq_num(srq: *mut ibv_srq, number: *mut u32) -> c_int {
    // SAFETY: libibverbs requires `srq` to be live, and `number` to be valid during the call.
    status(control("ibv_get_srq_num", || unsafe {
        answer(
            number,
            Srq::get(srq)?.queue.number().ok_or(unsupported("only an XRC SRQ has a number"))?,
        )
    }))
}
