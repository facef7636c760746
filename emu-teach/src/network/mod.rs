//! Running a scenario with many hosts, and telling what it did.

mod figures;
mod history;
mod hosts;
mod measure;
mod perform;
mod setting;

use std::time::Duration;

use emu_verbs::{NodeId, QueueReport, Simulation};

use crate::outcome::{FlowOutcome, Outcome, QueueOutcome, nanos};
use crate::run::{Trial, Verdict};
use crate::scenario::Difference;
use crate::scenario::network::NetworkScenario;
use crate::story::{Remark, Story, Tone};
use crate::units::{counted, grouped, span};
use crate::{Result, Telling};
use history::History;
use measure::Windows;

/// The packets that a capture keeps.
const MOST_CAPTURED: usize = 50_000;

/// A run that has ended.
struct Record<'a> {
    scenario: &'a NetworkScenario,
    /// Some flow has a priority, so each queue's name has its own.
    has_priorities: bool,
    flows: Vec<FlowOutcome>,
    queues: Vec<QueueReport>,
    history: History,
    windows: Windows,
    /// When it was first seen, and its cycle.
    deadlock: Option<(Duration, Vec<NodeId>)>,
    /// What ended it, if some flows could have gone on.
    cut_short: Option<String>,
}

impl NetworkScenario {
    /// One run of a sweep is not drawn.
    pub fn attempt(
        &self,
        telling: Telling,
        is_drawn: bool,
        progress: &dyn Fn(f64),
    ) -> Result<Trial> {
        let builder = Simulation::builder()
            .seed(self.preface.seed)
            .capture_first(if telling.capturing { MOST_CAPTURED } else { 0 });
        let simulation = builder.topology(&self.layout.topology).map_err(hosts::failed)?.start();
        let record = self.perform(&simulation, progress)?;
        let mut story = Story {
            title: self.preface.title.clone(),
            opening: self.preface.opening(),
            ..Story::default()
        };
        story.opening.push(Remark::new(Tone::Plain, self.setting()));
        story.figures.extend(is_drawn.then(|| record.figures()).into_iter().flatten());
        story.closing = record.troubles();
        story.closing.extend(self.warnings.iter().map(|text| Remark::new(Tone::Warning, text)));
        let left_out = simulation.network().uncaptured();
        if telling.capturing && left_out > 0 {
            story.add_remark(&format!(
                "The capture has the first {}, and lacks {}.",
                counted(MOST_CAPTURED as u64, "frame"),
                grouped(left_out)
            ));
        }
        let verdict = record.judge();
        Ok(Trial { story, outcome: record.outcome(), verdict, simulation })
    }
}

impl Record<'_> {
    fn name(&self, node: NodeId) -> String {
        self.scenario.layout.topology.name(node).into()
    }

    fn troubles(&self) -> Vec<Remark> {
        let deadlock = self.deadlock.as_ref().map(|(time, cycle)| {
            let names: Vec<_> = cycle.iter().chain(cycle.first()).map(|&node| self.name(node)).collect();
            let text = format!(
                "Deadlock at about {}: {}. Each switch is paused by the next, and holds packets that only the next can take.",
                span(*time),
                names.join(" → ")
            );
            Remark::new(Tone::Bad, text)
        });
        let cut_short = self.cut_short.as_ref().map(|why| {
            Remark::new(
                Tone::Warning,
                format!("There is more to come: the run was ended by {why}."),
            )
        });
        deadlock.into_iter().chain(cut_short).collect()
    }

    fn judge(&self) -> Verdict {
        let bounds = &self.scenario.bounds;
        let difference = bounds.iter().enumerate().filter(|(_, bound)| bound.applies).find_map(
            |(index, bound)| {
                let found = match self.measure(index) {
                    Ok(value) if bound.admits(value) => return None,
                    Ok(value) => bound.measure.show(value),
                    Err(why) => why,
                };
                Some(Difference {
                    place: bound.origin.to_string(),
                    expected: bound.to_string(),
                    found,
                })
            },
        );
        Verdict { checked: bounds.iter().map(|bound| bound.applies).collect(), difference }
    }

    fn outcome(self) -> Outcome {
        let queue =
            |&QueueReport { from, to, link, priority, counters, .. }: &QueueReport| QueueOutcome {
                from: self.name(from),
                to: self.name(to),
                link: link + 1,
                priority,
                packets: counters.packets,
                peak_bytes: counters.peak,
                drops: counters.drops,
                marks: counters.marks,
                pauses: counters.pauses,
                paused_ns: nanos(counters.paused),
            };
        Outcome {
            value: None,
            queues: self.queues.iter().map(queue).collect(),
            deadlock: self
                .deadlock
                .as_ref()
                .map(|(_, cycle)| cycle.iter().map(|&node| self.name(node)).collect()),
            flows: self.flows,
        }
    }
}
