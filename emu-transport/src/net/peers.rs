//! What the machine shows of a pipeline's peers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use emu_core::diagnosis::NetStats;
use emu_core::types::{Gid, Time};
use parking_lot::Mutex;

use super::net_stats;
use super::other_hosts::OtherHosts;
use crate::device::runtime::Peers;
use crate::os::clock;
use crate::os::scheduling::{ProcFs, Scheduler};
use crate::shared::view::HostView;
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
}

impl MachinePeers {
    pub fn new(view: &HostView) -> Self {
        let (other_hosts, net_stats) = Default::default();
        Self {
            shared_memory: view.shared_memory.clone(),
            own_gids: view.addresses(),
            other_hosts,
            net_stats,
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
                hosts.get(index)?.socket_state(range)?.reader.load(Acquire)
            }
        };
        ProcFs.is_stopped(pid).then_some(pid)
    }

    fn net_stats(&self, own: Gid, peer: Gid, max_age: Duration) -> NetStats {
        let (mut all, now) = (self.net_stats.lock(), clock::now());
        let last = all.entry(peer).or_default();
        if now - last.0 >= max_age {
            *last = (now, net_stats::read(own, peer));
        }
        last.1
    }
}
