//! A plot as SVG. Places are percentages, so that it fits any width and its text keeps its size.

use std::time::Duration;

use super::html::{Anchors, escape};
use super::plot::{Mark, Plot, Point};
use crate::units::{Clock, grouped};

/// Each mark's class, meaning and shape. No two differ by colour alone.
const MARKS: [(&str, &str, &str); 5] = [
    ("request", "request", r#"<circle r="3"/>"#),
    ("response", "ACK or response", r#"<circle r="5"/>"#),
    ("again", "sent again", r#"<path d="M0-5 5 4H-5z"/>"#),
    ("nak", "NAK", r#"<path d="M0-6 6 0 0 6-6 0z"/>"#),
    ("gone", "lost or damaged", r#"<path d="M-5-5 5 5M5-5-5 5"/>"#),
];

/// A range of values, with ticks at round ones.
struct Axis {
    low: i64,
    high: i64,
}

impl Axis {
    fn over(values: impl Iterator<Item = i64> + Clone) -> Self {
        let low = values.clone().min().unwrap_or(0);
        Self { low, high: values.max().unwrap_or(0) }
    }

    /// From 4 to 96, or the middle if all values are one.
    fn percent(&self, value: i64) -> f64 {
        match self.high - self.low {
            0 => 50.0,
            range => 4.0 + 92.0 * (value - self.low) as f64 / range as f64,
        }
    }

    /// About `most` values that are round once `origin` is added.
    fn ticks(&self, most: i64, origin: i64) -> Vec<i64> {
        let rough = (self.high - self.low) / most + 1;
        let power = 10i64.pow(rough.ilog10());
        let step = [1, 2, 5].map(|n| n * power).into_iter().find(|&step| step >= rough);
        let step = step.unwrap_or(power.saturating_mul(10));
        let first = self.low + (-(self.low + origin)).rem_euclid(step);
        (first..=self.high).step_by(step as usize).collect()
    }
}

fn nanos(point: &Point) -> i64 {
    point.time.as_nanos().min(1 << 62) as i64
}

pub(super) fn figure(plot: &Plot, anchors: &Anchors) -> String {
    let Some(first) = plot.first else { return String::new() };
    let points: Vec<_> = plot.series.iter().flat_map(|series| series.points()).collect();
    let across = Axis::over(points.iter().map(|point| nanos(point)));
    let up = Axis::over(points.iter().map(|point| point.height));
    let clock = Clock::reaching(Duration::from_nanos(across.high as u64));
    let psn = |height: i64| first.plus(height as u32).get();

    let mut parts = Vec::new();
    for height in up.ticks(5, first.get().into()) {
        let y = format!("{:.1}%", 100.0 - up.percent(height));
        parts.push(format!(
            r#"<line x2="100%" y1="{y}" y2="{y}"/><text class="psn" x="-6" y="{y}">{}</text>"#,
            psn(height)
        ));
    }
    for time in across.ticks(4, 0) {
        let x = format!("{:.1}%", across.percent(time));
        let figure = clock.figure(Duration::from_nanos(time as u64));
        let figure = figure.trim_end_matches('0').trim_end_matches('.');
        parts.push(format!(
            r#"<line x1="{x}" x2="{x}" y2="100%"/><text x="{x}" y="100%" dy="16">{figure}</text>"#
        ));
    }
    parts.push(format!(r#"<text x="50%" y="100%" dy="33">time, {}</text>"#, clock.unit));

    let mut legend = Vec::new();
    for mark in Mark::ALL {
        let (series, (class, meaning, shape)) = (&plot.series[mark as usize], MARKS[mark as usize]);
        // Large marks would run together, and hide the requests beneath them.
        let is_crowded = mark != Mark::Request && series.points().count() > 64;
        let sparser = if is_crowded { 3 } else { 0 };
        let thinned = series.thinned + sparser;
        let skipped = if is_crowded { 2 * mark as usize % 8 } else { 0 };
        for point in series.points().skip(skipped).step_by(1 << sparser) {
            let (x, y) = (across.percent(nanos(point)), 100.0 - up.percent(point.height));
            let tip = format!(
                "{meaning}, PSN {}, at {} {}",
                psn(point.height),
                clock.figure(point.time),
                clock.unit
            );
            let shape = format!(
                r#"<svg class="{class}" x="{x:.2}%" y="{y:.2}%"><title>{tip}</title>{shape}</svg>"#
            );
            parts.push(match anchors.contains(&point.frame) {
                true => format!(r##"<a href="#f{}" tabindex="-1">{shape}</a>"##, point.frame),
                false => shape,
            });
        }
        let share = (thinned > 0).then(|| format!(", 1 in {} drawn", grouped(1 << thinned)));
        legend.extend((series.count > 0).then(|| {
            format!(
                r#"<span><svg class="{class}" viewBox="-7 -7 14 14" aria-hidden="true">{shape}</svg>{meaning} ({}{})</span>"#,
                grouped(series.count),
                share.unwrap_or_default()
            )
        }));
    }
    let digits = psn(up.high).max(psn(up.low)).max(1).ilog10() + 1;
    let title = format!("PSN against time: {}", escape(&plot.title));
    format!(
        "<figure><figcaption>{title}</figcaption><div class=\"area\" style=\"--digits:{digits}\">\
         <svg role=\"img\" aria-label=\"{title}\">{}</svg></div><p class=\"legend\">{}</p></figure>",
        parts.concat(),
        legend.concat()
    )
}
