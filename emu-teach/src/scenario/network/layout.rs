//! A scenario's hosts, switches and links: a shape, and entries that change its parts or add others.

use emu_core::switch::{MAX_HOSTS, MAX_LINKS, MAX_SWITCHES};
use emu_verbs::{Cable, Ecn, FaultRule, NodeId, Pfc, SwitchSettings, Topology, TopologyError};

use crate::Result;
use crate::scenario::fields::{Fields, Reading, name, update};
use crate::scenario::setup;
use crate::scenario::tree::Origin;
use crate::units::{counted, parse_share};

/// The largest buffer or threshold. The packets in a queue take this machine's memory.
const MOST_BUFFER: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Star,
    Dumbbell,
    LeafSpine,
    FatTree,
}

const SHAPES: [(&str, Shape); 4] = [
    ("star", Shape::Star),
    ("dumbbell", Shape::Dumbbell),
    ("leaf-spine", Shape::LeafSpine),
    ("fat-tree", Shape::FatTree),
];

/// A switch's keys. The thresholds keep their values while a mechanism is off.
#[derive(Clone, Copy)]
struct SwitchKeys {
    buffer: u64,
    pfc: (bool, Pfc),
    ecn: (bool, Ecn),
}

impl SwitchKeys {
    fn with(mut self, fields: &mut Fields) -> Result<Self> {
        let Self { buffer, pfc: (has_pfc, pfc), ecn: (has_ecn, ecn) } = &mut self;
        update(has_pfc, fields.flag("pfc")?);
        update(has_ecn, fields.flag("ecn")?);
        // An xoff that is given alone takes its xon along.
        let xoff = fields.size("xoff", 0..=MOST_BUFFER)?;
        xoff.into_iter().for_each(|xoff| (pfc.xoff, pfc.xon) = (xoff, xoff / 4 * 3));
        for (key, field) in [
            ("xon", &mut pfc.xon),
            ("headroom", &mut pfc.headroom),
            ("buffer", buffer),
            ("ecn_min", &mut ecn.min),
            ("ecn_max", &mut ecn.max),
        ] {
            update(field, fields.size(key, 0..=MOST_BUFFER)?);
        }
        update(&mut ecn.probability, fields.read("ecn_probability", parse_share)?);
        Ok(self)
    }

    fn settings(self) -> SwitchSettings {
        let mut settings = SwitchSettings::default();
        settings.buffer = self.buffer;
        (settings.pfc, settings.ecn) =
            (self.pfc.0.then_some(self.pfc.1), self.ecn.0.then_some(self.ecn.1));
        settings
    }
}

fn read_cable(mut cable: Cable, fields: &mut Fields) -> Result<Cable> {
    update(&mut cable.rate, fields.rate("rate")?);
    update(&mut cable.delay, fields.time("delay")?);
    Ok(cable)
}

/// Names some of `nodes`, for a message about a wrong name.
pub(super) fn some_names(topology: &Topology, nodes: impl Iterator<Item = NodeId>) -> String {
    let mut names: Vec<_> = nodes.map(|node| topology.name(node)).collect();
    if names.len() > 12 {
        names.splice(8..names.len() - 2, ["…"]);
    }
    names.join(", ")
}

pub(super) fn node(topology: &Topology, word: &str) -> Reading<NodeId> {
    topology.find(word.trim()).ok_or_else(|| match some_names(topology, topology.nodes()) {
        names if names.is_empty() => format!("there is no {word:?}: name it in `host` or `switch`"),
        names => format!("{word:?} is not one of {names}"),
    })
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub topology: Topology,
    /// What to call it: "a star of 17 hosts".
    pub description: String,
    /// The rules of single hosts.
    pub faults: Vec<(NodeId, Vec<FaultRule>)>,
}

