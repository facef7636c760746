//! Finding the shared memory of another host of this user on this machine.
//!
//! That host may be stopped along with its program, so it is asked nothing. Its control socket gives its
//! process, and `/proc` the memory, which has each socket's reader and credits.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use emu_core::types::{Gid, Time};
use rustix::fs::{Dir, Mode, OFlags};
use rustix::process::Pid;

use crate::net::control;
use crate::os::clock;
use crate::os::scheduling::procfs::has_ended;
use crate::shared::{SharedMemory, SocketId, SocketState};

/// How long a host that was seen alive is taken to be so.
const LIFE_CHECK: Duration = Duration::from_millis(10);

/// One port of such a host.
pub(super) struct OtherHost {
    pub shared_memory: SharedMemory,
    pub address: Gid,
    /// The host's number for the port.
    pub port: usize,
    pid: Pid,
    /// When it was last seen alive. There is no time once it has ended.
    seen_alive: Cell<Option<Time>>,
}

impl OtherHost {
    pub fn socket_state(&self, range: u32) -> Option<&SocketState> {
        self.shared_memory.get(SocketId::new(self.port, range))
    }

    /// A host that is killed leaves its memory as it was, so only its process can tell.
    pub fn is_alive(&self) -> bool {
        let now = clock::now();
        if self.shared_memory.host_state().credit_terms.has_ended.load(Acquire) {
            self.seen_alive.set(None);
        } else if self.seen_alive.get().is_some_and(|seen| now - seen > LIFE_CHECK) {
            self.seen_alive.set((!has_ended(self.pid)).then_some(now));
        }
        self.seen_alive.get().is_some()
    }
}

/// The hosts that one party has looked for. Each that it finds gets an index, which is never used again.
#[derive(Default)]
pub(super) struct OtherHosts {
    /// By address: when it last looked, and what it found.
    searches: BTreeMap<u128, (Time, Option<usize>)>,
    hosts: Vec<Option<Box<OtherHost>>>,
}

impl OtherHosts {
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
            Some(&(searched, None)) if now - searched < max_age => return None,
            _ => {}
        }
        let found = search(address).map(|host| {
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
}

/// A Rust program may run several hosts, so the address picks one of its process's.
fn search(address: Gid) -> Option<OtherHost> {
    let pid = control::call_on(address.ip()).ok()?.1?;
    let path = format!("/proc/{}/fd", pid.as_raw_pid());
    let files = rustix::fs::open(path, OFlags::CLOEXEC | OFlags::DIRECTORY, Mode::empty()).ok()?;
    let wanted = format!("/memfd:{} ", SharedMemory::FILE_NAME);
    let open = |name: &std::ffi::CStr| {
        let target = rustix::fs::readlinkat(&files, name, Vec::new()).ok()?;
        target.as_bytes().starts_with(wanted.as_bytes()).then_some(())?;
        let file = rustix::fs::openat(&files, name, OFlags::CLOEXEC | OFlags::RDWR, Mode::empty());
        let shared_memory = SharedMemory::map(file.ok()?).ok()?;
        let mut own_sockets = (0..).map_while(|port| shared_memory.get(SocketId::new(port, 0)));
        let port = own_sockets.position(|socket_state| socket_state.address() == address)?;
        let seen_alive = Cell::new(Some(clock::now()));
        Some(OtherHost { shared_memory, address, port, pid, seen_alive })
            .filter(OtherHost::is_alive)
    };
    Dir::read_from(&files).ok()?.find_map(|entry| open(entry.ok()?.file_name()))
}
