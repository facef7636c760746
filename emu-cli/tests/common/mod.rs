//! Starting the built program, and reading what it printed.

use std::process::Command;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_rdma-emu");

/// `rdma-emu run -- sh -c SCRIPT`
pub fn run_script(script: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(["run", "--", "sh", "-c", script]);
    command
}

/// The output of a command that must succeed and leave standard error empty.
#[track_caller]
pub fn clean_output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
