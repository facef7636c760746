//! Keeping a diagram short: clean stretches are folded, and rows beyond the room are left out.

use std::collections::VecDeque;

use super::{Row, Tone, What};

/// The rows that stay at each end of a folded stretch.
const CONTEXT: usize = 4;
/// The most routine rows in a row that are shown.
const LONGEST_STRETCH: usize = 24;
/// The rows that are kept from the end, once there is no room for all.
const TAIL: usize = 32;

/// A diagram's rows, as they come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reel {
    unfolded: bool,
    head: Vec<Row>,
    omitted: Option<Row>,
    tail: VecDeque<Row>,
    /// How long the present stretch of routine rows is.
    stretch: usize,
    fold: Option<Row>,
    /// The rows of the stretch that may yet be folded.
    pending: VecDeque<Row>,
}

fn omit(row: &Row, into: &mut Option<Row>) {
    let stand_in = || Row { qp: None, tone: Tone::Plain, what: What::Omitted(0), ..*row };
    if let What::Omitted(packets) = &mut into.get_or_insert_with(stand_in).what {
        *packets += row.packets();
    }
}

impl Reel {
    pub fn new(unfolded: bool) -> Self {
        Self { unfolded, ..Self::default() }
    }

    /// How many rows it keeps from the start.
    pub fn len(&self) -> usize {
        self.head.len()
    }

    /// Adds a row. `room` is how many it may keep from the start.
    pub fn push(&mut self, row: Row, room: usize) {
        if row.tone != Tone::Routine || self.unfolded {
            return self.push_unfolded(row, room);
        }
        self.stretch += 1;
        if self.stretch <= CONTEXT {
            return self.keep(row, room);
        }
        self.pending.push_back(row);
        while self.stretch > LONGEST_STRETCH
            && self.pending.len() > CONTEXT
            && let Some(row) = self.pending.pop_front()
        {
            let fold = self.fold.get_or_insert(Row {
                qp: None,
                tone: Tone::Plain,
                what: What::Fold { packets: 0, bytes: 0, lasting: Default::default() },
                ..row
            });
            if let (What::Fold { packets, bytes, lasting }, What::Packet(seen, _)) =
                (&mut fold.what, &row.what)
            {
                (*packets, *bytes) = (*packets + 1, *bytes + u64::from(seen.payload));
                *lasting = row.time.saturating_sub(fold.time);
            }
        }
    }

    /// The same, for a row that is not to be folded whatever its tone.
    pub fn push_unfolded(&mut self, row: Row, room: usize) {
        self.end_stretch(room);
        self.keep(row, room);
    }

    fn end_stretch(&mut self, room: usize) {
        self.stretch = 0;
        while let Some(row) = self.fold.take().or_else(|| self.pending.pop_front()) {
            self.keep(row, room);
        }
    }

    fn keep(&mut self, row: Row, room: usize) {
        if self.head.len() < room && self.tail.is_empty() {
            return self.head.push(row);
        }
        if let Some(oldest) = (self.tail.len() == TAIL).then(|| self.tail.pop_front()).flatten() {
            omit(&oldest, &mut self.omitted);
        }
        self.tail.push_back(row);
    }

    pub fn finish(mut self) -> Vec<Row> {
        self.end_stretch(0);
        self.head.into_iter().chain(self.omitted).chain(self.tail).collect()
    }
}

/// About `most` rows: the first and the last, with one that stands for those between.
pub(super) fn abridge(rows: &[Row], most: usize) -> Vec<Row> {
    if rows.len() <= most.saturating_add(1) {
        return rows.to_vec();
    }
    let (head, rest) = rows.split_at(most - TAIL.min(most / 4));
    let (middle, tail) = rest.split_at(rows.len() - most);
    let mut omitted = None;
    middle.iter().for_each(|row| omit(row, &mut omitted));
    head.iter().chain(&omitted).chain(tail).cloned().collect()
}
