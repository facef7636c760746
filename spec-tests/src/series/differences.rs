//! Comparing transcripts, and the list of the differences that stay.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use regex::Regex;
use serde::Deserialize;

use super::Transcript;

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Regex::new(&text).map(Self)
    }
}

/// `programs/series/differences.toml` explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    name: String,
    reason: String,
    step: Option<Pattern>,
    linux: Option<Pattern>,
    ours: Option<Pattern>,
    #[serde(default)]
    diverges: bool,
}

impl Listed {
    /// Whether it is the difference between the next lines of a step. `step` has all of Linux's.
    fn excuses(&self, step: &[String], linux: &[String], ours: &[String]) -> bool {
        let starts = |pattern: &Option<Pattern>, lines: &[String]| {
            pattern
                .as_ref()
                .is_none_or(|pattern| lines.first().is_some_and(|line| pattern.0.is_match(line)))
        };
        (self.linux.is_some() || self.ours.is_some())
            && starts(&self.linux, linux)
            && starts(&self.ours, ours)
            && self.step.as_ref().is_none_or(|pattern| pattern.0.is_match(&step.join("\n")))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LeftOut {
    name: String,
    reason: String,
}

/// The differences from Soft-RoCE that stay.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownDifferences {
    difference: Vec<Listed>,
    left_out: Vec<LeftOut>,
}

impl KnownDifferences {
    /// The project's list.
    pub fn committed() -> Self {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/series/differences.toml");
        Self::parse(&std::fs::read_to_string(path).expect("read the list of differences"))
    }

    fn parse(text: &str) -> Self {
        let known: Self = toml::from_str(text).unwrap_or_else(|error| panic!("{error}"));
        let listed = known.difference.iter().map(|entry| (&entry.name, &entry.reason));
        for (name, reason) in
            listed.chain(known.left_out.iter().map(|entry| (&entry.name, &entry.reason)))
        {
            assert!(!reason.is_empty(), "{name} has no reason");
        }
        known
    }

    /// The names of what the program does not try.
    pub fn left_out(&self) -> BTreeSet<&str> {
        self.left_out.iter().map(|entry| entry.name.as_str()).collect()
    }

    /// Compares two runs of the same series.
    pub fn compare(&self, linux: &[Transcript], ours: &[Transcript]) -> Comparison {
        let names = |transcripts: &[Transcript]| -> Vec<_> {
            transcripts.iter().map(|transcript| transcript.name.clone()).collect()
        };
        assert_eq!(names(linux), names(ours), "the two devices ran different series");
        let mut comparison = Comparison { series: linux.len(), ..Comparison::default() };
        for (linux, ours) in linux.iter().zip(ours) {
            self.compare_one(linux, ours, &mut comparison);
        }
        comparison
    }

