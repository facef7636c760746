//! A scenario's flows, and the patterns that stand for many.

use std::time::Duration;

use emu_core::chance::mix;
use emu_core::switch::{MAX_HOSTS, PRIORITIES};
use emu_verbs::{Mtu, NodeId, Topology};

use super::layout::some_names;
use crate::Result;
use crate::scenario::fields::{Fields, Reading, name};
use crate::units::grouped;

const MOST_FLOWS: u64 = 16_384;
/// The packets that the flows may need, if none is lost.
pub(crate) const MOST_PACKETS: u64 = 100_000_000;

/// RDMA WRITEs on a connection of their own.
#[derive(Clone, Debug)]
pub(crate) struct Flow {
    /// The flows of one entry share it.
    pub name: String,
    pub from: NodeId,
    pub to: NodeId,
    pub bytes: u64,
    pub start: Duration,
    pub priority: u8,
    pub label: u32,
}

impl Flow {
    pub fn packets(&self, mtu: Mtu) -> u64 {
        self.bytes.div_ceil(mtu.bytes().into())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    Incast,
    Permutation,
    AllToAll,
}

const PATTERNS: [(&str, Pattern); 3] = [
    ("incast", Pattern::Incast),
    ("permutation", Pattern::Permutation),
    ("all-to-all", Pattern::AllToAll),
];

/// Reads a host's name, or a run of them such as `h1..h16`.
fn hosts(topology: &Topology, word: &str) -> Reading<Vec<NodeId>> {
    let find = |word: &str| {
        let host = topology.find(word.trim()).filter(|&node| topology.is_host(node));
        host.ok_or_else(|| {
            format!("{word:?} is not one of the hosts {}", some_names(topology, topology.hosts()))
        })
    };
    let (first, last) = word.split_once("..").unwrap_or((word, word));
    let run = find(first)?..=find(last)?;
    match run.is_empty() {
        true => Err(format!("{first} comes after {last}")),
        false => Ok(topology.hosts().filter(|host| run.contains(host)).collect()),
    }
}

/// The same places in a random order that leaves none where it was, by Sattolo's algorithm.
fn derangement(count: usize, seed: u64) -> Vec<usize> {
    let mut places: Vec<_> = (0..count).collect();
    (1..count)
        .rev()
        .for_each(|last| places.swap(last, (mix([seed, last as u64]) % last as u64) as usize));
    places
}

/// The senders and receivers that an entry stands for, and its pattern's name.
fn read_pairs(
    fields: &mut Fields,
    topology: &Topology,
    seed: u64,
) -> Result<(Vec<[NodeId; 2]>, Option<&'static str>)> {
    let (pattern, name) =
        fields.choice("pattern", &PATTERNS.map(|(name, it)| (name, (it, name))))?.unzip();
    let mut list = |key| {
        Ok::<_, crate::Error>(
            fields.list(key, MAX_HOSTS, |word| hosts(topology, word))?.map(|runs| runs.concat()),
        )
    };
    let (from, to, all) = (list("from")?, list("to")?, topology.hosts().collect::<Vec<_>>());
    if [&from, &to].into_iter().flatten().any(|hosts| hosts.len() > MAX_HOSTS) {
        return Err(fields
            .origin
            .blame(format!("this names more hosts than the limit of {MAX_HOSTS}")));
    }
    let advice = "a host's name, unless it has a `pattern`";
    let (from, to) = match (pattern, from, to) {
        (None, None, _) => return Err(fields.lacks("from", advice)),
        (None, _, None) => return Err(fields.lacks("to", advice)),
        (Some(Pattern::Incast), from, None) => {
            (from.unwrap_or(all.clone()), all.last().copied().into_iter().collect())
        }
        (_, from, to) => {
            let from = from.unwrap_or(all);
            (from.clone(), to.unwrap_or(from))
        }
    };
    let mut pairs: Vec<_> = if pattern == Some(Pattern::Permutation) {
        let shift = fields.number("shift", 0..=MAX_HOSTS)?;
        if from.len() != to.len() {
            return Err(fields
                .origin
                .blame("a permutation has as many hosts in `to` as in `from`"));
        }
        let shifted = |shift| (0..to.len()).map(|place| (place + shift) % to.len()).collect();
        let places = shift.map_or_else(|| derangement(to.len(), seed), shifted);
        from.iter().zip(places).map(|(&from, place)| [from, to[place]]).collect()
    } else {
        from.iter().flat_map(|&from| to.iter().map(move |&to| [from, to])).collect()
    };
    pairs.retain(|[from, to]| from != to);
    match pairs.is_empty() {
        true => Err(fields.origin.blame("this has no flow from one host to another")),
        false => Ok((pairs, name)),
    }
}

pub(super) fn read(
    entries: Vec<Fields>,
    topology: &Topology,
    mtu: Mtu,
    seed: u64,
) -> Result<Vec<Flow>> {
    let (mut flows, mut packets) = (Vec::<Flow>::new(), 0);
    for (mut fields, number) in entries.into_iter().zip(1..) {
        let (pairs, pattern) = read_pairs(&mut fields, topology, mix([seed, number]))?;
        let name = fields
            .read("name", name)?
            .or(pattern.map(String::from))
            .unwrap_or_else(|| number.to_string());
        let namesake = flows.iter().find(|flow| flow.name.eq_ignore_ascii_case(&name));
        let name = namesake.map_or(name, |flow| flow.name.clone());
        let bytes = fields.size("bytes", 1..=1u64 << 40)?.unwrap_or(1_000_000);
        let [start, stagger] =
            [fields.time("at")?, fields.time("stagger")?].map(Option::unwrap_or_default);
        let priority = fields.number("priority", 0..=PRIORITIES as u8 - 1)?.unwrap_or(0);
        let label = fields.number("flow_label", 0..=0xf_ffff)?.unwrap_or(0);
        let origin = fields.origin.clone();
        fields.finish()?;

        packets += pairs.len() as u64 * bytes.div_ceil(mtu.bytes().into());
        for (count, most, what) in [
            ((flows.len() + pairs.len()) as u64, MOST_FLOWS, "flows"),
            (packets, MOST_PACKETS, "packets"),
        ] {
            if count > most {
                return Err(origin.blame(format!(
                    "this makes {} {what}, and the limit is {}",
                    grouped(count),
                    grouped(most)
                )));
            }
        }
        flows.extend(pairs.into_iter().zip(0..).map(|([from, to], place)| Flow {
            name: name.clone(),
            from,
            to,
            bytes,
            start: start + stagger * place,
            priority,
            label,
        }));
    }
    Ok(flows)
}
