//! What the program's threads are waiting for, as `/proc` shows it.

use std::fs::{self, File};
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use crate::scheduling::procfs::read_thread_file;
use crate::scheduling::{Party, ProcFs, Scheduler};

/// The most of a `poll` or `select` set that is read.
const MOST: u64 = 1 << 16;

/// The threads of this process, but for our own, at one moment.
#[derive(Default)]
pub(super) struct Sleepers {
    /// The descriptors that some thread is blocked on.
    pub awaited: Vec<RawFd>,
    /// Some thread is not blocked, or only sleeps for a time.
    pub running: bool,
}

fn peek(address: u64, length: u64) -> Vec<u8> {
    let mut bytes = vec![0; length.min(MOST) as usize];
    let read =
        File::open("/proc/self/mem").and_then(|memory| memory.read_exact_at(&mut bytes, address));
    read.map(|()| bytes).unwrap_or_default()
}

fn epoll_members(epoll: u64) -> Vec<RawFd> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{epoll}")).unwrap_or_default();
    info.lines()
        .filter_map(|line| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok())
        .collect()
}

/// Newer architectures have only the newer form of each call.
fn newer_form(call: libc::c_long) -> libc::c_long {
    match call {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => libc::SYS_ppoll,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => libc::SYS_pselect6,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => libc::SYS_epoll_pwait,
        libc::SYS_epoll_pwait2 => libc::SYS_epoll_pwait,
        other => other,
    }
}

/// Reads a line of a thread's `syscall` file: the call's number, and then its arguments.
fn awaited_in(line: &str) -> Option<Vec<RawFd>> {
    let mut words = line.split_whitespace();
    let call = newer_form(words.next()?.parse().ok()?);
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (first, second) = (argument()?, argument()?);
    Some(match call {
        libc::SYS_read => vec![first as RawFd],
        libc::SYS_epoll_pwait => epoll_members(first),
        libc::SYS_ppoll => {
            let entries = peek(first, second.saturating_mul(8));
            entries
                .chunks_exact(8)
                .filter_map(|entry| Some(RawFd::from_ne_bytes(*entry.first_chunk()?)))
                .collect()
        }
        libc::SYS_pselect6 => {
            let bits = peek(second, first.div_ceil(8));
            (0..8 * bits.len())
                .filter(|fd| bits[fd / 8] >> (fd % 8) & 1 != 0)
                .map(|fd| fd as RawFd)
                .collect()
        }
        _ => return None,
    })
}

impl Sleepers {
    pub fn look() -> Self {
        let mut sleepers = Self::default();
        let pid = std::process::id();
        for thread in ProcFs.threads(Party::Process(pid)) {
            let call = read_thread_file(pid, thread.tid, "syscall").unwrap_or_default();
            let number = call.split(' ').next().and_then(|number| number.parse().ok());
            sleepers.running |= call.starts_with("running")
                || matches!(number, Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep));
            sleepers.awaited.extend(awaited_in(&call).unwrap_or_default());
        }
        sleepers
    }
}
