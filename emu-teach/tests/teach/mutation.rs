//! Damaged captures and scenarios give a story or an error, and never a panic.

use emu_teach::{Lesson, Story, Style, Viewing};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::captures::capture;
use crate::run;

const VALUES: &[&str] = &[
    "0",
    "1",
    "7",
    "31",
    "255",
    "4097",
    "65537",
    "16777215",
    "4294967295",
    "-1",
    "1.5",
    "\"\"",
    "[]",
    "{}",
    "true",
    "\"0s\"",
    "\"1000000s\"",
    "\"ud\"",
    "\"uc\"",
    "\"read\"",
    "\"send\"",
    "\"reset\"",
    "\"err\"",
    "\"sqe\"",
    "\"responder\"",
    "\"disconnect\"",
    "\"down\"",
    "\"corrupt\"",
    "\"delay=100000s\"",
    "\"stall\"",
    "\"fatal=device\"",
    "\"é\u{202e}\"",
];

fn config() -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(400, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(4791),
        failure_persistence: None,
        ..Default::default()
    }
}

static CAPTURES: std::sync::LazyLock<Vec<Vec<u8>>> = std::sync::LazyLock::new(|| {
    let real =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../spec-tests/captures/soft-roce"));
    let mut paths: Vec<_> = real.unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let ours = ["cm", "lost-ack", "duplicate-atomic", "rnr", "lost-read-response", "rc-uc-ud"];
    let ours = ours.map(|name| capture(Lesson::named(name).unwrap().source(), &["mtu=256"]));
    paths.iter().map(|path| std::fs::read(path).unwrap()).chain(ours).collect()
});

/// Only the start of a run with many hosts.
fn briefly(text: &str) -> emu_teach::Result<Story> {
    let changes: &[_] = if text.contains("\nflow") { &["until=30us"] } else { &[] };
    run(text, changes).map(|run| run.story().clone())
}

fn check(outcome: emu_teach::Result<Story>, name: &str) -> Result<(), TestCaseError> {
    match outcome {
        Ok(story) => {
            prop_assert!(
                !story.text(&Style::default()).contains(|c: char| c.is_control() && c != '\n')
            );
            let html = story.html();
            prop_assert!(!html.split("\n<script").next().unwrap().contains("<script"));
        }
        Err(error) => prop_assert!(error.to_string().starts_with(name), "{error}"),
    }
    Ok(())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_damaged_capture(
        which: Index,
        changes in prop::collection::vec((any::<Index>(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..5usize), 1..12),
        end in prop::option::weighted(0.2, any::<Index>()),
    ) {
        let mut bytes = which.get(&CAPTURES).clone();
        for (place, byte, count) in changes {
            let place = place.index(bytes.len());
            bytes[place..].iter_mut().take(count).for_each(|old| *old = byte);
        }
        bytes.truncate(end.map_or(bytes.len(), |end| end.index(bytes.len())));
        check(Story::of_capture("c", &bytes[..], &Viewing::default()), "c: ")?;
    }

    #[test]
    fn a_scenario_with_other_values(
        lesson in prop::option::of(select(Lesson::ALL)),
        changes in prop::collection::vec((any::<Index>(), select(VALUES)), 1..3),
    ) {
        let mut text = lesson.map_or(include_str!("format-1.toml"), |lesson| lesson.source()).to_owned();
        for (place, value) in changes {
            let starts: Vec<_> = text.match_indices(" = ").map(|(at, _)| at + 3).collect();
            let start = *place.get(&starts);
            let length = text[start..].find([' ', ',', '\n']).unwrap_or(0);
            text.replace_range(start..start + length, value);
        }
        check(briefly(&text), "s.toml")?;
    }

    #[test]
    fn a_mistyped_scenario(lesson in select(Lesson::ALL), place: Index, typed in prop::option::of(any::<char>())) {
        let mut letters: Vec<_> = lesson.source().chars().collect();
        let place = place.index(letters.len());
        letters.splice(place..=place, typed);
        check(briefly(&String::from_iter(letters)), "s.toml")?;
    }
}
