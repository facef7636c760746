//! Each signal reaches the command exactly once, from a process or from the terminal.

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};
use rustix::pty::{self, OpenptFlags};
use std::fs::File;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use tempfile::TempDir;

/// A `run` that leads a session on a terminal of its own, around a command that prints signals.
struct Session {
    run: Child,
    printed: Lines<BufReader<ChildStdout>>,
    keyboard: Option<File>,
    _directory: TempDir,
}

impl Session {
    fn start(arguments: &[&str]) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let program = directory.path().join("print_signals");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/print_signals.c");
        assert!(Command::new("cc").args([source, "-o"]).arg(&program).status().unwrap().success());

        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = pty::openpt(flags).unwrap();
        pty::unlockpt(&keyboard).unwrap();
        let mut run = Command::new("setsid")
            .args(["--ctty", env!("CARGO_BIN_EXE_rdma-emu"), "run"])
            .arg(&program)
            .args(arguments)
            .stdin(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut printed = BufReader::new(run.stdout.take().unwrap()).lines();
        assert_eq!(printed.next().unwrap().unwrap(), "ready");
        Self { run, printed, keyboard: Some(keyboard.into()), _directory: directory }
    }

    fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.run), signal).unwrap();
    }

    fn press_ctrl_c(&self) {
        self.keyboard.as_ref().unwrap().write_all(b"\x03").unwrap();
    }

    #[track_caller]
    fn expect(&mut self, signal: Signal) {
        assert_eq!(self.printed.next().unwrap().unwrap(), signal.as_raw().to_string());
    }

    /// Lower signals are taken first, so a stray SIGINT would come before the SIGTERM.
    #[track_caller]
    fn expect_no_more(mut self) {
        self.send(Signal::TERM);
        self.expect(Signal::TERM);
        assert!(self.run.wait().unwrap().success());
    }
}

#[test]
fn signals_from_a_process_are_passed_on() {
    let mut session = Session::start(&[]);
    for signal in
        [Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::ALARM, Signal::WINCH]
    {
        session.send(signal);
        session.expect(signal);
    }
    session.expect_no_more();
}

#[test]
fn a_hangup_from_a_process_is_passed_on() {
    let mut session = Session::start(&[]);
    session.send(Signal::HUP);
    session.expect(Signal::HUP);
    assert!(session.run.wait().unwrap().success());
}

#[test]
fn ctrl_c_arrives_once() {
    let mut session = Session::start(&[]);
    // A second SIGINT would merge with a first that is still pending, so the command goes first.
    session.send(Signal::STOP);
    waitpid(Some(Pid::from_child(&session.run)), WaitOptions::UNTRACED).unwrap();
    session.press_ctrl_c();
    session.expect(Signal::INT);
    session.send(Signal::CONT);
    session.expect_no_more();
}

#[test]
fn a_signal_to_the_group_arrives_once_and_a_later_one_to_us_is_passed_on() {
    let mut session = Session::start(&[]);
    let run = Pid::from_child(&session.run);
    session.send(Signal::STOP);
    waitpid(Some(run), WaitOptions::UNTRACED).unwrap();
    kill_process_group(run, Signal::INT).unwrap();
    session.expect(Signal::INT);
    session.send(Signal::CONT);
    for signal in [Signal::USR1, Signal::INT] {
        session.send(signal);
        session.expect(signal);
    }
    session.expect_no_more();
}

#[test]
fn a_signal_to_the_group_reaches_a_command_that_left_it() {
    let mut session = Session::start(&["own-group"]);
    kill_process_group(Pid::from_child(&session.run), Signal::INT).unwrap();
    session.expect(Signal::INT);
    session.expect_no_more();
}

#[test]
fn ctrl_c_reaches_a_command_that_left_our_group() {
    let mut session = Session::start(&["own-group"]);
    session.press_ctrl_c();
    session.expect(Signal::INT);
    session.expect_no_more();
}

#[test]
fn closing_the_terminal_hangs_the_command_up() {
    let mut session = Session::start(&[]);
    session.keyboard = None;
    session.expect(Signal::HUP);
    assert!(session.run.wait().unwrap().success());
}
