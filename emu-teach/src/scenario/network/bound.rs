//! What a scenario with many hosts expects: a measure between bounds.

use std::fmt;
use std::time::Duration;

use emu_verbs::{NodeId, Topology};
use itertools::Itertools;

use super::Flow;
use super::layout::node;
use crate::scenario::fields::{Fields, Reading, not_a_choice};
use crate::scenario::tree::Origin;
use crate::units::{self, grouped, parse_number, parse_rate, parse_share, parse_size, span};
use crate::{Result, parse_duration};

/// A number that a run gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Measure {
    /// The longest completion time, in seconds.
    Time,
    /// The bits a second that the flows deliver together.
    Goodput,
    /// Jain's index of their goodputs.
    Fairness,
    Resent,
    /// The flows that did not succeed.
    Failed,
    /// The most bytes in a queue.
    Peak,
    Drops,
    Marks,
    Pauses,
    /// The longest that a queue was paused in all, in seconds.
    Paused,
    /// The switches in a deadlock's cycle.
    Deadlock,
}

const MEASURES: [(&str, Measure); 11] = [
    ("time", Measure::Time),
    ("goodput", Measure::Goodput),
    ("fairness", Measure::Fairness),
    ("resent", Measure::Resent),
    ("failed", Measure::Failed),
    ("peak", Measure::Peak),
    ("drops", Measure::Drops),
    ("marks", Measure::Marks),
    ("pauses", Measure::Pauses),
    ("paused", Measure::Paused),
    ("deadlock", Measure::Deadlock),
];

impl Measure {
    pub fn name(self) -> &'static str {
        MEASURES[self as usize].0
    }

    fn parse(self, word: &str) -> Reading<f64> {
        let whole = |number: Option<u64>, what| {
            number.map(|it| it as f64).ok_or_else(|| format!("{word:?} is not {what}"))
        };
        match self {
            Self::Time | Self::Paused => parse_duration(word).map(|time| time.as_secs_f64()),
            Self::Goodput => parse_rate(word).map(|rate| rate as f64),
            Self::Fairness => parse_share(word),
            Self::Peak => whole(parse_size(word), "a size, such as \"2MB\""),
            _ => whole(parse_number(word), "a whole number"),
        }
    }

    /// A value of it, with its unit.
    pub fn show(self, value: f64) -> String {
        match self {
            _ if value.is_nan() => "-".into(),
            Self::Time | Self::Paused => {
                Duration::try_from_secs_f64(value).map_or("never".into(), span)
            }
            Self::Goodput => units::rate(value),
            Self::Fairness => format!("{value:.3}"),
            Self::Peak => units::size(value as u64),
            _ => grouped(value as u64),
        }
    }
}

/// What a measure is taken over.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    /// The name of the flows, if not all.
    pub flows: Option<String>,
    /// The node that has the queues, and the neighbour that they send to.
    pub queues: [Option<NodeId>; 2],
    /// When it starts and ends.
    pub window: [Option<Duration>; 2],
}

#[derive(Clone, Debug)]
pub(crate) struct Bound {
    pub origin: Origin,
    pub measure: Measure,
    pub scope: Scope,
    /// The text of that scope.
    of: Option<String>,
    least: Option<f64>,
    most: Option<f64>,
    /// Whether it is about this run, and not another of the sweep.
    pub applies: bool,
}

/// Whether two texts are one value, however they are written.
fn is_same(first: &str, second: &str) -> bool {
    let readers: [fn(&str) -> Option<f64>; 4] = [
        |text| parse_share(text).ok().map(|share| (share * 1e12).round()),
        |text| parse_size(text).filter(|&bytes| bytes > 0).map(|bytes| bytes as f64),
        |text| parse_rate(text).ok().map(|rate| rate as f64),
        |text| parse_duration(text).ok().map(|time| time.as_secs_f64()),
    ];
    first.eq_ignore_ascii_case(second)
        || readers.iter().any(|read| read(first).is_some() && read(first) == read(second))
}

