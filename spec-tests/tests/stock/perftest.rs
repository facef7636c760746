//! perftest's eight programs, with each common flag that they offer.

use spec_tests::harness::perftest::{Row, rows};
use spec_tests::harness::{Hosts, Lab, Output};

use crate::overlapped;

fn sizes(output: &Output) -> Vec<u64> {
    rows(output).iter().map(Row::size).collect()
}

#[test]
fn the_headline_command_works_as_written() {
    let lab = Lab::new().with_sleep_until_listening();
    assert!(
        !lab.sockets().is_listening(18515),
        "another program holds perftest's default port, 18515"
    );
    let mut commands = include_str!("../../../README.md")
        .lines()
        .filter_map(|line| line.strip_prefix("rdma-emu run -- "));
    let command = commands.next().expect("the README runs a program");
    let output = lab.run(command);
    assert_eq!(sizes(&output)[0], 65536, "{output}");
}

/// Each line gives a test's name, its command, and the message sizes that it must report.
macro_rules! perftests {
    ($($name:ident: $command:literal => $sizes:expr,)*) => {$(
        #[test]
        fn $name() {
            let output = Lab::new().pair(Hosts::One, $command);
            assert_eq!(sizes(&output), $sizes, "{output}");
        }
    )*};
}

perftests! {
    send_bw: "ib_send_bw" => [65536],
    write_bw: "ib_write_bw" => [65536],
    read_bw: "ib_read_bw" => [65536],
    atomic_bw: "ib_atomic_bw" => [8],
    send_lat: "ib_send_lat" => [2],
    write_lat: "ib_write_lat" => [2],
    read_lat: "ib_read_lat" => [2],
    atomic_lat: "ib_atomic_lat" => [8],

    send_bw_both_ways: "ib_send_bw -b" => [65536],
    write_bw_both_ways: "ib_write_bw -b" => [65536],
    read_bw_both_ways: "ib_read_bw -b" => [65536],
    atomic_bw_both_ways: "ib_atomic_bw -b" => [8],

    send_bw_16_qps: "ib_send_bw -q 16" => [65536],
    write_bw_16_qps: "ib_write_bw -q 16 -N" => [65536],
    read_bw_16_qps: "ib_read_bw -q 16" => [65536],
    atomic_bw_16_qps: "ib_atomic_bw -q 16" => [8],

    send_bw_events: "ib_send_bw -e" => [65536],
    read_bw_events: "ib_read_bw -e" => [65536],
    atomic_bw_events: "ib_atomic_bw -e" => [8],
    send_lat_events: "ib_send_lat -e" => [2],
    read_lat_events: "ib_read_lat -e" => [2],
    atomic_lat_events: "ib_atomic_lat -e" => [8],

    send_bw_uc: "ib_send_bw -c UC" => [65536],
    write_bw_uc: "ib_write_bw -c UC" => [65536],
    send_lat_uc: "ib_send_lat -c UC" => [2],
    write_lat_uc: "ib_write_lat -c UC" => [2],

    send_bw_ud: "ib_send_bw -c UD" => [4096],
    send_lat_ud: "ib_send_lat -c UD" => [2],

    atomic_bw_compare_swap: "ib_atomic_bw -A CMP_AND_SWAP" => [8],
}

#[test]
fn all_sizes() {
    let lab = Lab::new();
    // The default iterations would move 16 GB or more. 150 still overfills the send queue.
    let commands = [("lat", 30), ("bw", 150)].map(|(kind, count)| {
        ["send", "write", "read"].map(|verb| format!("ib_{verb}_{kind} -a -n {count}"))
    });
    overlapped(2, commands.as_flattened(), |command| {
        let output = lab.pair(Hosts::One, command);
        assert!(sizes(&output).into_iter().eq((1..=23).map(|power| 1 << power)), "{output}");
    });
}

#[test]
fn with_xrc_srqs_and_on_demand_paging() {
    let lab = Lab::new();
    let commands = [
        "send_bw -c XRC",
        "send_lat -c XRC",
        "write_bw -c XRC",
        "read_bw -c XRC",
        "atomic_lat -c XRC",
        "send_bw --use-srq",
        "send_lat --use-srq",
        "send_bw --odp",
        "write_bw --odp",
        "read_lat --odp",
    ];
    overlapped(2, commands, |command| {
        for hosts in [Hosts::One, Hosts::Two] {
            let output = lab.pair(hosts, &format!("ib_{command} -n 200"));
            assert_eq!(rows(&output).len(), 1, "{output}");
        }
    });
}
