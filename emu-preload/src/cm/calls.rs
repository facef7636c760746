//! The C library's calls that librdmacm makes on its way to the kernel.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::commands::Written;
use super::{File, IN_USE, events, host};
use crate::abi::*;
use crate::boundary::control;
use crate::next::next;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn write(fd: c_int, buffer: *const c_void, size: usize) -> isize {
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe {
        if IN_USE.load(Relaxed)
            && Written::SIZES.contains(&size)
            // Only a channel's bytes are read: for any other file a bad pointer must give EFAULT.
            && let Some(file) = File::find(fd)
            && let Some(written) = Written::recognise(buffer, size)
        {
            let done = match written.header.cmd {
                _ if control(written.name(), || Ok(file.on(&host()?).check_opener()?)).is_err() => {
                    false
                }
                RDMA_USER_CM_CMD_GET_EVENT => events::next(file, written),
                _ => control(written.name(), || written.carry_out(file)).is_ok(),
            };
            return if done { size as isize } else { -1 };
        }
        next!(write: unsafe extern "C-unwind" fn(c_int, *const c_void, usize) -> isize, else -1)(
            fd, buffer, size,
        )
    }
}

/// librdmacm takes only a character device for a channel.
macro_rules! disguise {
    ($($name:ident($($version:ident)?);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($version: c_int,)? fd: c_int, status: *mut libc::stat) -> c_int {
            type Function = unsafe extern "C" fn($($version: c_int,)? c_int, *mut libc::stat) -> c_int;
            // SAFETY: the C library's function has this signature, and has filled `status` in.
            unsafe {
                let result = next!($name: Function, else -1)($($version,)? fd, status);
                if result == 0 && (*status).st_mode & libc::S_IFMT == libc::S_IFSOCK && File::find(fd).is_some() {
                    (*status).st_mode = libc::S_IFCHR | 0o666;
                }
                result
            }
        }
    )*};
}

disguise! {
    fstat();
    fstat64();
    __fxstat(version);
    __fxstat64(version);
}
