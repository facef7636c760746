//! What Linux says of threads, in `/proc`.
//!
//! This runs on the program's own threads, so it makes raw system calls: the C library's are
//! cancellation points, and the preloaded library stands in front of them.

use std::fmt;
use std::io::{Cursor, Write};
use std::time::Duration;

use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::{Party, Scheduler, ThreadSample, ThreadState};
use crate::os::cluster;

/// How the name of each of the device's own threads begins.
const DEVICE_THREAD_PREFIX: &str = "rdma-emu-";

/// The real machine's scheduler. Where `/proc` cannot be read, no one is excused or stopped.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcFs;

impl Scheduler for ProcFs {
    fn threads(&self, party: Party) -> Vec<ThreadSample> {
        match party {
            Party::Process(pid) => program_threads(pid).collect(),
            Party::ProcessAndDevice(pid) => all_threads(pid).map(|(thread, _)| thread).collect(),
            Party::Thread { pid, tid } => {
                sample(pid, tid).map(|(thread, _)| thread).into_iter().collect()
            }
        }
    }

    #[allow(unsafe_code, reason = "rustix has no getrusage")]
    fn current_thread(&self) -> Option<ThreadSample> {
        let tid = current_tid();
        // SAFETY: `rusage` is plain numbers, and the pointer is to a local one.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::getrusage(libc::RUSAGE_THREAD, &mut usage) == 0).then_some(usage)?
        };
        Some(ThreadSample {
            tid,
            state: ThreadState::Runnable,
            cpu_time: own_thread_cpu_time(tid)?,
            cpu_time_lags: false,
            sleeps: usage.ru_nvcsw as u64,
        })
    }

    /// Allocates nothing, since a sender asks whenever a receiver is slow.
    fn is_stopped(&self, pid: u32) -> bool {
        match state_letter(pid) {
            Some(b'T' | b't') => true,
            // The first thread has ended, and others may live on.
            Some(b'Z') => program_threads(pid).any(|thread| thread.state == ThreadState::Stopped),
            _ => false,
        }
    }
}

/// Displays as the directory of a process, which may be on another node.
struct Directory(u32);

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match cluster::split(self.0) {
            (Some(node), pid) => write!(f, "{}/{node}/root/proc/{pid}", cluster::DIRECTORY),
            (None, pid) => write!(f, "/proc/{pid}"),
        }
    }
}

/// The state of a process's first thread.
fn state_letter(pid: u32) -> Option<u8> {
    let (mut path, mut stat) = (Cursor::new([0; 64]), [0; 64]);
    let _ = write!(path, "{}/stat", Directory(pid));
    let path = &path.get_ref()[..path.position() as usize];
    let file = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    rustix::io::read(file, &mut stat).ok()?;
    // The state follows the name, which is in brackets.
    stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2).copied()
}

/// Whether no thread of a process is left, even if its parent has yet to wait for it.
pub(crate) fn has_ended(pid: Pid) -> bool {
    let number = pid.as_raw_pid().cast_unsigned();
    match state_letter(number) {
        Some(b'Z' | b'X') => all_threads(number).next().is_none(),
        Some(_) => false,
        None => test_kill_process(pid) == Err(Errno::SRCH),
    }
}

pub(crate) fn current_tid() -> u32 {
    rustix::thread::gettid().as_raw_pid().cast_unsigned()
}

/// The threads of a process, each with whether it is one of the device's.
fn all_threads(pid: u32) -> impl Iterator<Item = (ThreadSample, bool)> {
    let flags = OFlags::CLOEXEC | OFlags::DIRECTORY;
    let entries = rustix::fs::open(task_directory(pid), flags, Mode::empty()).and_then(Dir::new);
    entries
        .into_iter()
        .flatten()
        .filter_map(move |entry| sample(pid, entry.ok()?.file_name().to_str().ok()?.parse().ok()?))
}

fn program_threads(pid: u32) -> impl Iterator<Item = ThreadSample> {
    all_threads(pid).filter_map(|(thread, is_device_thread)| (!is_device_thread).then_some(thread))
}

/// The text of a file in a thread's directory.
pub(crate) fn read_thread_file(pid: u32, tid: u32, name: &str) -> Option<String> {
    read_file(&format!("{}/{tid}/{name}", task_directory(pid)))
}

pub(crate) fn read_file(path: &str) -> Option<String> {
    let file = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let (mut text, mut chunk) = (Vec::new(), [0; 2048]);
    loop {
        match rustix::io::read(&file, &mut chunk).ok()? {
            0 => return Some(String::from_utf8_lossy(&text).into_owned()),
            length => text.extend_from_slice(&chunk[..length]),
        }
    }
}

