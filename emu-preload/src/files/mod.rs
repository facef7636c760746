//! The kernel's files. Their paths lead into a tree that is made when a process first needs it.
//!
//! Every process makes these calls, some from signal handlers or between `fork` and `exec`. So a
//! path is passed on with no lock taken and nothing allocated, unless it is in that tree.

mod calls;
mod glob;
mod tree;
pub mod umad;

use std::ffi::{CStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use emu_transport::os::{ROOT_VARIABLE, user_directory};
use emu_verbs::sysfs::{CM, DEVICES, MAD, NODES, VERBS};

use crate::boundary::{Outcome, control, quietly};

/// A path, as a value that needs no dropping: a cancelled call unwinds through its frame.
pub type PathBuffer = [u8; libc::PATH_MAX as usize];

/// Whether a call's path is one that we emulate.
///
/// # Safety
/// `path` must be null or a C string.
pub unsafe fn is_ours(path: *const c_char) -> bool {
    // SAFETY: a path that is not null is a C string, and the comparison stops at the string's end.
    let is_under = |top: &&str| unsafe {
        libc::strncmp(path, top.as_ptr().cast(), top.len()) == 0
            && matches!(*path.add(top.len()) as u8, 0 | b'/')
    };
    !path.is_null() && [DEVICES, VERBS, MAD, CM, NODES].iter().any(is_under)
}

/// The directory that stands for `/`, if this process is under a run. Each user has its own.
fn root() -> Option<PathBuf> {
    let (run, user) = (std::env::var_os(ROOT_VARIABLE)?, rustix::process::geteuid().as_raw());
    Some(user_directory(run.as_ref(), user).join("tree"))
}

/// Where one of our paths really is, if there is a tree.
pub fn redirect(path: &CStr) -> Option<PathBuffer> {
    quietly(|| {
        let root = root()?;
        // Without its host a process sees no devices, and not the machine's own.
        let _ = tree::ensure(&root);
        let real = [root.as_os_str().as_bytes(), path.to_bytes_with_nul()].concat();
        let mut buffer: PathBuffer = [0; _];
        buffer.get_mut(..real.len())?.copy_from_slice(&real);
        Some(buffer)
    })
}

/// Turns a path in the tree back into the one that it stands for.
///
/// # Safety
/// `path` must be a C string that can be written.
pub unsafe fn conceal_root(path: *mut c_char) {
    // SAFETY: the path is a writable C string, and the new string is the end of the old one.
    quietly(|| unsafe {
        let (root, whole) = (root()?, CStr::from_ptr(path).to_bytes_with_nul());
        let length = whole.strip_prefix(root.as_os_str().as_bytes())?.len();
        path.copy_from(path.add(whole.len() - length), length);
        Some(())
    });
}

/// Opens a device that we emulate. There is no result if the path is not one.
pub fn open_device(path: &CStr, flags: c_int) -> Option<c_int> {
    let open = || -> Option<Outcome<c_int>> {
        let name = path.to_str().ok()?.strip_prefix(NODES)?.strip_prefix('/')?;
        root()?;
        match name {
            "rdma_cm" => Some(crate::cm::open(flags)),
            _ => Some(umad::open(name.strip_prefix("umad")?.parse().ok()?, flags)),
        }
    };
    control("opening a device file", || open().transpose()).unwrap_or(Some(-1))
}
