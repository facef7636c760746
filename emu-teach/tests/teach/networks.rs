//! What captures from real networks have, and ours do not.

use std::time::Duration;

use emu_teach::Viewing;

use crate::assert_has;
use crate::captures::{CLEAN, capture, downstream, lesson, pcap, show, view};

/// Where the UDP header and the BTH start, in a frame of IPv4.
const UDP: usize = 34;
const BTH: usize = 42;

fn block(kind: u32, body: &[u8]) -> Vec<u8> {
    let length = (12 + body.len().next_multiple_of(4) as u32).to_le_bytes();
    [&kind.to_le_bytes()[..], &length, &padded(body), &length].concat()
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 3][..bytes.len().next_multiple_of(4) - bytes.len()]].concat()
}

fn option(code: u16, value: &[u8]) -> Vec<u8> {
    [&code.to_le_bytes()[..], &(value.len() as u16).to_le_bytes(), &padded(value)].concat()
}

/// A file in nanoseconds, with these further options. None of its lists has an end marker unless given one.
fn pcapng(section: &[u8], interface: &[u8], frames: &[(Duration, Vec<u8>, &str)]) -> Vec<u8> {
    let mut file =
        block(0x0a0d_0d0a, &[b"\x4d\x3c\x2b\x1a\x01\0\0\0", &[0xff; 8][..], section].concat());
    file.extend(block(1, &[&[1, 0, 0, 0, 0, 0, 0, 0], &option(9, &[9])[..], interface].concat()));
    for (time, frame, comment) in frames {
        let (ticks, length) = (time.as_nanos(), frame.len() as u32);
        let fields = [0, (ticks >> 32) as u32, ticks as u32, length, length].map(u32::to_le_bytes);
        file.extend(block(
            6,
            &[fields.concat(), padded(frame), option(1, comment.as_bytes())].concat(),
        ));
    }
    file
}

/// Four packets and their ACK.
fn write() -> Vec<u8> {
    capture("step = [{ do = \"write\", bytes = 4096 }]", &[])
}

fn uncommented(capture: &[u8]) -> Vec<(Duration, Vec<u8>, &'static str)> {
    downstream(capture).into_iter().map(|(time, frame)| (time, frame, "")).collect()
}

#[test]
fn a_pcapng_file_is_read_whatever_its_options() {
    let (frames, end) = (uncommented(&lesson("rnr", &[])), option(0, &[]));
    let story = show(&pcapng(&[], &end, &frames));
    assert_has(&story, &["2 RNR NAKs"]);
    let (latin1, time_zone) = (option(3, b"Carte r\xe9seau"), option(10, &[0; 4]));
    let cases = [
        (vec![], [latin1, end.clone()].concat()),
        (vec![], [time_zone, end.clone()].concat()),
        (vec![], vec![]),
        (option(4, b"tool"), end),
    ];
    for (section, interface) in cases {
        assert_eq!(show(&pcapng(&section, &interface, &frames)), story);
    }
}

#[test]
fn a_damaged_pcapng_block_ends_the_story_and_says_why() {
    let whole = pcapng(&[], &[], &uncommented(&write()));
    let cases: [(&[u32], &str); 5] = [
        (&[6, 8, 8], "too short"),
        (&[6, 16, 0, 20], "two lengths differ"),
        (&[6, 9_000_000, 0], "over the limit of 8 MB"),
        (&[6, 64, 0], "cut short"),
        (&[1, 12, 12], "no link type"),
    ];
    for (words, why) in cases {
        let tail: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        assert_has(&show(&[&whole[..], &tail].concat()), &["5 RoCEv2 packets", why]);
    }
}

/// A MAC control frame with these 16-bit fields.
fn control(sender: u8, fields: &[u16]) -> Vec<u8> {
    let mut frame = vec![1, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0, sender, 0x88, 0x08];
    frame.extend(fields.iter().flat_map(|field| field.to_be_bytes()));
    frame.resize(60, 0);
    frame
}

#[test]
fn pauses_are_counted_by_sender_and_priority_even_with_no_packets() {
    let at = Duration::from_micros;
    let pauses = [
        (at(0), control(1, &[0x0101, 0b1000, 0, 0, 0, 0xffff]), "s1 pauses h2"),
        (at(2), control(1, &[0x0101, 0b1010, 0, 7, 9, 0xffff]), ""),
        (at(5), control(1, &[0x0101, 0b1000]), "s1 resumes h2"),
        (at(6), control(2, &[0x0001, 100]), ""),
        (at(7), control(2, &[0x0002]), ""),
    ];
    let lines = [
        "Flow control: 4 pause frames. Passed over: 1 frame of other traffic.",
        "! 2 pauses and 1 resume of priority 3 by 02:00:00:00:00:01, from 0 s to 5 µs. The first is in frame 1: s1 pauses h2.",
        "! 1 pause and 0 resumes of priority 1 by 02:00:00:00:00:01, at 2 µs.",
        "! 1 pause and 0 resumes of the whole link by 02:00:00:00:00:02, at 6 µs.",
    ];
    let alone = pcapng(&[], &[], &pauses);
    assert_has(&show(&alone), &lines);
    assert!(!show(&alone).contains("priority 2"));
    let mixed = show(&pcapng(&[], &[], &[&pauses[..], &uncommented(&write())].concat()));
    assert_has(&mixed, &[&lines[..], &["5 RoCEv2 packets of 1 connection"]].concat());
    assert!(!mixed.contains(CLEAN), "{mixed}");

    let mut viewing = Viewing::default();
    viewing.from = Some(at(6));
    assert_has(&view(&alone, &viewing), &["Flow control: 1 pause frame."]);
    viewing.from = Some(at(8));
    assert_has(&view(&alone, &viewing), &["no packet passes the filter"]);
    let many: Vec<_> = (0..11).map(|sender| (at(0), control(sender, &[1, 1]))).collect();
    assert_has(&show(&pcap(&many)), &["Other senders and priorities pause or resume 3 times."]);
}

