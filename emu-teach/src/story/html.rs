//! A story as one page that needs nothing else.

use std::collections::HashSet;

use super::reel::abridge;
use super::{Diagram, Figure, Remark, Row, Story, What, chart, figure, printable};
use crate::packet::Seen;
use crate::units::Clock;

/// These bound the page's size, and so the time that it takes to open.
const MOST_DIAGRAMS: usize = 24;
const MOST_ROWS: usize = 1000;

/// The page may load nothing, and run only what is in it.
const POLICY: &str =
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
const KEYS: &str = "Click a packet to see its headers. From the keyboard: <kbd>Tab</kbd>, or \
    <kbd>j</kbd> and <kbd>k</kbd>, move between packets, <kbd>Enter</kbd> opens one, and \
    <kbd>n</kbd> and <kbd>p</kbd> go to the next and the previous problem.";

/// The frames that have a row to link to.
pub(super) type Anchors = HashSet<u64>;

/// Text that stays text in a page.
pub fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(printable(text), |text, (plain, entity)| text.replace(*plain, entity))
}

pub(super) fn class(tone: super::Tone) -> &'static str {
    ["routine", "plain", "good", "warning", "bad"][tone as usize]
}

/// Text whose names between backticks are set as code.
fn with_code(text: &str) -> String {
    if !text.matches('`').count().is_multiple_of(2) {
        return escape(text);
    }
    let piece = |(index, piece): (usize, &str)| {
        if index % 2 == 1 { format!("<code>{}</code>", escape(piece)) } else { escape(piece) }
    };
    text.split('`').enumerate().map(piece).collect()
}

fn remarks(remarks: &[Remark], anchors: &Anchors) -> String {
    let paragraph = |Remark { tone, text, frame }: &Remark| {
        let link = frame.filter(|frame| anchors.contains(frame));
        let link = link.map(|frame| format!(" <a href=\"#f{frame}\">Go to frame {frame}</a>"));
        format!(
            "<p class=\"remark {}\">{}{}</p>\n",
            class(*tone),
            with_code(text),
            link.unwrap_or_default()
        )
    };
    remarks.iter().map(paragraph).collect()
}

fn headers(seen: &Seen) -> String {
    let section = |(name, fields): (&str, Vec<(&str, String)>)| {
        let field =
            |(name, value): &(&str, String)| format!("<dt>{}<dd>{}", escape(name), escape(value));
        format!(
            "<div><h4>{name}</h4><dl>{}</dl></div>",
            fields.iter().map(field).collect::<String>()
        )
    };
    seen.sections().into_iter().map(section).collect()
}

/// `named` has the frames that have their anchor: the packets of a segmented send share one.
fn row(
    row: &Row,
    (clock, story): (Clock, &Story),
    ends: &[String; 2],
    named: &mut Anchors,
) -> String {
    let (label, who) = (escape(&row.label()), escape(&ends[row.side as usize]));
    let frame = match &row.what {
        What::Packet(seen, _) if story.numbered => format!("<small>#{}</small>", seen.frame),
        _ => String::new(),
    };
    let (kind, body) = match &row.what {
        What::Packet(seen, _) => {
            let id = (seen.frame > 0 && named.insert(seen.frame))
                .then(|| format!(" id=\"f{}\"", seen.frame));
            let (kind, lost) =
                if seen.is_lost() { ("packet lost", "<i>lost</i>") } else { ("packet", "") };
            let summary = format!(
                "<summary{}><span class=\"who\">{who} sends </span><span class=\"arrow\">{label}</span>{lost}</summary>",
                id.unwrap_or_default()
            );
            (
                kind,
                format!(
                    "<details>{summary}<div class=\"headers\">{}</div></details>",
                    headers(seen)
                ),
            )
        }
        What::Note(_) => ("note", format!("<p><span class=\"who\">{who} </span>{label}</p>")),
        What::Fold { .. } | What::Omitted(_) => ("fold", format!("<p>{label}</p>")),
    };
    let times = story.flight.map(|flight| {
        let arrival =
            flight.arrival(row).map(|time| format!(" data-arrives=\"{}\"", time.as_nanos()));
        format!(" data-time=\"{}\"{}", row.time.as_nanos(), arrival.unwrap_or_default())
    });
    let times = times.unwrap_or_default();
    format!(
        "<li class=\"{kind} {} {}\"{times}><span class=\"time\">{}{frame}</span><div class=\"lane\">{body}</div></li>\n",
        row.side.name(),
        class(row.tone),
        clock.figure(row.time)
    )
}

