//! `rdma-emu conform` and `rdma-emu agent`: the conformance suite, and its counterpart beside a device.

use std::io::{Read, stdin, stdout};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use clap::Args;
use emu_conform::{Known, Report, Rule, Settings, Suite, Verdict};
use emu_teach::judge::check_address;
use indicatif::{ProgressBar, ProgressStyle};

use crate::conform_files::{Files, Recorder};
use crate::message::{Failure, print};
use crate::outputs::{Output, file_name, identity, style};

const LONGEST_KNOWN_FILE: u64 = 1 << 16;

#[derive(Args)]
pub struct Options {
    /// A line of shell that starts the device's agent [default: one for rdma-emu's own device]
    #[arg(long, value_name = "COMMAND")]
    agent: Option<String>,
    /// The tester's own address, whose UDP port 4791 is taken [default: one that leads to the device]
    #[arg(long, value_name = "IP", value_parser = address)]
    addr: Option<IpAddr>,
    /// Only the rules with this id or topic, in which * stands for anything. Give it again for more
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    only: Vec<String>,
    /// List the rules, and run none
    #[arg(long, conflicts_with_all = ["junit", "html", "out", "known"])]
    list: bool,
    /// A file of the rules whose failure is accepted, by lines or with commas
    #[arg(long, value_name = "FILE")]
    known: Option<PathBuf>,
    /// Make every wait this many times as long, for a slow device
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = scale)]
    timeout_scale: f64,
    /// Keep the packets of each failure in this directory, as ID.pcapng
    #[arg(long, value_name = "DIRECTORY")]
    out: Option<PathBuf>,
    /// Save the results as JSON
    #[arg(long, value_name = "FILE", value_parser = file_name())]
    json: Option<PathBuf>,
    /// Save them as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = file_name())]
    junit: Option<PathBuf>,
    /// Save a report to open in a browser
    #[arg(long, value_name = "FILE", value_parser = file_name())]
    html: Option<PathBuf>,
}

#[derive(Args)]
pub struct AgentOptions {
    /// The RDMA device [default: the first]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Its port
    #[arg(long, value_name = "NUMBER", default_value = "1")]
    port: u8,
    /// The index of a RoCEv2 GID [default: the first with an IPv4 address, or else an IPv6 one]
    #[arg(long, value_name = "INDEX")]
    gid: Option<u8>,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.1..=100_000.0).contains(scale))
        .ok_or("give a number from 0.1 to 100000")
}

fn address(text: &str) -> Result<IpAddr, String> {
    let address = text.parse::<IpAddr>().map_err(|error| error.to_string())?.to_canonical();
    check_address(address).map(|()| address).map_err(|why| format!("the tester's {why}"))
}

fn read_known(path: &Path) -> Result<Known, Failure> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let read = fs::File::open(path)
        .and_then(|file| file.take(LONGEST_KNOWN_FILE + 1).read_to_end(&mut bytes));
    match (read, String::from_utf8(bytes)) {
        (Err(error), _) => Err(format!("cannot read {name}: {error}")),
        (Ok(length), _) if length as u64 > LONGEST_KNOWN_FILE => {
            Err(format!("{name} is over the limit of {} KiB", LONGEST_KNOWN_FILE >> 10))
        }
        (_, Err(_)) => Err(format!("{name} is not UTF-8 text: save it as UTF-8")),
        (_, Ok(text)) => Known::parse(&text).map_err(|why| format!("{name}:{why}")),
    }
    .map_err(Failure::Usage)
}

/// This program as an agent, under a run of its own.
fn own_agent() -> Result<String, Failure> {
    let program = env::current_exe()
        .map_err(|error| Failure::Setup(format!("cannot find this program: {error}")))?;
    let program = program.to_str().and_then(|path| shlex::try_quote(path).ok());
    let program = program
        .ok_or_else(|| Failure::Setup("this program's path is not text: use --agent".into()))?;
    Ok(format!("exec {program} run --quiet -- {program} agent"))
}

/// It draws only on a terminal.
fn progress(rules: usize) -> ProgressBar {
    let look = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}")
        .expect("the template is valid");
    let bar = ProgressBar::new(rules as u64).with_style(look);
    bar.enable_steady_tick(Duration::from_millis(500));
    bar
}

pub fn run(options: Options) -> Result<ExitCode, Failure> {
    let Options {
        agent,
        addr,
        only,
        list,
        known: known_path,
        timeout_scale,
        out,
        json,
        junit,
        html,
    } = options;
    let (rules, style) =
        (emu_conform::select(&only).map_err(Failure::Usage)?, style(stdout(), false));
    let known = known_path.as_deref().map(read_known).transpose()?.unwrap_or_default();
    // The reports may go into the directory of the captures.
    if let Some(out) = &out {
        fs::create_dir_all(out)
            .map_err(|error| Failure::Setup(format!("cannot make {}: {error}", out.display())))?;
    }
    let mut taken: Vec<_> = known_path.iter().map(|path| identity(path.metadata())).collect();
    let json = Output::open("--json", json.as_deref(), &mut taken)?;
    let junit = Output::open("--junit", junit.as_deref(), &mut taken)?;
    let html = Output::open("--html", html.as_deref(), &mut taken)?;
    if list {
        json.map(|file| file.write(Rule::json(&rules).as_bytes())).transpose()?;
        return print(&rules.iter().map(|rule| rule.text(&style)).collect::<String>())
            .map(|()| ExitCode::SUCCESS);
    }

    let mut suite = Suite::new(Settings {
        agent: agent.map_or_else(own_agent, Ok)?,
        address: addr,
        timeout_scale,
    });
    let (bar, mut failures) = (progress(rules.len()), 0);
    let last_words = move |report: &Report| drop(print(&format!("\n{}", report.text(&style))));
    let files = Files { json, junit, html, out, taken };
    let recorder = Recorder::start(files, rules.clone(), last_words)?;
    for rule in rules {
        if suite.needs_start() {
            // The bar would erase ssh's prompt for a password.
            bar.suspend(|| suite.start());
        }
        bar.set_message(if failures == 0 {
            rule.id.into()
        } else {
            format!("{} ({failures} failed)", rule.id)
        });
        let judgement = suite.judge(rule, &known);
        failures += u64::from(judgement.verdict == Verdict::Fail);
        let text = judgement.text(&style);
        recorder.record(suite.report())?;
        text.map(|text| bar.suspend(|| print(&text))).transpose()?;
        bar.inc(1);
    }
    bar.finish_and_clear();
    let report = suite.report();
    print(&report.text(&style))?;
    print(&recorder.finish()?)?;
    Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn agent(AgentOptions { device, port, gid }: AgentOptions) -> Result<(), Failure> {
    let choice = emu_agent::Choice { device, port, gid_index: gid };
    emu_agent::serve(&choice, stdin().lock(), stdout().lock()).map_err(|error| match error {
        emu_agent::Error::Choice(why) => Failure::Usage(why),
        other => Failure::Setup(other.to_string()),
    })
}
