//! The tables, plots and map of a run with many hosts.

use std::cmp::Reverse;
use std::time::Duration;

use emu_verbs::QueueReport;

use super::Record;
use crate::outcome::{FlowOutcome, SUCCESS, total_goodput};
use crate::story::{Across, Chart, Figure, Map, Table, Tone, Trace};
use crate::units::{counted, goodput, grouped, rate, size, span};

/// The rows that a terminal gets unasked.
const BRIEF_FLOWS: usize = 20;
const BRIEF_QUEUES: usize = 6;
/// The lines in a plot of a page, and the rows in one for a terminal.
const MOST_TRACES: usize = 32;
const MOST_QUEUE_TRACES: usize = 8;
const MOST_SUMMARIES: usize = 6;
const BRIEF_QUEUE_TRACES: usize = 3;

fn trouble(queue: &QueueReport) -> (u64, u64, Duration, u64) {
    (queue.counters.drops, queue.counters.marks, queue.counters.paused, queue.counters.peak)
}

fn count(number: u64) -> String {
    if number == 0 { "-".into() } else { grouped(number) }
}

impl Record<'_> {
    pub(super) fn figures(&self) -> Vec<Figure> {
        let charts = [self.goodputs(), self.depths(), self.pauses(), self.places()];
        let charts = charts.into_iter().filter(|chart| !chart.traces.is_empty()).map(Figure::Chart);
        [Figure::Map(self.map())]
            .into_iter()
            .chain(charts)
            .chain([self.flow_table(), self.queue_table()].map(Figure::Table))
            .collect()
    }

    fn flow_table(&self) -> Table {
        let mut flows: Vec<_> = self.flows.iter().collect();
        if flows.len() > BRIEF_FLOWS {
            flows.sort_by_key(|flow| Reverse(flow.completion_ns.unwrap_or(u64::MAX)));
        }
        let row = |flow: &&FlowOutcome| {
            let time = flow
                .completion_ns
                .map_or(flow.status.clone(), |time| span(Duration::from_nanos(time)));
            let start = span(Duration::from_nanos(flow.start_ns));
            let cells = [
                flow.name.clone(),
                format!("{} → {}", flow.from, flow.to),
                size(flow.bytes),
                start,
                time,
                rate(flow.goodput_bps.unwrap_or(0) as f64),
                count(flow.resent),
            ];
            (if flow.status == SUCCESS { Tone::Plain } else { Tone::Bad }, cells.into())
        };
        let together = if flows.len() > 1 { " together" } else { "" };
        Table {
            title: format!(
                "{}: {}{together}",
                counted(flows.len() as u64, "flow"),
                rate(total_goodput(self.flows.iter()))
            ),
            headings: ["flow", "path", "size", "start", "time", "goodput", "resent"]
                .map(String::from)
                .into(),
            labels: 2,
            rows: flows.iter().map(row).collect(),
            brief: BRIEF_FLOWS,
            rest: "faster flow",
        }
    }

    fn queue_name(&self, queue: &QueueReport) -> String {
        let priority = self.has_priorities.then(|| format!(", priority {}", queue.priority));
        format!(
            "{} → {}{}",
            self.name(queue.from),
            self.name(queue.to),
            priority.unwrap_or_default()
        )
    }

    /// The queues, with the highest `key` first.
    fn ranked<K: Ord>(&self, key: impl Fn(&QueueReport) -> K) -> Vec<&QueueReport> {
        let mut queues: Vec<_> = self.queues.iter().collect();
        queues.sort_by_key(|queue| Reverse(key(queue)));
        queues
    }

    /// Whether more has waited in it than a packet or two.
    fn has_filled(&self, queue: &QueueReport) -> bool {
        queue.counters.peak > 3 * u64::from(self.scenario.mtu.bytes())
    }

    fn queue_table(&self) -> Table {
        let queues =
            self.ranked(|queue| (queue.counters.drops > 0, self.has_filled(queue), trouble(queue)));
        let row = |queue: &&QueueReport| {
            let counters = queue.counters;
            let paused = if counters.pauses == 0 { "-".into() } else { span(counters.paused) };
            let cells = [
                self.queue_name(queue),
                grouped(counters.packets),
                size(counters.peak),
                count(counters.drops),
                count(counters.marks),
                count(counters.pauses),
                paused,
            ];
            (if counters.drops > 0 { Tone::Bad } else { Tone::Plain }, cells.into())
        };
        let busy = queues
            .iter()
            .filter(|queue| {
                self.has_filled(queue) || queue.counters.drops + queue.counters.pauses > 0
            })
            .count();
        Table {
            title: "Queues".into(),
            headings: ["queue", "packets", "peak", "drops", "marks", "pauses", "paused"]
                .map(String::from)
                .into(),
            labels: 1,
            rows: queues.iter().map(row).collect(),
            brief: busy.clamp(1, BRIEF_QUEUES),
            rest: "quieter queue",
        }
    }

    fn chart(
        &self,
        title: &str,
        unit: &'static str,
        traces: Vec<Trace>,
        summary: Vec<Trace>,
    ) -> Chart {
        Chart {
            title: title.into(),
            unit,
            across: Across::Time(self.history.times.clone()),
            traces,
            has_lanes: false,
            summary,
        }
    }

    /// For each sample, the first and the last of those around it.
    fn windows(&self, reach: usize) -> impl Iterator<Item = [usize; 2]> + use<> {
        let count = self.history.times.len();
        (0..count).map(move |index| [index.saturating_sub(reach), (index + reach).min(count - 1)])
    }

    /// The Gb/s of some flows together. Each value is the mean over a fiftieth of the run or so, which evens out single packets.
    fn rates(&self, flows: &[usize]) -> Vec<f64> {
        let (times, mtu) = (&self.history.times, u64::from(self.scenario.mtu.bytes()));
        let bytes = |flow: usize, index: usize| {
            (u64::from(self.history.flows[flow][index].delivered) * mtu).min(self.flows[flow].bytes)
        };
        let rate = |[first, last]: [usize; 2]| {
            let gained: u64 =
                flows.iter().map(|&flow| bytes(flow, last) - bytes(flow, first)).sum();
            goodput(gained as f64, times[last] - times[first]) / 1e9
        };
        self.windows((times.len() / 100).max(6)).map(rate).collect()
    }

    fn flow_trace(&self, flow: usize, values: Vec<f64>) -> Trace {
        let FlowOutcome { name, from, to, .. } = &self.flows[flow];
        let has_one_name = self.flows.iter().all(|other| other.name == *name);
        let label = format!("{from} → {to}");
        let is_alone = self.flows.iter().filter(|other| other.name == *name).count() == 1;
        match () {
            _ if has_one_name && self.flows.len() <= MOST_QUEUE_TRACES => {
                Trace::alone(label, values)
            }
            _ if is_alone => Trace::alone(format!("{name}: {label}"), values),
            _ => Trace {
                name: label,
                group: format!(
                    "{name}, {}",
                    if self.flows.len() > MOST_TRACES { "some" } else { "each" }
                ),
                values,
            },
        }
    }

    /// The flows of each name.
    fn groups(&self) -> Vec<Vec<usize>> {
        let mut groups = Vec::<Vec<usize>>::new();
        for (index, flow) in self.flows.iter().enumerate() {
            match groups.iter_mut().find(|group| self.flows[group[0]].name == flow.name) {
                Some(group) => group.push(index),
                None => groups.push(vec![index]),
            }
        }
        groups
    }

    fn goodputs(&self) -> Chart {
        let (groups, all) = (self.groups(), Vec::from_iter(0..self.flows.len()));
        let together = |name: &str, group: &[usize]| Trace::alone(name.into(), self.rates(group));
        let of_group = |group: &Vec<usize>| match (&self.flows[group[0]].name, group.len()) {
            (_, 1) => self.flow_trace(group[0], self.rates(group)),
            (name, count) => together(&format!("{name}, all {count}"), group),
        };
        let totals: Vec<_> = match groups.len() <= MOST_SUMMARIES {
            true => groups.iter().map(of_group).collect(),
            false => vec![together("all flows", &all)],
        };
        let each = (MOST_TRACES / groups.len()).max(1);
        let drawn = groups
            .iter()
            .take(MOST_TRACES)
            .flat_map(|group| group.iter().step_by(group.len().div_ceil(each)));
        let mut traces: Vec<_> =
            drawn.map(|&flow| self.flow_trace(flow, self.rates(&[flow]))).collect();
        let (is_few, is_thinned) =
            (self.flows.len() <= MOST_SUMMARIES, traces.len() < self.flows.len());
        let summary = if is_few { traces.clone() } else { totals.clone() };
        // The total of hundreds would flatten their own lines.
        let sums = totals.into_iter().filter(|total| {
            !is_few && !is_thinned && traces.iter().all(|trace| trace.name != total.name)
        });
        traces.extend(sums.collect::<Vec<_>>());
        self.chart("Goodput", "Gb/s", traces, summary)
    }

    /// Where the senders that went back were in their data.
    fn places(&self) -> Chart {
        let mut flows: Vec<_> =
            (0..self.flows.len()).filter(|&flow| self.flows[flow].resent > 0).collect();
        flows.sort_by_key(|&flow| Reverse(self.flows[flow].resent));
        let trace = |&flow: &usize| {
            let name = format!("{} → {}", self.flows[flow].from, self.flows[flow].to);
            Trace::alone(
                name,
                self.history.flows[flow].iter().map(|sample| sample.next.into()).collect(),
            )
        };
        self.chart(
            "Next packet of the flows that resent most",
            "number",
            flows.iter().take(4).map(trace).collect(),
            Vec::new(),
        )
    }

    fn queue_chart(
        &self,
        title: &str,
        unit: &'static str,
        queues: &[&QueueReport],
        values: impl Fn(&QueueReport) -> Vec<f64>,
    ) -> Chart {
        let traces: Vec<_> = queues
            .iter()
            .take(MOST_QUEUE_TRACES)
            .map(|queue| Trace::alone(self.queue_name(queue), values(queue)))
            .collect();
        let summary = traces.iter().take(BRIEF_QUEUE_TRACES).cloned().collect();
        self.chart(title, unit, traces, summary)
    }

    fn depths(&self) -> Chart {
        let mut queues = self.ranked(|queue| queue.counters.peak);
        queues.retain(|queue| self.has_filled(queue));
        let is_deep = queues.first().is_some_and(|queue| queue.counters.peak >= 1_000_000);
        let (unit, bytes) = if is_deep { ("MB", 1e6) } else { ("kB", 1e3) };
        let depths = |queue: &QueueReport| {
            self.history.queue(queue).iter().map(|sample| f64::from(sample.depth) / bytes).collect()
        };
        self.queue_chart("Deepest queues", unit, &queues, depths)
    }

    fn pauses(&self) -> Chart {
        let is_switch = |queue: &QueueReport| !self.scenario.layout.topology.is_host(queue.from);
        let mut queues = self.ranked(|queue| (is_switch(queue), queue.counters.paused));
        queues.retain(|queue| queue.counters.pauses > 0);
        let times = &self.history.times;
        let shares = |queue: &QueueReport| {
            let samples = self.history.queue(queue);
            let share = |[first, last]: [usize; 2]| {
                f64::from(samples[last].paused - samples[first].paused)
                    / (times[last] - times[first]).as_secs_f64()
            };
            self.windows((times.len() / 256).max(1))
                .map(|window| (100.0 * share(window)).clamp(0.0, 100.0))
                .collect()
        };
        Chart { has_lanes: true, ..self.queue_chart("Paused", "% of the time", &queues, shares) }
    }

    fn map(&self) -> Map {
        let topology = self.scenario.layout.topology.clone();
        let mut links = vec![(Tone::Routine, Vec::new()); topology.links().len()];
        for queue in &self.queues {
            let counters = queue.counters;
            let (tone, lines) = &mut links[queue.link];
            let own = match () {
                _ if counters.drops > 0 => Tone::Bad,
                _ if counters.pauses > 0 => Tone::Warning,
                _ if counters.marks > 0 => Tone::Good,
                _ => Tone::Plain,
            };
            *tone = own.max(*tone);
            lines.push(format!(
                "{}: {}, peak {}, {}, {}, paused for {}",
                self.queue_name(queue),
                counted(counters.packets, "packet"),
                size(counters.peak),
                counted(counters.drops, "drop"),
                counted(counters.marks, "mark"),
                span(counters.paused)
            ));
        }
        Map {
            topology,
            links,
            deadlock: self.deadlock.iter().flat_map(|(_, cycle)| cycle.clone()).collect(),
        }
    }
}
