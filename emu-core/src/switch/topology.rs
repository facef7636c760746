//! Hosts, switches and the links between them.

use std::collections::HashSet;
use std::time::Duration;

use super::SwitchSettings;

/// The most hosts in a topology.
pub const MAX_HOSTS: usize = 512;
/// The most switches.
pub const MAX_SWITCHES: usize = 512;
/// The most links.
pub const MAX_LINKS: usize = 4096;
/// The slowest link, in bits a second.
pub const MIN_RATE: u64 = 1_000_000;
/// The fastest.
pub const MAX_RATE: u64 = 3_200_000_000_000;

/// A host or a switch of a [`Topology`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(usize);

impl NodeId {
    /// How many were added before it.
    pub fn index(self) -> usize {
        self.0
    }
}

/// What an Ethernet link is like, in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cable {
    /// In bits a second. A packet takes its Ethernet frame, the preamble and the gap after it.
    pub rate: u64,
    /// How long a bit takes from one end to the other.
    pub delay: Duration,
}

impl Cable {
    /// One of this many bits a second.
    pub const fn new(rate: u64, delay: Duration) -> Self {
        Self { rate, delay }
    }
}

/// 100 Gb/s and 1 µs.
impl Default for Cable {
    fn default() -> Self {
        Self::new(100_000_000_000, Duration::from_micros(1))
    }
}

/// A cable between two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// Those nodes.
    pub ends: [NodeId; 2],
    /// What it is like.
    pub cable: Cable,
}

#[derive(Clone, Debug)]
struct Node {
    name: String,
    /// A host has none.
    settings: Option<SwitchSettings>,
}

/// Why a topology cannot be simulated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopologyError {
    /// It is past a limit.
    #[error("this makes {count} {what}, and the limit is {most}")]
    #[non_exhaustive]
    TooMany {
        /// "hosts", "switches" or "links".
        what: &'static str,
        /// How many it has.
        count: usize,
        /// How many it may have.
        most: usize,
    },
    /// Something is wrong with a node.
    #[error("{name} {reason}")]
    #[non_exhaustive]
    Node {
        /// That node.
        node: NodeId,
        /// Its name.
        name: String,
        /// What is wrong.
        reason: String,
    },
    /// Something is wrong with a link.
    #[error("a link {reason}")]
    #[non_exhaustive]
    Link {
        /// How many were added before it.
        index: usize,
        /// What is wrong.
        reason: &'static str,
    },
    /// A shape has a size that it cannot have.
    #[error("{0}")]
    Shape(&'static str),
}

type Result<T> = std::result::Result<T, TopologyError>;

fn check_size([hosts, switches, links]: [usize; 3]) -> Result<()> {
    let sizes = [
        ("hosts", hosts, MAX_HOSTS),
        ("switches", switches, MAX_SWITCHES),
        ("links", links, MAX_LINKS),
    ];
    let excess = sizes.into_iter().find(|(_, count, most)| count > most);
    excess.map_or(Ok(()), |(what, count, most)| Err(TopologyError::TooMany { what, count, most }))
}

/// A network of hosts and switches. Each host has one link, and packets take the shortest paths.
///
/// The shapes name their hosts `h1`, `h2` and so on, and give every link and every switch the same values.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    nodes: Vec<Node>,
    links: Vec<Link>,
}

impl Topology {
    /// Adds a host.
    pub fn host(&mut self, name: impl Into<String>) -> NodeId {
        self.nodes.push(Node { name: name.into(), settings: None });
        NodeId(self.nodes.len() - 1)
    }

    /// Adds a switch.
    pub fn switch(&mut self, name: impl Into<String>, settings: SwitchSettings) -> NodeId {
        self.nodes.push(Node { name: name.into(), settings: Some(settings) });
        NodeId(self.nodes.len() - 1)
    }

    /// Adds a link.
    pub fn link(&mut self, first: NodeId, second: NodeId, cable: Cable) {
        self.links.push(Link { ends: [first, second], cable });
    }

    /// Its nodes, in the order that they were added.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    /// Those that are hosts.
    pub fn hosts(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.nodes().filter(|&node| self.is_host(node))
    }

    /// Whether a node is a host, and not a switch.
    pub fn is_host(&self, node: NodeId) -> bool {
        self.settings(node).is_none()
    }

