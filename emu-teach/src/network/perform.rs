//! Taking a scenario with many hosts from its start to its end.

use std::time::Duration;

use emu_core::types::Time;
use emu_verbs::Simulation;

use super::Record;
use super::history::History;
use super::hosts::Hosts;
use super::measure::Windows;
use crate::Result;
use crate::scenario::network::{MOST_PACKETS, NetworkScenario};
use crate::units::{grouped, span};

/// Flows that lose packets for ever end after sending this many again.
const MOST_RESENT: u64 = 2 * MOST_PACKETS;
/// The packets on links and in queues, which take this machine's memory.
const MOST_UNDER_WAY: u64 = 2_000_000;
/// The events between two counts of those.
const BETWEEN_COUNTS: u64 = 200_000;

/// Lets time pass, unless the network comes to hold too many packets. `events` counts on from call to call.
fn run_until(simulation: &Simulation, time: Duration, events: &mut u64) -> bool {
    let network = simulation.network();
    while network.step(Some(Time(0) + time)) {
        *events += 1;
        if events.is_multiple_of(BETWEEN_COUNTS) && network.packets_under_way() > MOST_UNDER_WAY {
            return false;
        }
    }
    true
}

impl NetworkScenario {
    pub(super) fn perform(
        &self,
        simulation: &Simulation,
        progress: &dyn Fn(f64),
    ) -> Result<Record<'_>> {
        let (mut hosts, mut history) = (Hosts::new(self, simulation)?, History::new(self));
        let (mut windows, until) = (Windows::new(&self.bounds), self.preface.until);
        let planned: u64 = self.flows.iter().map(|flow| flow.packets(self.mtu)).sum();
        let (mut events, mut deadlock, mut last_gain) = (0, None, (0, Duration::ZERO));
        // The history up to where a deadlock has stopped all progress. The wait for timers would crowd it out.
        let mut until_stuck = None;
        let cut_short = loop {
            let stops = [hosts.next_start(), windows.next_edge(), Some(history.next_time())];
            let has_room = run_until(
                simulation,
                stops.into_iter().flatten().fold(until, Duration::min),
                &mut events,
            );
            let now = simulation.now();
            hosts.start_due(now)?;
            let (is_edge, is_sample) = (
                windows.next_edge() == Some(now),
                !has_room || now == history.next_time().min(until),
            );
            if is_edge || is_sample {
                hosts.observe()?;
            }
            if is_edge {
                windows.mark(self, simulation, &hosts.connections);
            }
            if !is_sample {
                continue;
            }
            history.add(now, &hosts.connections, &simulation.queues());
            let (delivered, resent) = hosts.totals();
            progress(delivered as f64 / planned as f64);
            deadlock = deadlock.or_else(|| simulation.deadlock().map(|cycle| (now, cycle)));
            if delivered > last_gain.0 {
                (last_gain, until_stuck) = ((delivered, now), None);
            } else if deadlock.is_some() && last_gain.1 < now * 3 / 4 {
                until_stuck.get_or_insert_with(|| history.clone());
            }
            let is_over = simulation.network().is_idle()
                && hosts.next_start().is_none()
                && (deadlock.is_none() || until_stuck.is_some());
            if is_over || hosts.connections.iter().all(|each| each.ending.is_some()) {
                break None;
            } else if !has_room {
                break Some(format!(
                    "the limit of {} packets on links and in queues",
                    grouped(MOST_UNDER_WAY)
                ));
            } else if now == until {
                break Some(format!("`until`, which is {}", span(until)));
            } else if resent > MOST_RESENT {
                break Some(format!("the limit of {} packets sent again", grouped(MOST_RESENT)));
            }
        };
        windows.mark(self, simulation, &hosts.connections);
        let (flows, queues) = (hosts.outcomes(simulation.now()), simulation.queues());
        let history = until_stuck.unwrap_or(history);
        let has_priorities = self.flows.iter().any(|flow| flow.priority != 0);
        Ok(Record {
            scenario: self,
            has_priorities,
            flows,
            queues,
            history,
            windows,
            deadlock,
            cut_short,
        })
    }
}
