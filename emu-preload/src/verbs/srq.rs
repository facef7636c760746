//! Shared receive queues.

use std::ffi::{c_int, c_void};

use emu_verbs::SharedReceiveQueue;

use super::domain::Pd;
use super::object::{Object, new_handle};
use crate::abi::*;
use crate::boundary::*;

pub type Srq = Object<ibv_srq, SharedReceiveQueue>;

fn describe(srq: &SharedReceiveQueue) -> ibv_srq_attr {
    ibv_srq_attr { max_wr: srq.max_wr(), max_sge: srq.max_sge(), srq_limit: 0 }
}

/// # Safety
/// `pd` must obey the contract.
unsafe fn create(
    pd: *mut ibv_pd,
    srq_context: *mut c_void,
    attr: &mut ibv_srq_attr,
) -> Outcome<*mut ibv_srq> {
    // SAFETY: the caller vouches for it.
    let (srq, context) =
        unsafe { (Pd::get(pd)?.create_srq(attr.max_wr, attr.max_sge)?, (*pd).context) };
    *attr = ibv_srq_attr { srq_limit: attr.srq_limit, ..describe(&srq) };
    Ok(Srq::create(
        ibv_srq { context, srq_context, pd, handle: new_handle(), ..Default::default() },
        srq,
    ))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_srq(pd: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    // SAFETY: the contract.
    pointer(control(|| unsafe {
        let init = init.as_mut().ok_or(INVALID)?;
        create(pd, init.srq_context, &mut init.attr)
    }))
}

pub unsafe extern "C" fn create_srq_ex(
    _: *mut ibv_context,
    init: *mut ibv_srq_init_attr_ex,
) -> *mut ibv_srq {
    // SAFETY: the contract. An optional field is read only if the mask names it.
    pointer(control(|| unsafe {
        ensure(!init.is_null(), INVALID)?;
        let mask = (*init).comp_mask;
        ensure(
            mask & IBV_SRQ_INIT_ATTR_TYPE == 0 || (*init).srq_type == IBV_SRQT_BASIC,
            UNSUPPORTED,
        )?;
        ensure(mask & IBV_SRQ_INIT_ATTR_PD != 0, INVALID)?;
        create((*init).pd, (*init).srq_context, &mut (*init).attr)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_srq(srq: *mut ibv_srq, attr: *mut ibv_srq_attr) -> c_int {
    // SAFETY: the contract.
    status(control(|| unsafe { answer(attr, describe(Srq::get(srq)?)) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    // SAFETY: the contract.
    status(control(|| unsafe { Srq::destroy(srq, |srq| srq.is_in_use()) }))
}
