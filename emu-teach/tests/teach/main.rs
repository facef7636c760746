//! Scenarios, lessons, captures and the target, through the crate's public face.

mod arithmetic;
mod captures;
mod datacentre;
mod fabrics;
mod lessons;
mod limits;
#[path = "../../../spec-tests/src/manual.rs"]
mod manual;
mod mutation;
mod networks;
mod scenarios;
mod target;

use emu_teach::{Experiment, Run, Source, Story, Style, Telling};

/// A story's text with each run of white space as one space.
fn words(story: &Story) -> String {
    story.text(&Style::default()).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn read(text: &str, changes: &[&str]) -> emu_teach::Result<Experiment> {
    let changes: Vec<_> = changes.iter().map(ToString::to_string).collect();
    Experiment::new(&Source::parse("s.toml", text, &changes)?, None)
}

fn run(text: &str, changes: &[&str]) -> emu_teach::Result<Run> {
    read(text, changes)?.run(Telling::default(), &|_| {})
}

/// The saved numbers of a scenario's first run.
#[track_caller]
fn results(text: &str, changes: &[&str]) -> serde_json::Value {
    let saved = run(text, changes).unwrap().results().json();
    serde_json::from_str::<serde_json::Value>(&saved).unwrap()["runs"][0].take()
}

/// One number of each of its flows or queues.
fn column(results: &serde_json::Value, table: &str, key: &str) -> Vec<f64> {
    results[table].as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}
