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
    /// Keeps the packets of a scenario with many hosts, for [`Run::write_capture`].
    pub capturing: bool,
}

/// What has come of some expectations.
#[derive(Default)]
pub(crate) struct Verdict {
    /// For each, whether it was about a run.
    pub checked: Vec<bool>,
    pub difference: Option<Difference>,
}

impl Verdict {
    /// With that of a later run of the same sweep.
    pub fn and(self, later: Self) -> Self {
        let earlier = self.checked.into_iter().chain(std::iter::repeat(false));
        let checked = later
            .checked
            .into_iter()
            .zip(earlier)
            .map(|(later, earlier)| later || earlier)
            .collect();
        Self { checked, difference: self.difference.or(later.difference) }
    }

    /// An expectation that no run was held to has not been met.
    pub fn is_met(&self) -> bool {
        self.difference.is_none() && (self.checked.is_empty() || self.checked.contains(&true))
    }

    pub fn remarks(&self) -> Vec<Remark> {
        let [others, checked] = [false, true]
            .map(|kind| self.checked.iter().filter(|&&each| each == kind).count() as u64);
        let tone = if checked == 0 { Tone::Bad } else { Tone::Warning };
        let skipped = format!(
            "Not checked: {} for other values of the file's sweep.",
            counted(others, "expectation")
        );
        let mut remarks = Vec::from_iter((others > 0).then(|| Remark::new(tone, skipped)));
        match &self.difference {
            Some(difference) => remarks.extend(difference.remarks()),
            None if checked == 0 => {}
            None => remarks
                .push(Remark::new(Tone::Good, format!("{} met.", counted(checked, "expectation")))),
        }
        remarks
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
    pub fn conclude(mut self, preface: &Preface) -> Run {
        if preface.is_explored {
            self.story.closing.extend(explain_change(preface, Some(&self.outcome)));
        }
        self.story.closing.extend(self.verdict.remarks());
        Run {
            story: self.story,
            passed: self.verdict.is_met(),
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
