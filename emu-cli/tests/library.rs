//! Where the library is put, and how the command comes to load it.

mod common;

use common::{PROGRAM, clean_output, run_script};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// A directory on a file system that allows execution, since the tests themselves run from it.
fn scratch() -> TempDir {
    tempfile::tempdir_in(fs::canonicalize(env!("CARGO_TARGET_TMPDIR")).unwrap()).unwrap()
}

/// The directory under which a run put the library.
fn place_chosen(runtime_dir: &Path, tmpdir: &Path) -> PathBuf {
    let mut command = run_script(r#"printf %s "${LD_LIBRARY_PATH%%:*}""#);
    let directory = clean_output(command.env("XDG_RUNTIME_DIR", runtime_dir).env("TMPDIR", tmpdir));
    Path::new(&directory).parent().unwrap().to_owned()
}

#[test]
fn the_command_loads_the_library_even_with_an_empty_environment() {
    let maps = clean_output(run_script("cat /proc/self/maps").env_clear());
    assert!(maps.contains("libibverbs.so.1"), "{maps}");
}

#[test]
fn the_directory_is_private_and_holds_the_unversioned_name() {
    let script = r#"cd "${LD_LIBRARY_PATH%%:*}"; stat -c %a .; readlink libibverbs.so"#;
    // Root's command may become another user, who must reach the library.
    let sets = rustix::thread::capabilities(None).unwrap();
    let mode =
        if sets.effective.contains(rustix::thread::CapabilitySet::SETUID) { 711 } else { 700 };
    assert_eq!(clean_output(&mut run_script(script)), format!("{mode}\nlibibverbs.so.1\n"));
}

#[test]
fn the_directory_is_removed_however_the_command_ends() {
    for ending in ["exit 0", "exit 3", "kill -KILL $$"] {
        let place = scratch();
        let mut command = run_script(&format!("ls \"$XDG_RUNTIME_DIR\"; {ending}"));
        let output = command.env("XDG_RUNTIME_DIR", place.path()).output().unwrap();
        assert!(output.stdout.starts_with(b"rdma-emu-lib."), "{output:?}");
        assert_eq!(fs::read_dir(&place).unwrap().count(), 0, "after {ending}");
    }
}

#[test]
fn the_runtime_directory_comes_before_tmpdir() {
    let (first, second) = (scratch(), scratch());
    assert_eq!(place_chosen(first.path(), second.path()), first.path());
}

#[test]
fn a_place_that_cannot_serve_is_passed_over() {
    let (bad, good) = (scratch(), scratch());
    let mut places = vec![PathBuf::new(), bad.path().join("missing"), "/proc".into()];
    for name in ["a space", "a:colon", "a;semicolon", "$LIB"] {
        fs::create_dir(bad.path().join(name)).unwrap();
        places.push(bad.path().join(name));
    }
    for place in places {
        assert_eq!(place_chosen(&place, good.path()), good.path(), "{place:?}");
    }
}

#[test]
fn a_relative_place_survives_a_change_of_directory() {
    let place = scratch();
    let mut command = run_script("cd /; cat /proc/self/maps");
    let maps = clean_output(command.current_dir(&place).env("XDG_RUNTIME_DIR", "."));
    assert!(maps.contains(place.path().to_str().unwrap()), "{maps}");
}

#[test]
fn the_loader_variables_keep_what_the_user_had() {
    let mut command = run_script("echo $LD_PRELOAD; echo $LD_LIBRARY_PATH");
    command.env("LD_PRELOAD", "libm.so.6 libc.so.6").env("LD_LIBRARY_PATH", "/one:/two");
    let output = clean_output(&mut command);
    let ours = output.lines().nth(1).unwrap().split(':').next().unwrap();
    assert_eq!(output, format!("libm.so.6:libc.so.6:{ours}/libibverbs.so.1\n{ours}:/one:/two\n"));
}

#[test]
fn an_empty_search_path_does_not_become_the_current_directory() {
    let path = clean_output(run_script("echo $LD_LIBRARY_PATH").env("LD_LIBRARY_PATH", ""));
    assert!(path.starts_with('/') && !path.contains(':'), "{path}");
}

#[test]
fn a_nested_run_preloads_only_its_own_library() {
    let mut command = run_script(r#"echo $LD_PRELOAD; "$0" run printenv LD_PRELOAD"#);
    let output = clean_output(command.arg(PROGRAM).env("LD_PRELOAD", "libm.so.6"));
    let (outer, inner) = output.trim_end().split_once('\n').unwrap();
    assert_ne!(outer, inner);
    let entries: Vec<_> = inner.split(':').collect();
    assert!(matches!(entries[..], ["libm.so.6", ours] if ours.ends_with("/libibverbs.so.1")));
}

/// The mappings of a command that ran with `noexec` file systems over the given directories.
fn maps_with_noexec(directories: &str) -> String {
    // The program may itself be under a directory that gets covered.
    let script = format!(
        r#"exec 3<"$0"
        for directory in {directories}; do mount -t tmpfs -o noexec none $directory || exit; done
        exec /proc/self/fd/3 run cat /proc/self/maps"#
    );
    let mut command = Command::new("unshare");
    command.args(["-Urm", "sh", "-c", &script, PROGRAM]);
    clean_output(command.env_remove("XDG_RUNTIME_DIR").env_remove("TMPDIR"))
}

#[test]
#[ignore = "needs user namespaces, which containers often forbid"]
fn the_library_loads_from_memory_when_every_place_is_noexec() {
    let maps = maps_with_noexec("/tmp /dev/shm");
    assert!(maps.contains("/memfd:libibverbs.so.1"), "{maps}");
}
