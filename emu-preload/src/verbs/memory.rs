//! Memory regions.

use std::ffi::{c_int, c_void};

use emu_verbs::{Access, MemoryRegion};

use super::domain::Pd;
use super::object::{Object, new_handle};
use crate::abi::*;
use crate::boundary::*;

type Mr = Object<ibv_mr, MemoryRegion>;

fn region_access(flags: u32) -> Outcome<Access> {
    let unsupported = IBV_ACCESS_ZERO_BASED
        | IBV_ACCESS_ON_DEMAND
        | IBV_ACCESS_FLUSH_GLOBAL
        | IBV_ACCESS_FLUSH_PERSISTENT;
    ensure(flags & unsupported == 0, UNSUPPORTED)?;
    // These only allow or hint at something, so a device that lacks it loses nothing.
    Access::from_bits(
        flags & !(IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE),
    )
    .ok_or(INVALID)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: the contract, under which the program also keeps the memory while it is registered.
    pointer(control(|| unsafe {
        let region =
            Pd::get(pd)?.register_raw(addr.cast(), length, iova, region_access(access)?)?;
        let (context, lkey, rkey) = ((*pd).context, region.lkey().0, region.rkey().0);
        Ok(Mr::create(
            ibv_mr { context, pd, addr, length, handle: new_handle(), lkey, rkey },
            region,
        ))
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: the contract.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, iova, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: the contract.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, addr.addr() as u64, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    // SAFETY: the contract.
    status(control(|| unsafe { Mr::destroy(mr, |_| false) }))
}
