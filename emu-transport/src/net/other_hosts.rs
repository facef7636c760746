//! Finding the process behind a QP of another host of this user on this machine.
//!
//! That host may be stopped along with its program, so it is asked nothing. Its control socket
//! gives its process, and `/proc` the shared memory in which it records who reads each socket.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use emu_core::types::{Gid, Time};
use rustix::fs::{Dir, Mode, OFlags};
use rustix::process::{Pid, test_kill_process};

use crate::net::control;
use crate::shared::{SharedMemory, SocketId};

/// The least time between two searches for one address.
const SEARCH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Search {
    searched: Time,
    /// A Rust program may run several hosts.
    shared_memories: Vec<SharedMemory>,
}

#[derive(Default)]
pub(super) struct OtherHosts(HashMap<Gid, Search>);

impl OtherHosts {
    /// The live process that has this range of QP numbers at an address.
    pub fn reader(&mut self, address: Gid, range: u32) -> Option<u32> {
        let (search, now) = (self.0.entry(address).or_default(), crate::os::clock::now());
        if search.reader(address, range).is_none() && now - search.searched >= SEARCH_INTERVAL {
            *search = Search {
                searched: now,
                shared_memories: shared_memories_at(address).unwrap_or_default(),
            };
        }
        search.reader(address, range)
    }
}

impl Search {
    fn reader(&self, address: Gid, range: u32) -> Option<u32> {
        let socket_states = self.shared_memories.iter().flat_map(|shared_memory| {
            (0..).map_while(move |port| shared_memory.get(SocketId::new(port, range)))
        });
        socket_states
            .filter(|socket_state| socket_state.address() == address)
            .map(|socket_state| socket_state.reader.load(Acquire))
            .find(|&pid| is_alive(pid))
    }
}

fn is_alive(pid: u32) -> bool {
    i32::try_from(pid)
        .ok()
        .and_then(Pid::from_raw)
        .is_some_and(|pid| test_kill_process(pid).is_ok())
}

fn shared_memories_at(address: Gid) -> Option<Vec<SharedMemory>> {
    let host = control::call_on(address.ip()).ok()?.1?;
    let path = format!("/proc/{}/fd", host.as_raw_pid());
    let files = rustix::fs::open(path, OFlags::CLOEXEC | OFlags::DIRECTORY, Mode::empty()).ok()?;
    let wanted = format!("/memfd:{}", SharedMemory::FILE_NAME);
    let map = |name: &std::ffi::CStr| {
        let target = rustix::fs::readlinkat(&files, name, Vec::new()).ok()?;
        target.as_bytes().starts_with(wanted.as_bytes()).then_some(())?;
        let flags = OFlags::CLOEXEC | OFlags::RDWR;
        SharedMemory::map(rustix::fs::openat(&files, name, flags, Mode::empty()).ok()?).ok()
    };
    Some(Dir::read_from(&files).ok()?.filter_map(|entry| map(entry.ok()?.file_name())).collect())
}
