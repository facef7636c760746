//! Puts programs where a test's user can run them.
//!
//! A child process writes each file. If this one did, a child that another test was starting could inherit
//! the open file, and running the program would fail with ETXTBSY.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::c_program;

pub(super) fn write(path: &Path, bytes: &[u8]) {
    let mut install = Command::new("install");
    let mut child =
        install.arg("/dev/stdin").arg(path).stdin(Stdio::piped()).spawn().expect("start install");
    child.stdin.take().expect("a pipe").write_all(bytes).expect("write to install");
    assert!(child.wait().is_ok_and(|status| status.success()), "cannot stage {}", path.display());
}

/// For a large program, which is copied only if the paths are on different file systems.
pub(super) fn link_or_copy(from: &Path, to: &Path) {
    let is_public = fs::metadata(from).is_ok_and(|file| file.mode() & 0o005 == 0o005);
    if !is_public || fs::hard_link(from, to).is_err() {
        let bytes = fs::read(from).unwrap_or_else(|error| {
            panic!("cannot read {}: {error}; spec-tests/run builds it", from.display())
        });
        write(to, &bytes);
    }
}

/// A folder with perftest's programs, each behind a script that preloads `programs/no-calibration.c`.
pub(super) fn uncalibrated_perftest() -> TempDir {
    const SCRIPT: &str =
        "#!/bin/sh\nLD_PRELOAD=\"$LD_PRELOAD ${0%/*}/library\" exec \"/usr/bin/${0##*/}\" \"$@\"\n";
    let folder = TempDir::with_prefix("spec-tests-").expect("create a temporary directory");
    fs::set_permissions(&folder, Permissions::from_mode(0o755))
        .expect("open the directory to the test user");
    let path = |name: &str| folder.path().join(name);
    write(&path("library"), &c_program::build("no-calibration", "-shared -fPIC"));
    write(&path("script"), SCRIPT.as_bytes());
    for verb in ["send", "write", "read", "atomic"] {
        for measure in ["bw", "lat"] {
            fs::hard_link(path("script"), path(&format!("ib_{verb}_{measure}")))
                .expect("link a script");
        }
    }
    folder
}
