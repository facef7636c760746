//! What one series printed.

use std::collections::BTreeMap;
use std::fmt;

/// The lines of one series. It displays as the program printed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transcript {
    /// The argument that runs it again: `KIND:SEED`, or `KIND:SEED:STEP,...`.
    pub name: String,
    pub(super) steps: BTreeMap<u32, Vec<String>>,
}

impl Transcript {
    /// Splits the program's output into its series.
    pub fn parse(text: &str) -> Vec<Self> {
        let mut transcripts = Vec::new();
        for line in text.lines() {
            let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
            match (first.parse(), transcripts.last_mut()) {
                (Ok(step), Some(Self { steps, .. })) => {
                    steps.entry(step).or_default().push(rest.into())
                }
                _ if first == "#" => {
                    transcripts.push(Self { name: rest.into(), steps: BTreeMap::new() })
                }
                _ => panic!("`{line}` is not a line of a transcript"),
            }
        }
        transcripts
    }

    /// Its kind and seed.
    pub(super) fn series(&self) -> &str {
        self.name.match_indices(':').nth(1).map_or(&self.name, |(end, _)| &self.name[..end])
    }

    pub(super) fn lines(&self, step: u32) -> &[String] {
        self.steps.get(&step).map_or(&[], Vec::as_slice)
    }
}

impl fmt::Display for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# {}", self.name)?;
        for (step, lines) in &self.steps {
            for line in lines {
                writeln!(f, "{step} {line}")?;
            }
        }
        Ok(())
    }
}
