//! The figures that other programs measure.

use std::time::Instant;

use spec_tests::harness::perftest::{Row, rows};
use spec_tests::harness::{Hosts, Lab, Output, free_port};

pub const SHM: &str = "--link shm";
pub const UDP: &str = "--link udp";
pub const UCX_SHM: &str = "UCX_TLS=posix,cma";
pub const UCX_TCP: &str = "UCX_TLS=tcp UCX_NET_DEVICES=lo";

/// A port holds its senders to its rate, and a quick machine reaches the default 100 Gb/s.
const FAST_PORT: &str = "[[device]]\n[[device.port]]\nspeed = \"ndr\"\n";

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
fn perftest(lab: &Lab, run_flags: &str, command: &str) -> Row {
    std::fs::write(lab.path("fast.toml"), FAST_PORT).expect("write the configuration");
    let run_flags = format!("--config fast.toml {run_flags}");
    rows(&lab.pair_with(Hosts::One, &run_flags, &format!("{command} -F"))).swap_remove(0)
}

pub fn bandwidth(lab: &Lab, link: &str, program: &str, size: u32) -> f64 {
    let command = format!("{program} --report_gbits -N -s {size} -n {}", VOLUME / size);
    perftest(lab, link, &command).bandwidth()
}

/// The capture goes to a tmpfs, so it is kept to a gibibyte.
pub fn captured_bandwidth(lab: &Lab) -> f64 {
    let path = format!("/dev/shm/rdma-emu-bench-{}.pcapng", std::process::id());
    let row = perftest(lab, &format!("--pcap {path}"), "ib_write_bw --report_gbits -N -n 16000");
    std::fs::remove_file(path).expect("remove the capture");
    row.bandwidth()
}

/// perftest gives each QP a buffer of its own, so these do not fit the cache as one QP's does.
pub fn busy_crowd(lab: &Lab) -> f64 {
    let command =
        format!("ib_write_bw --report_gbits -N -s 65536 -q 1000 -n {}", (VOLUME >> 16) / 1000);
    perftest(lab, SHM, &command).bandwidth()
}

pub fn message_rate(lab: &Lab, link: &str) -> f64 {
    perftest(lab, link, "ib_write_bw -s 8 -N -n 1000000").message_rate()
}

/// The mean, because that is what the ceiling is.
pub fn latency(lab: &Lab, link: &str, program: &str) -> f64 {
    perftest(lab, link, &format!("{program} -n 50000")).mean_latency()
}

/// Runs a test of UCX with no emulator, and gives its messages a second.
fn ucx(lab: &Lab, transport: &str, test: &str, size: u32, count: u32) -> f64 {
    let port = free_port();
    let command = format!("exec env {transport} ucx_perftest -p {port}");
    let mut server = lab.spawn_shell(&command);
    server.wait_for_listener(port);
    let client = format!("{command} 127.0.0.1 -t {test} -s {size} -n {count} -w 100");
    number_after(&lab.spawn_shell(&client).wait().success(), "Final:", 8)
}

pub fn ucx_bandwidth(lab: &Lab, transport: &str, size: u32) -> f64 {
    ucx(lab, transport, "tag_bw", size, VOLUME / size) * f64::from(8 * size) / 1e9
}

pub fn ucx_message_rate(lab: &Lab, transport: &str) -> f64 {
    ucx(lab, transport, "tag_bw", 8, if transport == UCX_SHM { 3_000_000 } else { 200_000 }) / 1e6
}

pub fn ucx_latency(lab: &Lab) -> f64 {
    1e6 / ucx(lab, UCX_SHM, "tag_lat", 2, 200_000)
}

pub fn connection_cost(lab: &Lab, count: u32) -> f64 {
    number_after(&lab.run(&format!("crowds connections {count}")), "connection", 1)
}

pub fn all_to_all_memory(lab: &Lab) -> f64 {
    number_after(&lab.run("crowds all-to-all 256"), "memory", 1)
}

/// The KiB of each idle QP, and the milliseconds of CPU that all take in a second.
pub fn idle_cost(lab: &Lab) -> (f64, f64) {
    let output = lab.run("idle");
    (number_after(&output, "memory", 1), number_after(&output, "cpu", 1))
}

/// The mean milliseconds of a command line of ours, from its start to its end.
fn time_of(lab: &Lab, arguments: &str, repeats: u32) -> f64 {
    let start = Instant::now();
    let repeat =
        format!("for _ in $(seq {repeats}); do rdma-emu {arguments} -- true || exit; done");
    lab.spawn_shell(&repeat).wait().clean();
    start.elapsed().as_secs_f64() * 1e3 / f64::from(repeats)
}

pub fn start_up(lab: &Lab) -> f64 {
    time_of(lab, "run", 100)
}

pub fn node_start_up(lab: &Lab, nodes: u32) -> f64 {
    time_of(lab, &format!("cluster --nodes {nodes}"), 2 + 50 / nodes) / f64::from(nodes)
}

fn write_bandwidth(size: u32) -> String {
    format!("ib_write_bw --report_gbits -F -N -s {size} -n {}", VOLUME / size)
}

pub fn between_runs(lab: &Lab, size: u32) -> f64 {
    rows(&lab.pair(Hosts::Two, &write_bandwidth(size)))[0].bandwidth()
}

pub fn between_nodes(lab: &Lab, size: u32) -> f64 {
    let command = write_bandwidth(size);
    let script =
        format!("{command} >&2 & listening 18515; rdma-emu on node2 -- {command} node1; wait $!");
    rows(&lab.spawn_cluster("--nodes 2", &script).wait().clean())[0].bandwidth()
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
