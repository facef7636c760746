//! Commands that the loader will not put the library into.

mod common;

use common::{PROGRAM, clean_output, run_script};
use std::fs;
use std::process::Command;

#[test]
fn a_statically_linked_command_gets_a_warning_and_still_runs() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [source, program] = ["lone.c", "lone"].map(|name| directory.path().join(name));
    fs::write(&source, "int main(void) { return 3; }").unwrap();
    for linking in ["-static", "-static-pie"] {
        clean_output(Command::new("cc").args([linking, "-fPIE", "-o"]).args([&program, &source]));
        let run = |arguments: &[&str]| {
            let mut command = Command::new(PROGRAM);
            command.args(arguments).current_dir(&directory).env("PATH", directory.path());
            let output = command.output().unwrap();
            assert_eq!(output.status.code(), Some(3));
            String::from_utf8(output.stderr).unwrap()
        };
        for name in ["lone", "./lone"] {
            let warning = run(&["run", name]);
            assert!(warning.contains("lone is statically linked"), "{linking}: {warning}");
        }
        assert_eq!(run(&["run", "--quiet", "lone"]), "");
    }
}

#[test]
fn the_loader_itself_gets_no_warning() {
    let maps = clean_output(&mut run_script("cat /proc/self/maps"));
    let loader = maps.split_whitespace().find(|word| word.contains("/ld-")).unwrap();
    let arguments = ["run", loader, "/bin/cat", "/proc/self/maps"];
    assert!(clean_output(Command::new(PROGRAM).args(arguments)).contains("libibverbs.so.1"));
}
