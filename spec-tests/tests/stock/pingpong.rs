//! The pingpong programs of ibverbs-utils.

use spec_tests::harness::{Hosts, Lab};

fn passes(hosts: Hosts, command: &str) {
    Lab::new().pair(hosts, command).prints("1000 iters in");
}

macro_rules! pingpongs {
    ($($name:ident: $command:literal,)*) => {$(
        mod $name {
            #[test]
            fn under_one_run() {
                super::passes(super::Hosts::One, $command);
            }

            #[test]
            fn between_two_runs() {
                super::passes(super::Hosts::Two, $command);
            }
        }
    )*};
}

pingpongs! {
    rc: "ibv_rc_pingpong -g 0",
    rc_with_events: "ibv_rc_pingpong -g 0 -e",
    rc_with_ibv_wr: "ibv_rc_pingpong -g 0 -N",
    uc: "ibv_uc_pingpong -g 0",
    ud: "ibv_ud_pingpong -g 0",
    srq: "ibv_srq_pingpong -g 0",
}

#[test]
fn the_other_gid_indexes_reach_the_peer_too() {
    for index in 1..4 {
        passes(Hosts::Two, &format!("ibv_rc_pingpong -g {index}"));
    }
}

#[test]
fn with_on_demand_paging_timestamps_and_device_memory() {
    let lab = Lab::new();
    for flags in ["-o", "-O", "-o -P", "-j"] {
        for hosts in [Hosts::One, Hosts::Two] {
            let output = lab
                .pair(hosts, &format!("ibv_rc_pingpong -g 0 -c {flags}"))
                .prints("1000 iters in");
            assert!(
                !output.stdout.contains("invalid data") && !output.stderr.contains("Couldn't"),
                "{output}"
            );
        }
    }
    lab.pair(Hosts::One, "ibv_rc_pingpong -g 0 -t")
        .prints("Average receive completion clock cycles");
}

#[test]
fn xrc() {
    let lab = Lab::new().with_run_flags("--stats run.json");
    lab.pair(Hosts::One, "ibv_xsrq_pingpong -g 0 -n 200").prints("success");
    assert!(lab.counter("port_rcv_packets") >= 800);
    let lab = lab.with_run_flags("");
    lab.pair(Hosts::Two, "ibv_xsrq_pingpong -g 0 -n 200").prints("success");
}

#[test]
fn under_valgrind_which_finds_nothing() {
    let command = "valgrind -q --error-exitcode=9 ibv_rc_pingpong -g 0 -n 20 -c";
    Lab::new()
        .with_run_flags("--timeout-scale 100")
        .pair(Hosts::One, command)
        .prints("20 iters in");
}
