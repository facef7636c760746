//! Puts the libibverbs that we carry where the command's loader will find it.

use crate::directory::{self, Directory};
use crate::message::Failure;
use emu_transport::os::user_directory;
use rustix::fs::{MemfdFlags, StatVfsMountFlags};
use rustix::thread::{CapabilitySet, capabilities};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libibverbs.so.1"));
const SONAME: &str = "libibverbs.so.1";
/// The other names under which programs open the library.
const ALIASES: &[&str] = &["libibverbs.so", "libionic.so.1", "libionic.so"];

/// The loader splits or expands its variables at these, and has no way to quote them.
const SPECIAL_TO_LOADER: &[u8] = b" :;$";

/// The library, in a private directory that is removed on drop.
pub struct Library {
    directory: Directory,
    /// Holds the library where no file system lets it be executed.
    _memory: Option<File>,
}

impl Library {
    /// Writes the library under the first temporary directory that can serve.
    pub fn install() -> Result<Self, Failure> {
        let places = places();
        let mut executable = places.iter().filter(|place| allows_execution(place));
        if let Some(library) = executable.find_map(|place| Self::as_file(place).ok()) {
            return Ok(library);
        }
        let mut reasons = String::new();
        for place in &places {
            match Self::in_memory(place) {
                Ok(library) => return Ok(library),
                Err(error) => reasons += &format!("; {}: {error}", place.display()),
            }
        }
        Err(Failure::Setup(format!("set TMPDIR to a directory that can hold our library{reasons}")))
    }

    /// Writes it under this directory.
    pub fn as_file(place: &Path) -> io::Result<Self> {
        let directory = private_directory(place)?;
        let path = directory.path().join(SONAME);
        fs::write(&path, IMAGE)?;
        fs::set_permissions(path, Permissions::from_mode(0o644))?;
        Ok(Self { directory, _memory: None })
    }

    /// `noexec` applies to the file that a link leads to, and not to the link.
    fn in_memory(place: &Path) -> io::Result<Self> {
        let directory = private_directory(place)?;
        let mut memory = File::from(rustix::fs::memfd_create(SONAME, MemfdFlags::CLOEXEC)?);
        memory.write_all(IMAGE)?;
        // In a PID namespace, /proc may know us by another number than our own.
        let target = fs::canonicalize("/proc/self")?.join(format!("fd/{}", memory.as_raw_fd()));
        symlink(target, directory.path().join(SONAME))?;
        Ok(Self { directory, _memory: Some(memory) })
    }

    /// The private directory that holds it.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// The variables that make a command load the library, added to the values that we inherited.
    ///
    /// Both are needed: a program's RPATH beats the search path, and only the path leads to the
    /// aliases.
    pub fn environment(&self) -> [(&'static str, OsString); 2] {
        let inherited = |name| env::var_os(name).unwrap_or_default();
        [
            ("LD_PRELOAD", self.preload(&inherited("LD_PRELOAD"))),
            ("LD_LIBRARY_PATH", self.search_path(&inherited("LD_LIBRARY_PATH"))),
        ]
    }

    /// Ours goes last, since sanitizers and wrappers of verbs work only from in front of it.
    /// That of an enclosing `run` would hide it, and is left out.
    fn preload(&self, inherited: &OsStr) -> OsString {
        let ours = self.directory.path().join(SONAME);
        let entries = inherited.as_bytes().split(|byte| b" :".contains(byte));
        let mut kept: Vec<_> = entries.filter(|e| !e.is_empty() && !is_from_a_run(e)).collect();
        kept.push(ours.as_os_str().as_bytes());
        OsString::from_vec(kept.join(&b':'))
    }

    fn search_path(&self, inherited: &OsStr) -> OsString {
        let mut path = OsString::from(self.directory.path());
        // An empty entry would stand for the current directory.
        if !inherited.is_empty() {
            path.extend([OsStr::new(":"), inherited]);
        }
        path
    }
}

/// The directories to try, best first, by absolute paths that the loader can take.
fn places() -> Vec<PathBuf> {
    let chosen = ["XDG_RUNTIME_DIR", "TMPDIR"].into_iter().filter_map(env::var_os);
    let mut places: Vec<_> = chosen
        .chain(["/tmp".into(), "/dev/shm".into()])
        .filter_map(|place| fs::canonicalize(place).ok())
        .filter(|place| !place.as_os_str().as_bytes().iter().any(|b| SPECIAL_TO_LOADER.contains(b)))
        .collect();
    if may_change_user() {
        let is_open =
            |directory: &Path| directory.metadata().is_ok_and(|found| found.mode() & 0o001 != 0);
        places.sort_by_key(|place| !place.ancestors().all(is_open));
    }
    places
}

/// Whether the command can become another user, who must then be able to load the library.
pub fn may_change_user() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SETUID))
}

fn allows_execution(place: &Path) -> bool {
    rustix::fs::statvfs(place).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// A new directory that only our user can list or change, with the aliases already in it.
fn private_directory(place: &Path) -> io::Result<Directory> {
    let directory = Directory::new(place)?;
    for alias in ALIASES {
        symlink(SONAME, directory.path().join(alias))?;
    }
    let user = rustix::process::geteuid().as_raw();
    DirBuilder::new().mode(0o700).create(user_directory(directory.path(), user))?;
    if may_change_user() {
        fs::set_permissions(directory.path(), Permissions::from_mode(0o711))?;
    }
    Ok(directory)
}

fn is_from_a_run(entry: &[u8]) -> bool {
    let mut parts = entry.rsplit(|&byte| byte == b'/');
    parts.next() == Some(SONAME.as_bytes())
        && parts.next().is_some_and(|directory| directory.starts_with(directory::PREFIX.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn another_process_loads_the_library_from_our_memory() {
        let library = Library::in_memory(&env::temp_dir()).unwrap();
        let mut cat = Command::new("cat");
        let output = cat.arg("/proc/self/maps").envs(library.environment()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert!(String::from_utf8_lossy(&output.stdout).contains("/memfd:libibverbs.so.1"));
    }
}
