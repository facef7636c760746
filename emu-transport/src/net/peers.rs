//! What the machine shows of a pipeline's peers.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use emu_core::cluster::Node;
use emu_core::diagnosis::NetStats;
use emu_core::multicast::Member;
use emu_core::types::{Gid, Time};
use parking_lot::Mutex;

use super::net_stats;
use super::other_hosts::{Membership, OtherHosts};
use crate::device::runtime::Peers;
use crate::os::clock;
use crate::os::scheduling::{ProcFs, Scheduler};
use crate::shared::view::{HostView, Snapshot};
use crate::shared::{SharedMemory, SocketId};

/// The least time between two searches for one address.
const SEARCH_INTERVAL: Duration = Duration::from_millis(10);

/// Only the holder of one pipeline's claim uses it, so its locks are never contended.
pub(super) struct MachinePeers {
    shared_memory: Arc<SharedMemory>,
    /// Of all the host's ports.
    own_gids: Vec<Gid>,
    other_hosts: Mutex<OtherHosts>,
    /// For each peer: the kernel's counts that were read last, and when.
    net_stats: Mutex<HashMap<Gid, (Time, NetStats)>>,
    members: Mutex<HashMap<Node, NodeMembers>>,
}

/// The members of another node's multicast groups, as they were read last.
#[derive(Default)]
struct NodeMembers {
    /// When the node had last crashed, and the version of its snapshot.
    version: (Time, u64),
    members: Arc<[Member]>,
}

impl MachinePeers {
    pub fn new(view: &HostView) -> Self {
        Self {
            shared_memory: view.shared_memory.clone(),
            own_gids: view.addresses(),
            other_hosts: Mutex::new(OtherHosts::new(view)),
            net_stats: Mutex::default(),
            members: Mutex::default(),
        }
    }
}

impl Peers for MachinePeers {
    fn stopped_process(&self, gid: Gid, range: u32) -> Option<u32> {
        let pid = match self.own_gids.iter().position(|&own| own == gid) {
            Some(port) => self.shared_memory.get(SocketId::new(port, range))?.reader.load(Acquire),
            None => {
                let mut hosts = self.other_hosts.lock();
                let index = hosts.find(gid, SEARCH_INTERVAL)?;
                hosts.get(index)?.socket_state(range)?.process()
            }
        };
        ProcFs.is_stopped(pid).then_some(pid)
    }

    fn net_stats(&self, own: Gid, peer: Gid, max_age: Duration) -> NetStats {
        let (mut all, now) = (self.net_stats.lock(), clock::now());
        let last = all.entry(peer).or_default();
        if now - last.0 >= max_age {
            *last = (now, net_stats::read(own, peer, self.other_hosts.lock().node_at(peer)));
        }
        last.1
    }

    fn node_at(&self, address: Gid) -> Option<(Arc<SharedMemory>, usize)> {
        let mut hosts = self.other_hosts.lock();
        let index = hosts.node_at(address).and_then(|_| hosts.find(address, SEARCH_INTERVAL))?;
        hosts.get(index).map(|host| (host.shared_memory.clone(), host.port))
    }

    fn members_elsewhere(&self, group: Gid) -> Vec<Member> {
        let Some(Membership { cluster, own }) = self.other_hosts.lock().membership.clone() else {
            return Vec::new();
        };
        let (mut known, mut members) = (self.members.lock(), Vec::new());
        for node in cluster.nodes().filter(|&node| node != own) {
            let Some((memory, _)) = self.node_at(IpAddr::V4(node.address(0)).into()) else {
                continue;
            };
            let version = (cluster.last_crash(node), memory.host_state().version());
            let last = known.entry(node).or_default();
            if last.version != version
                && let Some((_, snapshot)) = Snapshot::read(&memory)
            {
                *last = NodeMembers { version, members: snapshot.members.clone() };
            }
            members.extend(last.members.iter().filter(|member| member.group == group));
        }
        members
    }
}
