//! The value of a measure in a run.

use std::time::Duration;

use emu_verbs::{QueueCounters, QueueReport, Simulation};

use super::Record;
use super::hosts::Connection;
use crate::outcome::{SUCCESS, extent, longest, total_goodput};
use crate::scenario::network::{Bound, Flow, Measure, NetworkScenario, Scope};
use crate::units::{goodput, span};

impl Scope {
    fn has_flow(&self, flow: &Flow) -> bool {
        self.flows.as_ref().is_none_or(|name| *name == flow.name)
    }

    fn has_queue(&self, queue: &QueueReport) -> bool {
        let [from, to] = self.queues;
        from.is_none_or(|from| from == queue.from) && to.is_none_or(|to| to == queue.to)
    }
}

/// What has been seen between an expectation's `after` and its `before`.
#[derive(Clone, Default)]
struct Window {
    /// At each of those that has come, the bytes that each of its flows had delivered.
    delivered: [Option<Vec<u64>>; 2],
    peak: u64,
}

/// The windows of a scenario's expectations. The run stops at each edge, so they are exact.
pub(super) struct Windows {
    /// By expectation.
    all: Vec<Window>,
    /// Those still to come, the next one last.
    edges: Vec<Duration>,
}

impl Windows {
    pub fn new(bounds: &[Bound]) -> Self {
        let mut edges: Vec<_> =
            bounds.iter().flat_map(|bound| bound.scope.window).flatten().collect();
        edges.sort_by(|first, second| second.cmp(first));
        edges.dedup();
        Self { all: vec![Window::default(); bounds.len()], edges }
    }

    pub fn next_edge(&self) -> Option<Duration> {
        self.edges.last().copied()
    }

    /// Takes note of an edge, or of the run's end.
    pub fn mark(
        &mut self,
        scenario: &NetworkScenario,
        simulation: &Simulation,
        connections: &[Connection],
    ) {
        let (now, queues) = (simulation.now(), simulation.queues());
        simulation.network().restart_peaks();
        self.edges.pop_if(|edge| *edge == now);
        for (window, Bound { scope, .. }) in self.all.iter_mut().zip(&scenario.bounds) {
            if (scope.window[0].is_none() || window.delivered[0].is_some())
                && window.delivered[1].is_none()
            {
                let peaks = queues
                    .iter()
                    .filter(|queue| scope.has_queue(queue))
                    .map(|queue| queue.counters.recent_peak);
                window.peak = peaks.fold(window.peak, u64::max);
            }
            for (delivered, _) in
                window.delivered.iter_mut().zip(scope.window).filter(|(_, edge)| *edge == Some(now))
            {
                let flows =
                    scenario.flows.iter().zip(connections).filter(|(flow, _)| scope.has_flow(flow));
                *delivered =
                    Some(flows.map(|(flow, each)| each.bytes(flow, scenario.mtu)).collect());
            }
        }
    }
}

impl Record<'_> {
    /// That of the expectation with this index, or why there is none.
    pub(super) fn measure(&self, index: usize) -> Result<f64, String> {
        let (Bound { measure, scope, .. }, window) =
            (&self.scenario.bounds[index], &self.windows.all[index]);
        let flows = self
            .scenario
            .flows
            .iter()
            .zip(&self.flows)
            .filter(|(flow, _)| scope.has_flow(flow))
            .map(|(_, outcome)| outcome);
        let queues = self.queues.iter().filter(|queue| scope.has_queue(queue));
        let sum = |count: fn(&QueueCounters) -> u64| {
            queues.clone().map(|queue| count(&queue.counters)).sum::<u64>() as f64
        };

        let [start, end] = extent(flows.clone());
        let [after, before] = [scope.window[0].unwrap_or(start), scope.window[1].unwrap_or(end)];
        let [_, ended] = extent(self.flows.iter());
        let has_window = scope.window != [None; 2];
        if has_window && (after >= ended || self.cut_short.is_some() && before > ended) {
            return Err(format!("the run ended at {}", span(ended)));
        }
        let rates = flows.clone().enumerate().map(|(place, flow)| {
            let at = |edge: usize, otherwise| {
                window.delivered[edge].as_ref().map_or(otherwise, |bytes| bytes[place])
            };
            let bytes = at(1, flow.delivered_bytes.unwrap_or(0)) - at(0, 0);
            if has_window {
                goodput(bytes as f64, before.saturating_sub(after))
            } else {
                flow.goodput_bps.unwrap_or(0) as f64
            }
        });
        Ok(match measure {
            Measure::Time => longest(flows),
            Measure::Goodput if has_window => rates.sum(),
            Measure::Goodput => total_goodput(flows),
            Measure::Fairness => {
                let squares =
                    rates.clone().map(|rate| rate * rate).sum::<f64>() * flows.count() as f64;
                if squares == 0.0 { 0.0 } else { rates.sum::<f64>().powi(2) / squares }
            }
            Measure::Resent => flows.map(|flow| flow.resent).sum::<u64>() as f64,
            Measure::Failed => flows.filter(|flow| flow.status != SUCCESS).count() as f64,
            Measure::Peak => window.peak as f64,
            Measure::Drops => sum(|counters| counters.drops),
            Measure::Marks => sum(|counters| counters.marks),
            Measure::Pauses => sum(|counters| counters.pauses),
            Measure::Paused => {
                queues.map(|queue| queue.counters.paused).max().unwrap_or_default().as_secs_f64()
            }
            Measure::Deadlock => self.deadlock.as_ref().map_or(0, |(_, cycle)| cycle.len()) as f64,
        })
    }
}
