//! Tables, plots and maps.

mod html;
mod map;
mod text;

use std::time::Duration;

use emu_verbs::{NodeId, Topology};

use super::Tone;
pub(super) use html::{STYLE, scripts};

#[derive(Clone, Debug)]
pub(crate) enum Figure {
    Table(Table),
    Chart(Chart),
    Map(Map),
}

#[derive(Clone, Debug)]
pub(crate) struct Table {
    pub title: String,
    pub headings: Vec<String>,
    /// How many columns hold names. Numbers follow.
    pub labels: usize,
    pub rows: Vec<(Tone, Vec<String>)>,
    /// How many rows are shown unasked, and what one of the others is.
    pub brief: usize,
    pub rest: &'static str,
}

/// A plot's horizontal axis.
#[derive(Clone, Debug)]
pub(crate) enum Across {
    Time(Vec<Duration>),
    /// A key, and its values.
    Values(String, Vec<String>),
}

/// One line of a plot.
#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub name: String,
    /// Its entry in the legend. Those of one entry share a colour.
    pub group: String,
    pub values: Vec<f64>,
}

impl Trace {
    pub fn alone(name: String, values: Vec<f64>) -> Self {
        Self { group: name.clone(), name, values }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Chart {
    pub title: String,
    pub unit: &'static str,
    pub across: Across,
    pub traces: Vec<Trace>,
    /// A page gives each trace a lane, shaded from 0 to 100, in place of a line.
    pub has_lanes: bool,
    /// The few that a terminal shows.
    pub summary: Vec<Trace>,
}

/// A topology, and what has happened on it.
#[derive(Clone, Debug)]
pub(crate) struct Map {
    pub topology: Topology,
    /// For each link, a tone and a line about each queue. `Good` stands for marks, `Warning` for pauses, `Bad` for drops,
    /// and `Routine` for a link that is not used.
    pub links: Vec<(Tone, Vec<String>)>,
    pub deadlock: Vec<NodeId>,
}
