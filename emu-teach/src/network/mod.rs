//! Running a scenario with many hosts, and telling what it did.

mod figures;
mod history;
mod hosts;
mod measure;
mod setting;

use std::time::Duration;

use emu_verbs::{NodeId, QueueReport, Simulation};

use crate::outcome::{FlowOutcome, Outcome, QueueOutcome, nanos};
use crate::run::{Trial, Verdict};
use crate::scenario::Difference;
use crate::scenario::network::{Bound, MOST_PACKETS, NetworkScenario};
use crate::story::{Remark, Story, Tone};
use crate::units::{counted, grouped, span};
use crate::{Result, Telling};
use history::History;
use hosts::Hosts;

/// The packets that a capture keeps.
const MOST_CAPTURED: usize = 50_000;
/// Flows that lose packets for ever end after sending this many again.
const MOST_RESENT: u64 = 2 * MOST_PACKETS;

/// A run that has ended.
struct Record<'a> {
    scenario: &'a NetworkScenario,
    flows: Vec<FlowOutcome>,
    queues: Vec<QueueReport>,
    history: History,
    /// When it was first seen, and its cycle.
    deadlock: Option<(Duration, Vec<NodeId>)>,
    /// What ended it, if some flows could have gone on.
    cut_short: Option<String>,
}

impl NetworkScenario {
    fn perform(&self, simulation: &Simulation, progress: &dyn Fn(f64)) -> Result<Record<'_>> {
        let (mut hosts, mut history) = (Hosts::new(self, simulation)?, History::new(self));
        let planned: u64 = self.flows.iter().map(|flow| flow.packets(self.mtu)).sum();
        let (mut deadlock, mut last_gain, until) = (None, (0, Duration::ZERO), self.preface.until);
        let cut_short = loop {
            let now = hosts.next_start().unwrap_or(until).min(history.next_time()).min(until);
            simulation.run_for(now - simulation.now());
            hosts.start_due(now)?;
            if now < history.next_time().min(until) {
                continue;
            }
            hosts.observe()?;
            history.add(now, &hosts.connections, &simulation.queues());
            let delivered = hosts.connections.iter().map(|each| each.delivered).sum();
            progress(delivered as f64 / planned as f64);
            last_gain = if delivered > last_gain.0 { (delivered, now) } else { last_gain };
            deadlock = deadlock.or_else(|| simulation.deadlock().map(|cycle| (now, cycle)));
            // The plots should show that nothing moves any more.
            let is_stuck =
                deadlock.is_some() && hosts.next_start().is_none() && last_gain.1 < now * 3 / 4;
            if is_stuck || hosts.connections.iter().all(|each| each.ending.is_some()) {
                break None;
            } else if now == until {
                break Some(format!("`until`, which is {}", span(until)));
            } else if hosts.connections.iter().map(|each| each.sent.resent).sum::<u64>()
                > MOST_RESENT
            {
                break Some(format!("the limit of {} packets sent again", grouped(MOST_RESENT)));
            }
        };
        let flows = hosts.outcomes(simulation.now());
        Ok(Record {
            scenario: self,
            flows,
            queues: simulation.queues(),
            history,
            deadlock,
            cut_short,
        })
    }

    /// `value` is that of the sweep, which then needs no figures of this run.
    pub fn attempt(
        &self,
        telling: Telling,
        value: Option<&str>,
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
        story.figures.extend(value.is_none().then(|| record.figures()).into_iter().flatten());
        story.closing = record.troubles();
        let left_out = simulation.network().uncaptured();
        if telling.capturing && left_out > 0 {
            story.add_remark(&format!(
                "The capture has the first {}, and lacks {}.",
                counted(MOST_CAPTURED as u64, "frame"),
                grouped(left_out)
            ));
        }
        let bounds = if telling.exploring { &self.tried } else { &self.bounds };
        let holds = |bound: &&Bound| {
            bound
                .when
                .as_ref()
                .is_none_or(|when| value.is_some_and(|value| when.eq_ignore_ascii_case(value)))
        };
        let verdict = record.judge(&bounds.iter().filter(holds).collect::<Vec<_>>());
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

    fn judge(&self, bounds: &[&Bound]) -> Verdict {
        let difference = bounds.iter().find_map(|bound| {
            let value = self.measure(bound.measure, &bound.scope);
            (!bound.admits(value)).then(|| Difference {
                place: bound.origin.to_string(),
                expected: bound.to_string(),
                found: bound.measure.show(value),
            })
        });
        Verdict { count: bounds.len(), difference }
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
