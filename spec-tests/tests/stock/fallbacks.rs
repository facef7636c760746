//! Kernels and sandboxes that refuse the socket options behind the fast path.

use spec_tests::harness::perftest::rows;
use spec_tests::harness::{Hosts, Lab};

const STEERING: &str = "SO_ATTACH_REUSEPORT_CBPF";
const SEGMENTATION: &str = "UDP_SEGMENT UDP_GRO";

fn lab_without(options: &str) -> Lab {
    let lab = Lab::new().with_c_program("refuse-option").with_run_flags("--link udp");
    lab.with_launcher(&format!("refuse-option {options} --"))
}

fn every_byte_arrives(options: &str) {
    let lab = lab_without(options).quiet().with_c_program("bytes");
    for case in lab.run("bytes --list").stdout.lines() {
        lab.run(&format!("bytes {case}")).prints(&format!("ok {case}"));
    }
}

/// The server counts its receives, so one lost datagram keeps it from finishing.
fn no_datagram_is_lost(options: &str) {
    let output = lab_without(options).pair(Hosts::One, "ib_send_bw -c UD -n 10000");
    assert_eq!(rows(&output)[0].size(), 4096, "{output}");
}

#[test]
fn every_byte_arrives_without_steering() {
    every_byte_arrives(STEERING);
}

#[test]
fn every_byte_arrives_without_segmentation() {
    every_byte_arrives(SEGMENTATION);
}

#[test]
fn no_datagram_is_lost_without_steering() {
    no_datagram_is_lost(STEERING);
}

#[test]
fn no_datagram_is_lost_without_segmentation() {
    no_datagram_is_lost(SEGMENTATION);
}
