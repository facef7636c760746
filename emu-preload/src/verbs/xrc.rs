//! XRC domains.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;

use emu_verbs::{XrcDomain, XrcOpen};

use super::context::opened;
use super::object::{Object, unused};
use crate::abi::*;
use crate::boundary::*;

pub type Xrcd = Object<ibv_xrcd, XrcDomain>;

pub unsafe extern "C" fn open_xrcd(
    context: *mut ibv_context,
    attr: *mut ibv_xrcd_init_attr,
) -> *mut ibv_xrcd {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call. At
    // worst the descriptor is not open, and the call fails.
    pointer(control("ibv_open_xrcd", || unsafe {
        let (ibv_xrcd_init_attr { comp_mask, fd, oflags }, device) =
            (*argument(attr)?, &opened(context)?.context);
        ensure(
            comp_mask == IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
            invalid("comp_mask must be FD | OFLAGS"),
        )?;
        let how = match (oflags & libc::O_CREAT != 0, oflags & libc::O_EXCL != 0) {
            (false, _) => XrcOpen::Existing,
            (true, true) => XrcOpen::New,
            (true, false) => XrcOpen::Any,
        };
        let domain = match fd {
            -1 => device.create_xrc_domain()?,
            _ => {
                ensure(
                    fd >= 0 && libc::fcntl(fd, libc::F_GETFD) >= 0,
                    Errno::new(libc::EBADF, "fd is not an open file, nor -1"),
                )?;
                device.open_xrc_domain(BorrowedFd::borrow_raw(fd), how)?
            }
        };
        Ok(Xrcd::create(ibv_xrcd { context }, domain))
    }))
}

pub unsafe extern "C" fn close_xrcd(xrcd: *mut ibv_xrcd) -> c_int {
    // SAFETY: libibverbs requires `xrcd` to be live.
    status(control("ibv_close_xrcd", || unsafe {
        Xrcd::destroy(xrcd, |domain| {
            unused(domain.is_in_use(), "destroy the QPs and SRQs made through it")
        })
    }))
}
