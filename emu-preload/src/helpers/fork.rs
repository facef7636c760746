//! Fork protection, of which we need none.
//!
//! A NIC writes to physical pages, which copy-on-write can take away from the parent. Our device
//! uses the process's own addresses.

use crate::abi::IBV_FORK_UNNEEDED;
use std::ffi::{c_int, c_void};

#[unsafe(no_mangle)]
pub extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_is_fork_initialized() -> u32 {
    IBV_FORK_UNNEEDED
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dontfork_range(_base: *mut c_void, _size: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dofork_range(_base: *mut c_void, _size: usize) -> c_int {
    0
}
