//! Prints the device's figures, each beside what it is held against.
//!
//! Shared machines drift from one second to the next, so each ratio is of a figure and a reference
//! that was measured just before it. `spec-tests/run bench [ROUNDS [WORD]]` builds and runs this; a
//! word picks the measures that have it in their names.

mod library;
mod programs;

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use spec_tests::harness::Lab;

use Target::{AtLeast, AtMost, Near};
use programs::{SHM, UCX_SHM, UCX_TCP, UDP, bandwidth, ceiling, latency, message_rate};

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

/// A figure, its unit, its references, and a target for its ratio to the first or else for the figure.
struct Measure(Probe, &'static str, &'static [Probe], Option<Target>);

const MIB: u32 = 1 << 20;
const KIB_64: u32 = 1 << 16;

const COPY: Probe = ("shm_bandwidth", |lab| ceiling(lab, "shm_bandwidth"));
const GSO: Probe = ("udp_gso_bandwidth", |lab| ceiling(lab, "udp_gso_bandwidth"));
const LATENCY: Probe = ("udp_latency", |lab| ceiling(lab, "udp_latency"));
const UCX_MIB: Probe = ("UCX shm", |lab| programs::ucx_bandwidth(lab, UCX_SHM, MIB));
const UCX_64: Probe = ("UCX shm", |lab| programs::ucx_bandwidth(lab, UCX_SHM, KIB_64));
const UCX_LATENCY: Probe = ("UCX shm", programs::ucx_latency);
const UCX_TCP_64: Probe = ("UCX TCP", |lab| programs::ucx_bandwidth(lab, UCX_TCP, KIB_64));

#[rustfmt::skip]
const MEASURES: &[Measure] = &[
    Measure(("shm: ib_write_bw, 1 MiB", |lab| bandwidth(lab, SHM, "ib_write_bw", MIB)), "Gb/s", &[COPY, UCX_MIB], Some(AtLeast(0.6))),
    Measure(("shm: ib_send_bw, 1 MiB", |lab| bandwidth(lab, SHM, "ib_send_bw", MIB)), "Gb/s", &[COPY, UCX_MIB], Some(AtLeast(0.6))),
    Measure(("shm: ib_read_bw, 1 MiB", |lab| bandwidth(lab, SHM, "ib_read_bw", MIB)), "Gb/s", &[COPY, UCX_MIB], Some(AtLeast(0.6))),
    Measure(("shm: ib_write_bw, 64 KiB", |lab| bandwidth(lab, SHM, "ib_write_bw", KIB_64)), "Gb/s", &[COPY, UCX_64], Some(AtLeast(0.6))),
    Measure(("shm: ib_send_bw, 64 KiB", |lab| bandwidth(lab, SHM, "ib_send_bw", KIB_64)), "Gb/s", &[COPY, UCX_64], Some(AtLeast(0.6))),
    Measure(("shm: ib_read_bw, 64 KiB", |lab| bandwidth(lab, SHM, "ib_read_bw", KIB_64)), "Gb/s", &[COPY, UCX_64], Some(AtLeast(0.6))),
    Measure(("shm: ib_write_bw, 8 bytes", |lab| message_rate(lab, SHM)), "M/s", &[("UCX shm", |lab| programs::ucx_message_rate(lab, UCX_SHM))], Some(AtLeast(0.5))),
    Measure(("shm: ib_send_lat", |lab| latency(lab, SHM, "ib_send_lat")), "us", &[LATENCY, UCX_LATENCY], Some(AtMost(0.5))),
    Measure(("shm: ib_write_lat", |lab| latency(lab, SHM, "ib_write_lat")), "us", &[LATENCY, UCX_LATENCY], Some(AtMost(1.5))),
    Measure(("shm: ib_read_lat", |lab| latency(lab, SHM, "ib_read_lat")), "us", &[LATENCY, UCX_LATENCY], Some(AtMost(2.0))),
    Measure(("shm: 64 KiB with --pcap", programs::captured_bandwidth), "Gb/s", &[("udp with no capture", |lab| bandwidth(lab, UDP, "ib_write_bw", KIB_64))], Some(AtLeast(0.5))),
    Measure(("udp: ib_write_bw, 1 MiB", |lab| bandwidth(lab, UDP, "ib_write_bw", MIB)), "Gb/s", &[GSO], Some(AtLeast(0.65))),
    Measure(("udp: ib_send_bw, 1 MiB", |lab| bandwidth(lab, UDP, "ib_send_bw", MIB)), "Gb/s", &[GSO], Some(AtLeast(0.65))),
    Measure(("udp: ib_read_bw, 1 MiB", |lab| bandwidth(lab, UDP, "ib_read_bw", MIB)), "Gb/s", &[GSO], Some(AtLeast(0.65))),
    Measure(("udp: ib_write_bw, 64 KiB", |lab| bandwidth(lab, UDP, "ib_write_bw", KIB_64)), "Gb/s", &[UCX_TCP_64], None),
    Measure(("udp: ib_send_bw, 64 KiB", |lab| bandwidth(lab, UDP, "ib_send_bw", KIB_64)), "Gb/s", &[UCX_TCP_64], None),
    Measure(("udp: ib_read_bw, 64 KiB", |lab| bandwidth(lab, UDP, "ib_read_bw", KIB_64)), "Gb/s", &[UCX_TCP_64], None),
    Measure(("udp: ib_write_bw, 8 bytes", |lab| message_rate(lab, UDP)), "M/s", &[("UCX TCP", |lab| programs::ucx_message_rate(lab, UCX_TCP))], Some(AtLeast(5.0))),
    Measure(("udp: ib_send_lat", |lab| latency(lab, UDP, "ib_send_lat")), "us", &[LATENCY], None),
    Measure(("udp: ib_write_lat", |lab| latency(lab, UDP, "ib_write_lat")), "us", &[LATENCY], Some(AtMost(4.0))),
    Measure(("udp: ib_read_lat", |lab| latency(lab, UDP, "ib_read_lat")), "us", &[LATENCY], Some(AtMost(6.0))),
    Measure(("1,000 busy QPs", programs::busy_crowd), "Gb/s", &[("one QP", |lab| bandwidth(lab, SHM, "ib_write_bw", KIB_64))], Some(AtLeast(0.7))),
    Measure(("1 QP among 10,000 idle", |_| library::among_idle(10_000)), "Gb/s", &[("none idle", |_| library::among_idle(0))], Some(AtLeast(0.9))),
    Measure(("memory of an idle QP", |lab| programs::idle_cost(lab).0), "KiB", &[], Some(AtMost(8.0))),
    Measure(("CPU of 10,000 idle QPs", |lab| programs::idle_cost(lab).1), "ms/s", &[], Some(AtMost(0.1))),
    Measure(("each of 10,000 connections", |lab| programs::connection_cost(lab, 10_000)), "ms", &[("each of 100", |lab| programs::connection_cost(lab, 100))], Some(AtMost(2.0))),
    Measure(("each of 256 processes", programs::all_to_all_memory), "MiB", &[], Some(AtMost(16.0))),
    Measure(("rdma-emu run -- true", programs::start_up), "ms", &[], Some(AtMost(25.0))),
    Measure(("a cluster of one node", |lab| programs::node_start_up(lab, 1)), "ms", &[("a run", programs::start_up)], Some(AtMost(5.0))),
    Measure(("each node of 64", |lab| programs::node_start_up(lab, 64)), "ms", &[("a run", programs::start_up)], Some(AtMost(5.0))),
    Measure(("node to node, 1 MiB", |lab| programs::between_nodes(lab, MIB)), "Gb/s", &[("two runs", |lab| programs::between_runs(lab, MIB))], Some(AtLeast(0.8))),
    Measure(("node to node, 64 KiB", |lab| programs::between_nodes(lab, KIB_64)), "Gb/s", &[("two runs", |lab| programs::between_runs(lab, KIB_64))], Some(AtLeast(0.8))),
    Measure(("two pipelines", |_| library::two_threads([1, 2])), "Gb/s", &[("one pipeline", |_| library::two_threads([1, 1]))], None),
    Measure(("simulator", |_| library::simulated_packets()), "M packets/s", &[], None),
    Measure(("ib_write_bw on 1X QDR", programs::slow_link), "Gb/s", &[], Some(Near(8.0))),
];

