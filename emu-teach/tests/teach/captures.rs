//! The stories of captures whose truth is known, because the simulator made them.

use std::time::Duration;

use emu_teach::{Lesson, Story, Viewing};
use pcap_file::pcap::{PcapPacket, PcapWriter};
use pcap_file::pcapng::{Block, PcapNgReader};

use crate::manual::{figure, most};
use crate::{assert_has, run, words};

pub const CLEAN: &str = "✓ No gap";

type Frames = Vec<(Duration, Vec<u8>)>;

pub fn capture(source: &str, changes: &[&str]) -> Vec<u8> {
    let mut bytes = Vec::new();
    run(source, changes).unwrap().write_capture(&mut bytes).unwrap();
    bytes
}

pub fn lesson(name: &str, changes: &[&str]) -> Vec<u8> {
    capture(Lesson::named(name).unwrap().source(), changes)
}

/// What a sniffer would have seen beyond the place of the losses: no comments, and no lost packet.
pub fn downstream(capture: &[u8]) -> Frames {
    let (mut reader, mut frames) = (PcapNgReader::new(capture).unwrap(), Vec::new());
    while let Some(block) = reader.next_block() {
        if let Block::EnhancedPacket(packet) = block.unwrap()
            && !format!("{:?}", packet.options).contains("drop")
        {
            frames.push((packet.timestamp, packet.data.into_owned()));
        }
    }
    frames
}

pub fn pcap(frames: &Frames) -> Vec<u8> {
    let mut writer = PcapWriter::new(Vec::new()).unwrap();
    for (time, bytes) in frames {
        writer.write_packet(&PcapPacket::new(*time, bytes.len() as u32, bytes)).unwrap();
    }
    writer.into_writer()
}

pub fn view(capture: &[u8], viewing: &Viewing) -> String {
    Story::of_capture("c", capture, viewing)
        .map_or_else(|error| error.to_string(), |story| words(&story))
}

pub fn show(capture: &[u8]) -> String {
    view(capture, &Viewing::default())
}

#[test]
fn each_lesson_has_its_own_troubles_and_no_others() {
    let cases: [(&str, &[&str]); 11] = [
        ("send-write-read", &[]),
        ("cm", &[]),
        ("lost-packet", &["1 packet dropped", "1 sequence NAK", "2 packets sent again"]),
        ("psn-wrap", &["1 packet dropped", "1 sequence NAK", "2 packets sent again"]),
        ("lost-ack", &["1 packet dropped", "1 likely timeout", "1 packet sent again"]),
        ("lost-read-response", &["1 packet dropped", "4 packets sent again"]),
        ("duplicate-atomic", &["1 packet dropped", "1 likely timeout", "2 packets sent again"]),
        ("rnr", &["2 RNR NAKs", "2 packets sent again"]),
        (
            "retries",
            &[
                "after 3 transmissions",
                "3 packets dropped",
                "2 likely timeouts",
                "2 packets sent again",
            ],
        ),
        ("access-error", &["1 NAK that ended a connection"]),
        ("congestion", &["1 packet with an ECN mark", "1 CNP"]),
    ];
    for (name, troubles) in cases {
        let text = show(&lesson(name, &[]));
        assert_has(&text, troubles);
        assert_has(&text, &["of 1 connection,"]);
        assert_eq!(
            text.matches(" ! ").count() + text.matches(" ✗ ").count(),
            troubles.len(),
            "{text}"
        );
        assert_eq!(text.contains(CLEAN), troubles.is_empty(), "{text}");
    }
}

#[test]
fn a_loss_ahead_of_the_sniffer_is_a_gap() {
    let seen = |name| show(&pcap(&downstream(&lesson(name, &[]))));
    assert_has(
        &seen("lost-packet"),
        &["1 gap in the PSNs, in frame 2: the capture lacks PSN 1.", "as the NAK asks"],
    );
    assert_has(&seen("psn-wrap"), &["the capture lacks PSN 16777215."]);
    assert_has(
        &seen("lost-read-response"),
        &["lacks the response with PSN 1.", "as a response is missing"],
    );
    assert!(!seen("lost-packet").contains("capture alone"));
}

#[test]
fn a_packet_that_only_the_sniffer_missed_is_not_blamed_on_the_network() {
    let mut frames = downstream(&lesson("segmentation", &[]));
    frames.drain(1..3);
    assert_has(&show(&pcap(&frames)), &["1 gap in the capture alone", "PSNs 1 to 2 did arrive"]);
}

#[test]
fn under_random_loss_it_blames_neither_the_sniffer_nor_a_timer_that_did_not_fire() {
    for operation in ["write\", bytes = 3000", "read\", bytes = 3000", "fetch-add\""] {
        let source = format!(
            "faults = \"drop=5%\"\nstep = [{{ do = \"{operation}, count = 16 }}]\n\
             expect = [{{ timer = \"ack\", count = 0 }}]"
        );
        for seed in 0..40 {
            let (run, mut capture) =
                (run(&source, &[&format!("seed={seed}")]).unwrap(), Vec::new());
            run.write_capture(&mut capture).unwrap();
            let (ours, theirs) = (show(&capture), show(&pcap(&downstream(&capture))));
            assert!(!theirs.contains("capture alone"), "{operation} {seed}: {theirs}");
            assert!(
                !(run.passed() && ours.contains("likely timeout")),
                "{operation} {seed}: {ours}"
            );
        }
    }
}

