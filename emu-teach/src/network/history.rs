//! Samples of a run. When they fill their room, every other one goes, so a longer run takes no more memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use emu_verbs::{NodeId, QueueReport};

use super::hosts::Connection;
use crate::scenario::network::NetworkScenario;

const FIRST_INTERVAL: Duration = Duration::from_nanos(500);
const MOST_SAMPLES: usize = 1024;
const LEAST_SAMPLES: usize = 32;
/// The samples of all flows and queues together.
const BUDGET: usize = 1 << 20;

/// A flow's packets so far.
#[derive(Clone, Copy, Default)]
pub(super) struct FlowSample {
    pub delivered: u32,
    /// The place of the one that it sends next.
    pub next: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct QueueSample {
    pub depth: f32,
    /// The seconds that it has been paused so far.
    pub paused: f32,
}

type QueueKey = (usize, NodeId, u8);

fn key(queue: &QueueReport) -> QueueKey {
    (queue.link, queue.from, queue.priority)
}

#[derive(Clone)]
pub(super) struct History {
    interval: Duration,
    /// An even number.
    room: usize,
    pub times: Vec<Duration>,
    pub flows: Vec<Vec<FlowSample>>,
    queues: BTreeMap<QueueKey, Vec<QueueSample>>,
}

fn halve<T>(samples: &mut Vec<T>) {
    let mut keeps = [true, false].into_iter().cycle();
    samples.retain(|_| keeps.next() == Some(true));
}

impl History {
    pub fn new(scenario: &NetworkScenario) -> Self {
        let priorities =
            scenario.flows.iter().map(|flow| flow.priority).collect::<BTreeSet<_>>().len();
        let series = scenario.flows.len() + 2 * scenario.layout.topology.links().len() * priorities;
        let room = (BUDGET / series).clamp(LEAST_SAMPLES, MOST_SAMPLES) & !1;
        let flows = scenario.flows.iter().map(|_| Vec::with_capacity(room + 1)).collect();
        Self { interval: FIRST_INTERVAL, room, times: Vec::new(), flows, queues: BTreeMap::new() }
    }

    pub fn next_time(&self) -> Duration {
        self.times.last().map_or(Duration::ZERO, |&last| last + self.interval)
    }

    pub fn add(&mut self, now: Duration, connections: &[Connection], queues: &[QueueReport]) {
        for (samples, each) in self.flows.iter_mut().zip(connections) {
            samples
                .push(FlowSample { delivered: each.delivered as u32, next: each.sent.next as u32 });
        }
        for queue in queues {
            let samples =
                self.queues.entry(key(queue)).or_insert_with(|| Vec::with_capacity(self.room + 1));
            samples.resize(self.times.len(), QueueSample::default());
            samples.push(QueueSample {
                depth: queue.counters.depth as f32,
                paused: queue.counters.paused.as_secs_f32(),
            });
        }
        self.times.push(now);
        if self.times.len() > self.room {
            self.interval *= 2;
            halve(&mut self.times);
            self.flows.iter_mut().for_each(halve);
            self.queues.values_mut().for_each(halve);
        }
    }

    pub fn queue(&self, queue: &QueueReport) -> &[QueueSample] {
        self.queues.get(&key(queue)).map_or(&[], |samples| samples)
    }
}
