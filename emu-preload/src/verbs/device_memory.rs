//! Device memory.

use std::ffi::{c_int, c_void};

use emu_verbs::{DeviceMemory, Error};

use super::context::opened;
use super::domain::Pd;
use super::memory::{region_access, region_to_c};
use super::object::{Object, new_handle, unused};
use crate::abi::*;
use crate::boundary::*;

type Dm = Object<ibv_dm, DeviceMemory>;

pub unsafe extern "C" fn alloc_dm(
    context: *mut ibv_context,
    attr: *mut ibv_alloc_dm_attr,
) -> *mut ibv_dm {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call.
    pointer(control("ibv_alloc_dm", || unsafe {
        // Every address in it counts from 0, so any alignment holds.
        let ibv_alloc_dm_attr { length, comp_mask, .. } = *argument(attr)?;
        ensure(comp_mask == 0, UNKNOWN_MASK)?;
        let memory = opened(context)?.context.alloc_device_memory(length)?;
        let c = ibv_dm {
            context,
            memcpy_to_dm: Some(copy_in),
            memcpy_from_dm: Some(copy_out),
            comp_mask: IBV_DM_MASK_HANDLE,
            handle: new_handle(),
        };
        Ok(Dm::create(c, memory))
    }))
}

pub unsafe extern "C" fn free_dm(dm: *mut ibv_dm) -> c_int {
    // SAFETY: libibverbs requires `dm` to be live.
    status(control("ibv_free_dm", || unsafe {
        Dm::destroy(dm, |dm| unused(dm.is_in_use(), "deregister the regions on it"))
    }))
}

fn copy_failed(error: Error) -> Errno {
    if matches!(error, Error::Range { .. }) {
        Errno::new(libc::EFAULT, error.to_string())
    } else {
        error.into()
    }
}

unsafe extern "C" fn copy_in(
    dm: *mut ibv_dm,
    offset: u64,
    from: *const c_void,
    length: usize,
) -> c_int {
    // SAFETY: libibverbs requires `dm` to be live, and `from` to be valid during the call.
    status(fast("ibv_memcpy_to_dm", || unsafe {
        Dm::trusted(dm)?.write(offset as usize, list(from.cast(), length)?).map_err(copy_failed)
    }))
}

unsafe extern "C" fn copy_out(
    to: *mut c_void,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
) -> c_int {
    // SAFETY: libibverbs requires `dm` to be live, and `to` to be valid during the call.
    status(fast("ibv_memcpy_from_dm", || unsafe {
        ensure(!to.is_null(), NULL_ARGUMENT)?;
        Dm::trusted(dm)?
            .read(offset as usize, std::slice::from_raw_parts_mut(to.cast(), length))
            .map_err(copy_failed)
    }))
}

pub unsafe extern "C" fn reg_dm_mr(
    pd: *mut ibv_pd,
    dm: *mut ibv_dm,
    offset: u64,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: libibverbs requires `pd` and `dm` to be live.
    pointer(control("ibv_reg_dm_mr", || unsafe {
        let region = Pd::get(pd)?.register_device_memory(
            Dm::get(dm)?,
            offset as usize,
            length,
            region_access(access)?,
        )?;
        Ok(region_to_c(pd, std::ptr::null_mut(), region))
    }))
}
