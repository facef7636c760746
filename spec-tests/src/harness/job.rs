//! A running command with a deadline, and what it printed.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use tempfile::NamedTempFile;

use super::SocketTables;

/// Signs that the emulator, the dynamic loader or the system's own libibverbs had a complaint.
const COMPLAINTS: [&str; 5] =
    ["rdma-emu:", "ld.so:", "no version information", "libibverbs: ", "panicked at"];

/// A command in a process group of its own. Dropping the job kills that group.
///
/// A job that is dropped by a panic prints its output, so a failure shows both sides of a pair.
pub struct Job {
    script: String,
    child: Child,
    group_leader: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    deadline: Instant,
    sockets: SocketTables,
}

impl Job {
    pub(super) fn start(
        mut command: Command,
        script: &str,
        limit: Duration,
        sockets: SocketTables,
    ) -> Self {
        // The leader kills its group when its input closes. That also happens when the test
        // process is killed, and while the leader lives the group's ID cannot be anyone else's.
        let group_leader = Command::new("/bin/sh")
            .args(["-c", "read -r _; kill -KILL 0"])
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .expect("start a process group");

        // Files, because a pipe stays open for as long as any descendant holds it.
        let log = || NamedTempFile::new().expect("create a log file");
        let (stdout, stderr) = (log(), log());
        let child = command
            .process_group(group_leader.id().cast_signed())
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().expect("open the log file"))
            .stderr(stderr.reopen().expect("open the log file"))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start `{script}`: {error}"));
        let deadline = Instant::now() + limit;
        Self { script: script.to_owned(), child, group_leader, stdout, stderr, deadline, sockets }
    }

    /// Writes a line to the command's standard input.
    pub fn send_line(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("standard input is a pipe");
        writeln!(input, "{line}").expect("write to the command");
    }

    /// Waits for the command to exit. Processes that it left behind live until the job is dropped.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        self.wait_until("the command to exit", |output| output.status.is_some())
    }

    /// Waits until the output so far satisfies `done`, whether or not the command has exited.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut done: impl FnMut(&Output) -> bool) -> Output {
        // The checks thin out, so as to take little from programs that are being timed.
        let mut pause = Duration::from_millis(1);
        loop {
            let output = self.output();
            if done(&output) {
                return output;
            }
            assert!(Instant::now() < self.deadline, "timed out waiting for {what}");
            thread::sleep(pause);
            pause = Duration::from_millis(20).min(pause * 2);
        }
    }

    /// Waits until the command listens on this TCP port.
    #[track_caller]
    pub fn wait_for_listener(&mut self, port: u16) {
        let sockets = self.sockets.clone();
        let output = self.wait_until("a listener", |output| {
            output.status.is_some() || sockets.is_listening(port)
        });
        assert!(output.status.is_none(), "the server exited before it listened on port {port}");
    }

    fn output(&mut self) -> Output {
        // The status comes first, so that the output is whole whenever there is a status.
        let status = self.child.try_wait().expect("check on the command");
        let read = |file: &NamedTempFile| {
            String::from_utf8_lossy(&fs::read(file).expect("read the log file")).into_owned()
        };
        let (stdout, stderr) = (read(&self.stdout), read(&self.stderr));
        Output { script: self.script.clone(), status, stdout, stderr }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.output());
        }
        // `wait` closes the leader's input first. The kill covers a command that left the group.
        let _ = self.group_leader.wait();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a command has printed. It displays as a transcript, for use in assertion messages.
pub struct Output {
    script: String,
    /// `None` while the command runs.
    pub status: Option<ExitStatus>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Asserts that the command exited with status 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.is_some_and(|status| status.success()), "the command failed\n{self}");
        self
    }

    /// Asserts that the command exited with this code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.and_then(|status| status.code()), Some(code), "{self}");
        self
    }

    /// Asserts success, with no `rdma-emu:` line and no warning from the loader.
    #[track_caller]
    pub fn clean(self) -> Self {
        let output = self.success();
        let lines = output.stdout.lines().chain(output.stderr.lines());
        let is_seed = |line: &&str| {
            ["rdma-emu: random faults;", "rdma-emu: chaos;"]
                .iter()
                .any(|start| line.starts_with(start))
        };
        let lines = lines.filter(|line| !is_seed(line));
        for complaint in COMPLAINTS {
            let found = lines.clone().any(|line| line.contains(complaint));
            assert!(!found, "a clean run does not print `{complaint}`\n{output}");
        }
        output
    }

    /// Asserts that standard error holds these texts, in this order.
    #[track_caller]
    pub fn says(self, texts: &[&str]) -> Self {
        let mut rest = self.stderr.as_str();
        for text in texts {
            rest = rest
                .split_once(text)
                .unwrap_or_else(|| panic!("the messages lack `{text}`\n{self}"))
                .1;
        }
        self
    }

    /// Asserts that standard output holds `text`, counting any run of white space as one space.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        let words = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains(text), "the output lacks `{text}`\n{self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.status.map_or("still running".to_owned(), |status| status.to_string());
        writeln!(f, "$ {}\n({status})", self.script)?;
        write!(f, "--- stdout\n{}--- stderr\n{}---", self.stdout, self.stderr)
    }
}
