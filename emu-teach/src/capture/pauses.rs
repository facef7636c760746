//! The pause frames of a capture, counted by sender and priority.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::packet::Pause;
use crate::story::{Remark, Tone};
use crate::units::{counted, span};

/// The most pairs of a sender and a priority that are counted apart, and that are listed unasked.
const MOST_COUNTED: usize = 4096;
const MOST_LISTED: usize = 8;

struct Tally {
    pauses: u64,
    resumes: u64,
    /// The number, the time and the comment of the first frame.
    frame: u64,
    first: Duration,
    comment: String,
    last: Duration,
}

#[derive(Default)]
pub(super) struct Pauses {
    pub frames: u64,
    tallies: BTreeMap<([u8; 6], Option<u8>), Tally>,
    /// The pauses and resumes of senders beyond the limit.
    uncounted: u64,
}

impl Pauses {
    pub fn add(&mut self, pause: &Pause, (frame, time): (u64, Duration), comment: &[u8]) {
        self.frames += 1;
        for &(priority, quanta) in &pause.quanta {
            let key = (pause.sender, priority);
            if self.tallies.len() == MOST_COUNTED && !self.tallies.contains_key(&key) {
                self.uncounted += 1;
                continue;
            }
            let tally = self.tallies.entry(key).or_insert_with(|| {
                let comment = String::from_utf8_lossy(comment).into();
                Tally { pauses: 0, resumes: 0, frame, first: time, comment, last: time }
            });
            *(if quanta == 0 { &mut tally.resumes } else { &mut tally.pauses }) += 1;
            tally.last = time;
        }
    }

    /// The senders that pause most come first.
    pub fn remarks(&self, lists_all: bool) -> Vec<Remark> {
        let mut tallies: Vec<_> = self.tallies.iter().collect();
        tallies.sort_by_key(|(_, tally)| Reverse(tally.pauses));
        let rest = tallies.split_off(if lists_all {
            tallies.len()
        } else {
            tallies.len().min(MOST_LISTED)
        });
        let describe = |(&(sender, priority), tally): (&([u8; 6], Option<u8>), &Tally)| {
            let Tally { pauses, resumes, frame, first, comment, last } = tally;
            let sender = sender.map(|byte| format!("{byte:02x}")).join(":");
            let what =
                priority.map_or("the whole link".into(), |priority| format!("priority {priority}"));
            let when = match first == last {
                true => format!("at {}", span(*first)),
                false => format!("from {} to {}", span(*first), span(*last)),
            };
            let comment = if comment.is_empty() { String::new() } else { format!(": {comment}") };
            let (pauses, resumes) = (counted(*pauses, "pause"), counted(*resumes, "resume"));
            format!(
                "{pauses} and {resumes} of {what} by {sender}, {when}. The first is in frame {frame}{comment}."
            )
        };
        let mut texts: Vec<_> = tallies.into_iter().map(describe).collect();
        let unlisted =
            self.uncounted + rest.iter().map(|(_, it)| it.pauses + it.resumes).sum::<u64>();
        if unlisted > 0 {
            let hint = if rest.is_empty() { "" } else { " --all lists them." };
            texts.push(format!(
                "Other senders and priorities pause or resume {}.{hint}",
                counted(unlisted, "time")
            ));
        }
        texts.into_iter().map(|text| Remark::new(Tone::Warning, text)).collect()
    }
}