/// A measure's references, and its figure.
struct Sample(Vec<f64>, f64);

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn report(Measure((name, _), unit, references, target): &Measure, samples: &[Sample]) {
    let figure = median(samples.iter().map(|Sample(_, figure)| *figure));
    let ratio =
        |index: usize| median(samples.iter().map(|Sample(others, figure)| figure / others[index]));
    let comparisons = references.iter().enumerate().map(|(index, (name, _))| {
        let reference = median(samples.iter().map(|Sample(others, _)| others[index]));
        format!("{:5.3} x {name} ({reference:.2})", ratio(index))
    });
    let comparisons = comparisons.collect::<Vec<_>>().join(", ");
    let judged = if references.is_empty() { figure } else { ratio(0) };
    let verdict = target.map_or(String::new(), |target| target.verdict(judged));
    println!(
        "{}",
        format!("{name:<27}{figure:>7.2} {unit:<5}{comparisons:<56}{verdict}").trim_end()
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
    let lab = Lab::new().with_calibration().with_deadline(Duration::from_secs(300));
    let lab = ["ceilings", "crowds", "idle"].into_iter().fold(lab, Lab::with_c_program);
    let mut samples = measures.iter().map(|_| Vec::new()).collect::<Vec<_>>();
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for (Measure((_, figure), _, references, _), samples) in measures.iter().zip(&mut samples) {
            // The first reference is measured last, next to the figure.
            let mut others: Vec<_> =
                references.iter().rev().map(|(_, reference)| reference(&lab)).collect();
            others.reverse();
            samples.push(Sample(others, figure(&lab)));
        }
    }
    println!("Medians of {rounds} rounds");
    measures.iter().zip(&samples).for_each(|(measure, samples)| report(measure, samples));
    ExitCode::SUCCESS
}
