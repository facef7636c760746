//! A topology as SVG: in tiers above its hosts, or in a circle if its switches form rings.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use emu_verbs::NodeId;

use super::Map;
use crate::story::Tone;
use crate::story::html::escape;

const WIDTH: f64 = 830.0;
const TIER: f64 = 80.0;
const MARGIN: f64 = 24.0;
const RADIUS: f64 = 150.0;
/// The width of a letter in a label.
const LETTER: f64 = 7.0;
/// By tone: a link's class, and what it means.
const LINKS: [(&str, &str); 5] = [
    ("unused", "not used"),
    ("used", "used"),
    ("marked", "ECN marks"),
    ("paused", "paused"),
    ("dropped", "drops"),
];

/// A node's centre, and the room that it has for its label.
#[derive(Clone, Copy, Default)]
struct Place {
    x: f64,
    y: f64,
    room: f64,
}

impl Map {
    /// By node, the height of all, and whether they stand in tiers.
    fn places(&self) -> (Vec<Place>, f64, bool) {
        let (topology, ends) = (&self.topology, self.topology.ends());
        let tiers = topology.distances(&ends, topology.hosts());
        let neighbour = |host: NodeId| topology.node_at(ends[host.index()][0] ^ 1);
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        topology.nodes().for_each(|node| rows.entry(tiers[node.index()]).or_default().push(node));
        rows.entry(Some(0)).or_default().sort_by_key(|&host| neighbour(host));
        let mut places = vec![Place::default(); ends.len()];
        let level = topology
            .links()
            .iter()
            .filter(|link| tiers[link.ends[0].index()] == tiers[link.ends[1].index()]);
        if level.count() < 2 {
            let height = 2.0 * MARGIN + TIER * (rows.len() - 1) as f64;
            for (tier, row) in rows.values().enumerate() {
                let room = WIDTH / row.len() as f64;
                for (column, node) in row.iter().enumerate() {
                    places[node.index()] = Place {
                        x: room * (column as f64 + 0.5),
                        y: height - MARGIN - TIER * tier as f64,
                        room,
                    };
                }
            }
            return (places, height, true);
        }
        let switches: Vec<_> =
            topology.nodes().filter(|&node| !self.topology.is_host(node)).collect();
        let at = |turn: f64, radius: f64, share: f64| Place {
            x: WIDTH / 2.0 + 1.6 * radius * (TAU * turn).sin(),
            y: MARGIN + RADIUS - radius * (TAU * turn).cos(),
            room: TAU * radius * share,
        };
        let share = 1.0 / switches.len() as f64;
        for (index, &switch) in switches.iter().enumerate() {
            places[switch.index()] = at(index as f64 * share, 0.6 * RADIUS, share);
            let hosts: Vec<_> =
                topology.hosts().filter(|&host| neighbour(host) == switch).collect();
            for (place, host) in hosts.iter().enumerate() {
                let within = (place as f64 + 0.5) / hosts.len() as f64 - 0.5;
                places[host.index()] =
                    at((index as f64 + within) * share, RADIUS, share / hosts.len() as f64);
            }
        }
        (places, 2.0 * (MARGIN + RADIUS), false)
    }

    fn is_deadlocked(&self, [first, second]: [NodeId; 2]) -> bool {
        let mut pairs = self.deadlock.iter().zip(self.deadlock.iter().cycle().skip(1));
        pairs.any(|(&one, &next)| [one, next] == [first, second] || [next, one] == [first, second])
    }

    pub(super) fn html(&self) -> String {
        let (places, height, is_tiered) = self.places();
        let longest = |of_hosts| {
            self.topology
                .nodes()
                .filter(|&node| self.topology.is_host(node) == of_hosts)
                .map(|node| self.topology.name(node).len())
                .max()
        };
        let needs =
            [false, true].map(|of_hosts| LETTER * longest(of_hosts).unwrap_or(0) as f64 + 10.0);
        // A node's width and height, and whether its label fits.
        let size = |node: NodeId| {
            let (needed, room) =
                (needs[usize::from(self.topology.is_host(node))], places[node.index()].room);
            if needed < room {
                (needed, 22.0, true)
            } else {
                ((0.7 * room).min(14.0), (0.7 * room).clamp(5.0, 14.0), false)
            }
        };
        let mut links: Vec<_> = self.topology.links().iter().zip(&self.links).collect();
        links.sort_by_key(|(_, (tone, _))| *tone);
        let mut parts = String::new();
        for (link, (tone, lines)) in links {
            let [mut from, mut to] = link.ends.map(|node| places[node.index()]);
            // A link between two rows of labels must not pass behind the neighbours of its ends.
            if is_tiered && from.y != to.y {
                let step = (to.y - from.y).signum() / 2.0;
                from.y += step * size(link.ends[0]).1;
                to.y -= step * size(link.ends[1]).1;
            }
            let class =
                if self.is_deadlocked(link.ends) { "deadlocked" } else { LINKS[*tone as usize].0 };
            let tip = lines.iter().map(|line| escape(line)).collect::<Vec<_>>().join("\n");
            parts += &format!(
                r#"<line class="{class}" x1="{:.1}" y1="{:.1}" x2="{:.1}" y2="{:.1}"><title>{tip}</title></line>"#,
                from.x, from.y, to.x, to.y
            );
        }
        for (node, &Place { x, y, .. }) in self.topology.nodes().zip(&places) {
            let (name, is_host) = (escape(self.topology.name(node)), self.topology.is_host(node));
            let (width, height, is_labelled) = size(node);
            let label = if is_labelled { &*name } else { "" };
            let (class, corner) = if is_host { ("host", height / 2.0) } else { ("switch", 2.0) };
            parts += &format!(
                r#"<g class="{class}" transform="translate({x:.1} {y:.1})"><title>{name}</title><rect x="{:.1}" y="{:.1}" width="{width:.1}" height="{height:.1}" rx="{corner}"/><text>{label}</text></g>"#,
                -width / 2.0,
                -height / 2.0
            );
        }
        let used = |(index, _): &(usize, _)| {
            *index != Tone::Plain as usize
                && self.links.iter().any(|(tone, _)| *tone as usize == *index)
        };
        let kinds =
            LINKS.into_iter().enumerate().filter(used).map(|(_, kind)| kind).chain(
                (!self.deadlock.is_empty()).then_some(("deadlocked", "the deadlock's cycle")),
            );
        let legend: String = kinds.map(|(class, meaning)| format!(r#"<span><svg aria-hidden="true"><line class="{class}" x2="28" y1="7" y2="7"/></svg>{meaning}</span>"#)).collect();
        format!(
            "<h2>The network</h2>\n<figure class=\"map\"><svg role=\"img\" aria-label=\"The topology\" viewBox=\"0 0 {WIDTH} {height}\">{parts}</svg>\
             <p class=\"legend\">{legend}<span>Point at a link for its queues.</span></p></figure>\n"
        )
    }
}
