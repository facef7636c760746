//! Shortest paths, and ECMP among those that are equally short.

use super::{NodeId, Topology};
use crate::chance::mix;

/// Every switch's table. A port's number is its place among its node's [ends](Topology::ends).
pub struct Routes {
    /// By host: the node that its link leads to, and the port there.
    attachments: Vec<(NodeId, usize)>,
    /// By such a node, and then by any: the ports that lead towards the first.
    ports: Vec<Vec<Box<[u16]>>>,
}

impl Routes {
    /// The topology must have passed its check.
    pub fn new(topology: &Topology) -> Self {
        let ends = topology.ends();
        let attach = |node: NodeId| {
            let far = ends[node.index()][0] ^ 1;
            let neighbour = topology.node_at(far);
            (neighbour, ends[neighbour.index()].partition_point(|&end| end < far))
        };
        let attachments: Vec<_> = topology.nodes().map(attach).collect();
        let mut ports = vec![Vec::new(); ends.len()];
        for (last, _) in topology.hosts().map(|host| attachments[host.index()]) {
            if ports[last.index()].is_empty() {
                let distances = topology.distances(&ends, [last]);
                let towards = |node: NodeId| {
                    let is_nearer = |end: usize| {
                        distances[topology.node_at(end ^ 1).index()] < distances[node.index()]
                    };
                    (0..)
                        .zip(&ends[node.index()])
                        .filter(|(_, end)| is_nearer(**end))
                        .map(|(port, _)| port)
                        .collect()
                };
                ports[last.index()] = topology.nodes().map(towards).collect();
            }
        }
        Self { attachments, ports }
    }

    /// The port by which a switch sends a flow's packets to a host. `flow` is a hash of the addresses
    /// and the UDP ports. Each switch hashes it anew, or those of one tier would all choose alike.
    pub fn port(&self, switch: NodeId, host: NodeId, flow: u64) -> usize {
        let (last, port) = self.attachments[host.index()];
        match &*self.ports[last.index()][switch.index()] {
            [] => port,
            [only] => usize::from(*only),
            choices => {
                choices[(mix([flow, switch.index() as u64]) % choices.len() as u64) as usize].into()
            }
        }
    }
}
