//! The C library's calls that close descriptors. They pass over ours, and say that they did not.

use std::ffi::{c_int, c_uint};

use emu_transport::shield;

use crate::files::next::next;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn close(fd: c_int) -> c_int {
    if shield::find(fd as u32, fd as u32).is_some() {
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
        while let Some(ours) = shield::find(first, last) {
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
        while let Some(ours) = shield::find(first as u32, u32::MAX) {
            (first..ours as c_int).for_each(|fd| _ = libc::syscall(libc::SYS_close, fd));
            first = ours as c_int + 1;
        }
        next!(closefrom: unsafe extern "C" fn(c_int), else Default::default())(first)
    }
}
