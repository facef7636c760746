//! The command keeps its streams, its inherited state and its exit status.

mod common;

use common::{PROGRAM, clean_output, run_script};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

#[test]
fn the_exit_code_is_the_commands() {
    for code in [0, 1, 130, 255] {
        assert_eq!(run_script(&format!("exit {code}")).status().unwrap().code(), Some(code));
    }
}

#[test]
fn the_standard_streams_are_the_commands() {
    let mut command = run_script("cat; echo complaint >&2");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut run = command.spawn().unwrap();
    run.stdin.take().unwrap().write_all(b"input").unwrap();
    let output = run.wait_with_output().unwrap();
    assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"input"[..], &b"complaint\n"[..]));
}

#[test]
fn we_die_of_the_commands_signal_and_leave_no_core() {
    let directory = tempfile::tempdir().unwrap();
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGPIPE, libc::SIGSEGV, libc::SIGABRT] {
        let script = format!(
            r#"ulimit -c $(ulimit -Hc); exec "$0" run sh -c 'ulimit -c 0; kill -{signal} $$'"#
        );
        let mut shell = Command::new("sh");
        let status = shell.args(["-c", &script, PROGRAM]).current_dir(&directory).status().unwrap();
        assert_eq!((status.signal(), status.core_dumped()), (Some(signal), false));
    }
}

#[test]
fn a_signal_from_the_command_is_not_sent_back_to_it() {
    // Signals are passed on in order, so a USR1 would kill the command before our USR2 came.
    let script =
        "trap 'echo alive; exit' USR2; kill -USR1 $PPID; echo sent; while :; do sleep 0.01; done";
    let mut run = run_script(script).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "sent");
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -USR2 {}", run.id())])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(lines.next().as_deref(), Some("alive"));
    assert!(run.wait().unwrap().success());
}

/// The blocked and the ignored signals of a command started by `env` with these arguments.
fn signal_state(arguments: &[&str]) -> Vec<u32> {
    let mut env = Command::new("env");
    env.args(arguments).args(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]);
    // Only the standard signals: the C library takes the next two for itself.
    let standard = |line: &str| u32::from_str_radix(&line[line.len() - 8..], 16).unwrap() << 1;
    clean_output(&mut env).lines().map(standard).collect()
}

#[test]
fn blocked_and_ignored_signals_are_inherited() {
    let plain = ["--default-signal", "--"];
    let unusual = ["--ignore-signal=HUP,PIPE,CHLD", "--block-signal=USR1,URG"];
    assert_ne!(signal_state(&plain), signal_state(&unusual));
    for setting in [plain, unusual] {
        let through_us = [&setting[..], &[PROGRAM, "run"]].concat();
        assert_eq!(signal_state(&through_us), signal_state(&setting), "{setting:?}");
    }
}

#[test]
fn the_limit_on_open_files_is_inherited() {
    let script = r#"ulimit -Sn 200; exec "$0" run sh -c 'ulimit -Sn'"#;
    assert_eq!(clean_output(Command::new("sh").args(["-c", script, PROGRAM])), "200\n");
}