    /// Its links.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// A node's name.
    pub fn name(&self, node: NodeId) -> &str {
        &self.nodes[node.0].name
    }

    /// The node with a name, in any letter case.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.nodes().find(|&node| self.name(node).eq_ignore_ascii_case(name))
    }

    /// The settings of a switch. A host has none.
    pub fn settings(&self, node: NodeId) -> Option<&SwitchSettings> {
        self.nodes[node.0].settings.as_ref()
    }

    /// The same, to change.
    pub fn settings_mut(&mut self, node: NodeId) -> Option<&mut SwitchSettings> {
        self.nodes[node.0].settings.as_mut()
    }

    /// Each link's ends, and its cable to change.
    pub fn cables_mut(&mut self) -> impl Iterator<Item = ([NodeId; 2], &mut Cable)> {
        self.links.iter_mut().map(|link| (link.ends, &mut link.cable))
    }

    fn switches(&mut self, prefix: &str, count: usize, settings: SwitchSettings) -> Vec<NodeId> {
        (1..=count).map(|number| self.switch(format!("{prefix}{number}"), settings)).collect()
    }

    fn hang_hosts(&mut self, switches: &[NodeId], each: usize, cable: Cable) {
        let places = switches.iter().flat_map(|&switch| std::iter::repeat_n(switch, each));
        for (switch, number) in places.zip(1..) {
            let host = self.host(format!("h{number}"));
            self.link(host, switch, cable);
        }
    }

    fn mesh(&mut self, lower: &[NodeId], upper: &[NodeId], cable: Cable) {
        for (&first, &second) in
            lower.iter().flat_map(|first| upper.iter().map(move |second| (first, second)))
        {
            self.link(first, second, cable);
        }
    }

    /// Hosts around the switch `s1`.
    pub fn star(hosts: usize, cable: Cable, settings: SwitchSettings) -> Result<Self> {
        check_size([hosts, 1, hosts])?;
        let mut star = Self::default();
        let switch = star.switches("s", 1, settings);
        star.hang_hosts(&switch, hosts, cable);
        Ok(star)
    }

    /// The first half of the hosts on `s1`, the second on `s2`, and one link between those.
    pub fn dumbbell(hosts: usize, cable: Cable, settings: SwitchSettings) -> Result<Self> {
        check_size([hosts, 2, hosts])?;
        if !hosts.is_multiple_of(2) {
            return Err(TopologyError::Shape("a dumbbell has an even number of hosts"));
        }
        let mut dumbbell = Self::default();
        let switches = dumbbell.switches("s", 2, settings);
        dumbbell.hang_hosts(&switches, hosts / 2, cable);
        dumbbell.link(switches[0], switches[1], cable);
        Ok(dumbbell)
    }

    /// Hosts that fill `leaf1`, `leaf2` and so on evenly, and a link from each leaf to each of `spine1` and on.
    pub fn leaf_spine(
        hosts: usize,
        leaves: usize,
        spines: usize,
        cable: Cable,
        settings: SwitchSettings,
    ) -> Result<Self> {
        check_size([
            hosts,
            leaves.saturating_add(spines),
            hosts.saturating_add(leaves.saturating_mul(spines)),
        ])?;
        if leaves == 0 || !hosts.is_multiple_of(leaves) {
            return Err(TopologyError::Shape("the hosts must divide evenly among the leaves"));
        }
        let mut fabric = Self::default();
        let (leaves, spines) =
            (fabric.switches("leaf", leaves, settings), fabric.switches("spine", spines, settings));
        fabric.hang_hosts(&leaves, hosts / leaves.len(), cable);
        fabric.mesh(&leaves, &spines, cable);
        Ok(fabric)
    }

    /// A fat tree of switches with k ports, which has k³/4 hosts in k pods (Al-Fares and others, SIGCOMM 2008).
    /// Its three tiers are named `edge1`, `agg1` and `core1` and so on.
    pub fn fat_tree(hosts: usize, cable: Cable, settings: SwitchSettings) -> Result<Self> {
        check_size([hosts, 0, 0])?;
        let half = (1..hosts).find(|half| 2 * half * half * half == hosts);
        let half =
            half.ok_or(TopologyError::Shape("a fat tree has 2, 16, 54, 128, 250 or 432 hosts"))?;
        let mut tree = Self::default();
        let [edges, aggregates] =
            ["edge", "agg"].map(|tier| tree.switches(tier, 2 * half * half, settings));
        let cores = tree.switches("core", half * half, settings);
        tree.hang_hosts(&edges, half, cable);
        for (edges, aggregates) in edges.chunks(half).zip(aggregates.chunks(half)) {
            tree.mesh(edges, aggregates, cable);
            for (&aggregate, cores) in aggregates.iter().zip(cores.chunks(half)) {
                tree.mesh(&[aggregate], cores, cable);
            }
        }
        Ok(tree)
    }

    /// For each node, the ends of links that it has. End 0 of the nth link is number 2n, and its other end 2n + 1.
    #[doc(hidden)]
    pub fn ends(&self) -> Vec<Vec<usize>> {
        let mut ends = vec![Vec::new(); self.nodes.len()];
        for (end, node) in self.links.iter().flat_map(|link| link.ends).enumerate() {
            ends[node.0].push(end);
        }
        ends
    }

    /// The node that has such an end.
    #[doc(hidden)]
    pub fn node_at(&self, end: usize) -> NodeId {
        self.links[end / 2].ends[end % 2]
    }

    /// How many links lie between each node and the nearest of `starts`, if any path does. `ends` is [`Topology::ends`].
    #[doc(hidden)]
    pub fn distances(
        &self,
        ends: &[Vec<usize>],
        starts: impl IntoIterator<Item = NodeId>,
    ) -> Vec<Option<usize>> {
        let (mut distances, mut found) = (vec![None; self.nodes.len()], Vec::from_iter(starts));
        found.iter().for_each(|start| distances[start.0] = Some(0));
        let mut next = 0;
        while let Some(&node) = found.get(next) {
            for neighbour in ends[node.0].iter().map(|end| self.node_at(end ^ 1)) {
                if distances[neighbour.0].is_none() {
                    distances[neighbour.0] = distances[node.0].map(|distance| distance + 1);
                    found.push(neighbour);
                }
            }
            next += 1;
        }
        distances
    }

    /// Checks that it can be simulated.
    pub fn check(&self) -> Result<()> {
        let hosts = self.hosts().count();
        check_size([hosts, self.nodes.len() - hosts, self.links.len()])?;
        for (index, Link { ends: [first, second], cable }) in self.links.iter().enumerate() {
            let reason = match () {
                _ if first.max(second).0 >= self.nodes.len() => {
                    "leads to a node of another topology"
                }
                _ if first == second => "cannot lead from a node to itself",
                _ if !(MIN_RATE..=MAX_RATE).contains(&cable.rate) => {
                    "has a rate from 1 Mb/s to 3,200 Gb/s"
                }
                _ => continue,
            };
            return Err(TopologyError::Link { index, reason });
        }
        let (ends, mut names) = (self.ends(), HashSet::new());
        let distances = self.distances(&ends, self.nodes().take(1));
        for (node, Node { name, settings }) in self.nodes().zip(&self.nodes) {
            let (ecn, pfc) = (settings.and_then(|it| it.ecn), settings.and_then(|it| it.pfc));
            let reason = match ends[node.0].len() {
                _ if !names.insert(name.to_ascii_lowercase()) => {
                    "is the name of an earlier node".into()
                }
                0 => "has no link".into(),
                links @ 2.. if settings.is_none() => {
                    format!("has {links} links, and a host has one")
                }
                _ if distances[node.0].is_none() => {
                    format!("has no path to {}", self.nodes[0].name)
                }
                _ if pfc.is_some_and(|pfc| pfc.xon > pfc.xoff) => {
                    "has its xon above its xoff".into()
                }
                _ if ecn.is_some_and(|ecn| ecn.min > ecn.max) => {
                    "starts to mark above where it marks all".into()
                }
                _ if ecn.is_some_and(|ecn| !(0.0..=1.0).contains(&ecn.probability)) => {
                    "has a marking probability outside 0 to 1".into()
                }
                _ => continue,
            };
            return Err(TopologyError::Node { node, name: name.clone(), reason });
        }
        Ok(())
    }
}
