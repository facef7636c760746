//! What the nodes of a cluster share: which of them run, and which can reach each other.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use emu_core::cluster::Node;
use emu_core::diagnosis::Cause;
use emu_core::types::{Gid, Time};

use super::flag::SharedFlag;
use crate::os::mapping::{Atomics, Mapping};
use crate::os::{clock, cluster};

const FILE_NAME: &str = "state";

#[repr(C)]
struct NodeState {
    is_up: SharedFlag,
    /// When it last crashed.
    crashed: AtomicU64,
    /// Its side of the partitions. With none, all are on side 0.
    side: AtomicU32,
    /// The side that it was on before the last healing, and when that was.
    former_side: AtomicU32,
    healed: AtomicU64,
}

// SAFETY: every field is an atomic integer.
#[allow(unsafe_code, reason = "it lives in shared memory")]
unsafe impl Atomics for NodeState {}

#[repr(C)]
struct Header {
    version: AtomicU64,
}

// SAFETY: every field is an atomic integer.
#[allow(unsafe_code, reason = "it lives in shared memory")]
unsafe impl Atomics for Header {}

/// The state of a cluster. Only the process that has started the cluster changes it.
pub struct ClusterState(Mapping);

impl ClusterState {
    /// That of a new cluster, none of whose nodes runs yet.
    pub fn create(nodes: u8) -> io::Result<Self> {
        let size = size_of::<Header>() + usize::from(nodes) * size_of::<NodeState>();
        File::create(cluster::path(FILE_NAME))?.set_len(size as u64)?;
        Self::open()
    }

    /// That of the cluster which this process is in.
    pub fn open() -> io::Result<Self> {
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::CLOEXEC;
        let file = rustix::fs::open(cluster::path(FILE_NAME), flags, rustix::fs::Mode::empty())?;
        Mapping::of_file(file).map(Self)
    }

    fn states(&self) -> &[NodeState] {
        self.0.slice(size_of::<Header>())
    }

    fn of(&self, node: Node) -> &NodeState {
        &self.states()[node.rank()]
    }

    /// How many nodes it has.
    pub fn count(&self) -> u8 {
        self.states().len() as u8
    }

    /// Its nodes.
    pub fn nodes(&self) -> impl Iterator<Item = Node> + Clone + use<> {
        Node::all(self.count())
    }

    /// Grows with every change.
    #[inline]
    pub fn version(&self) -> u64 {
        self.0.value::<Header>(0).version.load(Acquire)
    }

    fn change(&self, node: Node, change: impl FnOnce(&NodeState)) {
        change(self.of(node));
        self.0.value::<Header>(0).version.fetch_add(1, AcqRel);
    }

    /// The node that has an address.
    pub fn node_at(&self, address: Gid) -> Option<Node> {
        Node::at(address).map(|(node, _)| node).filter(|node| node.number() <= self.count())
    }

    /// Whether a node runs.
    pub fn is_up(&self, node: Node) -> bool {
        self.of(node).is_up.load(Acquire)
    }

    /// When a node last crashed. If it never has, that is at time 0.
    pub fn last_crash(&self, node: Node) -> Time {
        Time(self.of(node).crashed.load(Acquire))
    }

    /// The side of the partitions that a node is on.
    pub fn side(&self, node: Node) -> u32 {
        self.of(node).side.load(Acquire)
    }

    /// Whether packets pass between two nodes.
    pub fn are_joined(&self, first: Node, second: Node) -> bool {
        self.is_up(first) && self.is_up(second) && self.side(first) == self.side(second)
    }

    /// Says that a node has started.
    pub fn start(&self, node: Node) {
        self.change(node, |state| state.is_up.store(true, Release));
    }

    /// Says that a node has crashed.
    pub fn crash(&self, node: Node) {
        self.change(node, |state| {
            state.crashed.store(clock::now().0, Release);
            state.is_up.store(false, Release);
        });
    }

    /// Puts a node on a side.
    pub fn partition(&self, node: Node, side: u32) {
        self.change(node, |state| state.side.store(side, Release));
    }

    /// Puts every node on side 0.
    pub fn heal(&self) {
        for node in self.nodes() {
            self.change(node, |state| {
                state.former_side.store(state.side.load(Acquire), Release);
                state.healed.store(clock::now().0, Release);
                state.side.store(0, Release);
            });
        }
    }

    /// What keeps one node's requests from another's QP, if that was there at the time `connected`
    /// and they have gone unanswered since the time `waiting`.
    pub fn obstacle(
        &self,
        own: Node,
        peer: Node,
        [connected, waiting]: [Time; 2],
    ) -> Option<Cause> {
        let former_side = |node| self.of(node).former_side.load(Acquire);
        let was_healed = Time(self.of(peer).healed.load(Acquire)) > waiting
            && former_side(own) != former_side(peer);
        if !self.is_up(peer) {
            Some(Cause::node_crashed(peer, false))
        } else if self.side(own) != self.side(peer) {
            Some(Cause::partitioned(own, peer, false))
        } else if self.last_crash(peer) > connected {
            Some(Cause::node_crashed(peer, true))
        } else {
            was_healed.then(|| Cause::partitioned(own, peer, true))
        }
    }
}
