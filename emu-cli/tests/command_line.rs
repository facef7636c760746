//! Flags, messages and exit codes.

mod common;

use common::{PROGRAM, clean_output, run_script};
use std::process::Command;

#[track_caller]
fn assert_fails_in_one_line(arguments: &[&str], code: i32, mention: &str) {
    let output = Command::new(PROGRAM).args(arguments).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(code), "{message}");
    assert_eq!(output.stdout, b"");
    assert_eq!(message.lines().count(), 1, "{message}");
    assert!(message.starts_with("rdma-emu: ") && message.contains(mention), "{message}");
}

#[test]
fn a_clean_run_prints_nothing() {
    assert_eq!(clean_output(&mut run_script("true")), "");
}

#[test]
fn everything_after_the_command_belongs_to_it() {
    let arguments = ["run", "--devices", "2", "printf", "%s,", "--devices", "--", "--help", ""];
    assert_eq!(clean_output(Command::new(PROGRAM).args(arguments)), "--devices,--,--help,,");
}

#[test]
fn help_and_version_go_to_standard_output() {
    assert!(clean_output(Command::new(PROGRAM).args(["run", "--help"])).contains("--addr <IP>"));
    assert!(clean_output(Command::new(PROGRAM).arg("--version")).starts_with("rdma-emu "));
}

#[test]
fn a_wrong_command_line_gets_one_line_and_code_2() {
    for (line, mention) in [
        ("", "subcommand"),
        ("runn true", "'run'"),
        ("run", "COMMAND"),
        ("run --", "COMMAND"),
        ("run --bogus true", "--bogus"),
        ("run --device 2 true", "--devices"),
        ("run --addr", "--addr"),
        ("run --addr 127.1 true", "127.1"),
        ("run --devices 0 true", "number of devices"),
        ("run --devices two true", "two"),
        ("run --socket-buffer 0 true", "socket buffer"),
        ("run --devices 1 --addr 127.0.0.2 --addr 127.0.0.3 true", "more addresses than ports"),
        ("run --ports 3 true", "from 1 to 2"),
        ("run --pkeys 0xffff,zz true", "zz"),
        ("run --fault dorp true", "drop, duplicate, reorder, corrupt, ecn, delay"),
        ("run --fault drop,op=akc true", "\"op=akc\" is wrong: an operation is one of send, write"),
        ("run --fault drop,device=emu1 true", "the host has emu0"),
    ] {
        assert_fails_in_one_line(&line.split_whitespace().collect::<Vec<_>>(), 2, mention);
    }
}

#[test]
fn a_command_that_does_not_exist_gets_127() {
    assert_fails_in_one_line(&["run", "no-such-command"], 127, "no-such-command");
    assert_fails_in_one_line(&["run", "two\nlines"], 127, "not found");
}

#[test]
fn a_command_that_cannot_be_executed_gets_126() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_fails_in_one_line(&["run", file.path().to_str().unwrap()], 126, "Permission denied");
}

#[test]
fn an_output_that_cannot_be_written_stops_the_run_and_spares_the_other() {
    let directory = tempfile::tempdir().unwrap();
    let [kept, alias, nowhere] = ["kept", "./kept", "missing/file"]
        .map(|name| format!("{}/{name}", directory.path().display()));
    std::fs::write(&kept, "before").unwrap();
    for (pcap, stats, code, mention) in [
        (&kept, &nowhere, 125, "missing/file"),
        (&nowhere, &kept, 125, "missing/file"),
        (&kept, &alias, 2, "same file"),
    ] {
        assert_fails_in_one_line(
            &["run", "--pcap", pcap, "--stats", stats, "echo", "ran"],
            code,
            mention,
        );
        assert_eq!(std::fs::read_to_string(&kept).unwrap(), "before");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |line: &str| {
        let script = r#"eval "$("$0" completions bash)"
            COMP_WORDS=(rdma-emu "$@") COMP_CWORD=$#
            $(complete -p rdma-emu | grep -o ' _rdma[^ ]*') rdma-emu "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[*]}""#;
        clean_output(Command::new("bash").args(["-c", script, PROGRAM]).args(line.split(' ')))
    };
    assert_eq!(complete("sta"), "status\n");
    assert_eq!(complete("run --pca"), "--pcap\n");
    assert_eq!(complete("run --profile m"), "mlx5\n");
    assert_eq!(complete("run --no-check cq"), "cq-overrun\n");
    assert_eq!(complete("learn lost-p"), "lost-packet\n");
    assert_fails_in_one_line(&["completions", "csh"], 2, "zsh");
}

#[test]
fn a_dash_is_not_taken_for_a_file_to_write() {
    for words in [
        &["run", "--pcap", "-", "true"][..],
        &["run", "--stats", "-", "true"],
        &["learn", "rnr", "--html", "-"],
    ] {
        assert_fails_in_one_line(words, 2, "name a file");
    }
}