/// The keys of a shape.
struct Plan {
    shape: Option<(Shape, &'static str)>,
    hosts: Option<usize>,
    tiers: [Option<usize>; 2],
}

impl Plan {
    fn read(top: &mut Fields) -> Result<Self> {
        let mut count = |key| top.number(key, 1..=u32::MAX as usize);
        let (hosts, tiers) = (count("hosts")?, [count("leaves")?, count("spines")?]);
        let shape = top.choice("topology", &SHAPES.map(|(name, shape)| (name, (shape, name))))?;
        Ok(Self { shape, hosts, tiers })
    }

    fn build(&self, cable: Cable, settings: SwitchSettings) -> Reading<Topology> {
        let shape = self.shape.map(|(shape, _)| shape);
        if self.tiers != [None; 2] && shape != Some(Shape::LeafSpine) {
            return Err("`leaves` and `spines` are for topology = \"leaf-spine\"".into());
        }
        let [leaves, spines] = self.tiers.map(|count| count.unwrap_or(2));
        let built = match (shape, self.hosts) {
            (None, None) => Ok(Topology::default()),
            (None, Some(_)) => {
                return Err(
                    "`hosts` needs a `topology`: star, dumbbell, leaf-spine or fat-tree".into()
                );
            }
            (Some(_), None) => return Err("a `topology` needs a number of `hosts`".into()),
            (Some(Shape::Star), Some(hosts)) => Topology::star(hosts, cable, settings),
            (Some(Shape::Dumbbell), Some(hosts)) => Topology::dumbbell(hosts, cable, settings),
            (Some(Shape::LeafSpine), Some(hosts)) => {
                Topology::leaf_spine(hosts, leaves, spines, cable, settings)
            }
            (Some(Shape::FatTree), Some(hosts)) => Topology::fat_tree(hosts, cable, settings),
        };
        built.map_err(|error| error.to_string())
    }

    fn describe(&self, topology: &Topology) -> String {
        let (hosts, [leaves, spines]) =
            (topology.hosts().count(), self.tiers.map(|count| count.unwrap_or(2)));
        let switches = topology.nodes().count() - hosts;
        let hosts = counted(hosts as u64, "host");
        match self.shape {
            Some((Shape::LeafSpine, _)) => {
                format!("{hosts} on {leaves} leaf and {spines} spine switches")
            }
            Some((_, name)) => format!("a {} of {hosts}", name.replace('-', " ")),
            None if switches == 1 => format!("{hosts} and 1 switch"),
            None => format!("{hosts} and {switches} switches"),
        }
    }
}

/// A layout that is being read, and the entries to blame for its parts.
struct Draft {
    topology: Topology,
    nodes: Vec<(NodeId, Origin)>,
    links: Vec<(usize, Origin)>,
}

impl Draft {
    /// The node of an entry: the shape's of that name, or else a new one. A host has no settings.
    fn place(&mut self, fields: &mut Fields, settings: Option<SwitchSettings>) -> Result<NodeId> {
        let name =
            fields.read("name", name)?.ok_or_else(|| fields.lacks("name", "what to call it"))?;
        let is_free = |&node: &NodeId| {
            self.topology.is_host(node) == settings.is_none()
                && self.nodes.iter().all(|(taken, _)| *taken != node)
        };
        let node = match (self.topology.find(&name), settings) {
            (Some(node), _) if !is_free(&node) => {
                return Err(fields.origin.blame(format!("{name} is the name of an earlier node")));
            }
            (Some(node), _) => node,
            (None, Some(settings)) => self.topology.switch(name, settings),
            (None, None) => self.topology.host(name),
        };
        self.topology.settings_mut(node).into_iter().for_each(|own| update(own, settings));
        self.nodes.push((node, fields.origin.clone()));
        Ok(node)
    }

