//! What a scenario expects, and the first place where a run differs from it.

use std::fmt;
use std::time::Duration;

use super::fact::{Details, Fact, Topic, status_spelt};
use super::fields::{Fields, Reading, not_a_choice, words};
use super::setup::QpPair;
use super::tree::Origin;
use super::{SIDES, Side};
use crate::Result;
use crate::story::{Remark, Tone};
use crate::units::{counted, moment, parse_number, span};

#[derive(Clone, Debug)]
pub(crate) struct Expectation {
    origin: Origin,
    pub side: Option<Side>,
    /// With its name.
    pair: Option<(usize, String)>,
    pub topic: Topic,
    name: String,
    /// The first words of a fact's name.
    words: Vec<String>,
    details: Details,
    after: Option<Duration>,
    before: Option<Duration>,
    /// How often it happens in the whole run. Without this it happens next.
    count: Option<u64>,
}

fn read_name(topic: Topic, word: &str) -> Reading<String> {
    if topic == Topic::Word {
        let number = parse_number(word).map(|number| number.to_string());
        return number.ok_or_else(|| format!("{word:?} is not a whole number of 64 bits"));
    }
    let word = status_spelt(word).filter(|_| topic == Topic::Completion).unwrap_or(word);
    let (names, wanted) = (topic.names(), words(word));
    match !wanted.is_empty() && names.iter().any(|name| words(name).starts_with(&wanted)) {
        true => Ok(word.trim().into()),
        false => Err(not_a_choice(word, names.iter().map(String::as_str))),
    }
}

fn read_details(topic: Topic, fields: &mut Fields) -> Result<Details> {
    let mut details = Details::default();
    match topic {
        Topic::Packet => {
            details.psn = fields.number("psn", 0..=0xff_ffff)?;
            details.lost = fields.flag("lost")?;
        }
        Topic::Completion => details.id = fields.number("id", 1..=u32::MAX.into())?,
        _ => return Ok(details),
    }
    details.bytes = fields.number("bytes", 0..=u32::MAX.into())?;
    details.value = fields.number("value", 0..=u64::MAX)?;
    Ok(details)
}

impl Expectation {
    pub(super) fn read(mut fields: Fields, pairs: &[QpPair]) -> Result<Self> {
        let mut named = Vec::new();
        for topic in Topic::ALL {
            named.extend(
                fields.read(topic.key(), |word| read_name(topic, word))?.map(|name| (topic, name)),
            );
        }
        let Ok([(topic, name)]) = <[_; 1]>::try_from(named) else {
            let keys = Topic::ALL.map(Topic::key).join(", ");
            return Err(fields
                .origin
                .blame(format!("an expectation has exactly one of the keys {keys}")));
        };
        let expectation = Self {
            origin: fields.origin.clone(),
            side: fields.choice("on", &SIDES)?,
            pair: QpPair::pick(pairs, &mut fields)?.map(|index| (index, pairs[index].name.clone())),
            topic,
            words: words(&name),
            name,
            details: read_details(topic, &mut fields)?,
            after: fields.time("after")?,
            before: fields.time("before")?,
            count: fields.number("count", 0..=u32::MAX.into())?,
        };
        fields.finish().map(|()| expectation)
    }

    /// The same, at any time.
    pub fn untimed(&self) -> Self {
        Self { after: None, before: None, ..self.clone() }
    }

    /// What is left of it that holds whatever legal choices a peer makes: how it coalesces ACKs, how late
    /// its timers fire, how far back it resends, and whether it sends CNPs.
    pub fn binding(&self) -> Option<Self> {
        let is_named =
            |names: &[&str]| names.iter().any(|name| self.words.starts_with(&words(name)));
        let is_open = match self.topic {
            Topic::Timer => true,
            Topic::Packet if is_named(&["nak invalid", "nak remote"]) => {
                self.count.is_some_and(|count| count > 0)
            }
            Topic::Packet => {
                self.count.is_some() || is_named(&["ack", "nak", "rnr", "cnp", "read"])
            }
            _ => false,
        };
        let details = Details { lost: None, ..self.details };
        (!is_open).then(|| Self { details, ..self.untimed() })
    }

