//! The "Setting" line of a scenario with two hosts: all that is needed to predict its result.

use emu_core::wire::rnr_wait;
use emu_verbs::{FaultRule, Profile, Service};
use itertools::Itertools;

use crate::judge::ack_timeout;
use crate::scenario::{Attributes, Operation};
use crate::units::span;
use crate::{Scenario, Side};

/// An ACK timeout's code, and the time that it stands for.
pub(crate) fn timeout(code: u8) -> String {
    match code {
        0 => "timeout 0 (none)".into(),
        _ => format!("timeout {code} ({})", span(ack_timeout(code))),
    }
}

pub(crate) fn rules(rules: &[FaultRule]) -> String {
    rules.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
}

impl Scenario {
    /// The attributes that its work depends on.
    fn attributes(&self, service: Service, end: &Attributes) -> Vec<String> {
        let has = |is: fn(&Operation) -> bool| {
            self.steps.iter().filter_map(|step| step.work()).any(|work| is(&work.operation))
        };
        let is_reliable = service.is_reliable();
        let takes_receives =
            is_reliable && has(|it| matches!(it, Operation::Receive | Operation::Send { .. }));
        let fetches = has(|it| {
            !matches!(it, Operation::Receive | Operation::Send { .. } | Operation::Write { .. })
        });
        let for_ever = if end.rnr_retry == 7 { " (for ever)" } else { "" };
        let attributes = [
            (true, format!("MTU {}", end.mtu.bytes())),
            (end.psn.get() != 0, format!("first PSN {}", end.psn.get())),
            (is_reliable, timeout(end.timeout)),
            (is_reliable, format!("retry_cnt {}", end.retry_cnt)),
            (takes_receives, format!("rnr_retry {}{for_ever}", end.rnr_retry)),
            (
                takes_receives,
                format!(
                    "min_rnr_timer {} ({})",
                    end.min_rnr_timer,
                    span(rnr_wait(end.min_rnr_timer))
                ),
            ),
            (fetches, format!("max_rd_atomic {}", end.max_rd_atomic)),
            (fetches, format!("max_dest_rd_atomic {}", end.max_dest_rd_atomic)),
            (end.alternate, "an alternate path".into()),
        ];
        attributes.into_iter().filter_map(|(matters, text)| matters.then_some(text)).collect()
    }

    /// Its QPs, `link`, its faults and the changes made to it.
    pub(crate) fn setting(&self, link: &str) -> String {
        let kinds = self.pairs.iter().map(|pair| pair.service.to_string()).unique().join(", ");
        let usual = self.attributes(self.pairs[0].service, &self.pairs[0].ends[0]);
        let mut text = format!("Setting: {kinds}{link}; {}.", usual.join(", "));
        for (pair, side) in self.pairs.iter().flat_map(|pair| Side::BOTH.map(|side| (pair, side))) {
            let mut own = self.attributes(pair.service, &pair.ends[side as usize]);
            own.retain(|attribute| !usual.contains(attribute));
            let qp =
                if self.pairs.len() > 1 { format!(" of QP {}", pair.name) } else { String::new() };
            text.extend(
                (!own.is_empty())
                    .then(|| format!(" The {}{qp} has {}.", side.name(), own.join(", "))),
            );
        }
        for (side, host) in Side::BOTH.into_iter().zip(&self.hosts) {
            text.extend(
                (host.profile != Profile::default())
                    .then(|| format!(" The {}'s profile is {}.", side.name(), host.profile)),
            );
            text.extend(
                (!host.faults.is_empty())
                    .then(|| format!(" Faults on the {}: {}.", side.name(), rules(&host.faults))),
            );
        }
        text + &self.preface.changed()
    }
}
