//! The names and addresses of a cluster's nodes.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::types::Gid;

/// The most nodes that a cluster can have.
pub const MAX_NODES: u8 = 250;
/// The length of the prefix that all addresses of a cluster share.
pub const PREFIX_LENGTH: u8 = 16;
const NETWORK: [u8; 2] = [10, 42];

/// One machine of a cluster. It displays as its hostname.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Node(u8);

impl Node {
    /// The one that runs the cluster's command.
    pub const FIRST: Self = Self(1);

    /// The node with this number, counted from 1.
    pub fn new(number: u8) -> Option<Self> {
        (1..=MAX_NODES).contains(&number).then_some(Self(number))
    }

    /// The nodes of a cluster that has this many.
    pub fn all(count: u8) -> impl Iterator<Item = Self> + Clone {
        (1..=count.min(MAX_NODES)).map(Self)
    }

    /// Its number, counted from 1.
    pub fn number(self) -> u8 {
        self.0
    }

    /// Its place among the nodes, counted from 0.
    pub fn rank(self) -> usize {
        usize::from(self.0) - 1
    }

    /// The address of one of its ports, which its host numbers from 0.
    pub fn address(self, port: usize) -> Ipv4Addr {
        Ipv4Addr::new(NETWORK[0], NETWORK[1], port as u8, self.0)
    }

    /// The hostname of that address: `node2`, `node2-2` and so on.
    pub fn name_of(self, port: usize) -> String {
        if port == 0 { self.to_string() } else { format!("{self}-{}", port + 1) }
    }

    /// The node and the port that an address would be in a cluster.
    pub fn at(address: Gid) -> Option<(Self, usize)> {
        let IpAddr::V4(ip) = address.ip() else { return None };
        let [network @ .., port, number] = ip.octets();
        Some((Self::new(number).filter(|_| network == NETWORK)?, port.into()))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node{}", self.0)
    }
}

/// Why a text does not name a node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a node: they are named node1, node2 and so on")]
pub struct NodeError(String);

/// Reads a hostname, a bare number or an address.
impl FromStr for Node {
    type Err = NodeError;

    fn from_str(text: &str) -> Result<Self, NodeError> {
        let word = text.trim().to_ascii_lowercase();
        let of_port = word.split_once('-').filter(|(_, port)| port.parse::<u8>().is_ok());
        let name = of_port.map_or(word.as_str(), |(name, _)| name);
        let by_number = || Self::new(name.strip_prefix("node").unwrap_or(name).parse().ok()?);
        let by_address = || Some(Self::at(word.parse::<IpAddr>().ok()?.into())?.0);
        by_number().or_else(by_address).ok_or_else(|| NodeError(text.into()))
    }
}

/// Puts hostnames in place of the addresses and GIDs of the first `count` nodes.
pub fn name_nodes(text: &str, count: u8) -> String {
    let is_in_address = |c: char| c.is_ascii_digit() || c == '.';
    let mut named = String::new();
    for piece in text.split_inclusive(|c| !is_in_address(c)) {
        let digits = piece.trim_end_matches(|c: char| !c.is_ascii_digit());
        let place = digits.parse::<IpAddr>().ok().and_then(|ip| Node::at(ip.into()));
        match place.filter(|(node, _)| node.number() <= count) {
            Some((node, port)) => {
                named.truncate(named.trim_end_matches("::ffff:").len());
                named += &(node.name_of(port) + &piece[digits.len()..]);
            }
            None => named += piece,
        }
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_addresses_of_nodes_become_names() {
        let text = "QP 1 at ::ffff:10.42.0.2, 10.42.1.3:7000, 10.42.0.4, 110.42.0.2 and 10.42.0.1.";
        let named = "QP 1 at node2, node3-2:7000, 10.42.0.4, 110.42.0.2 and node1.";
        assert_eq!(name_nodes(text, 3), named);
    }

    #[test]
    fn a_node_is_given_by_name_number_or_address() {
        for text in [" Node7\r", "7", "node7-2", "10.42.1.7"] {
            assert_eq!(text.parse(), Ok(Node(7)));
        }
        for text in ["", "node", "node0", "node251", "10.43.0.7"] {
            assert!(text.parse::<Node>().is_err(), "{text}");
        }
    }
}
