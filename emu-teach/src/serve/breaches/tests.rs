//! The engine plays the peer on the virtual clock, and its packets are tampered with afterwards.

use std::time::Duration;

use emu_core::types::Psn;
use emu_core::wire::Syndrome;

use super::*;
use crate::Lesson;
use crate::play::Stage;

fn verdict(scenario: &Scenario, peer: Side, tamper: impl FnOnce(&mut Vec<Line>)) -> Vec<String> {
    let mut stage = Stage::new(scenario, None).unwrap();
    stage.narrator.keeps_payloads = true;
    let (stage, model) = scenario.perform_on(stage).unwrap();
    let mut lines = model.clone();
    tamper(&mut lines);
    let breaches = super::find(scenario, peer, &stage.narrator.cards, &lines, &model).breaches;
    breaches
        .iter()
        .map(|(_, breach)| format!("{}: {}", breach.offence.name(), breach.text))
        .collect()
}

#[track_caller]
fn assert_breach(lesson: &str, peer: Side, rule: &str, tamper: impl FnOnce(&mut Vec<Line>)) {
    let found = verdict(&Lesson::named(lesson).unwrap().scenario(&[]).unwrap(), peer, tamper);
    assert!(found.first().is_some_and(|text| text.starts_with(rule)), "{found:?}");
}

/// The line of the packet that comes `nth` among those with this name, counted from 0.
fn find(lines: &[Line], name: &str, nth: usize) -> usize {
    let named = |&index: &usize| lines[index].seen().is_some_and(|seen| seen.name() == name);
    (0..lines.len()).filter(named).nth(nth).unwrap()
}

fn packet<'a>(lines: &'a mut [Line], name: &str, nth: usize) -> &'a mut Seen {
    let What::Packet(seen, _) = &mut lines[find(lines, name, nth)].row.what else { unreachable!() };
    seen
}

fn set_psn(seen: &mut Seen, psn: u32) {
    seen.header.as_mut().unwrap().bth.psn = Psn::new(psn);
}

#[test]
fn the_engine_breaks_no_rule_in_a_lesson() {
    let of_two_hosts = Lesson::ALL.iter().filter(|lesson| !lesson.with(&[]).unwrap().is_network());
    for lesson in of_two_hosts.filter(|lesson| !["cm", "migration"].contains(&lesson.name())) {
        for peer in Side::BOTH {
            let found = verdict(&lesson.scenario(&[]).unwrap(), peer, |_| {});
            assert_eq!(found, [""; 0], "{} as {peer:?}", lesson.name());
        }
    }
}

#[test]
fn the_engine_breaks_no_rule_under_random_loss() {
    let text = r#"
        faults = ["drop=10%"]
        step = [
          { do = "write", bytes = 3000 }, { do = "read", bytes = 4000, count = 2 },
          { do = "send", bytes = 2000, count = 2 }, { do = "fetch-add", count = 2 },
          { do = "write", on = "responder", count = 2 }, { do = "receive", count = 2, at = "2ms" },
        ]"#;
    for seed in 0..150 {
        let scenario = Scenario::parse("loss", text, &[format!("seed={seed}")]).unwrap();
        for peer in Side::BOTH {
            assert_eq!(verdict(&scenario, peer, |_| {}), [""; 0], "seed {seed} as {peer:?}");
        }
    }
}

#[test]
fn a_requester_starts_at_its_psn_and_skips_none() {
    assert_breach("segmentation", Side::Requester, "wrong-first-psn", |lines| {
        set_psn(packet(lines, "SEND First", 0), 0xff_fff0);
    });
    assert_breach(
        "segmentation",
        Side::Requester,
        "skipped-psn: PSN 2 comes, but PSN 1",
        |lines| {
            lines.remove(find(lines, "SEND Middle", 0));
        },
    );
}

#[test]
fn a_requester_resends_the_same_bytes() {
    assert_breach("lost-packet", Side::Requester, "changed-resend: PSN 1", |lines| {
        packet(lines, "SEND Middle", 1).data = [1].into();
    });
}

#[test]
fn a_responder_reads_back_what_was_written() {
    assert_breach("send-write-read", Side::Responder, "wrong-data", |lines| {
        let response = packet(lines, "READ Response First", 0);
        response.data = response.data.iter().map(|byte| !byte).collect();
    });
}

#[test]
fn a_requester_waits_out_an_rnr_nak() {
    assert_breach("rnr", Side::Requester, "early-resend: PSN 0", |lines| {
        let resend = find(lines, "SEND Only", 1);
        lines[resend].row.time -= Duration::from_micros(300);
    });
}

#[test]
fn a_requester_resends_after_a_nak_a_timeout_or_a_lost_response() {
    let cases =
        [("rnr", "SEND Only"), ("lost-ack", "SEND Only"), ("lost-read-response", "READ Request")];
    for (lesson, name) in cases {
        assert_breach(lesson, Side::Requester, "missing-resend", |lines| {
            lines.truncate(find(lines, name, 1))
        });
    }
}

#[test]
fn a_responder_acknowledges_only_what_has_reached_it() {
    assert_breach("segmentation", Side::Responder, "false-ack: it answers PSN 9", |lines| {
        set_psn(packet(lines, "ACK", 0), 9);
    });
    assert_breach("lost-packet", Side::Responder, "false-ack: it acknowledges PSN 1", |lines| {
        packet(lines, "NAK Sequence", 0).header.as_mut().unwrap().aeth.syndrome = Syndrome::ACK;
    });
}

#[test]
fn a_responder_reports_a_gap_and_answers_a_request() {
    assert_breach("lost-packet", Side::Responder, "missing-nak", |lines| {
        lines.remove(find(lines, "NAK Sequence", 0));
    });
    assert_breach("segmentation", Side::Responder, "missing-answer: PSN 4", |lines| {
        lines.remove(find(lines, "ACK", 1));
    });
}

#[test]
fn a_nak_names_the_missing_psn_and_not_the_one_that_came() {
    assert_breach("lost-packet", Side::Responder, "false-ack: its NAK of PSN 2", |lines| {
        set_psn(packet(lines, "NAK Sequence", 0), 2);
    });
}

#[test]
fn a_responder_answers_a_duplicate_atomic_with_the_saved_result() {
    assert_breach("duplicate-atomic", Side::Responder, "repeated-atomic", |lines| {
        packet(lines, "Atomic ACK", 1).header.as_mut().unwrap().original = 5;
    });
}

#[test]
fn a_requester_makes_all_of_its_steps() {
    assert_breach(
        "send-write-read",
        Side::Requester,
        "missing-request: its steps come to 1 READ",
        |lines| {
            lines.truncate(find(lines, "READ Request", 0));
        },
    );
}