/// The two lifelines. `named` has the frames that need no anchor.
fn lanes(diagram: &Diagram, rows: &[Row], story: &Story, named: &mut Anchors) -> String {
    let (clock, [left, right]) = (diagram.clock(), diagram.ends.each_ref().map(|end| escape(end)));
    let rows: String =
        rows.iter().map(|each| row(each, (clock, story), &diagram.ends, named)).collect();
    format!(
        "<div class=\"ends\"><span class=\"time\">{}</span><b>{left}</b><b>{right}</b></div>\n<ol>\n{rows}</ol>\n",
        clock.unit
    )
}

fn diagram(
    diagram: &Diagram,
    rows: &[Row],
    story: &Story,
    anchors: &Anchors,
    named: &mut Anchors,
) -> String {
    let heading = if diagram.heading.is_empty() { "What happened" } else { &diagram.heading };
    let plots: String = diagram.plots.iter().map(|plot| chart::figure(plot, anchors)).collect();
    format!(
        "<section>\n<h2>{}</h2>\n<div class=\"plots\">{plots}</div>\n{}</section>\n",
        escape(heading),
        lanes(diagram, rows, story, named)
    )
}

fn frame(row: &Row) -> Option<u64> {
    match &row.what {
        What::Packet(seen, _) if seen.frame > 0 => Some(seen.frame),
        _ => None,
    }
}

/// A page that needs nothing else. `style` adds to that of the diagrams, and `body` is HTML.
pub fn page(title: &str, style: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{common}{style}</style>\n<main>\n<h1>{title}</h1>\n{body}\
         </main>\n<script>\n{script}</script>\n</html>\n",
        title = escape(title),
        common = include_str!("report.css"),
        script = include_str!("report.js"),
    )
}

impl Story {
    /// Lays it out as one HTML page.
    pub fn html(&self) -> String {
        let diagrams = &self.diagrams[..self.diagrams.len().min(MOST_DIAGRAMS)];
        let rows: Vec<_> =
            diagrams.iter().map(|each| abridge(&each.rows, MOST_ROWS / diagrams.len())).collect();
        let (anchors, mut named) =
            (rows.iter().flatten().filter_map(frame).collect(), Anchors::new());
        let sections = diagrams
            .iter()
            .zip(&rows)
            .map(|(each, rows)| diagram(each, rows, self, &anchors, &mut named));
        let body = format!(
            "{opening}<p class=\"keys\">{keys}</p>\n{sections}{figures}{remainder}{closing}{scripts}",
            figures = Figure::html(&self.figures),
            scripts = self.scripts(),
            opening = remarks(&self.opening, &anchors),
            keys = if anchors.is_empty() { "" } else { KEYS },
            sections = sections.collect::<String>(),
            remainder = remarks(self.remainder(MOST_DIAGRAMS).as_slice(), &anchors),
            closing = remarks(&self.closing, &anchors),
        );
        page(&self.title, if self.figures.is_empty() { "" } else { figure::STYLE }, &body)
    }

    fn scripts(&self) -> String {
        match self.flight {
            _ if !self.figures.is_empty() => figure::scripts(),
            Some(_) => format!("<script>\n{}</script>\n", include_str!("slopes.js")),
            None => String::new(),
        }
    }

    /// Its diagrams alone, in at most `most_rows` rows each, for a [`page`] that holds several stories.
    pub fn html_diagrams(&self, most_rows: usize) -> String {
        let draw = |diagram: &Diagram| {
            let rows = abridge(&diagram.rows, most_rows);
            lanes(diagram, &rows, self, &mut rows.iter().filter_map(frame).collect())
        };
        self.diagrams.iter().map(draw).collect()
    }
}
