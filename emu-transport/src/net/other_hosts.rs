//! Finding the shared memory of another host of this user on this machine.
//!
//! That host may be stopped along with its program, so it is asked nothing. Its control socket gives its
//! process, and `/proc` the memory, which has each socket's reader and credits. In a cluster a link
//! gives the process, and a node that cannot be reached is like one that has ended.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use emu_core::cluster::Node;
use emu_core::types::{Gid, Time};
use rustix::fs::{Dir, Mode, OFlags};
use rustix::process::Pid;

use crate::net::control;
use crate::os::scheduling::procfs::has_ended;
use crate::os::{clock, cluster};
use crate::shared::cluster::ClusterState;
use crate::shared::view::HostView;
use crate::shared::{SharedMemory, SocketId, SocketState};

/// How long a host that was seen alive is taken to be so.
const LIFE_CHECK: Duration = Duration::from_millis(10);

/// The cluster that a party is in, and its own node.
#[derive(Clone)]
pub(super) struct Membership {
    pub cluster: Arc<ClusterState>,
    pub own: Node,
}

impl Membership {
    pub fn of(view: &HostView) -> Option<Self> {
        Some(Self { cluster: view.cluster.clone()?, own: view.info.node? })
    }
}

/// What shows that a host is still there.
enum Life {
    /// A host that is killed leaves its memory as it was, so only its process can tell.
    Process(Pid),
    /// Its node, and when that had last crashed.
    Node(Membership, Node, Time),
}

/// One port of such a host.
pub(super) struct OtherHost {
    pub shared_memory: Arc<SharedMemory>,
    pub address: Gid,
    /// The host's number for the port.
    pub port: usize,
    life: Life,
    /// When it was last seen alive. There is no time once it has ended.
    seen_alive: Cell<Option<Time>>,
}

impl OtherHost {
    pub fn socket_state(&self, range: u32) -> Option<&SocketState> {
        self.shared_memory.get(SocketId::new(self.port, range))
    }

    /// Its node, if it is one.
    pub fn node(&self) -> Option<Node> {
        if let Life::Node(_, node, _) = self.life { Some(node) } else { None }
    }

    pub fn is_alive(&self) -> bool {
        let Some(seen) = self.seen_alive.get() else { return false };
        let now = clock::now();
        let lives = match &self.life {
            _ if self.shared_memory.host_state().credit_terms.has_ended.load(Acquire) => false,
            Life::Process(_) if now - seen <= LIFE_CHECK => return true,
            Life::Process(pid) => !has_ended(*pid),
            Life::Node(Membership { cluster, own }, node, crashed) => {
                cluster.are_joined(*own, *node) && cluster.last_crash(*node) == *crashed
            }
        };
        self.seen_alive.set(lives.then_some(now));
        lives
    }
}

/// The hosts that one party has looked for. Each that it finds gets an index, which is never used again.
pub(super) struct OtherHosts {
    pub membership: Option<Membership>,
    /// By address: when it last looked, and what it found.
    searches: BTreeMap<u128, (Time, Option<usize>)>,
    hosts: Vec<Option<Box<OtherHost>>>,
}

impl OtherHosts {
    pub fn new(view: &HostView) -> Self {
        Self { membership: Membership::of(view), searches: BTreeMap::new(), hosts: Vec::new() }
    }

    /// The node that has an address.
    pub fn node_at(&self, address: Gid) -> Option<Node> {
        self.membership.as_ref()?.cluster.node_at(address)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&OtherHost> {
        self.hosts.get(index)?.as_deref()
    }

    /// The index of the host that was last found at an address.
    #[inline]
    pub fn known(&self, address: Gid) -> Option<usize> {
        self.searches.get(&u128::from_ne_bytes(address.0))?.1
    }

    /// The index of the live host at an address. It looks again only if its last search is `max_age` old.
    pub fn find(&mut self, address: Gid, max_age: Duration) -> Option<usize> {
        let (key, now) = (u128::from_ne_bytes(address.0), clock::now());
        match self.searches.get(&key) {
            Some(&(_, Some(index))) if self.get(index).is_some_and(OtherHost::is_alive) => {
                return Some(index);
            }
            // The cluster's state says at once whether a node is there.
            _ if self.node_at(address).is_some() => {}
            Some(&(searched, None)) if now - searched < max_age => return None,
            _ => {}
        }
        let found = self.search(address).map(|host| {
            self.forget_the_dead();
            self.hosts.push(Some(Box::new(host)));
            self.hosts.len() - 1
        });
        self.searches.insert(key, (now, found));
        found
    }

    /// Unmaps the memory of the hosts that have ended.
    pub fn forget_the_dead(&mut self) {
        self.searches.retain(|_, (_, index)| {
            index.is_none_or(|index| self.hosts[index].as_ref().is_some_and(|host| host.is_alive()))
        });
        for host in &mut self.hosts {
            host.take_if(|host| host.seen_alive.get().is_none());
        }
    }

    fn search(&self, address: Gid) -> Option<OtherHost> {
        let Some((membership, node)) = self.membership.clone().zip(self.node_at(address)) else {
            let pid = control::call_on(address.ip()).ok()?.1?;
            let process = PathBuf::from(format!("/proc/{}", pid.as_raw_pid()));
            return map(&process, address, Life::Process(pid));
        };
        let crashed = membership.cluster.last_crash(node);
        membership.cluster.are_joined(membership.own, node).then_some(())?;
        map(&cluster::init_of(node), address, Life::Node(membership, node, crashed))
    }
}

/// A Rust program may run several hosts, so the address picks one of its process's.
fn map(process: &Path, address: Gid, life: Life) -> Option<OtherHost> {
    let flags = OFlags::CLOEXEC | OFlags::DIRECTORY;
    let files = rustix::fs::open(process.join("fd"), flags, Mode::empty()).ok()?;
    let wanted = format!("/memfd:{} ", SharedMemory::FILE_NAME);
    let open = |name: &std::ffi::CStr| {
        let target = rustix::fs::readlinkat(&files, name, Vec::new()).ok()?;
        target.as_bytes().starts_with(wanted.as_bytes()).then_some(())?;
        let file = rustix::fs::openat(&files, name, OFlags::CLOEXEC | OFlags::RDWR, Mode::empty());
        let shared_memory = Arc::new(SharedMemory::map(file.ok()?).ok()?);
        let mut own_sockets = (0..).map_while(|port| shared_memory.get(SocketId::new(port, 0)));
        let port = own_sockets.position(|socket_state| socket_state.address() == address)?;
        let has_ended = shared_memory.host_state().credit_terms.has_ended.load(Acquire);
        (!has_ended).then_some((shared_memory, port))
    };
    let (shared_memory, port) =
        Dir::read_from(&files).ok()?.find_map(|entry| open(entry.ok()?.file_name()))?;
    let seen_alive = Cell::new(Some(clock::now()));
    Some(OtherHost { shared_memory, address, port, life, seen_alive }).filter(OtherHost::is_alive)
}
