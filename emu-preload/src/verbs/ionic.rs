//! The functions of `libionic.so.1`. Under another vendor's profile a query gives 0, and a change
//! `EPERM`.

use std::ffi::c_int;

use emu_verbs::Cmb;

use super::context::opened;
use super::domain::Pd;
use crate::abi::*;
use crate::boundary::*;

#[unsafe(no_mangle)]
unsafe extern "C" fn ionic_dv_ctx_get_udma_count(context: *mut ibv_context) -> u8 {
    // SAFETY: libibverbs requires `context` to be live.
    fast("ionic_dv_ctx_get_udma_count", || Ok(unsafe { opened(context) }?.context.udma_count()?))
        .unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ionic_dv_ctx_get_udma_mask(context: *mut ibv_context) -> u8 {
    // SAFETY: libibverbs requires `context` to be live.
    fast("ionic_dv_ctx_get_udma_mask", || Ok(unsafe { opened(context) }?.context.udma_mask()?))
        .unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ionic_dv_pd_get_udma_mask(pd: *mut ibv_pd) -> u8 {
    // SAFETY: libibverbs requires `pd` to be live.
    fast("ionic_dv_pd_get_udma_mask", || Ok(unsafe { Pd::get(pd) }?.udma_mask()?)).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ionic_dv_pd_set_udma_mask(pd: *mut ibv_pd, mask: u8) -> c_int {
    // SAFETY: libibverbs requires `pd` to be live.
    status(control(
        "ionic_dv_pd_set_udma_mask",
        || Ok(unsafe { Pd::get(pd) }?.set_udma_mask(mask)?),
    ))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ionic_dv_pd_set_sqcmb(
    pd: *mut ibv_pd,
    enable: bool,
    express: bool,
    require: bool,
) -> c_int {
    let cmb = Cmb { enable, express, require };
    // SAFETY: libibverbs requires `pd` to be live.
    status(control("ionic_dv_pd_set_sqcmb", || Ok(unsafe { Pd::get(pd) }?.set_send_cmb(cmb)?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ionic_dv_pd_set_rqcmb(
    pd: *mut ibv_pd,
    enable: bool,
    express: bool,
    require: bool,
) -> c_int {
    let cmb = Cmb { enable, express, require };
    // SAFETY: libibverbs requires `pd` to be live.
    status(control("ionic_dv_pd_set_rqcmb", || Ok(unsafe { Pd::get(pd) }?.set_receive_cmb(cmb)?)))
}
