//! Memory windows.

use std::ffi::c_int;

use emu_verbs::{Access, Lkey, MemoryWindow, SendRequest, WindowBind, WindowType};

use super::domain::Pd;
use super::object::{Object, new_handle};
use super::post::with_flags;
use super::qp::Qp;
use crate::abi::*;
use crate::boundary::*;

type Mw = Object<ibv_mw, MemoryWindow>;

pub unsafe extern "C" fn alloc_mw(pd: *mut ibv_pd, r#type: u32) -> *mut ibv_mw {
    // SAFETY: libibverbs requires `pd` to be live.
    pointer(control("ibv_alloc_mw", || unsafe {
        let kind =
            [WindowType::One, WindowType::Two].into_iter().find(|&kind| kind as u32 == r#type);
        let window =
            Pd::get(pd)?.alloc_window(kind.ok_or(invalid("the type of a window is 1 or 2"))?)?;
        Ok(Mw::create(
            ibv_mw {
                context: (*pd).context,
                pd,
                rkey: window.rkey().0,
                handle: new_handle(),
                r#type,
            },
            window,
        ))
    }))
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: libibverbs requires `mw` to be live.
    status(control("ibv_dealloc_mw", || unsafe { Mw::destroy(mw, |_| Ok(())) }))
}

/// Describes the bind of a window of this kind, which gives its key the low bits of `rkey`.
///
/// # Safety
/// `qp`, `mw` and the region in `info` must each be null or live.
pub unsafe fn bind_from_c(
    qp: *mut ibv_qp,
    (mw, kind): (*mut ibv_mw, WindowType),
    rkey: u32,
    info: &ibv_mw_bind_info,
) -> Outcome<WindowBind> {
    // SAFETY: the QP, the window and the region are each null or live.
    unsafe {
        let (window, region) = (Mw::trusted(mw)?, info.mr.as_ref());
        // Another context's keys could name objects of this one.
        ensure(
            window.kind() == kind
                && (*mw).context == (*qp).context
                && region.is_none_or(|region| region.context == (*qp).context),
            invalid(
                "ibv_bind_mw binds type 1 windows and a post binds type 2, with the QP, window and region in one context",
            ),
        )?;
        let (lkey, access) = (
            Lkey(region.map_or(0, |region| region.lkey)),
            Access::from_bits(info.mw_access_flags)
                .ok_or(invalid("mw_access_flags has a bit that is no IBV_ACCESS flag"))?,
        );
        Ok(WindowBind::new(window.rkey_with(rkey as u8), lkey, info.addr, info.length, access))
    }
}

pub unsafe extern "C" fn bind_mw(qp: *mut ibv_qp, mw: *mut ibv_mw, how: *mut ibv_mw_bind) -> c_int {
    // SAFETY: libibverbs requires `qp` and `mw` to be live, and `how` to be valid during the call.
    status(fast("ibv_bind_mw", || unsafe {
        let (pair, how) = (&Qp::trusted(qp)?.pair, argument(how)?);
        ensure(
            how.bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED == 0,
            invalid("a type 1 window cannot be ZERO_BASED"),
        )?;
        let bind = bind_from_c(
            qp,
            (mw, WindowType::One),
            argument(mw)?.rkey.wrapping_add(1),
            &how.bind_info,
        )?;
        super::ordering::posting(pair.qpn());
        pair.post_send(&with_flags(SendRequest::bind(how.wr_id, bind), how.send_flags)?)?;
        (*mw).rkey = bind.rkey.0;
        Ok(())
    }))
}
