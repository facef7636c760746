//! The kernel's files. Paths under `/sys/class/infiniband` lead into a tree that the run made.
//!
//! Every process makes these calls, some from signal handlers or between `fork` and `exec`. So a
//! path is passed on with no lock taken and nothing allocated, unless it is ours, or is relative and
//! ends in a counter's name.

mod calls;
mod counters;

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;

use crate::boundary::{Errno, control};

pub const DEVICES: &str = "/sys/class/infiniband";
/// Set by `rdma-emu run`.
const ROOT_VARIABLE: &str = "RDMA_EMU_ROOT";

/// A path, as a value that needs no dropping: a cancelled call unwinds through its frame.
pub type PathBuffer = [u8; libc::PATH_MAX as usize];

/// Whether a call's path is in the emulated tree.
///
/// # Safety
/// `path` must be null or a C string.
pub unsafe fn is_ours(path: *const c_char) -> bool {
    // SAFETY: the caller vouches for it, and the comparison stops at the string's end.
    !path.is_null()
        && unsafe {
            libc::strncmp(path, DEVICES.as_ptr().cast(), DEVICES.len()) == 0
                && matches!(*path.add(DEVICES.len()) as u8, 0 | b'/')
        }
}

/// Where one of our paths really is, if there is a tree.
pub fn redirect(path: &CStr) -> Option<PathBuffer> {
    let found = control(|| {
        let root = std::env::var_os(ROOT_VARIABLE).ok_or(Errno(libc::ENOENT))?;
        let real = CString::new([root.as_bytes(), path.to_bytes()].concat())
            .map_err(|_| Errno(libc::EINVAL))?;
        let (mut buffer, bytes): (PathBuffer, _) = ([0; _], real.as_bytes_with_nul());
        buffer.get_mut(..bytes.len()).ok_or(Errno(libc::ENAMETOOLONG))?.copy_from_slice(bytes);
        Ok(buffer)
    });
    found.ok()
}