    /// Whether the fact is of the right sort, on the right side and QP.
    fn concerns(&self, fact: &Fact) -> bool {
        fact.topic == self.topic
            && self.side.is_none_or(|side| side == fact.side)
            && self.pair.as_ref().is_none_or(|(index, _)| Some(*index) == fact.pair)
    }

    pub fn is_met_by(&self, fact: &Fact) -> bool {
        self.concerns(fact)
            && self.details.admit(&fact.details)
            && self.after.is_none_or(|after| fact.time >= after)
            && self.before.is_none_or(|before| fact.time <= before)
            && words(&fact.name).starts_with(&self.words)
    }

    /// What there was in its place, given that `past` ends with the last fact that was expected.
    fn instead(&self, past: &[Fact], rest: &[Fact]) -> String {
        let describe = |fact: &Fact| {
            let lost = fact.details.lost.filter(|&lost| lost || self.details.lost.is_some());
            let details = Details { lost, ..fact.details };
            let (key, side) = (fact.topic.key(), fact.side.name());
            format!("{key} {}{details}, on the {side}, at {}", fact.name, moment(fact.time))
        };
        if let Some(early) = past.iter().rfind(|fact| self.is_met_by(fact)) {
            return format!(
                "none since the expectation before it; the last was at {}",
                moment(early.time)
            );
        }
        let alike = || rest.iter().filter(|fact| self.concerns(fact));
        let same_request =
            alike().find(|fact| self.details.id.is_some() && fact.details.id == self.details.id);
        let same_name = alike().find(|fact| words(&fact.name).starts_with(&self.words));
        match (same_request.or(same_name).or(alike().next()), past.last()) {
            (Some(fact), _) => describe(fact),
            (None, Some(last)) => {
                format!("no {} there after {}", self.topic.key(), moment(last.time))
            }
            (None, None) => format!("no {} there at all", self.topic.key()),
        }
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.topic.key(), self.name, self.details)?;
        self.side.map(|side| write!(f, ", on the {}", side.name())).transpose()?;
        self.pair.as_ref().map(|(_, name)| write!(f, ", on QP {name}")).transpose()?;
        self.after.map(|time| write!(f, ", after {}", span(time))).transpose()?;
        self.before.map(|time| write!(f, ", before {}", span(time))).transpose()?;
        self.count.map_or(Ok(()), |count| write!(f, ", {}", counted(count, "time")))
    }
}

/// The first expectation that a run misses.
#[derive(Clone, Debug)]
pub(crate) struct Difference {
    pub place: String,
    pub expected: String,
    pub found: String,
}

impl Difference {
    pub fn remarks(&self) -> [Remark; 2] {
        let Self { place, expected, found } = self;
        [format!("Expected ({place}): {expected}"), format!("Found: {found}")]
            .map(|text| Remark::new(Tone::Bad, text))
    }
}

pub(crate) fn first_difference(expectations: &[Expectation], facts: &[Fact]) -> Option<Difference> {
    let mut next = 0;
    for expectation in expectations {
        let (past, rest) = facts.split_at(next);
        let found = if let Some(wanted) = expectation.count {
            let count = facts.iter().filter(|fact| expectation.is_met_by(fact)).count() as u64;
            (count != wanted).then(|| counted(count, "time"))
        } else if let Some(index) = rest.iter().position(|fact| expectation.is_met_by(fact)) {
            // The words all come last, so they have no order among themselves.
            next += if expectation.topic == Topic::Word { 0 } else { index + 1 };
            None
        } else {
            Some(expectation.instead(past, rest))
        };
        if let Some(found) = found {
            let (place, expected) = (expectation.origin.to_string(), expectation.to_string());
            return Some(Difference { place, expected, found });
        }
    }
    None
}
