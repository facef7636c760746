//! One diagram of a run, as its rows come.

use std::time::Duration;

use emu_transport::device::trace::Post;
use emu_verbs::{Completion, CompletionKind};

use super::Address;
use super::aftermath::{Aftermath, Consequence};
use crate::play::words::request_id;
use crate::story::{Diagram, Plot, Reel, Row, Side, Tone, What};
use crate::units::{counted, grouped};

/// The rows at its start, where a reader learns the pattern, that are never folded.
const UNFOLDED_ROWS: u64 = 100;

/// Something that a program does many times in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repeated {
    Post(Post),
    Flush(CompletionKind, u64),
}

impl Repeated {
    pub fn flush(done: &Completion) -> Self {
        Self::Flush(done.kind, done.wr_id)
    }

    /// Its `wr_id`, and all else about it.
    fn split(self) -> (u64, Self) {
        match self {
            Self::Post(post) => (post.wr_id, Self::Post(Post { wr_id: 0, ..post })),
            Self::Flush(kind, wr_id) => (wr_id, Self::Flush(kind, 0)),
        }
    }
}

/// Those that differ only in their `wr_id`, and share a row.
#[derive(Clone, Copy, Debug)]
struct Series {
    time: Duration,
    side: Side,
    first: Repeated,
    last_id: u64,
    count: u64,
}

impl Series {
    fn row(self) -> Row {
        let (Repeated::Post(Post { kind, wr_id, .. }) | Repeated::Flush(kind, wr_id)) = self.first;
        let (first, last, count) = (request_id(wr_id), request_id(self.last_id), self.count);
        let which = match count {
            1 => format!("{kind} {first}"),
            _ if first == last => format!("{kind} {first}, {} times", grouped(count)),
            _ => format!("{}, {first} to {last}", counted(count, &kind.to_string())),
        };
        let Repeated::Post(post) = self.first else {
            let text =
                if count == 1 { format!("{which} is flushed") } else { format!("flushes {which}") };
            return Row::note(self.time, self.side, Tone::Bad, text);
        };
        let size = counted(post.bytes, "byte") + if count > 1 { " each" } else { "" };
        let size = match kind {
            CompletionKind::Receive => format!(", with room for {size}"),
            CompletionKind::Send | CompletionKind::Write | CompletionKind::Read => {
                format!(", {size}")
            }
            _ => String::new(),
        };
        let queue = if post.srq.is_some() { ", to its SRQ" } else { "" };
        let signal = if post.signaled { "" } else { ", unsignaled" };
        Row::note(self.time, self.side, Tone::Plain, format!("posts {which}{size}{queue}{signal}"))
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Timeline {
    /// What passes in it, such as `RC`.
    pub subject: String,
    pub ends: [String; 2],
    /// The QP at each end, where that is one of the run's.
    pub qps: [Option<usize>; 2],
    /// The address of each end, once it has two.
    pub addresses: [Option<Address>; 2],
    /// How many rows it may keep from its start.
    room: usize,
    /// The tone of its worst trouble. A flush is none, since every disconnection has one.
    pub worst: Option<Tone>,
    pub packets: u64,
    /// The side that sent its first packet, which is drawn on the left.
    opener: Option<Side>,
    rows: u64,
    /// The series that may yet grow, at most one for each side, oldest first.
    series: Vec<Series>,
    aftermath: Aftermath,
    plots: [Plot; 2],
    reel: Reel,
}

impl Timeline {
    pub fn new(subject: String, ends: [String; 2], qps: [Option<usize>; 2], room: usize) -> Self {
        Self { subject, ends, qps, room, ..Self::default() }
    }

    pub fn repeat(&mut self, time: Duration, side: Side, what: Repeated) {
        let (last_id, rest) = what.split();
        match self.series.iter_mut().find(|series| series.side == side) {
            Some(series) if series.first.split().1 == rest => {
                (series.last_id, series.count) = (last_id, series.count + 1);
                return;
            }
            Some(_) => self.end_series(),
            None => {}
        }
        self.series.push(Series { time, side, first: what, last_id, count: 1 });
    }

    fn end_series(&mut self) {
        for series in std::mem::take(&mut self.series) {
            self.keep(series.row(), true, None);
        }
    }

    /// Adds a row that is folded away only if its tone is routine.
    pub fn add(&mut self, row: Row) {
        self.end_series();
        let is_resent =
            matches!(&row.what, What::Packet(seen, true) if seen.faults().next().is_none());
        self.keep(row, false, is_resent.then_some(Consequence::Resent));
    }

    /// Adds a row of which a loss may bring many.
    pub fn add_consequence(&mut self, row: Row, consequence: Consequence) {
        self.end_series();
        self.keep(row, false, Some(consequence));
    }

    pub fn note_tone(&mut self, tone: Tone) {
        self.worst = self.worst.max(Some(tone).filter(|&tone| tone >= Tone::Warning));
    }

    /// Adds a row that a healthy program has all the time.
    pub fn add_usual(&mut self, row: Row) {
        self.end_series();
        self.keep(row, true, None);
    }

    fn keep(&mut self, mut row: Row, is_usual: bool, consequence: Option<Consequence>) {
        if let What::Packet(..) = row.what {
            self.plots[row.asker() as usize].add(&row);
            self.opener.get_or_insert(row.side);
            self.packets += 1;
            self.note_tone(row.tone);
        }
        self.rows += 1;
        if self.rows <= UNFOLDED_ROWS {
            return self.reel.push_unfolded(row, self.room);
        }
        match consequence {
            Some(consequence) if !self.aftermath.count(&row, consequence) => return,
            Some(_) => {}
            None => {
                self.aftermath.pass(&row).into_iter().for_each(|it| self.reel.push(it, self.room))
            }
        }
        if is_usual && row.tone < Tone::Warning {
            row.tone = Tone::Routine;
        }
        self.reel.push(row, self.room);
    }

    /// Takes its rows, with the sides exchanged if `flipped`.
    fn take_rows(&mut self, flipped: bool) -> Vec<Row> {
        self.end_series();
        self.aftermath.end().into_iter().for_each(|row| self.reel.push(row, self.room));
        let mut rows = std::mem::take(&mut self.reel).finish();
        rows.iter_mut().filter(|_| flipped).for_each(|row| row.side = row.side.other());
        rows
    }

    /// Takes in the rows of a QP that has been alone, as those of its right side.
    pub fn merge(&mut self, theirs: &mut Self) {
        let mut rows = self.take_rows(false);
        rows.extend(theirs.take_rows(true));
        rows.sort_by_key(|row| row.time);
        self.worst = self.worst.max(theirs.worst);
        (self.rows, self.packets, self.opener, self.plots) = Default::default();
        rows.into_iter().for_each(|row| self.add(row));
    }

    pub fn diagram(mut self) -> Diagram {
        let flipped = self.opener == Some(Side::Responder);
        let rows = self.take_rows(flipped);
        for (plot, end) in self.plots.iter_mut().zip(&self.ends) {
            plot.title = format!("the requests of {end}");
        }
        if flipped {
            self.ends.reverse();
            self.plots.reverse();
        }
        Diagram {
            heading: format!("{}: {}", self.subject, counted(self.packets, "packet")),
            ends: self.ends,
            rows,
            plots: self.plots.into_iter().filter(|plot| !plot.is_empty()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_trouble_counts_once_its_qp_is_paired() {
        let (mut own, mut theirs) = (Timeline::default(), Timeline::default());
        theirs.note_tone(Tone::Bad);
        own.merge(&mut theirs);
        assert_eq!(own.worst, Some(Tone::Bad));
    }
}
