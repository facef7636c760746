//! Figures for a page. Plotly draws the plots, and `figures.js` gives them the page's colours and one time axis.

use plotly::common::Mode;
use plotly::layout::{Axis, AxisType, RangeMode};
use plotly::{HeatMap, Layout, Plot, Scatter};

use super::{Across, Chart, Figure, Table};
use crate::story::Tone;
use crate::story::html::{class, escape};
use crate::units::{Clock, counted, grouped};

pub(in crate::story) const STYLE: &str = include_str!("figures.css");
const MOST_ROWS: usize = 2000;
const ZOOMING: &str = "Drag across a plot to zoom them all, and double-click to zoom out. Lines that are alike cover each other: click a name in a legend to hide its own.";

/// What a page with plots needs.
pub(in crate::story) fn scripts() -> String {
    // The second of the crate's scripts typesets formulas.
    let sources = Plot::offline_js_sources();
    let plotly = sources.split_inclusive("</script>").next().unwrap_or_default();
    format!("{plotly}\n<script>\n{}</script>\n", include_str!("figures.js"))
}

impl Table {
    fn html(&self) -> String {
        let cells = |tag: &str, cells: &[String]| -> String {
            let cell = |(column, text): (usize, &String)| {
                let class = if column < self.labels { "" } else { " class=\"number\"" };
                format!("<{tag}{class}>{}</{tag}>", escape(text))
            };
            cells.iter().enumerate().map(cell).collect()
        };
        let table = |rows: &[(Tone, Vec<String>)]| {
            let rows: String = rows
                .iter()
                .map(|(tone, row)| {
                    format!("<tr class=\"{}\">{}</tr>\n", class(*tone), cells("td", row))
                })
                .collect();
            format!(
                "<div class=\"table\"><table><thead><tr>{}</tr></thead>\n{rows}</table></div>\n",
                cells("th", &self.headings)
            )
        };
        let (first, rest) = self.rows.split_at(self.brief.min(self.rows.len()));
        let rest = (!rest.is_empty()).then(|| {
            let cut = (rest.len() > MOST_ROWS).then(|| {
                format!(
                    "<p>These are the first {}. --csv saves them all.</p>",
                    grouped(MOST_ROWS as u64)
                )
            });
            let (count, rows) =
                (counted(rest.len() as u64, self.rest), table(&rest[..rest.len().min(MOST_ROWS)]));
            format!(
                "<details class=\"more\"><summary>{count}</summary>{rows}{}</details>\n",
                cut.unwrap_or_default()
            )
        });
        format!("<h2>{}</h2>\n{}{}", escape(&self.title), table(first), rest.unwrap_or_default())
    }
}

impl Chart {
    /// Plotly reads tags in its texts, so they are escaped for it before the whole is for the page.
    fn plot(&self) -> Plot {
        let (mut plot, mut groups) = (Plot::new(), Vec::new());
        let (across, kind, title) = match &self.across {
            Across::Time(times) => {
                let clock = Clock::reaching(times.last().copied().unwrap_or_default());
                (
                    times.iter().map(|&time| clock.value(time).into()).collect(),
                    AxisType::Linear,
                    format!("time, {}", clock.unit),
                )
            }
            Across::Values(key, values) => (
                values.iter().map(|value| escape(value).into()).collect::<Vec<serde_json::Value>>(),
                AxisType::Category,
                escape(key),
            ),
        };
        if self.has_lanes {
            let lanes = self.traces.iter().rev();
            let shades = lanes
                .clone()
                .map(|lane| lane.values.iter().map(|value| value.round()).collect::<Vec<_>>());
            let map = HeatMap::new(
                across.clone(),
                lanes.map(|lane| escape(&lane.name)).collect(),
                shades.collect(),
            );
            plot.add_trace(
                map.hover_template(format!("%{{y}}: %{{z}}{}<extra></extra>", self.unit))
                    .show_scale(false),
            );
        }
        for trace in self.traces.iter().filter(|_| !self.has_lanes) {
            let is_first = !groups.contains(&&trace.group);
            groups.extend(is_first.then_some(&trace.group));
            let values = trace.values.iter().map(|value| (value * 1e4).round() / 1e4).collect();
            let line = Scatter::new(across.clone(), values)
                .mode(if matches!(self.across, Across::Time(_)) {
                    Mode::Lines
                } else {
                    Mode::LinesMarkers
                })
                .name(escape(&trace.group))
                .legend_group(&trace.group)
                .show_legend(is_first)
                .hover_template(format!("{}: %{{y:,.4~r}}<extra></extra>", escape(&trace.name)));
            plot.add_trace(line);
        }
        let up = if self.has_lanes {
            Axis::new().type_(AxisType::Category)
        } else {
            Axis::new().title(self.unit).range_mode(RangeMode::ToZero)
        };
        plot.set_layout(
            Layout::new()
                .x_axis(Axis::new().title(title).type_(kind))
                .y_axis(up.fixed_range(true))
                .show_legend(true),
        );
        plot
    }

    fn html(&self) -> String {
        let key = if self.has_lanes { ": a full colour is all of the time" } else { "" };
        let title = escape(&self.title) + key;
        let plot = escape(&self.plot().to_json());
        format!(
            "<figure><figcaption>{title}</figcaption><div class=\"chart\" role=\"img\" aria-label=\"{title}\" data-plot=\"{plot}\"></div></figure>\n"
        )
    }
}

impl Figure {
    pub(in crate::story) fn html(figures: &[Self]) -> String {
        let mut help = Some(format!("<h2>Against time</h2>\n<p class=\"keys\">{ZOOMING}</p>\n"));
        let html = |figure: &Self| match figure {
            Self::Table(table) => table.html(),
            Self::Chart(chart) => {
                help.take_if(|_| matches!(chart.across, Across::Time(_))).unwrap_or_default()
                    + &chart.html()
            }
            Self::Map(map) => map.html(),
        };
        figures.iter().map(html).collect()
    }
}
