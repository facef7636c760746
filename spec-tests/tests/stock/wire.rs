//! Our packets as captured from an interface, judged by tshark and scapy.
//!
//! `wire/judge.py` checks each packet by itself and prints tshark's reading of it.
//! The tests here check that those readings are the traffic that was asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use spec_tests::harness::Lab;

const UC: u64 = 0x20;
const UD: u64 = 0x60;

// What `programs/bytes/wire.c` sends.
const MTU: u64 = 1024;
const SHORT: u64 = 61;
const LONG: u64 = 3501;
const IMMEDIATE: u64 = 0xcafe_0000;
const OPERAND: u64 = 0x0102_0304_0506_0708;
const QKEY: u64 = 0x1111_1111;

/// The fields that tshark found in one packet.
type Packet = BTreeMap<String, u64>;

fn judge(lab: &Lab, capture: &str) -> Vec<Packet> {
    let output = lab.spawn_shell(&format!("judge.py {capture}")).wait().success();
    let field = |word: &str| {
        let (name, value) = word.split_once('=').expect("NAME=VALUE");
        (name.to_owned(), value.parse().expect("a number"))
    };
    output.stdout.lines().map(|line| line.split(' ').map(field).collect()).collect()
}

fn capture_sample(run_flags: &str) -> Vec<Packet> {
    // With one segment to a packet the kernel splits each segmented send, as it would for a NIC.
    let namespace = r#"unshare -Urn sh -c 'ip link set lo up gso_max_segs 1 && exec "$@"' sh"#;
    let lab = Lab::new()
        .with_c_program("bytes")
        .with_file("wire/capture.py")
        .with_file("wire/judge.py")
        .with_launcher(&format!("{namespace} capture.py sample.pcap"))
        .with_run_flags(&format!("--link udp {run_flags}"));
    lab.run("bytes wire_sample").prints("ok wire_sample");
    judge(&lab, "sample.pcap")
}

fn values<'a>(packets: impl IntoIterator<Item = &'a Packet>, field: &str) -> BTreeSet<u64> {
    packets.into_iter().filter_map(|packet| packet.get(field).copied()).collect()
}

#[track_caller]
fn assert_values(packets: &[Packet], field: &str, expected: impl IntoIterator<Item = u64>) {
    assert_eq!(values(packets, field), expected.into_iter().collect(), "values of {field}");
}

fn payload_lengths(opcode: u64) -> Vec<u64> {
    match (opcode & !0x1f, opcode & 0x1f) {
        (UD, 0x04) => vec![SHORT, 62, 63, 64, LONG],
        (UD, _) => vec![SHORT, LONG],
        // An empty SEND follows each plain UC WRITE.
        (UC, 0x04) => vec![0, SHORT, 62, 63, 64],
        (_, 0x04) => vec![SHORT, 62, 63, 64],
        (_, 0x00 | 0x01 | 0x06 | 0x07 | 0x0d | 0x0e) => vec![MTU],
        (_, 0x02 | 0x03 | 0x08 | 0x09 | 0x0f) => vec![LONG % MTU],
        (_, 0x05 | 0x0a | 0x0b | 0x10) => vec![SHORT],
        _ => vec![0],
    }
}

fn assert_is_the_sample(packets: &[Packet]) {
    let opcodes = (0x00..=0x14).chain(UC..=UC + 0x0b).chain([UD + 4, UD + 5]);
    assert_values(packets, "opcode", opcodes.clone());
    for opcode in opcodes {
        let lengths = values(packets.iter().filter(|p| p["opcode"] == opcode), "payload");
        assert_eq!(Vec::from_iter(lengths), payload_lengths(opcode), "opcode {opcode:#x}");
    }
    assert_values(packets, "pad", 0..4);
    assert_values(packets, "pkey", [0xffff]);
    assert_values(packets, "dma_length", [SHORT, LONG]);
    assert_values(packets, "immediate", [IMMEDIATE]);
    assert_values(packets, "operand", [OPERAND]);
    assert_values(packets, "qkey", [QKEY]);
    assert!(values(packets, "syndrome").iter().all(|&syndrome| syndrome < 0x20), "a NAK was sent");

    // The compare-and-swap matches, and both atomics start from the same value.
    let compared = values(packets.iter().filter(|p| p["opcode"] == 0x13), "compare");
    assert_values(packets, "original", compared);
}

#[test]
fn tshark_and_scapy_agree_with_our_ipv4_packets() {
    let packets = capture_sample("");
    assert_values(&packets, "ip_version", [4]);
    assert_is_the_sample(&packets);
    // The ICRC covers the ID, and only the later segments of a send have one above zero.
    assert!(values(&packets, "ip_id").iter().any(|&id| id > 0), "no send was segmented");
}

#[test]
fn tshark_and_scapy_agree_with_our_ipv6_packets() {
    let packets = capture_sample("--addr ::1");
    assert_values(&packets, "ip_version", [6]);
    assert_is_the_sample(&packets);
}

#[test]
fn the_judge_accepts_soft_roce_and_rejects_a_flipped_bit() {
    for name in ["rc-read-multi-v4.pcap", "rc-read-multi-v6.pcap"] {
        let lab =
            Lab::new().with_file("wire/judge.py").with_file(&format!("captures/soft-roce/{name}"));
        assert_values(&judge(&lab, name), "payload", [0, LONG % MTU, MTU]);

        let mut bytes = fs::read(lab.path(name)).unwrap();
        let in_last_payload = bytes.len() - 20;
        bytes[in_last_payload] ^= 1;
        fs::write(lab.path(name), bytes).unwrap();
        let output = lab.spawn_shell(&format!("judge.py {name}")).wait();
        assert!(output.stderr.contains("packet 5: wrong ICRC"), "{output}");
        assert_eq!(output.status.and_then(|status| status.code()), Some(1), "{output}");
    }
}
