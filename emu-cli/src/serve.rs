//! `rdma-emu serve`: one side of a scenario, against someone else's implementation.
//!
//! Standard output is for the peer's program: a line of JSON at the start, and one at the end.
//! The diagram goes to standard error.

use crate::message::{Failure, print, say};
use crate::outputs::{identity, style};
use crate::sim::{Common, verdict};
use clap::{Args, ValueEnum};
use emu_teach::{Scenario, Side, Target, Timeouts, parse_duration};
use std::io::{BufRead, IsTerminal, Read, Write, stderr, stdin};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const LONGEST_LINE: u64 = 1 << 16;

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Requester,
    Responder,
}

#[derive(Args)]
pub struct Options {
    /// A scenario file, or the name of a lesson
    scenario: PathBuf,
    /// The local address, whose UDP port 4791 is taken
    #[arg(long, value_name = "IP")]
    addr: IpAddr,
    /// The side that rdma-emu plays
    #[arg(long, default_value = "responder", ignore_case = true)]
    side: Part,
    /// The peer's address and QPs, in place of a line on standard input
    #[arg(long, value_name = "JSON")]
    peer: Option<String>,
    /// How long to wait for a peer that has the first move [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// The silence that ends the run [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    idle: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

/// The next line of standard input that is not blank.
fn next_line() -> Result<String, Failure> {
    let mut input = stdin().lock().take(LONGEST_LINE + 1);
    let line =
        input.by_ref().lines().find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()));
    let why = match line {
        _ if input.limit() == 0 => format!("it is over the limit of {} KiB", LONGEST_LINE >> 10),
        Some(Ok(line)) => return Ok(line),
        Some(Err(error)) => error.to_string(),
        None => "standard input ended before it came; --peer gives it another way".into(),
    };
    Err(Failure::Usage(format!("the peer's JSON: {why}")))
}

pub fn run(options: Options) -> Result<ExitCode, Failure> {
    static STOP: AtomicBool = AtomicBool::new(false);
    let Options { scenario: path, addr, side, peer, wait, idle, common } = options;
    let (scenario, saves) =
        (Scenario::of(&common.source(&path)?)?, common.saves(identity(path.metadata()))?);
    let side = if let Part::Requester = side { Side::Requester } else { Side::Responder };
    let target = Target::bind(scenario, side, addr)?;
    print(&(target.card() + "\n"))?;

    let peer = match peer {
        Some(peer) => peer,
        None => {
            if stdin().is_terminal() {
                say(
                    r#"waiting for the peer's line, such as {"address": "127.0.0.3", "qps": [{"qpn": 17, "psn": 0}]}"#,
                );
            }
            let peer = next_line()?;
            // A peer that has finished says so with one more line, and spares the silence.
            std::thread::spawn(|| STOP.store(next_line().is_ok(), Ordering::Relaxed));
            peer
        }
    };
    let mut timeouts = Timeouts::default();
    (timeouts.first, timeouts.quiet) =
        (wait.unwrap_or(timeouts.first), idle.unwrap_or(timeouts.quiet));
    let (run, report) = target.play(&peer, timeouts, &STOP, common.telling())?;
    // If this fails there is no one to tell.
    let _ = stderr().write_all(run.story().text(&style(stderr(), common.all)).as_bytes());
    saves.write(&run)?;
    print(&(report + "\n")).map(|()| verdict(&run))
}
