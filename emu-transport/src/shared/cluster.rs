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
    /// Its side of the partitions, now and before their last change. With none, all are on side 0.
    sides: [AtomicU32; 2],
}

// SAFETY: every field is an atomic integer.
#[allow(unsafe_code, reason = "it lives in shared memory")]
unsafe impl Atomics for NodeState {}

#[repr(C)]
struct Header {
    version: AtomicU64,
    /// How often the partitions have changed. Its lowest bit says which of each node's sides holds now.
    turn: AtomicU64,
    /// When the nodes last ceased to be one side, and when they last became one again.
    parted: AtomicU64,
    healed: AtomicU64,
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

    fn header(&self) -> &Header {
        self.0.value(0)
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
        self.header().version.load(Acquire)
    }

    fn change(&self, node: Node, change: impl FnOnce(&NodeState)) {
        change(self.of(node));
        self.header().version.fetch_add(1, AcqRel);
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
        self.side_at(node, self.header().turn.load(Acquire))
    }

    fn side_at(&self, node: Node, turn: u64) -> u32 {
        self.of(node).sides[turn as usize % 2].load(Acquire)
    }

    /// The side of each node.
    pub fn sides(&self) -> Vec<u32> {
        self.nodes().map(|node| self.side(node)).collect()
    }

    fn are_apart(&self, first: Node, second: Node) -> bool {
        loop {
            let turn = self.header().turn.load(Acquire);
            let are_apart = self.side_at(first, turn) != self.side_at(second, turn);
            if self.header().turn.load(Acquire) == turn {
                return are_apart;
            }
        }
    }

    /// Whether packets pass between two nodes.
    pub fn are_joined(&self, first: Node, second: Node) -> bool {
        self.is_up(first) && self.is_up(second) && !self.are_apart(first, second)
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

    /// Puts every node on its side, all at one moment.
    pub fn set_sides(&self, sides: &[u32]) {
        let (header, is_whole) =
            (self.header(), |sides: &[u32]| sides.iter().all(|&side| side == 0));
        if is_whole(sides) {
            header.healed.store(clock::now().0, Release);
        } else if is_whole(&self.sides()) {
            header.parted.store(clock::now().0, Release);
        }
        let turn = header.turn.load(Acquire) + 1;
        for (state, &side) in self.states().iter().zip(sides) {
            state.sides[turn as usize % 2].store(side, Release);
        }
        header.turn.store(turn, Release);
        header.version.fetch_add(1, AcqRel);
    }

    /// What keeps one node's requests from another's QP.
    pub fn obstacle(&self, own: Node, peer: Node, silence: Silence) -> Option<Cause> {
        let header = self.header();
        let former_side = |node| self.side_at(node, header.turn.load(Acquire) + 1);
        // A partition that any of the transmissions has missed does not explain why all were lost.
        let was_healed = Time(header.parted.load(Acquire)) < silence.first_retry
            && Time(header.healed.load(Acquire)) > silence.last_sent
            && former_side(own) != former_side(peer);
        if !self.is_up(peer) {
            Some(Cause::node_crashed(peer, false))
        } else if self.are_apart(own, peer) {
            Some(Cause::partitioned(own, peer, false))
        } else if self.last_crash(peer) > silence.connected {
            Some(Cause::node_crashed(peer, true))
        } else {
            was_healed.then(|| Cause::partitioned(own, peer, true))
        }
    }
}

/// The times of a request that has had no answer.
#[derive(Clone, Copy)]
pub struct Silence {
    /// When its peer was known to be there.
    pub connected: Time,
    /// When it first timed out.
    pub first_retry: Time,
    /// The earliest that its last transmission can have been.
    pub last_sent: Time,
}

impl Silence {
    /// One that only a present obstacle explains.
    pub const NOW: Self =
        Self { connected: Time::NEVER, first_retry: Time::NEVER, last_sent: Time::NEVER };
}
