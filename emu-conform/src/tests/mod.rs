//! The suite on the virtual clock.

mod manual;
mod own;
mod simulator;
mod wrong_devices;

use std::time::Duration;

use emu_agent::protocol::Feature;
use emu_teach::Style;
use emu_verbs::Simulation;

use crate::bench::Verb;
use crate::rig::{Pace, Rig};
use crate::{Known, Rule, Verdict, select};

#[track_caller]
fn assert_all_pass(mut rig_for: impl FnMut(&Rule) -> Rig) {
    let judgements = Rule::all().map(|rule| rig_for(rule).judge(rule));
    let failures = judgements.filter(|each| each.verdict != Verdict::Pass).map(|each| {
        each.text(&Style::default())
            .unwrap_or_else(|| format!("{}: {:?}\n", each.rule.id, each.reason))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn our_device_keeps_every_rule_with_its_own_choices_and_exact_times() {
    assert_all_pass(|_| simulator::rig(Simulation::builder(), true));
}

#[test]
fn it_keeps_them_with_the_settings_of_real_runs_too() {
    assert_all_pass(|_| simulator::rig(Simulation::builder().real_settings(), true));
}

#[test]
fn a_rule_needs_nothing_that_it_does_not_declare() {
    for choice in 0..Verb::ALL.len() {
        assert_all_pass(|rule| {
            let mut rig = simulator::rig(Simulation::builder(), false);
            let features = &mut rig.offer.features;
            *features = rule.features().map(|group| group[choice % group.len()]).collect();
            if !features.contains(&Feature::Requester) {
                features.push(Feature::Responder);
            }
            wrong_devices::confine(rig)
        });
    }
}

#[test]
fn it_keeps_them_on_a_path_that_is_slower_than_all_its_retries() {
    assert_all_pass(|_| {
        let delay = Duration::from_millis(2500);
        let mut rig = simulator::rig_on(Simulation::builder().delay(delay).rate(0).start(), false);
        rig.pace = Pace::new(10.0);
        rig.measure().unwrap();
        assert!(rig.pace.round_trip >= delay);
        rig
    });
}

#[test]
fn a_device_with_one_role_one_service_and_one_operation_can_be_probed() {
    let offer = simulator::rig(Simulation::builder(), false).offer;
    for (kind, verb) in offer.uses() {
        let service = Feature::ALL.iter().find(|feature| feature.name() == kind.name()).unwrap();
        for role in [Feature::Requester, Feature::Responder] {
            let rig = || {
                let mut rig = simulator::rig(Simulation::builder(), false);
                rig.offer.features = vec![role, *service, verb.feature];
                rig
            };
            assert_eq!(wrong_devices::confine(rig()).measure(), Ok(()), "{role} {kind} {verb:?}");
            assert!(wrong_devices::unplug(rig()).measure().is_err(), "{role} {kind} {verb:?}");
        }
    }
}

#[test]
fn a_device_that_is_never_heard_passes_and_fails_no_rule() {
    for rule in Rule::all() {
        let mut rig = wrong_devices::unplug(simulator::rig(Simulation::builder(), false));
        assert_eq!(rig.judge(rule).verdict, Verdict::NotJudged, "{}", rule.id);
    }
}

#[test]
fn each_rule_that_an_offence_names_exists() {
    for id in emu_teach::judge::Offence::ALL.iter().filter_map(|offence| offence.rule()) {
        assert!(Rule::all().any(|rule| rule.id == id), "{id}");
    }
}

#[test]
fn rules_are_chosen_by_id_topic_or_pattern() {
    let ids = |patterns: &[&str]| {
        let patterns: Vec<_> = patterns.iter().map(|&pattern| pattern.into()).collect();
        select(&patterns).map(|rules| rules.iter().map(|rule| rule.id).collect::<Vec<_>>())
    };
    assert_eq!(
        ids(&["*.duplicate", "acks.wrap"]).unwrap(),
        ["acks.wrap", "reads.duplicate", "atomics.duplicate"]
    );
    assert_eq!(ids(&["rnr"]), ids(&["RNR.*"]));
    assert_eq!(ids(&[]).unwrap().len(), Rule::all().count());
    assert!(ids(&["rnr.wiat"]).unwrap_err().contains("that topic has rnr.nak,"));
    assert!(ids(&["rmr.*"]).unwrap_err().contains("the topics are packet,"));
}

#[test]
fn a_file_of_known_failures_reads_the_same_however_it_was_saved() {
    let listed = |text: &str| {
        let known = Known::parse(text).unwrap();
        Rule::all().filter(|rule| known.lists(rule)).map(|rule| rule.id).collect::<Vec<_>>()
    };
    for text in [
        "acks.wrap\nrnr.wait\n",
        "acks.wrap, rnr.wait, # one, and another",
        "\u{feff}acks.wrap # why\r\n\r\n\trnr.wait",
        "# both\racks.wrap\u{a0}\rrnr.wait",
    ] {
        assert_eq!(listed(text), ["acks.wrap", "rnr.wait"]);
    }
    assert!(
        Known::parse("acks.wrap\r\n\r\nacks.warp")
            .unwrap_err()
            .starts_with("3: no rule matches \"acks.warp\"")
    );
}
