//! Counter files. Each gets its value when it is opened.

use std::ffi::{CStr, OsStr, c_int};
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use emu_verbs::Host;

use super::{DEVICES, ROOT_VARIABLE};
use crate::boundary::control;

/// Whether a path that is about to be opened could name a counter. It may be a bare name, as
/// under `grep -r` or after `cd`.
pub fn may_be_counter(path: &CStr) -> bool {
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.contains(&b'_')
        && emu_verbs::Counters::default().files().any(|(_, counter, _)| counter.as_bytes() == name)
}

/// If `path`, taken from `directory`, is a counter in the run's tree, brings it up to date.
pub fn refresh(directory: c_int, path: &CStr) {
    let _ = control(|| Ok(rewrite(directory, Path::new(OsStr::from_bytes(path.to_bytes())))));
}

fn rewrite(directory: c_int, path: &Path) -> Option<()> {
    let start = if directory == libc::AT_FDCWD {
        PathBuf::new()
    } else {
        format!("/proc/self/fd/{directory}").into()
    };
    let path = fs::canonicalize(start.join(path)).ok()?;
    let tree = [std::env::var_os(ROOT_VARIABLE)?, DEVICES.into()].join(OsStr::new(""));
    let parts: Vec<_> =
        path.strip_prefix(tree).ok()?.iter().map(OsStr::to_str).collect::<Option<_>>()?;
    let [device, "ports", port, _, name] = parts[..] else { return None };
    let device =
        Host::from_env().ok()??.devices().into_iter().find(|other| other.name() == device)?;
    let (_, _, value) =
        device.port_counters(port.parse().ok()?).ok()?.files().find(|file| file.1 == name)?;
    // A new file takes its place, so that a reader that has it open sees one whole value.
    let mut fresh = tempfile::NamedTempFile::new_in(std::env::var_os(ROOT_VARIABLE)?).ok()?;
    writeln!(fresh, "{value}").ok()?;
    fresh.persist(&path).ok().map(drop)
}
