//! PSN against time, thinned so that any number of packets takes the same room.

use std::time::Duration;

use emu_core::types::Psn;
use emu_core::wire::Kind;

use super::{Row, Tone, What};

/// The most points of one mark.
const MOST_POINTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Request,
    Response,
    Again,
    Nak,
    Lost,
}

impl Mark {
    pub const ALL: [Self; 5] = [Self::Request, Self::Response, Self::Again, Self::Nak, Self::Lost];
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    pub time: Duration,
    /// How far its PSN is past the plot's first, through any wrap.
    pub height: i64,
    pub frame: u64,
}

/// Every `1 << thinned`th point of one mark, and the last.
#[derive(Clone, Debug, Default)]
pub(super) struct Series {
    points: Vec<Point>,
    last: Option<Point>,
    pub count: u64,
    pub thinned: u32,
}

impl Series {
    fn add(&mut self, point: Point) {
        let is_due = self.count.is_multiple_of(1 << self.thinned);
        if is_due && self.points.len() == MOST_POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
            self.thinned += 1;
        }
        self.points.extend(is_due.then_some(point));
        (self.last, self.count) = ((!is_due).then_some(point), self.count + 1);
    }

    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.points.iter().chain(&self.last)
    }
}

/// One side's requests, and the answers to them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plot {
    pub title: String,
    pub(super) first: Option<Psn>,
    latest: i64,
    /// By mark.
    pub(super) series: [Series; 5],
}

impl Plot {
    /// Adds the row's packet, if it has a PSN to trust.
    pub fn add(&mut self, row: &Row) {
        let What::Packet(seen, again) = &row.what else { return };
        let Some(header) = seen.sequenced() else { return };
        let (first, kind) = (*self.first.get_or_insert(header.bth.psn), header.operation().kind());
        let step = i64::from(header.bth.psn.since(first.plus(self.latest as u32)));
        if seen.is_damaged() && step.abs() > 1 << 8 {
            return;
        }
        self.latest += step;
        let mark = match row.tone {
            Tone::Bad => Mark::Lost,
            _ if *again => Mark::Again,
            Tone::Warning if kind == Kind::Ack => Mark::Nak,
            _ if kind.is_response() => Mark::Response,
            _ => Mark::Request,
        };
        self.series[mark as usize].add(Point {
            time: row.time,
            height: self.latest,
            frame: seen.frame,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}
