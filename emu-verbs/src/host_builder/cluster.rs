//! Describing the hosts of a cluster.

use emu_core::cluster::Node;
use emu_transport::host::{Capture, HostConfig};

use super::HostBuilder;
use crate::error::{in_range, require};
use crate::{LinkLayer, Result};

/// Each node has a neighbour entry for every port of the cluster.
const MAX_CLUSTER_PORTS: u16 = 1000;

impl HostBuilder {
    /// The host of each of a cluster's nodes. The cluster writes the capture.
    #[doc(hidden)]
    pub fn for_cluster(&self, nodes: u8) -> Result<Vec<HostConfig>> {
        let sections = self.config.node_sections(nodes)?;
        let describe = |node: Node| {
            let mut builder = self.clone();
            if let Some(section) = sections.get(&node) {
                builder.config.set_apart(section);
                builder.profile = section.profile.or(self.profile);
            }
            builder.for_node(node, nodes)
        };
        let hosts = Node::all(nodes).map(describe).collect::<Result<Vec<_>>>()?;
        let devices = hosts.iter().flat_map(|host| &host.devices);
        let ports: usize = devices.map(|device| device.ports.len()).sum();
        in_range("the number of ports in a cluster", ports, 1, MAX_CLUSTER_PORTS)?;
        Ok(hosts)
    }

    fn for_node(self, node: Node, nodes: u8) -> Result<HostConfig> {
        let ports = self.config.device.iter().flat_map(|device| &device.get_ref().port);
        if let Some(address) = ports.filter_map(|port| port.get_ref().address.as_ref()).next() {
            let reason = "a cluster gives its ports their addresses: leave this out";
            return Err(self.config.blame(address.span(), reason));
        }
        let mut host = self.check(nodes)?;
        require(
            host.devices.iter().all(|it| it.traits.identity.link_layer == LinkLayer::Ethernet),
            "a cluster's network is Ethernet, and LIDs reach only the ports of one run: choose a RoCE profile",
        )?;
        let ports = host.devices.iter_mut().flat_map(|device| &mut device.ports);
        for (port, (address, _)) in ports.enumerate() {
            *address = Some(node.address(port).into());
        }
        (host.node, host.capture) = (Some(node), host.capture.map(|_| Capture::Cluster));
        Ok(host)
    }
}
