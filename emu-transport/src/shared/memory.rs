//! The memory that a host shares with its processes: its own state, and then each socket's.
//!
//! It holds only atomic integers, and no value in it can make a reader misbehave.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use emu_core::counter::{Counter, Counters};
use emu_core::mad::Meters;
use emu_core::port::Port;
use emu_core::reason::Note;
use emu_core::types::Gid;
use rustix::fs::MemfdFlags;
use rustix::mm::MapFlags;
use rustix::process::{Resource, getrlimit};

use super::host_state::HostState;
use super::ranges::{RANGES, lane_of};
use super::{SocketId, SocketState};
use crate::os::mapping::Mapping;

pub(crate) struct SharedMemory(Mapping);

const fn size_for(ports: usize) -> usize {
    size_of::<HostState>() + (ports * RANGES as usize + 1) * size_of::<SocketState>()
}

impl SharedMemory {
    /// The name of its memfd. Other hosts map it by this, so the number changes with its layout.
    pub const FILE_NAME: &str = "rdma-emu-shared-6";

    /// A new mapping, and the file through which other processes map it.
    pub fn create(ports: usize) -> io::Result<(Self, OwnedFd)> {
        // Going past `ulimit -f` would raise SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|most| most < size_for(ports) as u64) {
            let needed = size_for(ports).div_ceil(1 << 20);
            return Err(io::Error::other(format!(
                "its shared memory needs a file of {needed} MiB: raise ulimit -f"
            )));
        }
        let file = rustix::fs::memfd_create(Self::FILE_NAME, MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&file, size_for(ports) as u64)?;
        Ok((Self::map(&file)?, file))
    }

    pub fn map(file: impl AsFd) -> io::Result<Self> {
        let mapping = Mapping::of_file(file)?;
        match mapping.slice::<HostState>(0) {
            [] => Err(io::ErrorKind::InvalidData.into()),
            _ => Ok(Self(mapping)),
        }
    }

    /// A mapping that no other process sees.
    pub fn private(ports: usize) -> io::Result<Self> {
        Mapping::anonymous(size_for(ports), MapFlags::PRIVATE).map(Self)
    }

    #[inline]
    pub fn host_state(&self) -> &HostState {
        &self.0.slice(0)[0]
    }

    #[inline]
    pub fn get(&self, id: SocketId) -> Option<&SocketState> {
        self.0.slice(size_of::<HostState>()).get(id.0 as usize)
    }

    /// One more after those of the ports. Its queue takes the records of the capture to the host.
    pub fn capture_socket(&self) -> SocketId {
        SocketId(self.0.slice::<SocketState>(size_of::<HostState>()).len() as u32 - 1)
    }

    /// Those of a port's ranges that have been opened.
    fn socket_states(&self, port: usize) -> impl Iterator<Item = &SocketState> {
        let ranges = self[SocketId::new(port, 0)].ranges.load(Acquire).min(RANGES);
        (0..ranges).map(move |range| &self[SocketId::new(port, range)])
    }

    /// What a counter would stand at if it had never been cleared.
    pub fn total(&self, port: usize, counter: Counter) -> u64 {
        self.socket_states(port)
            .map(|socket_state| socket_state.counter(counter))
            .fold(0, u64::wrapping_add)
    }

    /// The sums over these ports.
    pub fn counters(&self, ports: std::ops::Range<usize>) -> Counters {
        let since_cleared = |port: usize, counter| {
            let cleared = self.host_state().ports[port].cleared[counter as usize].load(Acquire);
            self.total(port, counter).saturating_sub(cleared)
        };
        Counters::from_fn(|counter| {
            ports.clone().map(|port| since_cleared(port, counter)).fold(0, u64::wrapping_add)
        })
    }
}

impl Meters for SharedMemory {
    fn read(&self, port: usize) -> Counters {
        self.counters(port..port + 1)
    }

    fn clear(&self, port: usize, counter: Counter) {
        self.host_state().ports[port].cleared[counter as usize]
            .store(self.total(port, counter), Release);
    }
}

impl std::ops::Index<SocketId> for SharedMemory {
    type Output = SocketState;

    fn index(&self, id: SocketId) -> &SocketState {
        self.get(id).expect("the shared memory has every range of every port")
    }
}

/// The states of one pipeline's sockets: the same range on each port of its device.
#[derive(Clone)]
pub(crate) struct SocketStates {
    pub shared_memory: Arc<SharedMemory>,
    /// The host's number for the device's port 1.
    pub first_port: usize,
    pub range: u32,
}

impl SocketStates {
    /// `port` counts from 1. A QP in RESET has port 0, and is counted on the first.
    pub fn on(&self, port: u8) -> &SocketState {
        &self.shared_memory
            [SocketId::new(self.first_port + usize::from(port.max(1)) - 1, self.range)]
    }

    pub fn lane(&self) -> usize {
        lane_of(self.range)
    }

    /// The socket that a QP's packets go to, if its address is one of the host's `ports`.
    pub fn of_peer(
        &self,
        ports: &[Port],
        address: Gid,
        range: u32,
    ) -> Option<(SocketId, &SocketState)> {
        let id = SocketId::new(ports.iter().position(|port| port.address == address)?, range);
        Some((id, self.shared_memory.get(id)?))
    }

    /// The responder resources of the whole device.
    pub fn resources(&self) -> u32 {
        self.shared_memory
            .socket_states(self.first_port)
            .map(|socket_state| socket_state.resources.load(SeqCst))
            .fold(0, u32::saturating_add)
    }

    pub fn note(&self, port: u8, note: Note) {
        for counter in [note.counter()].into_iter().chain(note.narrower_counter()) {
            self.on(port).add(counter, 1);
        }
    }
}
