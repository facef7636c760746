//! A scenario that has run, and the verdict on it.

use std::io::Write;

use emu_verbs::Simulation;

use crate::outcome::{Outcome, Results, SUCCESS, longest};
use crate::scenario::network::Measure;
use crate::scenario::{Difference, Preface, paragraphs};
use crate::story::{Remark, Tone};
use crate::units::{counted, grouped};
use crate::{Error, Result, Story};

/// A scenario that has run.
#[derive(Debug)]
pub struct Run {
    pub(crate) story: Story,
    pub(crate) passed: bool,
    /// A sweep keeps none.
    pub(crate) simulation: Option<Simulation>,
    pub(crate) results: Results,
}

/// How to tell a run.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Telling {
    /// Leaves clean stretches unfolded.
    pub unfolded: bool,
    /// Takes the changes for the run's purpose, so that the scenario's own expectations do not hold.
    pub exploring: bool,
    /// Keeps the packets of a scenario with many hosts, for [`Run::write_capture`].
    pub capturing: bool,
}

/// What has come of some expectations.
#[derive(Default)]
pub(crate) struct Verdict {
    pub count: usize,
    pub difference: Option<Difference>,
}

impl Verdict {
    pub fn remarks(&self) -> Vec<Remark> {
        match &self.difference {
            Some(difference) => difference.remarks().into(),
            None if self.count == 0 => Vec::new(),
            None => vec![Remark::new(
                Tone::Good,
                format!("{} met.", counted(self.count as u64, "expectation")),
            )],
        }
    }
}

/// A run before its verdict is told.
pub(crate) struct Trial {
    pub story: Story,
    pub outcome: Outcome,
    pub verdict: Verdict,
    pub simulation: Simulation,
}

/// A run in a sentence or two.
fn sum_up(Outcome { flows, queues, .. }: &Outcome) -> String {
    let failed: Vec<_> = flows.iter().filter(|flow| flow.status != SUCCESS).collect();
    let mut text = match failed.first() {
        None if flows.is_empty() => return "Nothing was sent.".into(),
        None => format!(
            "Every request succeeded, within {}.",
            Measure::Time.show(longest(flows.iter()))
        ),
        Some(flow) if flows.len() == 1 => format!("The work did not succeed: {}.", flow.status),
        Some(flow) => format!(
            "Of {} flows, {} did not succeed: {}.",
            grouped(flows.len() as u64),
            failed.len(),
            flow.status
        ),
    };
    let counts = [
        ("Dropped by switches", queues.iter().map(|queue| queue.drops).sum::<u64>()),
        ("Sent again", flows.iter().map(|flow| flow.resent).sum()),
    ];
    for (what, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
        text += &format!(" {what}: {}.", counted(count, "packet"));
    }
    text
}

/// What ends the story of a lesson that has been changed.
pub(crate) fn explain_change(preface: &Preface, outcome: Option<&Outcome>) -> Vec<Remark> {
    match preface.tried().filter(|suggestion| !suggestion.outcome.is_empty()) {
        Some(suggestion) => paragraphs(&suggestion.outcome),
        None => {
            let text = outcome.map(|outcome| sum_up(outcome) + " ").unwrap_or_default();
            paragraphs(&format!(
                "{text}The words at the top are about the lesson without your change."
            ))
        }
    }
}

impl Trial {
    pub fn conclude(mut self, preface: &Preface, telling: Telling) -> Run {
        if telling.exploring {
            self.story.closing.extend(explain_change(preface, Some(&self.outcome)));
        }
        self.story.closing.extend(self.verdict.remarks());
        Run {
            story: self.story,
            passed: self.verdict.difference.is_none(),
            simulation: Some(self.simulation),
            results: Results { key: None, runs: vec![self.outcome] },
        }
    }
}

impl Run {
    /// What happened, and the verdict.
    pub fn story(&self) -> &Story {
        &self.story
    }

    /// Whether it went as the scenario expects.
    pub fn passed(&self) -> bool {
        self.passed
    }

    /// Its flows and queues.
    pub fn results(&self) -> &Results {
        &self.results
    }

    /// Writes its packets as pcapng.
    pub fn write_capture(&self, out: impl Write) -> Result<()> {
        let failed = |error| Error::io("write the capture")(std::io::Error::other(error));
        let simulation =
            self.simulation.as_ref().ok_or(Error::Input("a sweep has no capture".into()))?;
        simulation.write_capture(out).map_err(failed)
    }
}
