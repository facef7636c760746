//! Figures for a terminal.

use textwrap::core::display_width;

use super::{Across, Chart, Figure, Table};
use crate::story::{Style, printable};
use crate::units::{counted, span};

/// From nothing to a full cell.
const HEIGHTS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

fn widest<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| display_width(text)).max().unwrap_or(0)
}

fn pad(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(display_width(text)))
}

fn figure(value: f64) -> String {
    if value.is_nan() {
        return "-".into();
    }
    format!(
        "{value:.*}",
        if value >= 100.0 {
            0
        } else if value >= 10.0 {
            1
        } else {
            2
        }
    )
}

impl Table {
    fn lines(&self, style: &Style) -> Vec<String> {
        let shown =
            &self.rows[..self.rows.len().min(if style.all { usize::MAX } else { self.brief })];
        let rows = std::iter::once(&self.headings).chain(shown.iter().map(|(_, cells)| cells));
        let rows: Vec<Vec<_>> =
            rows.map(|cells| cells.iter().map(|cell| printable(cell)).collect()).collect();
        let widths: Vec<_> = (0..self.headings.len())
            .map(|column| widest(rows.iter().map(|row| &row[column])))
            .collect();
        let spare = style.columns.saturating_sub(widths.iter().sum());
        let gap = " ".repeat((spare / (widths.len() - 1)).clamp(1, 3));
        let line = |cells: &Vec<String>| {
            let aligned = cells.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                match column < self.labels {
                    true => format!("{cell}{}", pad(cell, width)),
                    false => format!("{}{cell}", pad(cell, width)),
                }
            });
            aligned.collect::<Vec<_>>().join(&gap)
        };
        let mut lines = vec![style.paint("1", &self.title), style.paint("2", &line(&rows[0]))];
        lines.extend(
            rows[1..].iter().zip(shown).map(|(cells, (tone, _))| style.tint(*tone, &line(cells))),
        );
        let more = (self.rows.len() - shown.len()) as u64;
        lines.extend(
            (more > 0).then(|| {
                style.paint("2", &format!("--all prints {} too.", counted(more, self.rest)))
            }),
        );
        lines
    }
}

impl Chart {
    /// A row of columns for each trace, each as high as its mean over that stretch of time.
    fn sparklines(&self, style: &Style, end: &str, margin: usize) -> Vec<String> {
        let width = style.columns.saturating_sub(margin + 3).max(20);
        let mean = |values: &[f64], column: usize| {
            let first = column * values.len() / width;
            let stretch = &values[first..((column + 1) * values.len() / width).max(first + 1)];
            stretch.iter().sum::<f64>() / stretch.len() as f64
        };
        let means: Vec<Vec<_>> = self
            .summary
            .iter()
            .map(|trace| (0..width).map(|column| mean(&trace.values, column)).collect())
            .collect();
        let top = means.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
        let height = |&value: &f64| {
            HEIGHTS[((8.0 * value / top).round() as usize)
                .max(usize::from(value > top / 100.0))
                .min(8)]
        };
        let mut lines = vec![
            format!("{}, from 0 to {} {}", style.paint("1", &self.title), figure(top), self.unit)
                .replace(" %", "%"),
        ];
        for (trace, means) in self.summary.iter().zip(means) {
            lines.push(format!(
                "{}{} ┊{}┊",
                trace.name,
                pad(&trace.name, margin),
                style.paint("36", &means.iter().map(height).collect::<String>())
            ));
        }
        lines.push(style.paint("2", &format!("{:margin$} 0{}{end}", "", pad(end, width + 1))));
        lines
    }

    fn bars(&self, style: &Style, key: &str, values: &[String]) -> Vec<String> {
        let values: Vec<_> = values.iter().map(|value| printable(value)).collect();
        let (margin, numbers) =
            (widest(&values), self.summary.iter().flat_map(|trace| &trace.values));
        let (width, top) = (
            style.columns.saturating_sub(margin + 10).max(10),
            numbers.copied().fold(f64::MIN_POSITIVE, f64::max),
        );
        let mut lines = Vec::new();
        for trace in &self.summary {
            let of =
                if self.summary.len() > 1 { format!(" of {}", trace.name) } else { String::new() };
            lines.push(format!(
                "{} by {}, in {}",
                style.paint("1", &format!("{}{of}", self.title)),
                printable(key),
                self.unit
            ));
            for (label, &value) in values.iter().zip(&trace.values) {
                let eighths = (8.0 * width as f64 * value / top).round() as usize;
                let bar = style.paint("36", &("█".repeat(eighths / 8) + WIDTHS[eighths % 8]));
                lines.push(format!("{}{label} ┊{bar} {}", pad(label, margin), figure(value)));
            }
        }
        lines
    }
}

impl Figure {
    /// A block of lines for each that a terminal can show. Plots against time line up.
    pub(in crate::story) fn blocks(figures: &[Self], style: &Style) -> Vec<Vec<String>> {
        let charts = figures
            .iter()
            .filter_map(|figure| if let Self::Chart(chart) = figure { Some(chart) } else { None });
        let margin = widest(charts.flat_map(|chart| &chart.summary).map(|trace| &trace.name));
        let block = |figure: &Self| match figure {
            Self::Table(table) => Some(table.lines(style)),
            Self::Chart(chart) if !chart.summary.is_empty() => Some(match &chart.across {
                Across::Time(times) => chart.sparklines(style, &span(*times.last()?), margin),
                Across::Values(key, values) => chart.bars(style, key, values),
            }),
            _ => None,
        };
        figures.iter().filter_map(block).collect()
    }
}
