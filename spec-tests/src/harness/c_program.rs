//! Compiles the programs in `spec-tests/programs`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use tempfile::TempDir;

use super::lab::SOURCES;

/// Where `spec-tests/run` has put conda-forge's rdma-core 65.
pub fn rdma_core_65() -> String {
    std::env::var("RDMA_CORE_65").expect("spec-tests/run sets RDMA_CORE_65")
}

/// Returns the executable's bytes, which are kept so that a test process compiles it only once.
pub(super) fn build(name: &str, flags: &str) -> Vec<u8> {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<Vec<u8>>>>> = Mutex::new(BTreeMap::new());
    let built = BUILT.lock().unwrap().entry(format!("{name} {flags}")).or_default().clone();
    built.get_or_init(|| compile(&Path::new(SOURCES).join("programs"), name, flags)).clone()
}

fn compile(programs: &Path, name: &str, flags: &str) -> Vec<u8> {
    let directory = TempDir::new().expect("create a build directory");
    let executable = directory.path().join(name);
    let mut cc = Command::new("cc");
    cc.args(["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"]).arg(&executable);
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
