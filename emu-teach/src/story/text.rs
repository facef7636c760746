//! A story for a terminal.

use textwrap::core::display_width;

use super::reel::abridge;
use super::{Diagram, Figure, Remark, Row, Side, Story, Tone, What, printable};

const MOST_DIAGRAMS: usize = 8;
const MOST_ROWS: usize = 160;

/// How to lay a story out as text.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Style {
    /// The terminal's width. The text takes from 60 to 100 columns.
    pub columns: usize,
    /// Whether to use ANSI colours.
    pub color: bool,
    /// Whether to print every diagram, and every row that was kept.
    pub all: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self { columns: 80, color: false, all: false }
    }
}

impl Style {
    /// Gives text an ANSI colour, if it uses them.
    pub fn paint(&self, code: &str, text: &str) -> String {
        if self.color && !code.is_empty() {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }

    pub(super) fn tint(&self, tone: Tone, text: &str) -> String {
        self.paint(["", "", "32", "33", "31"][tone as usize], text)
    }

    /// The lines of a text that stands beside `bullet`.
    pub fn paragraph(&self, text: &str, bullet: &str) -> Vec<String> {
        let indent = " ".repeat(display_width(bullet));
        let options =
            textwrap::Options::new(self.columns).initial_indent(bullet).subsequent_indent(&indent);
        // A flag or a lesson's name must stay whole, to be copied.
        let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&printable(text), options).into_iter().map(String::from).collect()
    }

    /// Troubles are a list, and the rest are paragraphs.
    fn remarks(&self, remarks: &[Remark], blocks: &mut Vec<Vec<String>>) {
        let is_trouble = |remark: &Remark| remark.tone >= Tone::Warning;
        for group in remarks.chunk_by(|one, next| is_trouble(one) && is_trouble(next)) {
            let lines = group.iter().flat_map(|remark| {
                let bullet = ["", "", "✓ ", "! ", "✗ "][remark.tone as usize];
                let lines = self.paragraph(&remark.text, bullet);
                lines.into_iter().map(|line| self.tint(remark.tone, &line))
            });
            blocks.push(lines.collect());
        }
    }
}

/// The two lifelines, and the `inner` columns between them.
struct Lanes<'a> {
    style: &'a Style,
    inner: usize,
}

impl Lanes<'_> {
    fn wrap(&self, text: &str, margins: usize) -> Vec<String> {
        Style { columns: self.inner - margins, ..*self.style }.paragraph(text, "")
    }

    /// Text beside the lifeline of its side. `dot` marks that lifeline at the first line.
    fn beside(&self, row: &Row, lines: &[String], mut dot: &str) -> Vec<String> {
        let line = |text: &String| {
            let gap = " ".repeat((self.inner - 1).saturating_sub(display_width(text)));
            let dot = self.style.tint(row.tone, std::mem::replace(&mut dot, "│"));
            let text = self.style.tint(row.tone, text);
            match row.side {
                Side::Requester => format!("{dot} {text}{gap}│"),
                Side::Responder => format!("│{gap}{text} {dot}"),
            }
        };
        lines.iter().map(line).collect()
    }

    fn arrow(&self, row: &Row, is_lost: bool) -> Vec<String> {
        let (tip, room) = match (is_lost, row.side) {
            (false, Side::Requester) => ("►", 0),
            (false, Side::Responder) => ("◄", 0),
            (true, Side::Requester) => ("✗ lost", 3),
            (true, Side::Responder) => ("lost ✗", 3),
        };
        let ends = 5 + display_width(tip);
        let lines = self.wrap(&row.label(), ends + 1);
        let Some((label, rest)) = lines.split_first() else { return Vec::new() };
        let spare = self.inner.saturating_sub(ends + display_width(label));
        // A lost packet stops well short of the other side.
        let shaft = if is_lost { spare.min(room) } else { spare };
        let (shaft, gap) = ("─".repeat(shaft + 1), " ".repeat(spare - shaft));
        let tint = |text: String| self.style.tint(row.tone, &text);
        let first = match row.side {
            Side::Requester => format!("├{}{gap}│", tint(format!("── {label} {shaft}{tip}"))),
            Side::Responder => format!("│{gap}{}┤", tint(format!("{tip}{shaft} {label} ──"))),
        };
        [vec![first], self.beside(row, rest, "│")].concat()
    }

    fn lines(&self, row: &Row) -> Vec<String> {
        match &row.what {
            What::Packet(seen, _) => self.arrow(row, seen.is_lost()),
            // Short lines stay near their own side.
            What::Note(_) => self.beside(row, &self.wrap(&row.label(), self.inner / 6), "●"),
            What::Fold { .. } | What::Omitted(_) => {
                let (lines, width) = (self.wrap(&row.label(), 4), self.inner);
                lines.iter().map(|line| format!("┊{:┄^width$}┊", format!(" {line} "))).collect()
            }
        }
    }

    fn ends(&self, [left, right]: &[String; 2]) -> Vec<String> {
        let width = self.inner + 2;
        match width.checked_sub(display_width(left)).filter(|&rest| rest > display_width(right)) {
            Some(rest) => vec![format!("{left}{right:>rest$}")],
            None => vec![left.clone(), format!("{right:>width$}")],
        }
    }
}

