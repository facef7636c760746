//! Builds `libibverbs.so.1` from emu-preload, for the program to carry inside itself.
//!
//! Cargo cannot give a cdylib versioned symbols, nor hand one crate's artifact to another. So a
//! second cargo builds an archive, and the C compiler links it with a version script.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What the library is made from, relative to the workspace.
const INPUTS: &[&str] = &[
    "emu-abi",
    "emu-core",
    "emu-transport",
    "emu-verbs",
    "emu-preload",
    "Cargo.toml",
    "Cargo.lock",
];

fn main() {
    if from_cargo("CARGO_CFG_TARGET_ENV") != "gnu" || from_cargo("CARGO_CFG_TARGET_OS") != "linux" {
        return println!("cargo::error=rdma-emu needs Linux with glibc, and does not work on musl");
    }
    let package = PathBuf::from(from_cargo("CARGO_MANIFEST_DIR"));
    let workspace = package.parent().expect("emu-cli is inside the workspace");
    let out_dir = PathBuf::from(from_cargo("OUT_DIR"));
    for input in INPUTS {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let archive = build_archive(workspace, &nested_target_dir(&out_dir));
    link(&archive, &workspace.join("emu-preload"), &out_dir.join("libibverbs.so.1"));
}

/// A directory beside those of the outer profiles: they share it, and none of their locks cover it.
fn nested_target_dir(out_dir: &Path) -> PathBuf {
    // OUT_DIR is somewhere under TARGET/PROFILE/build.
    let build = out_dir.ancestors().take(4).find(|directory| directory.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out_dir).join("preload")
}

/// Builds emu-preload with full optimisation, whatever the outer profile: it is the data path.
fn build_archive(workspace: &Path, target_dir: &Path) -> PathBuf {
    let target = from_cargo("TARGET");
    let mut cargo = Command::new(from_cargo("CARGO"));
    // With the lock file obeyed, cargo uses the network only for a crate that it does not have.
    cargo.current_dir(workspace).args([
        "build",
        "--profile",
        "library",
        "--locked",
        "-p",
        "emu-preload",
    ]);
    cargo.arg("--target").arg(&target).arg("--target-dir").arg(target_dir);
    // A configured build directory would be the outer one, whose lock is held until we return.
    cargo.env("CARGO_BUILD_BUILD_DIR", target_dir);
    // Lints, sanitizers and coverage must not get into other people's programs. An empty value,
    // unlike a missing one, also overrides cargo's configuration files.
    for name in ["CARGO_ENCODED_RUSTFLAGS", "RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env(name, "");
    }
    // These describe emu-cli's build, and the nested build scripts would take them for their own.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_FEATURE_") || text.starts_with("CARGO_CFG_") {
            cargo.env_remove(&name);
        }
    }
    run(&mut cargo);
    target_dir.join(target).join("library/libemu_preload.a")
}

/// Links with the arguments in `link.args`, which the tests use too.
///
/// `nodelete` is there because our threads and fork handlers outlive a `dlclose`, and
/// `-Bsymbolic-functions` because a program that wraps a verb must not see our own calls to it.
fn link(archive: &Path, package: &Path, library: &Path) {
    let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into()));
    cc.current_dir(package).arg("-o").arg(library);
    // Nothing refers to the exported functions, so the linker would not fetch them by itself.
    cc.arg("-Wl,--whole-archive").arg(archive).arg("-Wl,--no-whole-archive");
    run(cc.arg("@link.args"));
}

/// Captures the output, since cargo would read ours as instructions.
fn run(command: &mut Command) {
    let program = command.get_program().display().to_string();
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{program} could not build the library:\n{complaints}");
}

fn from_cargo(name: &str) -> OsString {
    env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name} for build scripts"))
}