#[test]
fn a_packet_that_a_switch_dropped_is_lost() {
    let mut frames = uncommented(&write());
    frames[1].2 = "fault: drop at s1";
    let story = show(&pcapng(&[], &[], &frames));
    assert_has(
        &story,
        &["1 packet dropped in the network, in frame 2: it is dropped at s1.", "✗ lost"],
    );
}

#[test]
fn an_answer_is_not_called_missing_if_it_may_be_in_a_frame_that_was_not_read() {
    let frames = downstream(&write());
    let with_last = |change: &dyn Fn(&mut Vec<u8>)| {
        let mut frames = frames.clone();
        change(&mut frames[4].1);
        show(&pcap(&frames))
    };
    let passed_over = "an answer to PSNs 0 to 3 may be among the frames that were passed over";
    let undecoded = "may be among the packets that were not decoded";
    let cut_file = pcap(&frames);
    let stories = [
        // Geneve's port, MACsec's EtherType, an IP fragment, and two snap lengths.
        (
            with_last(&|ack| ack[UDP + 2..UDP + 4].copy_from_slice(&6081u16.to_be_bytes())),
            passed_over,
        ),
        (with_last(&|ack| ack[12..14].copy_from_slice(&[0x88, 0xe5])), passed_over),
        (with_last(&|ack| ack[20] = 0x20), passed_over),
        (with_last(&|ack| ack.truncate(UDP + 4)), passed_over),
        (with_last(&|ack| ack.truncate(BTH + 8)), undecoded),
        (show(&cut_file[..cut_file.len() - 4]), "may be in the rest of the file"),
    ];
    for (story, words) in stories {
        assert_has(&story, &[words]);
        assert!(!story.contains("no answer") && !story.contains("without an answer"), "{story}");
    }
    let arp = with_last(&|ack| ack[12..14].copy_from_slice(&[8, 6]));
    assert_has(&arp, &["1 QP left without an answer", "no answer to PSNs 0 to 3"]);
}

#[test]
fn an_opcode_that_is_not_decoded_is_named() {
    let names = [
        (0x4a, "DC WRITE Only"),
        (0x51, "DC ACK or NAK"),
        (0x80, "InfiniBand CNP"),
        (0xe3, "Vendor opcode 0xe3"),
    ];
    for (opcode, name) in names {
        let mut frames = downstream(&write())[1..2].to_vec();
        frames[0].1[BTH] = opcode;
        frames[0].1.truncate(128);
        let story = show(&pcap(&frames));
        assert_has(
            &story,
            &[
                &format!("named but not decoded, in frame 1: {name}."),
                &format!("── {name} PSN 1 ─"),
            ],
        );
        assert!(!story.contains("malformed"), "{story}");
    }
}

#[test]
fn only_a_flow_with_no_right_icrc_is_excused() {
    let frames = downstream(&write());
    let changed = |which: std::ops::Range<usize>, byte: usize| {
        let mut frames = frames.clone();
        frames[which].iter_mut().for_each(|(_, frame)| frame[byte] ^= 1);
        show(&pcap(&frames))
    };
    let requests = changed(0..4, UDP);
    assert_has(
        &requests,
        &["Every ICRC is wrong in 1 flow of 4 packets", "of 1 connection", CLEAN],
    );
    // The last request is sound, and so are the neighbours of a packet whose QP number is damaged.
    for (story, count) in [(changed(0..3, UDP), "3 packets"), (changed(0..1, BTH + 7), "1 packet")]
    {
        assert_has(&story, &[&format!("{count} with a bad ICRC")]);
        assert!(!story.contains("Every ICRC"), "{story}");
    }
}

#[test]
fn a_packet_that_two_mirror_sessions_saw_is_drawn_once() {
    let mirror = |frame: &[u8], session: u8| {
        let mut outer = frame[..UDP].to_vec();
        outer[16..18].copy_from_slice(&(36 + frame.len() as u16).to_be_bytes());
        outer[23] = 47;
        [&outer[..], &[0x10, 0, 0x88, 0xbe, 0, 0, 0, 0, 0x10, 0, 0, session, 0, 0, 0, 0], frame]
            .concat()
    };
    let frames = downstream(&write());
    let twice = frames
        .iter()
        .flat_map(|(time, frame)| [1, 2].map(|session| (*time, mirror(frame, session))));
    assert_has(
        &show(&pcap(&twice.collect())),
        &["5 RoCEv2 packets", "5 frames seen before", CLEAN],
    );
}
