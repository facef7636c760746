//! What the program's threads are waiting for, as `/proc` shows it.

use std::fs::{self, File};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;

use crate::device::cm_channel::channel_of;
use crate::os::scheduling::procfs::{current_tid, read_thread_file};
use crate::os::scheduling::{Party, ProcFs, Scheduler};

/// The most bytes of a `poll` or `select` set that are read.
const MAX_SET_BYTES: u64 = 1 << 16;
/// Linux lets epoll sets nest this deep.
const MAX_EPOLL_DEPTH: u32 = 5;

/// What one thread is waiting for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// Input on one of these descriptors, or else a timeout if it is `timed`.
    Input { fds: Vec<RawFd>, timed: bool },
    /// Another thread of the process, with no timeout: a mutex, a condition variable or a join.
    Thread,
    /// It runs, or is in some other call, and so may go on at any time.
    Unknown,
}

impl Wait {
    pub fn includes(&self, fd: RawFd) -> bool {
        matches!(self, Self::Input { fds, .. } if fds.contains(&fd))
    }

    /// Whether only another thread, or input on one of `these`, can end it.
    pub fn ends_only_by(&self, these: &[RawFd]) -> bool {
        match self {
            Self::Input { fds, timed } => !timed && fds.iter().all(|fd| these.contains(fd)),
            Self::Thread => true,
            Self::Unknown => false,
        }
    }
}

/// The threads of this process, but for our own, at one moment.
#[derive(Default)]
pub(crate) struct Sleepers(Vec<(u32, Wait)>);

impl Sleepers {
    pub fn look() -> Self {
        let pid = std::process::id();
        let threads = ProcFs.threads(Party::Process(pid));
        let tids: Vec<_> = threads.iter().map(|thread| thread.tid).collect();
        let wait_of = |tid| wait_in(&read_thread_file(pid, tid, "syscall")?, &tids);
        Self(tids.iter().map(|&tid| (tid, wait_of(tid).unwrap_or(Wait::Unknown))).collect())
    }

    /// What a thread is waiting for, unless it has ended.
    pub fn of(&self, tid: u32) -> Option<&Wait> {
        self.0.iter().find(|(other, _)| *other == tid).map(|(_, wait)| wait)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Wait)> {
        self.0.iter().map(|(tid, wait)| (*tid, wait))
    }

    pub fn awaits_cm_event(&self) -> bool {
        self.iter().any(|(_, wait)| matches!(wait, Wait::Input { fds, .. } if fds.iter().copied().any(is_cm_channel)))
    }
}

#[allow(unsafe_code, reason = "the descriptor is known only by its number")]
fn is_cm_channel(fd: RawFd) -> bool {
    // SAFETY: it is only asked for its address, which fails if it has been closed.
    fd >= 0 && channel_of(unsafe { BorrowedFd::borrow_raw(fd) }).is_some()
}

/// Whether the calling thread would wait for ever for another to act: no other thread waits for
/// anything but threads and the device's events.
pub fn waits_in_vain() -> bool {
    let (sleepers, caller) = (Sleepers::look(), current_tid());
    let is_eventfd = |fd: RawFd| {
        fs::read_link(format!("/proc/self/fd/{fd}"))
            .is_ok_and(|target| target.as_os_str() == "anon_inode:[eventfd]")
    };
    let is_stuck = |wait: &Wait| match wait {
        Wait::Input { fds, timed } => {
            !timed && fds.iter().all(|&fd| is_eventfd(fd) || is_cm_channel(fd))
        }
        Wait::Thread => true,
        Wait::Unknown => false,
    };
    sleepers.iter().all(|(other, wait)| other == caller || is_stuck(wait))
}

fn peek(address: u64, length: u64) -> Vec<u8> {
    let mut bytes = vec![0; length.min(MAX_SET_BYTES) as usize];
    let read =
        File::open("/proc/self/mem").and_then(|memory| memory.read_exact_at(&mut bytes, address));
    read.map(|()| bytes).unwrap_or_default()
}

/// The descriptor itself, or if it is an epoll set, what that holds.
fn members(fd: RawFd, depth: u32) -> Vec<RawFd> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap_or_default();
    let held: Vec<RawFd> = info
        .lines()
        .filter_map(|line| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok())
        .collect();
    if held.is_empty() || depth == MAX_EPOLL_DEPTH {
        return vec![fd];
    }
    held.into_iter().flat_map(|fd| members(fd, depth + 1)).collect()
}

fn poll_set(address: u64, count: u64) -> Vec<RawFd> {
    peek(address, count.saturating_mul(8))
        .chunks_exact(8)
        .filter_map(|entry| Some(RawFd::from_ne_bytes(*entry.first_chunk()?)))
        .filter(|&fd| fd >= 0)
        .collect()
}

fn select_set(address: u64, count: u64) -> Vec<RawFd> {
    let bits = peek(address, count.div_ceil(8));
    (0..8 * bits.len()).filter(|fd| bits[fd / 8] >> (fd % 8) & 1 != 0).map(|fd| fd as _).collect()
}

/// Reads a line of a thread's `syscall` file: the call's number, and then its arguments.
fn wait_in(line: &str, tids: &[u32]) -> Option<Wait> {
    let mut words = line.split_whitespace();
    let call: libc::c_long = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let args = [argument()?, argument()?, argument()?, argument()?, argument()?];
    let is_milliseconds = |timeout: u64| timeout as i32 >= 0;
    let (fds, timed) = match call {
        libc::SYS_read | libc::SYS_recvfrom => (vec![args[0] as RawFd], false),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => (poll_set(args[0], args[1]), is_milliseconds(args[2])),
        libc::SYS_ppoll => (poll_set(args[0], args[1]), args[2] != 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => (select_set(args[1], args[0]), args[4] != 0),
        libc::SYS_pselect6 => (select_set(args[1], args[0]), args[4] != 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => (vec![args[0] as RawFd], is_milliseconds(args[3])),
        libc::SYS_epoll_pwait => (vec![args[0] as RawFd], is_milliseconds(args[3])),
        libc::SYS_epoll_pwait2 => (vec![args[0] as RawFd], args[3] != 0),
        libc::SYS_futex => {
            let is_private = args[1] as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
            // A join waits on a shared futex that holds the other thread's ID.
            let is_join = tids.contains(&(args[2] as u32));
            return (args[3] == 0 && (is_private || is_join)).then_some(Wait::Thread);
        }
        _ => return None,
    };
    let fds: Vec<_> = fds.into_iter().flat_map(|fd| members(fd, 0)).collect();
    // With no descriptor it is a sleep, or a wait for a signal.
    (!fds.is_empty()).then_some(Wait::Input { fds, timed })
}
