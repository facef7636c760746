//! Tells when the dynamic loader will not put our library into a command.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, elf};
use rustix::fs::{Access, Mode, StatVfsMountFlags};
use rustix::process::{getgid, getuid};

/// Where `execvp` looks when there is no `PATH`.
pub const DEFAULT_PATH: &str = "/bin:/usr/bin";

enum Kind {
    Static,
    Dynamic,
    /// A script, or a program for another machine.
    Other,
}

/// Why the command will see no device, if its file shows that.
pub fn warning(command: &OsStr) -> Option<String> {
    let path = find(command)?;
    // A file that may be executed but not read is no script.
    let kind = File::open(&path).map_or(Some(Kind::Dynamic), kind_of).unwrap_or(Kind::Other);
    let path_text = path.display();
    match kind {
        Kind::Static => Some(format!(
            "warning: {path_text} is statically linked, so it cannot load our libibverbs and will \
             see no device through its own\n\
             link it dynamically; if it only starts other programs, --quiet hides this warning"
        )),
        Kind::Dynamic => privilege(&path).map(|privilege| {
            format!(
                "warning: {path_text} {privilege}, so the loader ignores LD_PRELOAD and it will \
                 see no device\n\
                 run an unprivileged copy of it, or change user first, as in `sudo rdma-emu run`"
            )
        }),
        Kind::Other => None,
    }
}

fn find(command: &OsStr) -> Option<PathBuf> {
    let can_run =
        |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    if command.as_encoded_bytes().contains(&b'/') {
        return Some(command.into()).filter(can_run);
    }
    let search = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    env::split_paths(&search).map(|directory| directory.join(command)).find(can_run)
}

fn kind_of(file: File) -> Option<Kind> {
    let data = &ReadCache::new(file);
    let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?;
    let has_loader = segments.iter().any(|segment| segment.p_type(endian) == elf::PT_INTERP);
    // The loader itself has none, and obeys LD_PRELOAD. Unlike a static program, it has a name.
    let is_loader = segments
        .iter()
        .filter_map(|segment| segment.dynamic(endian, data).ok()?)
        .flatten()
        .any(|entry| entry.d_tag(endian) == elf::DT_SONAME);
    Some(if has_loader || is_loader { Kind::Dynamic } else { Kind::Static })
}

/// What makes the kernel start the file in secure-execution mode, as ld.so(8) lists it.
fn privilege(path: &Path) -> Option<&'static str> {
    if rustix::fs::statvfs(path).ok()?.f_flag.contains(StatVfsMountFlags::NOSUID) {
        return None;
    }
    let file = path.metadata().ok()?;
    let has = |bits| {
        Mode::from_raw_mode(file.mode()).contains(bits)
            && rustix::thread::no_new_privs() != Ok(true)
    };
    if has(Mode::SUID) && file.uid() != getuid().as_raw() {
        Some("is setuid")
    } else if has(Mode::SGID | Mode::XGRP) && file.gid() != getgid().as_raw() {
        Some("is setgid")
    } else {
        let capable = rustix::fs::getxattr(path, "security.capability", &mut [0; 64]).is_ok();
        (capable && !getuid().is_root()).then_some("has file capabilities")
    }
}
