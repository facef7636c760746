//! The figures that other programs measure.

use std::process::Command;
use std::time::Instant;

use spec_tests::harness::perftest::{Row, rows};
use spec_tests::harness::{Hosts, Lab, Output, free_port};

/// The bytes that a bandwidth test moves.
const VOLUME: u32 = 3 << 30;

/// The number that comes this many words after `label`.
fn number_after(output: &Output, label: &str, distance: usize) -> f64 {
    let word = output.stdout.split_whitespace().skip_while(|word| *word != label).nth(distance);
    word.and_then(|word| word.parse().ok())
        .unwrap_or_else(|| panic!("no figure for {label}\n{output}"))
}

pub fn ceiling(lab: &Lab, name: &str) -> f64 {
    number_after(&lab.spawn_shell(&format!("ceilings {name}")).wait().success(), name, 1)
}

/// When perftest fails to time the CPU its figure is void, and the median passes over it.
fn perftest(lab: &Lab, command: &str) -> Row {
    rows(&lab.pair(Hosts::One, &format!("{command} -F"))).swap_remove(0)
}

pub fn bandwidth(lab: &Lab, program: &str, size: u32) -> f64 {
    perftest(lab, &format!("{program} --report_gbits -N -s {size} -n {}", VOLUME / size))
        .bandwidth()
}

/// perftest gives each QP a buffer of its own, so these do not fit the cache as one QP's does.
pub fn busy_crowd(lab: &Lab) -> f64 {
    perftest(
        lab,
        &format!("ib_write_bw --report_gbits -N -s 65536 -q 1000 -n {}", (VOLUME >> 16) / 1000),
    )
    .bandwidth()
}

pub fn message_rate(lab: &Lab) -> f64 {
    perftest(lab, "ib_write_bw -s 8 -N -n 1000000").message_rate()
}

/// The mean, because that is what the ceiling is.
pub fn latency(lab: &Lab, program: &str) -> f64 {
    perftest(lab, &format!("{program} -n 50000")).mean_latency()
}

/// `tag_bw` over TCP on loopback, with no emulator, in messages a second.
fn ucx(lab: &Lab, size: u32, count: u32) -> f64 {
    let port = free_port();
    let command = format!("exec env UCX_TLS=tcp UCX_NET_DEVICES=lo ucx_perftest -p {port}");
    let mut server = lab.spawn_shell(&command);
    server.wait_for_listener(port);
    let client = format!("{command} 127.0.0.1 -t tag_bw -s {size} -n {count} -w 1000");
    number_after(&lab.spawn_shell(&client).wait().success(), "Final:", 8)
}

pub fn ucx_bandwidth(lab: &Lab) -> f64 {
    ucx(lab, 1 << 16, VOLUME >> 16) * f64::from(8 << 16) / 1e9
}

pub fn ucx_message_rate(lab: &Lab) -> f64 {
    ucx(lab, 8, 200_000) / 1e6
}

/// The KiB of each idle QP, and the milliseconds of CPU that all take in a second.
pub fn idle_cost(lab: &Lab) -> (f64, f64) {
    let output = lab.run("idle");
    (number_after(&output, "memory", 1), number_after(&output, "cpu", 1))
}

/// The mean of twenty, in milliseconds.
pub fn start_up(lab: &Lab) -> f64 {
    let start = Instant::now();
    for _ in 0..20 {
        let status = Command::new(lab.path("rdma-emu")).args(["run", "--", "true"]).status();
        assert!(status.expect("start rdma-emu").success());
    }
    start.elapsed().as_secs_f64() * 1e3 / 20.0
}

/// A link of 1X QDR carries 8 Gb/s.
pub fn slow_link(lab: &Lab) -> f64 {
    let port = free_port();
    let command = format!("ib_write_bw --report_gbits -F -N -n 15000 -p {port}");
    let script = format!(
        "rdma-emu port emu0 speed 1x qdr; {command} >&2 & listening {port}; {command} 127.0.0.1"
    );
    rows(&lab.script(&script))[0].bandwidth()
}
