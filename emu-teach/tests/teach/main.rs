//! Scenarios, lessons, captures and the target, through the crate's public face.

mod captures;
mod lessons;
mod limits;
#[path = "../../../spec-tests/src/manual.rs"]
mod manual;
mod mutation;
mod scenarios;
mod target;

use emu_teach::{Run, Scenario, Story, Style, Telling};

/// A story's text with each run of white space as one space.
fn words(story: &Story) -> String {
    story.text(&Style::default()).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn run(text: &str, changes: &[&str]) -> emu_teach::Result<Run> {
    let changes: Vec<_> = changes.iter().map(ToString::to_string).collect();
    Scenario::parse("s.toml", text, &changes)?.run(Telling::default())
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}
