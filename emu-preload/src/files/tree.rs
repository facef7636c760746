//! Making the tree, and bringing a file in it up to date as it is opened.

use std::ffi::{CStr, OsStr, c_int};
use std::fs;
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use emu_verbs::sysfs::{DEVICES, Tree, may_change};

use super::root;
use crate::boundary::quietly;
use crate::verbs::host;

/// The end of the tree's root, and the start of a device's directory.
const MARK: &[u8] = b"/tree/sys/class/infiniband";

/// Makes the tree, unless it exists, and gives it the devices that the host has now. It appears whole,
/// whichever process wins a race.
pub fn ensure(root: &Path) -> Option<()> {
    let (host, own) = (host().ok()?, root.parent()?);
    if !root.exists() {
        if !own.exists() {
            host.make_user_directory().ok()?;
        }
        let draft = tempfile::tempdir_in(own).ok()?;
        let tree = Tree(draft.path());
        tree.create().and_then(|()| tree.follow_devices(&host)).ok()?;
        let _ = fs::rename(&draft, root);
    }
    Tree(root).follow_devices(&host).ok()
}

/// The directory that a relative path starts from, if that is near the start of a run's tree.
#[inline(never)]
fn start_in_tree(directory: c_int) -> Option<PathBuf> {
    let (mut link, mut start) = (Cursor::new([0; 32]), [0; 512]);
    match directory {
        libc::AT_FDCWD => write!(link, "/proc/self/cwd").ok()?,
        _ => write!(link, "/proc/self/fd/{directory}").ok()?,
    }
    let link = CStr::from_bytes_until_nul(link.get_ref()).ok()?;
    let length = rustix::fs::readlinkat_raw(rustix::fs::CWD, link, &mut start[..]).ok()?;
    let start = &start[..length];
    start.windows(MARK.len()).any(|window| window == MARK).then(|| OsStr::from_bytes(start).into())
}

/// If `path`, taken from `directory`, is a file of the tree that can change, gives it its value.
/// It may be a bare name, as under `grep -r` or after `cd`. Returns whether the file is a new one.
pub fn refresh(directory: c_int, path: &CStr) -> bool {
    let path = path.to_bytes();
    let rewritten = || {
        let start = if path.starts_with(b"/") { PathBuf::new() } else { start_in_tree(directory)? };
        rewrite(&fs::canonicalize(start.join(OsStr::from_bytes(path))).ok()?)
    };
    may_change(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default())
        && quietly(rewritten).is_some()
}

fn rewrite(path: &Path) -> Option<()> {
    let root = root()?;
    let (device, rest) =
        path.strip_prefix(root.join(&DEVICES[1..])).ok()?.to_str()?.split_once("/ports/")?;
    let (port, name) = rest.split_once('/')?;
    let device = host().ok()?.devices().into_iter().find(|other| other.name() == device)?;
    Tree(&root).refresh(&device.port(port.parse().ok()?).ok()?, |file| file == name).then_some(())
}
