//! Stock programs under faults, and the captures and counters of their runs.

use std::fs;

use spec_tests::harness::perftest::rows;
use spec_tests::harness::{Hosts, Lab};

use crate::{LINKS, overlapped};

const STORM: &str =
    "--fault drop=2% --fault reorder=2% --fault duplicate=2% --fault corrupt=1% --seed 1";

fn lab(flags: &str) -> Lab {
    Lab::new().with_run_flags(&format!("{flags} --pcap run.pcapng --stats run.json"))
}

/// These fields of each packet that passes the filter, as tshark reads them.
fn tshark(lab: &Lab, filter: &str, fields: &str) -> Vec<String> {
    let fields: String = fields.split(' ').map(|field| format!(" -e {field}")).collect();
    let output = lab
        .spawn_shell(&format!("tshark -n -r run.pcapng -Y '{filter}' -T fields{fields}"))
        .wait()
        .success();
    output.stdout.lines().map(str::to_owned).collect()
}

/// The capture is in order, has every packet once, and shows the faults and the recovery.
fn assert_recovered(lab: &Lab) {
    let fields = "frame.time_epoch infiniband.bth.destqp infiniband.bth.opcode infiniband.bth.psn infiniband.aeth.syndrome frame.comment";
    let lines = tshark(lab, "udp", fields);
    let packets: Vec<Vec<_>> = lines.iter().map(|line| line.split('\t').collect()).collect();
    assert!(packets.iter().map(|packet| packet[0]).is_sorted());
    let touched =
        |rule: &str| packets.iter().filter(|packet| packet[5].contains(rule)).count() as u64;
    let copies = packets
        .iter()
        .filter(|packet| packet[5].contains("duplicate") && !packet[5].contains("drop"))
        .count() as u64
        / 2;
    assert_eq!(packets.len() as u64 - copies, lab.counter("port_xmit_packets"));
    assert_eq!(touched("fault: ") - copies, lab.counter("injected_faults"));
    assert!(
        ["drop=2%", "reorder=2%", "duplicate=2%", "corrupt=1%"]
            .into_iter()
            .all(|rule| touched(rule) > 0)
    );
    assert!(lab.counter("rx_icrc_encapsulated") > 0);

    let intact = || packets.iter().filter(|packet| packet[5].is_empty());
    assert!(intact().any(|packet| packet[4] == "96"), "no sequence NAK");
    let lost = packets
        .iter()
        .position(|packet| packet[5] == "fault: drop=2%" && packet[2] != "17")
        .expect("a lost packet");
    // A resent READ response may start a new reply, and so have another opcode.
    assert!(
        packets[lost + 1..]
            .iter()
            .any(|packet| (packet[1], packet[3]) == (packets[lost][1], packets[lost][3])),
        "no resend"
    );
}

macro_rules! storms {
    ($($name:ident: $command:literal,)*) => {$(
        #[test]
        fn $name() {
            overlapped(2, LINKS, |link| {
                let lab = lab(&format!("{STORM} {link}"));
                assert_eq!(rows(&lab.pair(Hosts::One, $command)).len(), 1);
                assert_recovered(&lab);
            });
        }
    )*};
}

storms! {
    send_bw: "ib_send_bw -s 8192 -n 400 -t 16",
    write_bw: "ib_write_bw -s 8192 -n 400 -t 16",
    read_bw: "ib_read_bw -s 8192 -n 400",
    atomic_bw: "ib_atomic_bw",
}

#[test]
fn perftest_finishes_with_its_default_sizes() {
    overlapped(2, LINKS, |link| {
        let lab = Lab::new().with_run_flags(&format!("{STORM} {link}"));
        overlapped(3, ["ib_send_bw", "ib_write_bw", "ib_read_bw"], |program| {
            assert_eq!(rows(&lab.pair(Hosts::One, program))[0].size(), 65536);
        });
    });
}

#[test]
fn rc_pingpong() {
    overlapped(2, LINKS, |link| {
        let lab = lab(&format!("{STORM} {link}"));
        // A pingpong whose last ACK is lost fails on hardware too. This seed and count spare it.
        lab.pair(Hosts::One, "ibv_rc_pingpong -g 0 -n 130").prints("130 iters");
        assert_recovered(&lab);
    });
}

#[test]
fn every_byte_arrives() {
    overlapped(2, LINKS, |link| {
        let lab =
            Lab::new().quiet().with_run_flags(&format!("{STORM} {link}")).with_c_program("bytes");
        overlapped(8, lab.run("bytes --list").stdout.lines(), |case| {
            lab.run(&format!("bytes --rc-only {case}")).prints(&format!("ok {case}"));
        });
    });
}

#[test]
fn with_every_packet_dropped_a_send_fails_after_eight_timeouts() {
    let lab = lab("--fault drop");
    let port = spec_tests::harness::free_port();
    let command = format!("ibv_rc_pingpong -g 0 -s 1 -p {port}");
    let script = format!("{command} & listening {port}; {command} 127.0.0.1 || kill $!");
    let output = lab.spawn_script(&script).wait();
    assert!(output.stderr.contains("transport retry counter exceeded (12)"), "{output}");
    // The exact times are tested on the virtual clock. Here the first may be 50 ms late.
    let times = tshark(&lab, "udp", "frame.time_relative");
    let is_due =
        |(time, nth): (&String, u8)| time.parse::<f64>().unwrap() > 0.067 * (f64::from(nth) - 0.75);
    assert!(times.len() == 8 && times.iter().zip(0..).all(is_due), "{times:?}");
    assert_eq!(lab.counter("local_ack_timeout_err"), 8);
}