fn read_flows(word: &str, flows: &[Flow]) -> Reading<String> {
    let names: Vec<_> = flows.iter().map(|flow| flow.name.as_str()).unique().collect();
    let found = names.iter().find(|name| name.eq_ignore_ascii_case(word.trim()));
    found.map(|&name| name.into()).ok_or_else(|| not_a_choice(word, names.iter().copied()))
}

/// Reads `s1`, or `s1 to h2`.
fn read_queues(word: &str, topology: &Topology) -> Reading<[Option<NodeId>; 2]> {
    match word.split_whitespace().collect::<Vec<_>>()[..] {
        [from, to, neighbour] if to.eq_ignore_ascii_case("to") => {
            let ends = [node(topology, from)?, node(topology, neighbour)?];
            let is_linked = topology
                .links()
                .iter()
                .any(|link| link.ends == ends || link.ends == [ends[1], ends[0]]);
            is_linked
                .then_some(ends.map(Some))
                .ok_or(format!("no link joins {from} and {neighbour}"))
        }
        _ => Ok([Some(node(topology, word)?), None]),
    }
}

impl Bound {
    /// `swept` has the values of the file's sweep, and `value` is that of its key in this run.
    pub(super) fn read(
        mut fields: Fields,
        (topology, flows): (&Topology, &[Flow]),
        swept: &[String],
        value: Option<&str>,
    ) -> Result<Self> {
        use Measure::{Deadlock, Failed, Fairness, Goodput, Peak, Resent, Time};
        let names = MEASURES.map(|(name, _)| name).join(", ");
        let measure = fields
            .choice("measure", &MEASURES)?
            .ok_or_else(|| fields.lacks("measure", &format!("one of {names}")))?;
        let (of, mut scope) = (fields.clone().text("of")?, Scope::default());
        match measure {
            Time | Goodput | Fairness | Resent | Failed => {
                scope.flows = fields.read("of", |word| read_flows(word, flows))?
            }
            Deadlock => {}
            _ => {
                scope.queues =
                    fields.read("of", |word| read_queues(word, topology))?.unwrap_or_default()
            }
        }
        if matches!(measure, Goodput | Fairness | Peak) {
            scope.window = [fields.time("after")?, fields.time("before")?];
        }
        let when = fields.text("when")?;
        let bound = Self {
            origin: fields.origin.clone(),
            least: fields.read("at_least", |word| measure.parse(word))?,
            most: fields.read("at_most", |word| measure.parse(word))?,
            applies: when
                .as_ref()
                .is_none_or(|when| value.is_some_and(|value| is_same(value, when))),
            measure,
            scope,
            of,
        };
        fields.finish()?;
        if when.is_some_and(|when| !swept.iter().any(|value| is_same(value, &when))) {
            return Err(bound.origin.blame("`when` is for a value of the sweep that the file has"));
        }
        match (bound.least.or(bound.most), bound.scope.window) {
            (None, _) => Err(bound.origin.blame("this needs `at_least` or `at_most`")),
            (_, [Some(after), Some(before)]) if after >= before => {
                Err(bound.origin.blame("`after` must be earlier than `before`"))
            }
            _ => Ok(bound),
        }
    }

    pub fn admits(&self, value: f64) -> bool {
        self.least.is_none_or(|least| value >= least) && self.most.is_none_or(|most| value <= most)
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [after, before] = self.scope.window.map(|time| time.map(span));
        let [least, most] =
            [self.least, self.most].map(|value| value.map(|value| self.measure.show(value)));
        f.write_str(self.measure.name())?;
        let parts = [
            (" of", &self.of),
            (", after", &after),
            (", before", &before),
            (", at least", &least),
            (", at most", &most),
        ];
        parts.iter().try_for_each(|(words, part)| {
            part.iter().try_for_each(|part| write!(f, "{words} {part}"))
        })
    }
}
