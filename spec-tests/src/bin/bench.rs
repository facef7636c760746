//! Prints stock perftest's figures beside what the machine can do with plain UDP.
//!
//! Shared machines drift from one second to the next, so each ratio is of a figure and a ceiling
//! that was measured just before it. `spec-tests/run bench [ROUNDS]` builds and runs this.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::{env, fmt};

use spec_tests::harness::perftest::{self, Row};
use spec_tests::harness::{Hosts, Lab, free_port};

const PLAIN: &str = "udp_plain_bandwidth";
const SEGMENTED: &str = "udp_gso_bandwidth";
const LATENCY: &str = "udp_latency";
const CEILINGS: [(&str, &str); 3] = [(PLAIN, "Gb/s"), (SEGMENTED, "Gb/s"), (LATENCY, "us")];

/// How to run one kind of perftest program and read its result.
struct Figure {
    flags: &'static str,
    unit: &'static str,
    read: fn(&Row) -> f64,
}

const BANDWIDTH: Figure =
    Figure { flags: "--report_gbits -N -n 40000", unit: "Gb/s", read: Row::bandwidth };
const BULK_BANDWIDTH: Figure = Figure { flags: "--report_gbits -N -n 3000", ..BANDWIDTH };
const RATE: Figure = Figure { flags: "-N -n 300000", unit: "M/s", read: Row::message_rate };
// The mean, because that is what the ceiling is.
const MEAN_LATENCY: Figure = Figure { flags: "-n 50000", unit: "us", read: Row::mean_latency };

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}
use Target::{AtLeast, AtMost};

impl Target {
    fn is_met_by(self, ratio: f64) -> bool {
        match self {
            AtLeast(bound) => ratio >= bound,
            AtMost(bound) => ratio <= bound,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AtLeast(bound) => write!(f, "at least {bound}"),
            AtMost(bound) => write!(f, "at most {bound}"),
        }
    }
}

/// A command, its figure, and the ceiling that the figure is held against.
struct Measure(&'static str, Figure, Option<(&'static str, Target)>);

const MEASURES: [Measure; 10] = [
    Measure("ib_write_bw -s 65536", BANDWIDTH, Some((PLAIN, AtLeast(2.0)))),
    Measure("ib_send_bw -s 65536", BANDWIDTH, Some((PLAIN, AtLeast(2.0)))),
    Measure("ib_read_bw -s 65536", BANDWIDTH, Some((PLAIN, AtLeast(2.0)))),
    Measure("ib_write_bw -s 1048576", BULK_BANDWIDTH, Some((SEGMENTED, AtLeast(0.65)))),
    Measure("ib_send_bw -s 1048576", BULK_BANDWIDTH, Some((SEGMENTED, AtLeast(0.65)))),
    Measure("ib_read_bw -s 1048576", BULK_BANDWIDTH, Some((SEGMENTED, AtLeast(0.65)))),
    Measure("ib_write_bw -s 8", RATE, None),
    Measure("ib_send_lat", MEAN_LATENCY, Some((LATENCY, AtMost(3.0)))),
    Measure("ib_write_lat", MEAN_LATENCY, Some((LATENCY, AtMost(4.0)))),
    Measure("ib_read_lat", MEAN_LATENCY, Some((LATENCY, AtMost(6.0)))),
];

/// Every sample, by ceiling name or command.
#[derive(Default)]
struct Samples {
    figures: BTreeMap<&'static str, Vec<f64>>,
    ratios: BTreeMap<&'static str, Vec<f64>>,
}

fn measure_ceiling(lab: &Lab, name: &str) -> f64 {
    let output = lab.spawn_shell(&format!("ceilings {name}")).wait().success();
    let value = output.stdout.split_whitespace().nth(1).and_then(|word| word.parse().ok());
    value.unwrap_or_else(|| panic!("no figure for {name}\n{output}"))
}

fn measure_round(lab: &Lab, samples: &mut Samples) {
    for Measure(command, figure, comparison) in &MEASURES {
        let ceiling = comparison.map(|(name, _)| (name, measure_ceiling(lab, name)));
        let output = lab.pair(Hosts::One, &format!("{command} {}", figure.flags));
        let value = (figure.read)(&perftest::rows(&output)[0]);
        samples.figures.entry(command).or_default().push(value);
        if let Some((name, ceiling)) = ceiling {
            samples.figures.entry(name).or_default().push(ceiling);
            samples.ratios.entry(command).or_default().push(value / ceiling);
        }
    }
}

/// A link of 1X QDR carries 8 Gb/s.
fn measure_slow_link(lab: &Lab) -> f64 {
    let port = free_port();
    let command = format!("ib_write_bw --report_gbits -N -n 15000 -p {port}");
    let script = format!(
        "rdma-emu port emu0 speed 1x qdr; {command} >&2 & listening {port}; {command} 127.0.0.1"
    );
    perftest::rows(&lab.script(&script))[0].bandwidth() / 8.0
}

fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn report(samples: &Samples) {
    let figure_of =
        |name: &str, unit| format!("{name:<24}{:>8.2} {unit:<4}", median(&samples.figures[name]));
    for (name, unit) in CEILINGS {
        println!("{}", figure_of(name, unit).trim_end());
    }
    println!();
    for Measure(command, figure, comparison) in &MEASURES {
        let line = figure_of(command, figure.unit);
        let Some((ceiling, target)) = *comparison else {
            println!("{}", line.trim_end());
            continue;
        };
        let ratio = median(&samples.ratios[command]);
        let verdict = if target.is_met_by(ratio) { "met" } else { "missed" };
        println!("{line}{ratio:>7.2} x {ceiling:<21}target {target}: {verdict}");
    }
}

fn main() -> ExitCode {
    let Ok(count @ 1..) = env::args().nth(1).map_or(Ok(5), |word| word.parse::<u32>()) else {
        eprintln!("usage: spec-tests/run bench [ROUNDS]");
        return ExitCode::from(2);
    };
    let lab = Lab::new().with_c_program("ceilings");
    let (mut samples, mut slow_link) = (Samples::default(), Vec::new());
    for round in 1..=count {
        eprintln!("round {round} of {count}");
        measure_round(&lab, &mut samples);
        slow_link.push(measure_slow_link(&lab));
    }
    println!("Medians of {count} rounds");
    report(&samples);
    let ratio = median(&slow_link);
    let verdict = if (ratio - 1.0).abs() <= 0.1 { "met" } else { "missed" };
    println!(
        "ib_write_bw on 1X QDR {ratio:>22.3} x its data rate        target within 0.1 of 1: {verdict}"
    );
    ExitCode::SUCCESS
}