fn task_directory(pid: u32) -> String {
    // In a PID namespace, /proc may know this process by another number.
    if pid == std::process::id() {
        "/proc/self/task".into()
    } else {
        format!("{}/task", Directory(pid))
    }
}

/// A live thread, and whether it is one of the device's.
fn sample(pid: u32, tid: u32) -> Option<(ThreadSample, bool)> {
    let status = read_thread_file(pid, tid, "status")?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let state = match field("State:")?.chars().next()? {
        'R' => ThreadState::Runnable,
        'D' => ThreadState::Uninterruptible,
        'T' | 't' => ThreadState::Stopped,
        'Z' | 'X' => return None,
        _ => ThreadState::Sleeping,
    };
    let exact = if pid == std::process::id() { own_thread_cpu_time(tid) } else { None };
    let thread = ThreadSample {
        tid,
        state,
        cpu_time: exact.or_else(|| accounted_cpu_time(pid, tid))?,
        cpu_time_lags: exact.is_none() && state == ThreadState::Runnable,
        sleeps: field("voluntary_ctxt_switches:").and_then(|count| count.parse().ok()).unwrap_or(0),
    };
    Some((thread, field("Name:")?.starts_with(DEVICE_THREAD_PREFIX)))
}

/// Reads the CPU clock of a thread of this process, which is exact.
#[allow(unsafe_code, reason = "rustix has no clock of another thread")]
fn own_thread_cpu_time(tid: u32) -> Option<Duration> {
    // Linux's encoding of a clock ID: the thread's complement, "per thread" (4) and "scheduler" (2).
    let clock = !(tid as libc::clockid_t) << 3 | 4 | 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local `timespec`.
    let result = unsafe { libc::clock_gettime(clock, &mut time) };
    (result == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The CPU time of any thread, as of the last tick or context switch.
fn accounted_cpu_time(pid: u32, tid: u32) -> Option<Duration> {
    if let Some(schedstat) = read_thread_file(pid, tid, "schedstat") {
        return Some(Duration::from_nanos(schedstat.split(' ').next()?.parse().ok()?));
    }
    // A kernel without that file still gives `utime` and `stime`, the 12th and 13th fields after the name.
    let stat = read_thread_file(pid, tid, "stat")?;
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: u32 = times.filter_map(|ticks| ticks.parse::<u32>().ok()).sum();
    Some(Duration::from_secs(ticks.into()) / rustix::param::clock_ticks_per_second() as u32)
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::mpsc;

    use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

    use super::*;
    use crate::os::scheduling::{CPU_ALLOWANCE, Mark};

    #[test]
    fn a_real_thread_loses_its_excuse_by_sleeping_and_by_computing() {
        let (pid, tid) = (std::process::id(), current_tid());
        let mark = || Mark::new(&ProcFs, Party::Thread { pid, tid });
        // A page fault may block the thread, so one attempt could fail.
        assert!((0..100).any(|_| mark().is_excused(&ProcFs)));

        let mut before_sleep = mark();
        std::thread::sleep(Duration::from_millis(20));
        assert!(!before_sleep.is_excused(&ProcFs));

        let mut before_work = mark();
        let start = own_thread_cpu_time(tid).unwrap();
        while own_thread_cpu_time(tid).unwrap() - start < CPU_ALLOWANCE {}
        assert!(!before_work.is_excused(&ProcFs));
    }

    #[test]
    fn the_devices_threads_are_not_the_programs_even_before_they_have_run() {
        for _ in 0..200 {
            let (end, ended) = mpsc::channel::<()>();
            let thread = crate::os::thread::spawn("rdma-emu-test", move || {
                let _ = ended.recv();
                current_tid()
            });
            let threads = ProcFs.threads(Party::this_process());
            drop(end);
            let device_thread = thread.unwrap().join().unwrap();
            assert!(threads.iter().any(|thread| thread.tid == current_tid()));
            assert!(threads.iter().all(|thread| thread.tid != device_thread));
        }
    }

    #[test]
    fn a_process_is_stopped_from_the_signal_until_it_is_killed() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let (pid, id) = (Pid::from_child(&child), child.id());
        assert!(!ProcFs.is_stopped(id));
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        assert!(ProcFs.is_stopped(id));
        assert_eq!(ProcFs.threads(Party::Process(id))[0].state, ThreadState::Stopped);
        assert!(!has_ended(pid));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!ProcFs.is_stopped(id));
        assert_eq!((ProcFs.threads(Party::Process(id)), has_ended(pid)), (vec![], true));
    }
}
