//! What a run or a capture has to tell, before it is laid out for a terminal or a browser.

mod chart;
mod exchange;
mod figure;
mod html;
mod plot;
mod reel;
mod text;

use std::time::Duration;

use emu_core::wire::{Kind, Syndrome};

use crate::packet::Seen;
use crate::units::{Clock, counted, span};
pub use exchange::Happening;
pub(crate) use figure::{Across, Chart, Figure, Map, Table, Trace};
pub use html::{escape, page};
pub(crate) use plot::Plot;
pub(crate) use reel::Reel;
pub use text::Style;

/// One of the two ends of a diagram or a scenario. Either may post requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The left.
    Requester,
    /// The right.
    Responder,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Requester, Self::Responder];

    pub(crate) const fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    pub(crate) const fn name(self) -> &'static str {
        ["requester", "responder"][self as usize]
    }
}

/// How much a row matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    /// It may be folded away with its like.
    Routine,
    Plain,
    Good,
    /// Something went wrong that the protocol can mend.
    Warning,
    Bad,
}

#[derive(Clone, Debug)]
pub(crate) enum What {
    /// With whether it has been sent before.
    Packet(Box<Seen>, bool),
    Note(String),
    /// Stands for a clean stretch.
    Fold {
        packets: u64,
        bytes: u64,
        lasting: Duration,
    },
    /// Stands for the rows of this many packets, clean or not, for which there is no room.
    Omitted(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub time: Duration,
    /// Who acts, or sends.
    pub side: Side,
    pub tone: Tone,
    /// Its QP's name, in a diagram of several.
    pub qp: Option<Box<str>>,
    pub what: What,
}

impl Row {
    pub fn note(time: Duration, side: Side, tone: Tone, text: impl Into<String>) -> Self {
        Self { time, side, tone, qp: None, what: What::Note(text.into()) }
    }

    pub fn packet(time: Duration, side: Side, seen: Seen, again: bool) -> Self {
        let refuses = seen.header.is_ok_and(|header| {
            header.operation().kind() == Kind::Ack
                && !matches!(header.aeth.syndrome, Syndrome::Ack { .. })
        });
        let refuses = refuses || seen.cm.as_ref().is_some_and(|cm| cm.refusal.is_some());
        let tone = match seen.kind() {
            _ if seen.is_lost() || seen.is_damaged() => Tone::Bad,
            _ if again || refuses => Tone::Warning,
            None | Some(Kind::Cnp) => Tone::Warning,
            _ if seen.cm.is_some() || seen.is_marked() || seen.faults().next().is_some() => {
                Tone::Plain
            }
            _ => Tone::Routine,
        };
        Self { time, side, tone, qp: None, what: What::Packet(Box::new(seen), again) }
    }

    /// The side whose request it is, or answers.
    pub fn asker(&self) -> Side {
        match &self.what {
            What::Packet(seen, _) if seen.kind().is_some_and(Kind::is_response) => {
                self.side.other()
            }
            _ => self.side,
        }
    }

    /// How many packets it shows or stands for.
    pub fn packets(&self) -> u64 {
        match self.what {
            What::Packet(..) => 1,
            What::Note(_) => 0,
            What::Fold { packets, .. } | What::Omitted(packets) => packets,
        }
    }

    /// Its words.
    fn label(&self) -> String {
        let text = match &self.what {
            What::Packet(seen, again) => {
                let marks = [
                    (*again, if seen.met_fault("duplicate") { "copy" } else { "again" }),
                    (seen.is_damaged(), "bad ICRC"),
                    (seen.is_marked(), "ECN"),
                    (seen.met_fault("delay"), "delayed"),
                    (seen.met_fault("reorder"), "overtaken"),
                ];
                let marks: Vec<_> = marks.iter().filter(|mark| mark.0).map(|mark| mark.1).collect();
                let mut words = [vec![seen.name()], seen.particulars()].concat();
                words.extend((!marks.is_empty()).then(|| format!("({})", marks.join(", "))));
                words.join("  ")
            }
            What::Note(text) => text.clone(),
            What::Fold { packets, bytes, lasting } => {
                let (packets, bytes) = (counted(*packets, "clean packet"), counted(*bytes, "byte"));
                format!("{packets}: {bytes} in {}", span(*lasting))
            }
            What::Omitted(packets) => {
                format!("{} left out for lack of room", counted(*packets, "packet"))
            }
        };
        self.qp.as_ref().map_or_else(|| text.clone(), |qp| format!("[{qp}] {text}"))
    }
}

/// Two ends, and what passed between them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Diagram {
    /// Empty for the one diagram of a scenario.
    pub heading: String,
    pub ends: [String; 2],
    pub rows: Vec<Row>,
    pub plots: Vec<Plot>,
}

impl Diagram {
    fn clock(&self) -> Clock {
        Clock::reaching(self.rows.iter().map(|row| row.time).max().unwrap_or_default())
    }
}

/// How long packets take from one end to the other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flight {
    pub delay: Duration,
    /// The bits a second of each side.
    pub rates: [u64; 2],
}

impl Flight {
    /// When a row's packet arrives, or would have.
    fn arrival(&self, row: &Row) -> Option<Duration> {
        let What::Packet(seen, _) = &row.what else { return None };
        let bits = 8 * seen.header.ok()?.packet_len(seen.payload as usize) as u64;
        let sending = (bits * 1_000_000_000).checked_div(self.rates[row.side as usize])?;
        (seen.frame > 0).then(|| row.time + Duration::from_nanos(sending) + self.delay)
    }
}

/// A paragraph around the diagrams.
#[derive(Clone, Debug)]
pub(crate) struct Remark {
    pub tone: Tone,
    pub text: String,
    /// The packet that it is about.
    pub frame: Option<u64>,
}

impl Remark {
    pub fn new(tone: Tone, text: impl Into<String>) -> Self {
        Self { tone, text: text.into(), frame: None }
    }
}

/// A run or a capture, ready to be shown.
#[derive(Clone, Debug, Default)]
pub struct Story {
    pub(crate) title: String,
    pub(crate) opening: Vec<Remark>,
    /// The most troubled first.
    pub(crate) diagrams: Vec<Diagram>,
    pub(crate) figures: Vec<Figure>,
    pub(crate) closing: Vec<Remark>,
    /// The link between the ends, if that is known.
    pub(crate) flight: Option<Flight>,
    /// Whether its frames have numbers that another tool would show too.
    pub(crate) numbered: bool,
}

impl Story {
    /// Its diagrams alone, without the words around them.
    #[must_use]
    pub fn bare(self) -> Self {
        Self { diagrams: self.diagrams, numbered: self.numbered, ..Self::default() }
    }

    /// Ends it with one more paragraph.
    pub fn add_remark(&mut self, text: &str) {
        self.closing.push(Remark::new(Tone::Plain, text));
    }

    /// Says how many diagrams there are beyond the first `shown`.
    fn remainder(&self, shown: usize) -> Option<Remark> {
        let more = self.diagrams.len().checked_sub(shown).filter(|&more| more > 0)?;
        let more = counted(more as u64, "more connection");
        Some(Remark::new(Tone::Plain, format!("Not drawn: {more}. Pick one with --qp.")))
    }
}

/// Text from a file, with nothing left in it that a terminal would obey or that reverses a line.
pub fn printable(text: &str) -> String {
    let is_hidden =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if is_hidden(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}
