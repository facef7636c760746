//! What has gone wrong in a capture, counted by kind.

use std::collections::BTreeMap;

use crate::story::{Remark, Tone};
use crate::units::counted;

/// In the order of the summary, which starts with the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    FatalNak,
    Rejected,
    Unanswered,
    Icrc,
    Malformed,
    Dropped,
    DroppedOnTheWay,
    Gap,
    SequenceNak,
    Rnr,
    Timeout,
    Resent,
    Late,
    Copy,
    Marked,
    Cnp,
    Uncaptured,
    AnswerUnseen,
    Undecoded,
}

impl Trouble {
    pub fn tone(self) -> Tone {
        if self <= Self::Malformed { Tone::Bad } else { Tone::Warning }
    }

    /// A noun to count, and the words that follow it.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::FatalNak => ("NAK", " that ended a connection"),
            Self::Rejected => ("refusal", " by the connection manager"),
            Self::Unanswered => ("QP", " left without an answer"),
            Self::Icrc => ("packet", " with a bad ICRC"),
            Self::Malformed => ("malformed packet", ""),
            Self::Dropped => ("packet", " dropped by a fault rule"),
            Self::DroppedOnTheWay => ("packet", " dropped in the network"),
            Self::Gap => ("gap", " in the PSNs"),
            Self::SequenceNak => ("sequence NAK", ""),
            Self::Rnr => ("RNR NAK", ""),
            Self::Timeout => ("likely timeout", ""),
            Self::Resent => ("packet", " sent again"),
            Self::Late => ("packet", " out of order"),
            Self::Copy => ("duplicate", ""),
            Self::Marked => ("packet", " with an ECN mark"),
            Self::Cnp => ("CNP", ""),
            Self::Uncaptured => ("gap", " in the capture alone"),
            Self::AnswerUnseen => ("QP", " whose answers may not have been read"),
            Self::Undecoded => ("packet", " whose opcode is named but not decoded"),
        }
    }
}

/// How often a trouble came, and the frame and the story of its first time.
#[derive(Clone, Debug)]
struct Tally {
    count: u64,
    frame: u64,
    first: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Troubles(BTreeMap<Trouble, Tally>);

impl Troubles {
    pub fn add(&mut self, trouble: Trouble, frame: u64, text: &str) {
        self.0
            .entry(trouble)
            .or_insert_with(|| Tally { count: 0, frame, first: text.into() })
            .count += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        for (trouble, theirs) in &other.0 {
            let ours = self.0.entry(*trouble).or_insert(Tally { count: 0, ..theirs.clone() });
            let count = ours.count + theirs.count;
            *ours =
                Tally { count, ..if theirs.frame < ours.frame { theirs } else { &*ours }.clone() };
        }
    }

    pub fn worst(&self) -> Option<Trouble> {
        self.0.keys().next().copied()
    }

    pub fn remarks(&self) -> impl Iterator<Item = Remark> {
        self.0.iter().map(|(trouble, Tally { count, frame, first })| {
            let (noun, rest) = trouble.words();
            let which = if *count == 1 { ", in" } else { ". The first is in" };
            let story = if first.is_empty() { String::new() } else { format!(": {first}") };
            let text = format!("{}{rest}{which} frame {frame}{story}.", counted(*count, noun));
            Remark { tone: trouble.tone(), text, frame: Some(*frame) }
        })
    }
}
