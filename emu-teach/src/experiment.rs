//! A scenario of either kind, run once or for each value of a sweep.
use itertools::Itertools;

use crate::outcome::{Outcome, QueueOutcome, Results, longest};
use crate::run::{Trial, Verdict, explain_change};
use crate::scenario::network::{Measure, NetworkScenario};
use crate::scenario::{Difference, Preface};
use crate::story::{Across, Chart, Figure, Remark, Table, Tone, Trace};
use crate::{Result, Run, Scenario, Source, Story, Suggestion, Sweep, Telling};

/// The most groups of flows that a sweep shows apart.
const MOST_GROUPS: usize = 3;
/// The bytes of the packet or two that pass through any queue.
const IDLE_QUEUE: f64 = 10_000.0;

#[derive(Debug)]
enum Subject {
    Pair(Box<Scenario>),
    Network(Box<NetworkScenario>),
}

impl Subject {
    fn of(source: &Source) -> Result<Self> {
        Ok(match source.is_network() {
            true => Self::Network(NetworkScenario::of(source)?.into()),
            false => Self::Pair(Scenario::of(source)?.into()),
        })
    }

    fn preface(&self) -> &Preface {
        match self {
            Self::Pair(scenario) => &scenario.preface,
            Self::Network(scenario) => &scenario.preface,
        }
    }

    fn attempt(&self, telling: Telling, is_drawn: bool, progress: &dyn Fn(f64)) -> Result<Trial> {
        match self {
            Self::Pair(scenario) => scenario.attempt(telling),
            Self::Network(scenario) => scenario.attempt(telling, is_drawn, progress),
        }
    }
}

/// A scenario whose every run has been checked.
#[derive(Debug)]
pub struct Experiment {
    sweep: Option<Sweep>,
    /// One for each of its values, or else one alone.
    subjects: Vec<Subject>,
}

impl Experiment {
    /// `sweep` takes the place of the source's own.
    pub fn new(source: &Source, sweep: Option<Sweep>) -> Result<Self> {
        let sweep = sweep.or(source.sweep()?);
        let subjects = match &sweep {
            Some(sweep) => sweep
                .values
                .iter()
                .map(|value| Subject::of(&source.with(sweep, value)?))
                .collect::<Result<_>>()?,
            None => vec![Subject::of(source)?],
        };
        Ok(Self { sweep, subjects })
    }

    fn preface(&self) -> &Preface {
        self.subjects[0].preface()
    }

    /// Its title, or else its file's name.
    pub fn title(&self) -> &str {
        &self.preface().title
    }

    /// A change that its author suggests.
    pub fn suggestion(&self) -> Option<&Suggestion> {
        self.preface().suggestion.as_ref()
    }

    /// Whether it is a sweep.
    pub fn is_sweep(&self) -> bool {
        self.sweep.is_some()
    }

    /// Runs it in the simulator, and holds it to its expectations. `progress` hears how far it is, from 0 to 1.
    pub fn run(&self, telling: Telling, progress: &dyn Fn(f64)) -> Result<Run> {
        let Some(Sweep { key, values, .. }) = &self.sweep else {
            return Ok(self.subjects[0].attempt(telling, true, progress)?.conclude(self.preface()));
        };
        let mut story = Story { title: self.title().into(), ..Story::default() };
        let (mut runs, mut verdict) = (Vec::new(), Verdict::default());
        for (index, (value, subject)) in values.iter().zip(&self.subjects).enumerate() {
            let trial = subject.attempt(telling, false, &|share| {
                progress((index as f64 + share) / values.len() as f64)
            })?;
            let at = |text: &str| format!("With {key}={value}: {text}");
            if index == 0 {
                story.opening = trial.story.opening;
                story.opening.last_mut().into_iter().for_each(|setting| {
                    setting.text += &format!(" That is with {key}={value}, the first of the sweep.")
                });
            }
            let troubles = trial.story.closing.iter().filter(|remark| remark.tone >= Tone::Warning);
            story.closing.extend(troubles.map(|remark| Remark::new(remark.tone, at(&remark.text))));
            let difference = trial
                .verdict
                .difference
                .map(|it| Difference { place: format!("{}, with {key}={value}", it.place), ..it });
            verdict = verdict.and(Verdict { difference, ..trial.verdict });
            runs.push(Outcome { value: Some(value.clone()), ..trial.outcome });
        }
        story.figures = figures(key, &runs);
        if self.preface().is_explored {
            story.closing.extend(explain_change(self.preface(), None));
        }
        story.closing.extend(verdict.remarks());
        let results = Results { key: Some(key.clone()), runs };
        Ok(Run { story, passed: verdict.is_met(), simulation: None, results })
    }
}

