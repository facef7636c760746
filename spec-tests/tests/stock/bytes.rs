//! Stock programs hardly check their data, so `programs/bytes` verifies every byte.

use spec_tests::harness::{Hosts, Lab};

c_cases! { "bytes":
    rc_operations,
    uc_operations,
    ud_operations,
    path_mtus,
    zero_length,
    uneven_sges,
    large_messages,
    mixed_batches,
    inline_data,
    inline_resent,
    fence,
    unsignaled,
    solicited_events,
    blocking_events,
    shared_receives,
    threads_own_qps,
    threads_one_qp,
    two_processes,
    wire_sample;
    besides fork_in_traffic
}

#[test]
fn fork_in_traffic() {
    lab()
        .spawn("bytes fork_in_traffic")
        .wait()
        .success()
        .says(&["the queue belongs to the parent process"]);
}

#[test]
fn between_two_runs() {
    Lab::new().with_c_program("bytes").pair(Hosts::Two, "bytes").prints("ok two_instances");
}

#[test]
fn every_case_over_udp() {
    let lab = lab().quiet().with_run_flags("--link udp");
    for case in lab.run("bytes --list").stdout.lines() {
        lab.run(&format!("bytes {case}")).prints(&format!("ok {case}"));
    }
}