#[test]
fn random_faults_print_a_seed_that_repeats_them() {
    let lost = |seed: &str| {
        let lab = lab(&format!("--fault drop=20% {seed}"));
        let port = spec_tests::harness::free_port();
        let command = format!("ib_write_bw -c UC -s 8 -n 200 -p {port}");
        let script = format!("{command} & listening {port}; {command} 127.0.0.1");
        let output = lab.spawn_script(&script).wait().success();
        let comments = tshark(&lab, "udp", "frame.comment");
        (
            comments,
            output
                .stderr
                .lines()
                .find_map(|line| Some(line.split_once("repeat them with ")?.1.to_owned())),
        )
    };
    let (first, seed) = lost("");
    assert!(first.len() == 200 && first.iter().any(|comment| comment == "fault: drop=20%"));
    assert_eq!(lost(&seed.expect("the seed is printed")).0, first);
}

#[test]
fn the_capture_and_counters_are_complete_after_the_program_is_killed() {
    let lab = lab("");
    let port = spec_tests::harness::free_port();
    let command = format!("ibv_rc_pingpong -g 0 -s 64 -n 100000000 -p {port}");
    let sent = "/sys/class/infiniband/emu0/ports/1/counters/port_xmit_packets";
    let script = format!(
        "{command} & a=$!; listening {port}; {command} 127.0.0.1 & b=$!; until [ $(cat {sent}) -gt 1000 ]; do sleep 0.01; done; kill -KILL $a $b; wait; kill -KILL $$"
    );
    assert!(!lab.spawn_script(&script).wait().status.unwrap().success());
    // Each process may have died between recording a packet and counting it.
    let (captured, counted) =
        (tshark(&lab, "infiniband", "frame.number").len() as u64, lab.counter("port_xmit_packets"));
    assert!(
        counted > 1000 && (counted..=counted + 2).contains(&captured),
        "{captured} and {counted}"
    );
}

#[test]
fn a_capture_between_two_runs_has_both_directions_and_passes_the_judge() {
    let lab = Lab::new().with_file("wire/judge.py");
    let port = spec_tests::harness::free_port();
    // A side that waits for a core must not make the other resend.
    let command = format!("--timeout-scale 100 -- ibv_rc_pingpong -g 0 -n 10 -p {port}");
    let mut server = lab.spawn_shell(&format!("rdma-emu run {command}"));
    server.wait_for_listener(port);
    lab.spawn_shell(&format!("rdma-emu run --pcap run.pcapng {command} 127.0.0.1")).wait().clean();
    server.wait().clean();
    let judged = lab
        .spawn_shell("editcap -F pcap run.pcapng run.pcap && judge.py run.pcap")
        .wait()
        .success();
    assert_eq!(
        judged.stdout.lines().filter(|line| line.contains("opcode=2 ")).count(),
        20,
        "{judged}"
    );
}

#[test]
fn sysfs_shows_the_same_counters_as_the_file() {
    let lab = lab("").with_c_program("bytes");
    let output = lab.run("sh -c 'bytes fence >&2; cd /sys/class/infiniband/emu0/ports/1; ls -l /sys/class/infiniband >&2; grep -r . *counters'");
    let shown: Vec<_> = output
        .stdout
        .lines()
        .map(|line| line.split_once('/').unwrap().1.split_once(':').unwrap())
        .collect();
    assert!(shown.len() > 20 && lab.counter("port_xmit_data") > 0, "{output}");
    for (name, value) in shown {
        assert_eq!(value.parse(), Ok(lab.counter(name)), "{name}");
    }
}

#[test]
fn a_message_survives_the_failure_of_each_socket_send_in_turn() {
    let lab = Lab::new().with_c_program("bytes").with_run_flags("--link udp");
    // A full socket keeps its packets for another try. Any other error loses them, and RC resends.
    let failures = ["ENOBUFS", "ENETUNREACH"]
        .into_iter()
        .flat_map(|error| (7..15).map(move |call| (error, call)));
    overlapped(4, failures, |(error, call)| {
        // The main thread's first six calls speak to the host, and try out segmentation.
        let strace = format!(
            "strace -o {error}{call} -e trace=sendmsg -e inject=sendmsg:error={error}:when={call}"
        );
        lab.run(&format!("{strace} bytes --rc-only uneven_sges")).prints("ok uneven_sges");
        let trace = fs::read_to_string(lab.path(&format!("{error}{call}"))).unwrap();
        assert!(
            trace.lines().any(|line| line.contains("htons(4791)") && line.ends_with("(INJECTED)")),
            "{error} {call}"
        );
    });
}

/// `SOAK_SECONDS=600` makes it a real one.
#[test]
fn a_soak_verifies_every_byte_in_flat_memory() {
    let seconds = std::env::var("SOAK_SECONDS")
        .map_or(6, |text| text.parse().expect("SOAK_SECONDS is a number"));
    let lab =
        Lab::new().with_run_flags(&format!("{STORM} --stats run.json")).with_c_program("bytes");
    let lab = lab.with_deadline(std::time::Duration::from_secs(seconds + 90));
    let output = lab.run(&format!("bytes --soak {seconds}")).prints("ok soak");
    assert!(lab.counter("injected_faults") > 0);
    println!(
        "{}{} bytes, {} faults",
        output.stderr,
        lab.counter("rx_bytes"),
        lab.counter("injected_faults")
    );
}
