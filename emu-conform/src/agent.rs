//! An agent's process, which may crash, hang or print anything.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use emu_agent::protocol::{Hello, LONGEST_LINE, Order, Reply};
use emu_teach::{printable, span};
use emu_transport::os::lineage;
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;

use crate::rig::{Device, Offer};

/// Long enough to type a password for ssh.
const HELLO_WAIT: Duration = Duration::from_secs(20);
const REPLY_WAIT: Duration = Duration::from_secs(10);
/// How long an agent has to end by itself, once its input has.
const EXIT_WAIT: Duration = Duration::from_secs(2);
/// How much of an agent's own words a message quotes.
const QUOTED_LINES: usize = 6;
const QUOTED_CHARACTERS: usize = 200;

pub(crate) struct Agent {
    child: Child,
    /// Threads do the writing and reading, so that every wait can have a limit.
    orders: Option<Sender<String>>,
    replies: Receiver<Vec<u8>>,
    /// It gets the end of the standard error, once that is closed.
    last_words: Receiver<String>,
    reply_wait: Duration,
}

fn lines(stream: impl Read) -> impl Iterator<Item = Vec<u8>> {
    let mut reader = BufReader::new(stream);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = reader.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut line).ok()?;
        (length > 0).then_some(line)
    })
}

fn quoted(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line.trim_ascii());
    let rest = if text.chars().count() > QUOTED_CHARACTERS { "…" } else { "" };
    printable(&text.chars().take(QUOTED_CHARACTERS).collect::<String>()) + rest
}

impl Agent {
    /// Runs a line of shell, and reads its hello.
    pub fn start(command: &str, scale: f64) -> Result<(Self, Offer), String> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", command])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = shell.spawn().map_err(|error| format!("cannot start /bin/sh: {error}"))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut input, output), errors) = pipes.expect("all three are pipes");
        let (orders, to_write) = crossbeam_channel::unbounded::<String>();
        let (read, replies) = crossbeam_channel::bounded(1);
        let (ended, last_words) = crossbeam_channel::bounded(1);
        thread::spawn(move || {
            to_write.iter().try_for_each(|line| input.write_all(line.as_bytes()))
        });
        thread::spawn(move || {
            let mut said = lines(output).filter(|line| !line.trim_ascii().is_empty());
            said.try_for_each(|line| read.send(line))
        });
        thread::spawn(move || {
            let mut kept = VecDeque::new();
            for line in lines(errors) {
                kept.push_back(format!("\n  {}", quoted(&line)));
                kept.drain(..kept.len().saturating_sub(QUOTED_LINES));
            }
            ended.send(kept.into_iter().collect())
        });
        let reply_wait = REPLY_WAIT.mul_f64(scale);
        let mut agent = Self { child, orders: Some(orders), replies, last_words, reply_wait };
        let hello: Hello = agent.read("its hello", HELLO_WAIT.mul_f64(scale))?;
        let offer = hello.try_into().map_err(|why| format!("the agent's hello is wrong: {why}"))?;
        Ok((agent, offer))
    }

    fn read<T: DeserializeOwned>(&mut self, what: &str, wait: Duration) -> Result<T, String> {
        let trouble = match self.replies.recv_timeout(wait) {
            Ok(line) if line.len() as u64 > LONGEST_LINE => {
                format!(
                    "printed more than {} KiB in one line, in place of {what}",
                    LONGEST_LINE >> 10
                )
            }
            Ok(line) => match serde_json::from_slice(&line) {
                Ok(value) => return Ok(value),
                Err(why) => format!(
                    "printed `{}` in place of {what}: {}",
                    quoted(&line),
                    quoted(why.to_string().as_bytes())
                ),
            },
            Err(RecvTimeoutError::Timeout) => {
                format!(
                    "printed nothing for {} in place of {what}; does it flush its output?",
                    span(wait)
                )
            }
            Err(RecvTimeoutError::Disconnected) => match self.wait_for_exit() {
                Some(status) => format!("ended ({status}) before {what}"),
                None => format!("closed its output before {what}"),
            },
        };
        self.kill();
        let words = self.last_words.recv_timeout(EXIT_WAIT).unwrap_or_default();
        let lead = if words.is_empty() { "" } else { "\nIts standard error ends with:" };
        Err(format!("the agent {trouble}{lead}{words}"))
    }

    fn wait_for_exit(&mut self) -> Option<std::process::ExitStatus> {
        let began = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(None) if began.elapsed() < EXIT_WAIT => thread::sleep(Duration::from_millis(2)),
                outcome => return outcome.ok().flatten(),
            }
        }
    }

    fn kill(&mut self) {
        self.orders = None;
        if let Ok(None) = self.child.try_wait() {
            // A process group of their own would keep ssh from the terminal.
            let own = self.child.id();
            let all = [own].into_iter().chain(lineage::descendants(own, &[]));
            for pid in all.filter_map(|pid| Pid::from_raw(pid.cast_signed())) {
                let _ = kill_process(pid, Signal::KILL);
            }
            let _ = self.child.wait();
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.orders = None;
        self.wait_for_exit();
        self.kill();
        // Until all of its processes have closed this, one of them may hold the UDP port.
        let _ = self.last_words.recv_timeout(EXIT_WAIT);
    }
}

/// Its `op`.
pub(crate) fn name(order: &Order) -> String {
    let value = serde_json::to_value(order).unwrap_or_default();
    value["op"].as_str().unwrap_or_default().into()
}

impl Device for Agent {
    fn order(&mut self, order: &Order) -> Result<Reply, String> {
        let line = serde_json::to_string(order).expect("it has only text for keys") + "\n";
        // If it has ended, the reading says so.
        self.orders.as_ref().map(|orders| orders.send(line));
        self.read(&format!("its reply to {}", name(order)), self.reply_wait)
    }
}