/// A sweep's table and plots.
fn figures(key: &str, runs: &[Outcome]) -> Vec<Figure> {
    let each = |measure: &dyn Fn(&Outcome) -> f64| runs.iter().map(measure).collect::<Vec<_>>();
    let queues = |count: fn(&QueueOutcome) -> u64| {
        each(&|run| run.queues.iter().map(count).sum::<u64>() as f64)
    };
    let most = |count: fn(&QueueOutcome) -> u64| {
        each(&|run| run.queues.iter().map(count).max().unwrap_or(0) as f64)
    };
    let (times, total) = (each(&|run| longest(run.flows.iter())), each(&|run| run.goodput(None)));
    let columns = [
        (Measure::Time, times.clone()),
        (Measure::Goodput, total.clone()),
        (
            Measure::Resent,
            each(&|run| run.flows.iter().map(|flow| flow.resent).sum::<u64>() as f64),
        ),
        (Measure::Peak, most(|queue| queue.peak_bytes)),
        (Measure::Drops, queues(|queue| queue.drops)),
        (Measure::Marks, queues(|queue| queue.marks)),
        (Measure::Paused, most(|queue| queue.paused_ns).iter().map(|nanos| nanos / 1e9).collect()),
    ];
    let (always, columns) = columns.split_at(3);
    let columns: Vec<_> = always
        .iter()
        .chain(columns.iter().filter(|(measure, values)| {
            values
                .iter()
                .any(|&value| value > if *measure == Measure::Peak { IDLE_QUEUE } else { 0.0 })
        }))
        .collect();
    let values: Vec<_> = runs.iter().map(|run| run.value.clone().unwrap_or_default()).collect();
    let row = |(index, value): (usize, &String)| {
        let cells = columns.iter().map(|(measure, values)| measure.show(values[index]));
        (Tone::Plain, std::iter::once(value.clone()).chain(cells).collect())
    };
    let table = Table {
        title: "Runs".into(),
        headings: std::iter::once(key)
            .chain(columns.iter().map(|(measure, _)| measure.name()))
            .map(String::from)
            .collect(),
        labels: 1,
        rows: values.iter().enumerate().map(row).collect(),
        brief: usize::MAX,
        rest: "",
    };

    let names: Vec<_> = runs[0].flows.iter().map(|flow| &flow.name).unique().collect();
    let of_group = |name: &&String| (name.to_string(), each(&|run| run.goodput(Some(name))));
    let goodputs = match names.len() {
        2..=MOST_GROUPS => names.iter().map(of_group).collect(),
        _ => vec![("all flows".into(), total)],
    };
    let chart = |title: &str, unit, scale: f64, series: Vec<(String, Vec<f64>)>, is_brief: bool| {
        let traces: Vec<_> = series
            .into_iter()
            .map(|(name, values)| {
                Trace::alone(name, values.iter().map(|value| value * scale).collect())
            })
            .collect();
        let (across, summary) = (
            Across::Values(key.into(), values.clone()),
            if is_brief { traces.clone() } else { Vec::new() },
        );
        Figure::Chart(Chart {
            title: title.into(),
            unit,
            across,
            traces,
            has_lanes: false,
            summary,
        })
    };
    vec![
        Figure::Table(table),
        chart("Goodput", "Gb/s", 1e-9, goodputs, true),
        chart("Longest completion time", "ms", 1e3, vec![("all flows".into(), times)], false),
    ]
}
