//! The C library's calls that close descriptors or replace them. Ours are passed over, or moved out of the way.

use std::ffi::{c_int, c_uint};

use emu_transport::os::fd_guard;

use crate::boundary::control;
use crate::next::next;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    if fd_guard::find(fd as u32, fd as u32).is_some() {
        return 0;
    }
    // SAFETY: the C library's function has this signature.
    unsafe { next!(close: unsafe extern "C-unwind" fn(c_int) -> c_int, else -1)(fd) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close_range(mut first: c_uint, last: c_uint, flags: c_int) -> c_int {
    // SAFETY: the C library's function has this signature.
    unsafe {
        let next =
            next!(close_range: unsafe extern "C" fn(c_uint, c_uint, c_int) -> c_int, else -1);
        while let Some(ours) = fd_guard::find(first, last) {
            if ours > first && next(first, ours - 1, flags) != 0 {
                return -1;
            } else if ours == last {
                return 0;
            }
            first = ours + 1;
        }
        next(first, last, flags)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn closefrom(first: c_int) {
    let mut first = first.max(0);
    // SAFETY: the C library's function has this signature, and the caller gives the descriptors up.
    unsafe {
        while let Some(ours) = fd_guard::find(first as u32, u32::MAX) {
            (first..ours as c_int).for_each(|fd| _ = libc::syscall(libc::SYS_close, fd));
            first = ours as c_int + 1;
        }
        next!(closefrom: unsafe extern "C" fn(c_int), else Default::default())(first)
    }
}

/// Returns false, with `errno` set, if one of ours has the number `new` and cannot move.
fn make_way(old: c_int, new: c_int) -> bool {
    // SAFETY: the command only reads a flag.
    let would_replace = || old != new && unsafe { libc::fcntl(old, libc::F_GETFD) } >= 0;
    fd_guard::find(new as u32, new as u32).is_none()
        || !would_replace()
        || control("dup2", || Ok(fd_guard::vacate(new).map_err(emu_verbs::Error::from)?)).is_ok()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup2(old: c_int, new: c_int) -> c_int {
    // SAFETY: the C library's function has this signature.
    unsafe {
        let next = next!(dup2: unsafe extern "C" fn(c_int, c_int) -> c_int, else -1);
        if make_way(old, new) { next(old, new) } else { -1 }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int {
    // SAFETY: the C library's function has this signature.
    unsafe {
        let next = next!(dup3: unsafe extern "C" fn(c_int, c_int, c_int) -> c_int, else -1);
        if make_way(old, new) { next(old, new, flags) } else { -1 }
    }
}
