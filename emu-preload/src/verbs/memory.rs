//! Memory regions.

use std::ffi::{c_int, c_void};

use emu_core::fault::Verb;
use emu_verbs::{Access, Advice, MemoryRegion};

use super::context::{inject_fault, opened};
use super::domain::Pd;
use super::object::{Object, new_handle, not_destroyed, unused};
use super::post::sges;
use crate::abi::*;
use crate::boundary::*;

type Mr = Object<ibv_mr, MemoryRegion>;

pub fn region_access(flags: u32) -> Outcome<Access> {
    // These only allow or hint at something, so a device that lacks it loses nothing.
    let ignored = IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE & !IBV_ACCESS_RELAXED_ORDERING;
    Access::from_bits(flags & !ignored)
        .ok_or(invalid("access has a bit that is no IBV_ACCESS flag"))
}

/// # Safety
/// `pd` must be the region's.
pub unsafe fn region_to_c(pd: *mut ibv_pd, addr: *mut c_void, region: MemoryRegion) -> *mut ibv_mr {
    // SAFETY: `pd` is the region's, which keeps it live.
    let (context, lkey, rkey) = (unsafe { (*pd).context }, region.lkey().0, region.rkey().0);
    Mr::create(
        ibv_mr { context, pd, addr, length: region.len(), handle: new_handle(), lkey, rkey },
        region,
    )
}

/// # Safety
/// The program must keep the memory while it is registered, and no thread may be destroying `pd`.
pub unsafe fn register(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> Outcome<*mut ibv_mr> {
    // SAFETY: the program keeps the memory while it is registered, and no thread is destroying `pd`.
    unsafe {
        let region =
            Pd::get(pd)?.register_raw(addr.cast(), length, iova, region_access(access)?)?;
        Ok(region_to_c(pd, addr, region))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: libibverbs requires `pd` to be live. The program lets the device use the memory.
    pointer(control("ibv_reg_mr", || unsafe { register(pd, addr, length, iova, access) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: libibverbs requires `pd` to be live.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, iova, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: libibverbs requires `pd` to be live.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, addr.addr() as u64, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    // SAFETY: libibverbs requires `mr` to be live.
    status(control("ibv_dereg_mr", || unsafe {
        Mr::destroy(mr, |region| {
            inject_fault((*region.c()).context, Verb::DeregMr, None)?;
            not_destroyed(region.is_destroyed())?;
            let mut unbound =
                unused(region.is_in_use(), "unbind or deallocate the windows that are bound to it");
            if let Err(error) = &mut unbound
                && opened((*region.c()).context)?.context.device().quirks().soft_roce_errors
            {
                error.code = libc::EINVAL;
            }
            unbound
        })
    }))
}

/// A failure leaves the region as it was, although after `IBV_REREG_MR_ERR_CMD` a program may not count on that.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_rereg_mr(
    mr: *mut ibv_mr,
    flags: u32,
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> c_int {
    let has = |bit| flags & bit != 0;
    // libibverbs checks the flags and the new memory's bounds. All other refusals are the kernel's.
    let mut failure = IBV_REREG_MR_ERR_INPUT;
    // SAFETY: libibverbs requires `mr` and `pd` to be live. The program lets the device use the
    // memory.
    let outcome = control("ibv_rereg_mr", || unsafe {
        ensure(
            flags != 0
                && !has(!IBV_REREG_MR_FLAGS_SUPPORTED)
                && (access == 0 || has(IBV_REREG_MR_CHANGE_ACCESS)),
            invalid("flags must name what changes, and access must be 0 unless it does"),
        )?;
        let memory = has(IBV_REREG_MR_CHANGE_TRANSLATION)
            .then(|| std::ptr::slice_from_raw_parts_mut(addr.cast(), length));
        ensure(
            memory.is_none() || !addr.is_null() && length > 0,
            invalid("the new memory is NULL or empty"),
        )?;
        failure = IBV_REREG_MR_ERR_CMD;
        let region = Mr::get_mut(mr)?;
        let pd = if has(IBV_REREG_MR_CHANGE_PD) { pd } else { (*mr).pd };
        let access =
            if has(IBV_REREG_MR_CHANGE_ACCESS) { region_access(access)? } else { region.access() };
        region.reregister_raw(Pd::get(pd)?, memory, access)?;
        ((*mr).pd, (*mr).addr, (*mr).length) =
            (pd, memory.map_or((*mr).addr, |_| addr), region.len());
        Ok(())
    });
    outcome.map_or(failure, |()| 0)
}

pub unsafe extern "C" fn alloc_null_mr(pd: *mut ibv_pd) -> *mut ibv_mr {
    // SAFETY: libibverbs requires `pd` to be live.
    pointer(control("ibv_alloc_null_mr", || unsafe {
        Ok(region_to_c(pd, std::ptr::null_mut(), Pd::get(pd)?.register_null()?))
    }))
}

pub unsafe extern "C" fn advise_mr(
    pd: *mut ibv_pd,
    advice: u32,
    flags: u32,
    list: *mut ibv_sge,
    count: u32,
) -> c_int {
    status(control("ibv_advise_mr", || {
        let advice = match advice {
            IBV_ADVISE_MR_ADVICE_PREFETCH => Advice::Prefetch,
            IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE => Advice::PrefetchWrite,
            IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => Advice::PrefetchNoFault,
            _ => return Err(unsupported("the advice is not one of the three kinds of prefetch")),
        };
        ensure(
            flags & !IBV_ADVISE_MR_FLAG_FLUSH == 0,
            invalid("the only flag is IBV_ADVISE_MR_FLAG_FLUSH"),
        )?;
        // SAFETY: libibverbs requires `pd` to be live, and `list` to be valid during the call.
        unsafe { Ok(Pd::get(pd)?.advise(advice, sges(list, count)?)?) }
    }))
}
