//! The "Setting" line of a scenario with many hosts: all that is needed to predict its result.

use emu_verbs::{Cable, Dcqcn, Link, SwitchSettings};

use crate::play::{rules, timeout};
use crate::scenario::network::NetworkScenario;
use crate::units::{grouped, rate, size, span};

/// What a packet in the middle of a WRITE adds to its payload on a link: the BTH and the ICRC, UDP and IPv4, the
/// Ethernet header and check sequence, and the preamble and gap.
const OVERHEAD: u32 = 16 + 28 + 18 + 20;
/// The most links, switches or hosts that are named for being unlike the others.
const MOST_EXCEPTIONS: usize = 6;

fn cable(cable: &Cable) -> String {
    format!("{} and {}", rate(cable.rate as f64), span(cable.delay))
}

fn switch(SwitchSettings { buffer, pfc, ecn, .. }: &SwitchSettings) -> String {
    let room = pfc.map_or(format!("{} for each queue, no PFC", size(*buffer)), |pfc| {
        format!(
            "PFC (xoff {}, xon {}, headroom {})",
            size(pfc.xoff),
            size(pfc.xon),
            size(pfc.headroom)
        )
    });
    let marking = ecn.map_or("no ECN".into(), |ecn| {
        format!(
            "ECN (from {}, rising to {}% at {})",
            size(ecn.min),
            (ecn.probability * 1e4).round() / 100.0,
            size(ecn.max)
        )
    });
    format!("{room} and {marking}")
}

fn dcqcn(dcqcn: &Dcqcn) -> String {
    format!(
        " DCQCN: a CNP at most every {}; g 1/{} every {}; a step every {} or {}, of which {} are fast recovery, and later ones add {} or {}; \
         at least {}.",
        span(dcqcn.cnp_interval),
        dcqcn.gain_divisor,
        span(dcqcn.alpha_period),
        span(dcqcn.increase_period),
        size(dcqcn.increase_bytes),
        dcqcn.fast_recovery_steps,
        rate(dcqcn.additive_increase as f64),
        rate(dcqcn.hyper_increase as f64),
        rate(dcqcn.min_rate as f64),
    )
}

/// The commonest text among named parts, and a sentence for each of the others.
fn commonest(parts: &[(String, String)]) -> (String, String) {
    let mut texts: Vec<_> = parts.iter().map(|(_, text)| text).collect();
    texts.sort();
    let usual = texts
        .chunk_by(|one, next| one == next)
        .max_by_key(|alike| alike.len())
        .map(|alike| alike[0].clone())
        .unwrap_or_default();
    let others: Vec<_> = parts.iter().filter(|(_, text)| *text != usual).collect();
    let mut sentences: String = others
        .iter()
        .take(MOST_EXCEPTIONS)
        .map(|(name, text)| format!(" {name} has {text}."))
        .collect();
    sentences.extend(
        (others.len() > MOST_EXCEPTIONS)
            .then(|| format!(" {} more differ.", others.len() - MOST_EXCEPTIONS)),
    );
    (usual, sentences)
}

impl NetworkScenario {
    pub(super) fn setting(&self) -> String {
        let topology = &self.layout.topology;
        let link = |link: &Link| {
            (
                format!(
                    "The link of {} and {}",
                    topology.name(link.ends[0]),
                    topology.name(link.ends[1])
                ),
                cable(&link.cable),
            )
        };
        let (usual, others) = commonest(&topology.links().iter().map(link).collect::<Vec<_>>());
        let mut text =
            format!("Setting: {}, with links of {usual}.{others}", self.layout.description);
        let (mtu, wire) = (self.mtu.bytes(), grouped((self.mtu.bytes() + OVERHEAD).into()));
        text += &format!(
            " MTU {mtu} ({wire} bytes on a link), {}, retry_cnt {}.",
            timeout(self.timeout),
            self.retry_cnt
        );
        let switches = topology.nodes().filter_map(|node| {
            Some((format!("Switch {}", topology.name(node)), switch(topology.settings(node)?)))
        });
        let (usual, others) = commonest(&switches.collect::<Vec<_>>());
        text.extend((!usual.is_empty()).then(|| format!(" Switches have {usual}.{others}")));
        let marks = topology
            .nodes()
            .any(|node| topology.settings(node).is_some_and(|settings| settings.ecn.is_some()));
        text.extend(marks.then(|| dcqcn(&self.dcqcn)));
        text.extend(
            (!self.faults.is_empty())
                .then(|| format!(" Faults on every host: {}.", rules(&self.faults))),
        );
        let faulty = self.layout.faults.iter().take(MOST_EXCEPTIONS);
        text.extend(
            faulty
                .map(|(host, own)| format!(" Faults on {}: {}.", topology.name(*host), rules(own))),
        );
        text + &self.preface.changed()
    }
}
