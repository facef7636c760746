//! Compiles the programs in `spec-tests/programs`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use tempfile::TempDir;

/// Where `spec-tests/run` has put conda-forge's rdma-core 65.
pub fn rdma_core_65() -> String {
    std::env::var("RDMA_CORE_65").expect("spec-tests/run sets RDMA_CORE_65")
}

/// Returns the executable's bytes, which are kept so that a test process compiles it only once.
pub(super) fn build(programs: &Path, name: &str, flags: &str) -> Vec<u8> {
    static BUILT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    built.entry(format!("{name} {flags}")).or_insert_with(|| compile(programs, name, flags)).clone()
}

fn compile(programs: &Path, name: &str, flags: &str) -> Vec<u8> {
    let directory = TempDir::new().expect("create a build directory");
    let executable = directory.path().join(name);
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"]).arg(&executable);
    if programs.join(name).is_dir() {
        cc.args(c_files(&programs.join(name))).args(c_files(&programs.join("common")));
    } else {
        cc.arg(programs.join(format!("{name}.c")));
    }
    cc.args(flags.split_whitespace());
    let output = cc.output().expect("start cc; spec-tests/run installs it");
    assert!(
        output.status.success(),
        "{name} does not compile:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    fs::read(executable).expect("read the compiled program")
}

fn c_files(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory)
        .expect("list a program's sources")
        .map(|entry| entry.expect("list a program's sources").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "c"))
}
