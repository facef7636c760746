//! The value of a measure in a run.

use std::time::Duration;

use emu_verbs::{QueueCounters, QueueReport};

use super::Record;
use crate::outcome::{SUCCESS, longest, total_goodput};
use crate::scenario::network::{Measure, Scope};
use crate::units::goodput;

impl Record<'_> {
    /// The bits a second that a flow has delivered between two times.
    pub(super) fn goodput_between(&self, flow: usize, times: [Duration; 2]) -> f64 {
        let (mtu, bytes) = (f64::from(self.scenario.mtu.bytes()), self.flows[flow].bytes as f64);
        let [first, last] = times.map(|time| (self.history.delivered(flow, time) * mtu).min(bytes));
        goodput(last - first, times[1].saturating_sub(times[0]))
    }

    pub(super) fn measure(&self, measure: Measure, scope: &Scope) -> f64 {
        let indices = (0..self.flows.len()).filter(|&index| {
            scope.flows.as_ref().is_none_or(|name| *name == self.flows[index].name)
        });
        let flows = indices.clone().map(|index| &self.flows[index]);
        let [from, to] = scope.queues;
        let is_meant = |queue: &&QueueReport| {
            from.is_none_or(|from| from == queue.from) && to.is_none_or(|to| to == queue.to)
        };
        let queues = self.queues.iter().filter(is_meant);
        let sum = |count: fn(&QueueCounters) -> u64| {
            queues.clone().map(|queue| count(&queue.counters)).sum::<u64>() as f64
        };
        let window = (scope.window != [None; 2]).then(|| {
            let start =
                Duration::from_nanos(flows.clone().map(|flow| flow.start_ns).min().unwrap_or(0));
            let end = flows.clone().map(|flow| flow.end).max().unwrap_or_default();
            [scope.window[0].unwrap_or(start), scope.window[1].unwrap_or(end)]
        });
        let rates = indices.clone().map(|index| {
            window.map_or(self.flows[index].goodput_bps as f64, |window| {
                self.goodput_between(index, window)
            })
        });
        match (measure, window) {
            (Measure::Time, _) => longest(flows),
            (Measure::Goodput, None) => total_goodput(flows),
            (Measure::Goodput, Some(_)) => rates.sum(),
            (Measure::Fairness, _) => {
                let squares =
                    rates.clone().map(|rate| rate * rate).sum::<f64>() * flows.count() as f64;
                if squares == 0.0 { 0.0 } else { rates.sum::<f64>().powi(2) / squares }
            }
            (Measure::Resent, _) => flows.map(|flow| flow.resent).sum::<u64>() as f64,
            (Measure::Failed, _) => flows.filter(|flow| flow.status != SUCCESS).count() as f64,
            (Measure::Peak, None) => {
                queues.map(|queue| queue.counters.peak).max().unwrap_or(0) as f64
            }
            (Measure::Peak, Some([after, before])) => {
                let samples = queues
                    .flat_map(|queue| self.history.times.iter().zip(self.history.queue(queue)));
                let within = samples.filter(|(time, _)| (after..=before).contains(time));
                within.map(|(_, sample)| f64::from(sample.depth)).fold(0.0, f64::max)
            }
            (Measure::Drops, _) => sum(|counters| counters.drops),
            (Measure::Marks, _) => sum(|counters| counters.marks),
            (Measure::Pauses, _) => sum(|counters| counters.pauses),
            (Measure::Paused, _) => {
                queues.map(|queue| queue.counters.paused).max().unwrap_or_default().as_secs_f64()
            }
            (Measure::Deadlock, _) => {
                self.deadlock.as_ref().map_or(0, |(_, cycle)| cycle.len()) as f64
            }
        }
    }
}