#[test]
fn damage_copies_and_reordering_are_told_apart() {
    let cases = [
        ("corrupt", "1 packet with a bad ICRC, in frame 2"),
        ("duplicate", "1 duplicate, in frame 3: PSN 1"),
        ("reorder", "1 packet out of order, in frame 3: PSN 1 comes late"),
    ];
    for (fault, trouble) in cases {
        let capture = lesson("segmentation", &[&format!("requester.faults={fault},psn=1,nth=1")]);
        assert_has(&show(&pcap(&downstream(&capture))), &[trouble]);
    }
}

/// Three connections, each with requests both ways before any answer.
const THREE: &str = r#"
    qp = [{ name = "a", psn = 100 }, { name = "b", psn = 200 }, { name = "c", psn = 300 }]
    step = [
      { qp = "a", do = "write" }, { qp = "b", do = "write" }, { qp = "c", do = "read", bytes = 3000 },
      { qp = "c", do = "write", on = "responder" }, { qp = "b", do = "write", on = "responder" },
      { qp = "a", do = "write", on = "responder" }, { qp = "c", do = "write", at = "1ms" },
    ]"#;

#[test]
fn flows_are_paired_by_their_psns_and_a_guess_is_owned_up_to() {
    let text = show(&capture(THREE, &[]));
    assert_has(&text, &["16 RoCEv2 packets of 3 connections", CLEAN, "RC: 8 packets"]);
    assert!(!text.contains("paired by order"), "{text}");
    assert_has(&show(&capture(THREE, &["psn=0"])), &["of 3 connections", "paired by order"]);
}

#[test]
fn a_reused_qp_number_starts_another_connection() {
    let frames = [
        downstream(&lesson("segmentation", &[])),
        downstream(&lesson("segmentation", &["psn=5000000"])),
    ];
    assert_has(&show(&pcap(&frames.concat())), &["of 2 connections", CLEAN]);
}

#[test]
fn filters_pick_a_qp_and_a_time() {
    let (capture, mut viewing) = (capture(THREE, &[]), Viewing::default());
    let whole = show(&capture);
    let qpn = whole.split("RC: 8 packets").nth(1).unwrap().split("QP ").nth(1).unwrap();
    viewing.qps = vec![emu_teach::parse_number(qpn.split(' ').next().unwrap()).unwrap() as u32];
    let text = view(&capture, &viewing);
    assert!(text.contains("Shown: 8, of 1 connection") && !text.contains("PSN 100"), "{text}");
    viewing.from = Some(Duration::from_micros(500));
    assert_has(&view(&capture, &viewing), &["Shown: 2,", "PSN 303", CLEAN]);
    (viewing.from, viewing.to) = (None, Some(Duration::from_micros(500)));
    assert_has(&view(&capture, &viewing), &["Shown: 6,"]);
    viewing.qps = vec![5];
    assert_has(&view(&capture, &viewing), &["no packet passes the filter", "has QPs 0x"]);
}

#[test]
fn a_clean_stretch_is_folded_unless_all_is_asked_for() {
    let (capture, mut viewing) =
        (capture("step = [{ do = \"write\", bytes = 65536 }]", &[]), Viewing::default());
    assert_has(&view(&capture, &viewing), &["clean packets"]);
    viewing.unfolded = true;
    assert_eq!(view(&capture, &viewing).matches("WRITE").count(), 64);
}

#[test]
fn connections_beyond_the_limit_are_counted_and_can_be_picked() {
    let (time, frame) = downstream(&lesson("segmentation", &[])).remove(4);
    let to_qp = |qpn: u16| (time, [&frame[..48], &qpn.to_be_bytes(), &frame[50..]].concat());
    let (capture, mut viewing) = (pcap(&(2..16_396).map(to_qp).collect()), Viewing::default());
    let limit = format!("limit of {} connections", figure("A capture's connections"));
    assert_has(&show(&capture), &["Not followed: 10 packets", &limit]);
    viewing.qps = vec![16_395];
    assert_has(&view(&capture, &viewing), &["Shown: 1,"]);
}

#[test]
fn the_reading_stops_at_one_interface_too_many() {
    let (capture, most) = (lesson("segmentation", &[]), most("A capture's interfaces"));
    // Ethernet, with no snap length, in the byte order of the capture.
    let (link, length) = (1u16.to_ne_bytes(), 20u32.to_ne_bytes());
    let interface = [&1u32.to_ne_bytes()[..], &length, &link, &[0; 6], &length].concat();
    let with = |count: usize| show(&[capture.clone(), interface.repeat(count - 1)].concat());
    assert_eq!(with(most), show(&capture));
    assert_has(&with(most + 1), &[&format!("over the limit of {most} interfaces")]);
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let whole = pcap(&downstream(&lesson("segmentation", &[])));
    let cut = show(&whole[..2500]);
    assert_has(
        &cut,
        &["2 RoCEv2 packets", "Nothing can be shown after frame 2: the file is cut short."],
    );
    let overlong = [&whole[..32], &[0x7f; 8], &vec![0; 9_000_000]].concat();
    let wireless = [&whole[..20], &105u32.to_be_bytes(), &whole[24..]].concat();
    let too_long = format!("over the limit of {}", figure("A capture's record"));
    let cases: [(&[u8], &str); 7] = [
        (b"", "c: it is empty"),
        (b"title = 1", "neither pcap nor pcapng"),
        (b"\x28\xb5\x2f\xfd", "packed with zstd"),
        (&whole[..10], "cut short"),
        (&whole[..24], "holds no packets"),
        (&overlong, &too_long),
        (&wireless, "link type"),
    ];
    cases.iter().for_each(|(bytes, why)| assert_has(&show(bytes), &[why]));
}

#[test]
fn data_that_is_sent_again_is_told_apart() {
    let text = show(&lesson("lost-packet", &[]));
    assert_has(&text, &["4,976 bytes of data, 1,976 of them sent again"]);
}
