//! Protection, parent and thread domains.

use std::ffi::c_int;

use emu_verbs::{ProtectionDomain, ThreadDomain};

use super::context::opened;
use super::object::{Object, new_handle};
use crate::abi::*;
use crate::boundary::*;

pub type Pd = Object<ibv_pd, ProtectionDomain>;
type Td = Object<ibv_td, ThreadDomain>;

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    pointer(control(|| {
        // SAFETY: the contract.
        let pd = unsafe { opened(context) }?.context.alloc_pd()?;
        Ok(Pd::create(ibv_pd { context, handle: new_handle() }, pd))
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: the contract.
    status(control(|| unsafe { Pd::destroy(pd, |pd| pd.is_in_use()) }))
}

pub unsafe extern "C" fn alloc_td(
    context: *mut ibv_context,
    attr: *mut ibv_td_init_attr,
) -> *mut ibv_td {
    // SAFETY: the contract.
    pointer(control(|| unsafe {
        ensure(argument(attr)?.comp_mask == 0, INVALID)?;
        Ok(Td::create(ibv_td { context }, opened(context)?.context.alloc_td()))
    }))
}

pub unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    // SAFETY: the contract.
    status(control(|| unsafe { Td::destroy(td, |td| td.is_in_use()) }))
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    attr: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    // SAFETY: the contract. An optional field is read only if the mask names it.
    pointer(control(|| unsafe {
        ensure(!attr.is_null(), INVALID)?;
        ensure((*attr).comp_mask & !IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT == 0, UNSUPPORTED)?;
        let (pd, thread) = (Pd::get((*attr).pd)?, Td::get((*attr).td).ok());
        ensure((*pd.c()).context == context, INVALID)?;
        let parent = pd.alloc_parent_domain(thread.map(|thread| &**thread))?;
        Ok(Pd::create(ibv_pd { context, handle: new_handle() }, parent))
    }))
}
