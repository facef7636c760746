//! Shortening what follows a loss: one lost packet may have hundreds dropped and sent again.

use std::time::Duration;

use crate::story::{Row, Side, Tone};
use crate::units::counted;

/// How many rows of each consequence are drawn after one cause.
const SHOWN: u64 = 3;
/// It is over once this many rows in a row have been something else.
const QUIET_ROWS: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub(super) enum Consequence {
    Resent,
    Dropped,
    Duplicate,
}

/// The words around a count, for each [`Consequence`].
const WORDS: [(&str, &str, &str); 3] = [
    ("has sent", "more packet", " again"),
    ("has dropped", "more packet", ""),
    ("has had", "more duplicate", ""),
];

#[derive(Clone, Debug, Default)]
pub(super) struct Aftermath {
    /// By side and consequence.
    counts: [[u64; 3]; 2],
    quiet_rows: u32,
    /// The time of the latest row.
    time: Duration,
}

impl Aftermath {
    /// Counts a row, and says whether to draw it.
    pub fn count(&mut self, row: &Row, consequence: Consequence) -> bool {
        let count = &mut self.counts[row.side as usize][consequence as usize];
        (*count, self.quiet_rows, self.time) = (*count + 1, 0, row.time);
        *count <= SHOWN
    }

    /// Notes any other row, and gives those that must come before it.
    pub fn pass(&mut self, row: &Row) -> Vec<Row> {
        self.quiet_rows += 1;
        let is_over = row.tone >= Tone::Warning || self.quiet_rows >= QUIET_ROWS;
        let rows = if is_over { self.end() } else { Vec::new() };
        self.time = row.time;
        rows
    }

    /// The rows that stand for those which were not drawn.
    pub fn end(&mut self) -> Vec<Row> {
        let (Self { counts, time, .. }, mut rows) = (std::mem::take(self), Vec::new());
        for (side, counts) in Side::BOTH.into_iter().zip(counts) {
            for (count, (verb, noun, rest)) in counts.into_iter().zip(WORDS) {
                if count > SHOWN {
                    let text = format!("{verb} {}{rest}", counted(count - SHOWN, noun));
                    rows.push(Row::note(time, side, Tone::Warning, text));
                }
            }
        }
        rows
    }
}