    fn compare_one(&self, linux: &Transcript, ours: &Transcript, comparison: &mut Comparison) {
        let steps: BTreeSet<_> = linux.steps.keys().chain(ours.steps.keys()).copied().collect();
        for step in steps {
            let (mut theirs, mut mine) = (linux.lines(step), ours.lines(step));
            while !(theirs.is_empty() && mine.is_empty()) {
                // Two devices that both hang, or both fail the program's own checks, have shown nothing.
                if theirs.first() == mine.first()
                    && !["gave up", "SIGALRM"].iter().any(|end| mine[0].ends_with(end))
                {
                    (theirs, mine) = (&theirs[1..], &mine[1..]);
                    comparison.lines += 1;
                    continue;
                }
                let listed = self
                    .difference
                    .iter()
                    .find(|entry| entry.excuses(linux.lines(step), theirs, mine));
                let Some(listed) = listed else {
                    let rest = [theirs.len(), mine.len()];
                    let (linux, ours) = (linux.clone(), ours.clone());
                    return comparison.unlisted.push(Difference { linux, ours, step, rest });
                };
                *comparison.listed.entry(listed.name.clone()).or_default() += 1;
                if listed.diverges {
                    comparison.cut_short += 1;
                    return;
                }
                theirs = &theirs[usize::from(listed.linux.is_some())..];
                mine = &mine[usize::from(listed.ours.is_some())..];
            }
        }
    }
}

/// A series in which the devices differ. It displays as its steps so far, and then each device's next.
#[derive(Clone, Debug)]
pub struct Difference {
    /// What Soft-RoCE printed.
    pub linux: Transcript,
    /// What our device printed.
    pub ours: Transcript,
    /// The first step that differs in a way that the list does not have.
    pub step: u32,
    /// How many lines each of the two has in that step, from the difference on.
    pub(super) rest: [usize; 2],
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut before = self.linux.clone();
        before.steps.retain(|&step, _| step < self.step);
        write!(f, "{before}")?;
        let (linux, ours) = (self.linux.lines(self.step), self.ours.lines(self.step));
        let (shared, linux) = linux.split_at(linux.len() - self.rest[0]);
        let ours = &ours[ours.len() - self.rest[1]..];
        for (label, lines) in [("", shared), ("Linux: ", linux), ("ours:  ", ours)] {
            for line in lines {
                writeln!(f, "{} {label}{line}", self.step)?;
            }
        }
        Ok(())
    }
}

/// The result of comparing some series. It displays as a summary.
#[derive(Debug, Default)]
pub struct Comparison {
    /// How many series there were.
    pub series: usize,
    /// How many lines were the same.
    pub lines: usize,
    /// How often each listed difference was met.
    pub listed: BTreeMap<String, usize>,
    /// How many series were compared only up to a listed difference, after which the devices' states differ.
    pub cut_short: usize,
    /// The series that differ in some other way.
    pub unlisted: Vec<Difference>,
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { series, lines, cut_short, .. } = self;
        writeln!(
            f,
            "{series} series, {lines} equal lines, {cut_short} cut short by a listed difference"
        )?;
        for (name, count) in &self.listed {
            writeln!(f, "{count:7} {name}")?;
        }
        writeln!(f, "{} differ outside the list", self.unlisted.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = r#"
        left_out = []
        difference = [
            { name = "harmless", reason = ".", linux = "EINVAL", ours = "EBUSY" },
            { name = "extra", reason = ".", linux = "event" },
            { name = "lasting", reason = ".", step = "^destroy", linux = "EBUSY", ours = "ok", diverges = true },
        ]"#;

    fn first_difference(linux: &str, ours: &str) -> Option<u32> {
        let [linux, ours] =
            [linux, ours].map(|lines| Transcript::parse(&format!("# verbs:1\n{lines}")));
        KnownDifferences::parse(LIST).compare(&linux, &ours).unlisted.pop().map(|found| found.step)
    }

    #[test]
    fn a_changed_or_missing_line_or_step_is_a_difference() {
        assert_eq!(first_difference("1 a\n2 b", "1 a\n2 b"), None);
        assert_eq!(first_difference("1 a\n2 b", "1 a\n2 c"), Some(2));
        assert_eq!(first_difference("1 a\n1 b", "1 a"), Some(1));
        assert_eq!(first_difference("1 a", "1 a\n3 b"), Some(3));
        assert_eq!(first_difference("1 killed by SIGALRM", "1 killed by SIGALRM"), Some(1));
    }

    #[test]
    fn a_listed_difference_excuses_later_ones_only_if_it_diverges() {
        assert_eq!(first_difference("1 EINVAL\n2 a", "1 EBUSY\n2 b"), Some(2));
        assert_eq!(first_difference("1 event\n1 a\n2 b", "1 a\n2 c"), Some(2));
        assert_eq!(first_difference("1 destroy EBUSY\n2 a", "1 destroy ok\n2 b"), None);
        assert_eq!(first_difference("1 create EBUSY", "1 create ok"), Some(1));
    }
}