    /// The first entry with the ends of one of the first `shaped` links changes that. Any other adds a link.
    fn link(&mut self, mut fields: Fields, usual: Cable, shaped: usize) -> Result<()> {
        let ends = fields.list("between", 2, |word| node(&self.topology, word))?;
        let Some(&[first, second]) = ends.as_deref() else {
            return Err(fields.lacks("between", "the names of two nodes, as in [\"h1\", \"s1\"]"));
        };
        let cable = read_cable(usual, &mut fields)?;
        let is_same = |(index, (ends, _)): &(usize, ([NodeId; 2], _))| {
            (*ends == [first, second] || *ends == [second, first])
                && self.links.iter().all(|(taken, _)| taken != index)
        };
        let changed = self.topology.cables_mut().take(shaped).enumerate().find(is_same).map(
            |(index, (_, own))| {
                *own = cable;
                index
            },
        );
        self.links.push((changed.unwrap_or(self.topology.links().len()), fields.origin.clone()));
        if changed.is_none() {
            self.topology.link(first, second, cable);
        }
        fields.finish()
    }

    fn check(&self, top: &Origin) -> Result<()> {
        let Err(error) = self.topology.check() else { return Ok(()) };
        let entry = match &error {
            TopologyError::Node { node, .. } => {
                self.nodes.iter().find(|(own, _)| own == node).map(|(_, origin)| origin)
            }
            TopologyError::Link { index, .. } => {
                self.links.iter().find(|(own, _)| own == index).map(|(_, origin)| origin)
            }
            _ => None,
        };
        Err(entry.unwrap_or(top).blame(error))
    }
}

impl Layout {
    /// Says so if a key is about a mechanism that no switch has.
    pub(super) fn why_idle(&self, key: &str) -> Option<String> {
        let mut switches = self.topology.nodes().filter_map(|node| self.topology.settings(node));
        let (is_used, why) = match key.rsplit('.').next()? {
            "buffer" => (
                switches.any(|it| it.pfc.is_none()),
                "under PFC, `xoff` and `headroom` give the room",
            ),
            "xoff" | "xon" | "headroom" => {
                (switches.any(|it| it.pfc.is_some()), "it needs pfc=true")
            }
            name if name.starts_with("ecn_") || key.starts_with("dcqcn") => {
                (switches.any(|it| it.ecn.is_some()), "it needs ecn=true")
            }
            _ => return None,
        };
        (!is_used).then(|| format!("`{key}` has no effect here: {why}."))
    }

    /// Reads the last keys of a file's top.
    pub(super) fn read(mut top: Fields) -> Result<Self> {
        let origin = top.origin_of(&["hosts", "topology"]);
        let thresholds = top.origin_of(&["xon", "ecn_min", "ecn_max"]);
        let (mut plan, cable) = (Plan::read(&mut top)?, read_cable(Cable::default(), &mut top)?);
        let (buffer, pfc, ecn) =
            (SwitchSettings::default().buffer, Default::default(), Default::default());
        let keys = SwitchKeys { buffer, pfc, ecn }.with(&mut top)?;
        let hosts = top.tables_or("host", MAX_HOSTS, "name")?;
        let switches = top.tables_or("switch", MAX_SWITCHES, "name")?;
        let links = top.tables_or("link", MAX_LINKS, "between")?;
        top.finish()?;

        let topology = plan.build(cable, keys.settings()).map_err(|why| origin.blame(why))?;
        let (shaped, mut faults) = (topology.links().len(), Vec::new());
        let mut draft = Draft { topology, nodes: Vec::new(), links: Vec::new() };
        for mut fields in hosts {
            let host = draft.place(&mut fields, None)?;
            faults.extend(setup::faults(&mut fields)?.map(|rules| (host, rules)));
            fields.finish()?;
        }
        for mut fields in switches {
            let settings = keys.with(&mut fields)?.settings();
            draft.place(&mut fields, Some(settings))?;
            fields.finish()?;
        }
        links.into_iter().try_for_each(|fields| draft.link(fields, cable, shaped))?;
        draft.check(&thresholds)?;
        plan.shape = plan.shape.filter(|_| draft.topology.links().len() == shaped);
        Ok(Self { description: plan.describe(&draft.topology), topology: draft.topology, faults })
    }
}
