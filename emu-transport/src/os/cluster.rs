//! Where the processes of a cluster find each other.

use std::path::PathBuf;

use emu_core::cluster::Node;

/// A tmpfs that only the cluster's processes see, so that nothing of it outlasts them. It is in
/// `/sys/class` because that is the one directory which a cluster makes anew.
pub const DIRECTORY: &str = "/sys/class/.rdma-emu";

/// An entry of that directory.
pub fn path(name: &str) -> PathBuf {
    [DIRECTORY, name].iter().collect()
}

/// A link to the directory of a node's first process, in the machine's `/proc`.
pub fn init_of(node: Node) -> PathBuf {
    path(&node.to_string())
}

/// The file that names the node of whoever reads it.
pub fn own_name() -> PathBuf {
    path("self/hostname")
}

/// The node that this process is on, if it is in a cluster.
pub fn own_node() -> Option<Node> {
    std::fs::read_to_string(own_name()).ok()?.parse().ok()
}

/// Each node numbers its processes by itself, and Linux's numbers have at most 22 bits. So the
/// number of another node's process has that node's above them.
const NODE_SHIFT: u32 = 22;

/// The number by which any node can look a process up.
pub(crate) fn qualify(node: u8, pid: u32) -> u32 {
    if pid == 0 { 0 } else { u32::from(node) << NODE_SHIFT | pid }
}

/// The node that such a number names, if any, and the process's number there.
pub(crate) fn split(pid: u32) -> (Option<Node>, u32) {
    match u8::try_from(pid >> NODE_SHIFT).ok().and_then(Node::new) {
        Some(node) => (Some(node), pid & ((1 << NODE_SHIFT) - 1)),
        None => (None, pid),
    }
}