impl Diagram {
    fn lines(&self, style: &Style, numbered: bool) -> Vec<String> {
        let rows = abridge(&self.rows, if style.all { usize::MAX } else { MOST_ROWS });
        let clock = self.clock();
        let frame = |row: &Row| match &row.what {
            What::Packet(seen, _) if numbered => seen.frame.to_string(),
            _ => String::new(),
        };
        let titles = [if numbered { "frame" } else { "" }.to_owned(), clock.unit.to_owned()];
        let mut margins: Vec<_> =
            rows.iter().map(|row| [frame(row), clock.figure(row.time)]).collect();
        let [frames, times] = [0, 1].map(|column| {
            let widths = margins.iter().chain([&titles]).map(|cells| display_width(&cells[column]));
            widths.max().unwrap_or(0)
        });
        // A time is given where it changes.
        for index in (1..margins.len()).rev() {
            if margins[index][1] == margins[index - 1][1] {
                margins[index][1].clear();
            }
        }
        let times = times + if numbered { 2 } else { 1 };
        let lanes =
            Lanes { style, inner: style.columns.saturating_sub(frames + times + 3).max(30) };
        let with_margin = |cells: [String; 2], lines: Vec<String>| {
            let cells = std::iter::once(cells).chain(std::iter::repeat(Default::default()));
            cells.zip(lines).map(move |([frame, time], line)| {
                format!("{} {line}", style.paint("2", &format!("{frame:>frames$}{time:>times$}")))
            })
        };

        let heading = (!self.heading.is_empty()).then(|| style.paragraph(&self.heading, ""));
        let mut lines: Vec<_> =
            heading.iter().flatten().map(|line| style.paint("1", line)).collect();
        let ends = lanes.ends(&self.ends).iter().map(|line| style.paint("1", line)).collect();
        lines.extend(with_margin(titles, ends));
        for (cells, row) in margins.into_iter().zip(&rows) {
            lines.extend(with_margin(cells, lanes.lines(row)));
        }
        if rows.len() < self.rows.len() {
            lines.extend(style.paragraph("--all prints more of the rows that were left out.", ""));
        }
        lines
    }
}

impl Story {
    /// Lays it out for a terminal.
    pub fn text(&self, style: &Style) -> String {
        let style = &Style { columns: style.columns.clamp(60, 100), ..*style };
        let mut blocks = Vec::new();
        if !self.title.is_empty() {
            blocks.push(
                style
                    .paragraph(&self.title, "")
                    .iter()
                    .map(|line| style.paint("1", line))
                    .collect(),
            );
        }
        style.remarks(&self.opening, &mut blocks);
        let shown = if style.all { usize::MAX } else { MOST_DIAGRAMS };
        blocks.extend(
            self.diagrams.iter().take(shown).map(|diagram| diagram.lines(style, self.numbered)),
        );
        blocks.extend(Figure::blocks(&self.figures, style));
        style.remarks(self.remainder(shown).as_slice(), &mut blocks);
        style.remarks(&self.closing, &mut blocks);
        blocks.iter().map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
    }
}
