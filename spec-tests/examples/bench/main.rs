//! Prints the device's figures, each beside what it is held against.
//!
//! Shared machines drift from one second to the next, so each ratio is of a figure and a reference
//! that was measured just before it. `spec-tests/run bench [ROUNDS [WORD]]` builds and runs this; a
//! word picks the measures that have it in their names.

mod library;
mod programs;

use std::env;
use std::process::ExitCode;

use spec_tests::harness::Lab;

use Target::{AtLeast, AtMost, Near};
use programs::{bandwidth, ceiling, latency, message_rate, ucx_bandwidth, ucx_message_rate};

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// Within a tenth.
    Near(f64),
}

impl Target {
    fn verdict(self, value: f64) -> String {
        let (words, bound, met) = match self {
            AtLeast(bound) => ("at least", bound, value >= bound),
            AtMost(bound) => ("at most", bound, value <= bound),
            Near(bound) => ("within a tenth of", bound, (value / bound - 1.0).abs() <= 0.1),
        };
        format!("target {words} {bound}: {}", if met { "met" } else { "missed" })
    }
}

/// A name, and how to take one sample.
type Probe = (&'static str, fn(&Lab) -> f64);

/// A figure, its unit, its reference, and a target for their ratio or else for the figure.
struct Measure(Probe, &'static str, Option<Probe>, Option<Target>);

const GSO: Option<Probe> = Some(("udp_gso_bandwidth", |lab| ceiling(lab, "udp_gso_bandwidth")));
const LATENCY: Option<Probe> = Some(("udp_latency", |lab| ceiling(lab, "udp_latency")));
const UCX: Option<Probe> = Some(("UCX over TCP", ucx_bandwidth));
const ONE_QP: Option<Probe> = Some(("one QP", |lab| bandwidth(lab, "ib_write_bw", 1 << 16)));

#[rustfmt::skip]
const MEASURES: [Measure; 18] = [
    Measure(("ib_write_bw, 1 MiB", |lab| bandwidth(lab, "ib_write_bw", 1 << 20)), "Gb/s", GSO, Some(AtLeast(0.65))),
    Measure(("ib_send_bw, 1 MiB", |lab| bandwidth(lab, "ib_send_bw", 1 << 20)), "Gb/s", GSO, Some(AtLeast(0.65))),
    Measure(("ib_read_bw, 1 MiB", |lab| bandwidth(lab, "ib_read_bw", 1 << 20)), "Gb/s", GSO, Some(AtLeast(0.65))),
    Measure(("ib_write_bw, 64 KiB", |lab| bandwidth(lab, "ib_write_bw", 1 << 16)), "Gb/s", UCX, Some(AtLeast(1.4))),
    Measure(("ib_send_bw, 64 KiB", |lab| bandwidth(lab, "ib_send_bw", 1 << 16)), "Gb/s", UCX, Some(AtLeast(1.4))),
    Measure(("ib_read_bw, 64 KiB", |lab| bandwidth(lab, "ib_read_bw", 1 << 16)), "Gb/s", UCX, Some(AtLeast(1.4))),
    Measure(("ib_write_bw, 8 bytes", message_rate), "M/s", Some(("UCX over TCP", ucx_message_rate)), Some(AtLeast(5.0))),
    Measure(("ib_send_lat", |lab| latency(lab, "ib_send_lat")), "us", LATENCY, Some(AtMost(1.5))),
    Measure(("ib_write_lat", |lab| latency(lab, "ib_write_lat")), "us", LATENCY, Some(AtMost(4.0))),
    Measure(("ib_read_lat", |lab| latency(lab, "ib_read_lat")), "us", LATENCY, Some(AtMost(6.0))),
    Measure(("1,000 busy QPs", programs::busy_crowd), "Gb/s", ONE_QP, Some(AtLeast(0.7))),
    Measure(("1 QP among 10,000 idle", |_| library::among_idle(10_000)), "Gb/s", Some(("none idle", |_| library::among_idle(0))), Some(AtLeast(0.9))),
    Measure(("memory of an idle QP", |lab| programs::idle_cost(lab).0), "KiB", None, Some(AtMost(8.0))),
    Measure(("CPU of 10,000 idle QPs", |lab| programs::idle_cost(lab).1), "ms/s", None, Some(AtMost(0.1))),
    Measure(("rdma-emu run -- true", programs::start_up), "ms", None, Some(AtMost(25.0))),
    Measure(("two pipelines", |_| library::two_threads([1, 2])), "Gb/s", Some(("one pipeline", |_| library::two_threads([1, 1]))), None),
    Measure(("simulator", |_| library::simulated_packets()), "M packets/s", None, None),
    Measure(("ib_write_bw on 1X QDR", programs::slow_link), "Gb/s", None, Some(Near(8.0))),
];

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Each sample is a reference, or 1 if there is none, and then the figure.
fn report(Measure((name, _), unit, reference, target): &Measure, samples: &[(f64, f64)]) {
    let figure = median(samples.iter().map(|(_, figure)| *figure));
    let ratio = median(samples.iter().map(|(reference, figure)| figure / reference));
    let comparison = reference.map_or(String::new(), |(name, _)| {
        format!(
            "{ratio:5.3} x {name} ({:.2})",
            median(samples.iter().map(|(reference, _)| *reference))
        )
    });
    let verdict = target.map_or(String::new(), |target| target.verdict(ratio));
    println!(
        "{}",
        format!("{name:<23}{figure:>7.2} {unit:<5}{comparison:<35}{verdict}").trim_end()
    );
}

fn main() -> ExitCode {
    let (rounds, word) = (env::args().nth(1), env::args().nth(2).unwrap_or_default());
    let measures: Vec<_> =
        MEASURES.iter().filter(|Measure((name, _), ..)| name.contains(&word)).collect();
    let (Ok(rounds @ 1..), false) =
        (rounds.map_or(Ok(5), |word| word.parse::<u32>()), measures.is_empty())
    else {
        eprintln!(
            "usage: spec-tests/run bench [ROUNDS [WORD]], where the word is in some measure's name"
        );
        return ExitCode::from(2);
    };
    let lab = Lab::new().with_calibration().with_c_program("ceilings").with_c_program("idle");
    let mut samples = vec![Vec::new(); measures.len()];
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for (Measure((_, figure), _, reference, _), samples) in measures.iter().zip(&mut samples) {
            samples.push((reference.map_or(1.0, |(_, reference)| reference(&lab)), figure(&lab)));
        }
    }
    println!("Medians of {rounds} rounds");
    measures.iter().zip(&samples).for_each(|(measure, samples)| report(measure, samples));
    ExitCode::SUCCESS
}
