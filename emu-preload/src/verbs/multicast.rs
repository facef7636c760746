//! Multicast groups. The LID is not looked at: the GID alone names a group.

use std::ffi::c_int;

use emu_verbs::Gid;

use super::qp::Qp;
use crate::abi::*;
use crate::boundary::*;

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_attach_mcast(qp: *mut ibv_qp, gid: *const [u8; 16], _lid: u16) -> c_int {
    // SAFETY: libibverbs requires `qp` to be live, and `gid` to be valid during the call.
    status(control("ibv_attach_mcast", || unsafe {
        Ok(Qp::get(qp)?.pair.attach_multicast(Gid(*argument(gid)?))?)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_detach_mcast(qp: *mut ibv_qp, gid: *const [u8; 16], _lid: u16) -> c_int {
    // SAFETY: libibverbs requires `qp` to be live, and `gid` to be valid during the call.
    status(control("ibv_detach_mcast", || unsafe {
        Ok(Qp::get(qp)?.pair.detach_multicast(Gid(*argument(gid)?))?)
    }))
}
