//! Builds `libibverbs.so.1` from emu-preload, for the program to carry inside itself.
//!
//! Cargo cannot give a cdylib versioned symbols, nor hand one crate's artifact to another. So a
//! second cargo builds an archive, and the C compiler links it with a version script.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What the library is made from, relative to the workspace.
const INPUTS: &[&str] =
    &["emu-core", "emu-transport", "emu-verbs", "emu-preload", "Cargo.toml", "Cargo.lock"];

fn main() {
    let package = PathBuf::from(from_cargo("CARGO_MANIFEST_DIR"));
    let workspace = package.parent().expect("emu-cli is inside the workspace");
    let out_dir = PathBuf::from(from_cargo("OUT_DIR"));
    for input in INPUTS {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let archive = build_archive(workspace, &nested_target_dir(&out_dir));
    link(&archive, &workspace.join("emu-preload/libibverbs.map"), &out_dir.join("libibverbs.so.1"));
}

/// A directory beside those of the outer profiles: they share it, and none of their locks cover it.
fn nested_target_dir(out_dir: &Path) -> PathBuf {
    // OUT_DIR is somewhere under TARGET/PROFILE/build.
    let build = out_dir.ancestors().take(4).find(|directory| directory.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out_dir).join("preload")
}

/// Builds emu-preload for release, whatever the outer profile: it is the data path.
fn build_archive(workspace: &Path, target_dir: &Path) -> PathBuf {
    let target = from_cargo("TARGET");
    let mut cargo = Command::new(from_cargo("CARGO"));
    // With the lock file obeyed, cargo uses the network only for a crate that it does not have.
    cargo.current_dir(workspace).args(["build", "--release", "--locked", "-p", "emu-preload"]);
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
    target_dir.join(target).join("release/libemu_preload.a")
}

fn link(archive: &Path, version_script: &Path, library: &Path) {
    let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into()));
    cc.args(["-shared", "-Wl,-soname,libibverbs.so.1", "-o"]).arg(library);
    // -Wl would split the path at any comma.
    cc.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(version_script);
    // Nothing refers to the exported functions, so the linker would not fetch them by itself.
    cc.arg("-Wl,--whole-archive").arg(archive).arg("-Wl,--no-whole-archive");
    cc.args([
        // Our threads and fork handlers outlive a dlclose.
        "-Wl,-z,nodelete",
        // A program that wraps a verb must not see the calls that we make to it ourselves.
        "-Wl,-Bsymbolic-functions",
        // But what we take from a program's own `malloc` must go back to its own `free`.
        "-Wl,--export-dynamic-symbol=free,--export-dynamic-symbol=realloc",
        "-Wl,-z,defs,-z,relro,-z,now,-z,noexecstack",
        "-Wl,--gc-sections,--strip-debug,--as-needed",
    ]);
    cc.args(["-lgcc_s", "-lutil", "-lrt", "-lpthread", "-lm", "-ldl"]);
    run(&mut cc);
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
