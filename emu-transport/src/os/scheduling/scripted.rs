//! A scheduler whose threads do what a test says.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Party, Scheduler, ThreadSample, ThreadState};

/// Knows only the threads that it has been told of, so at first it excuses no one.
#[derive(Debug, Default)]
pub struct ScriptedScheduler {
    /// By process ID and thread ID.
    threads: Mutex<BTreeMap<(u32, u32), ThreadSample>>,
}

impl ScriptedScheduler {
    /// Puts a thread in a state, and creates it if it is new. Leaving `Runnable` counts as a sleep.
    pub fn set_state(&self, pid: u32, tid: u32, state: ThreadState) {
        let new =
            ThreadSample { tid, state, cpu_time: Duration::ZERO, cpu_time_lags: false, sleeps: 0 };
        let mut threads = self.threads.lock();
        let thread = threads.entry((pid, tid)).or_insert(new);
        thread.sleeps += u64::from(thread.state == ThreadState::Runnable && state != thread.state);
        thread.state = state;
    }

    /// Adds to the CPU time of a thread, if it exists.
    pub fn use_cpu(&self, pid: u32, tid: u32, time: Duration) {
        if let Some(thread) = self.threads.lock().get_mut(&(pid, tid)) {
            thread.cpu_time += time;
        }
    }

    /// Ends a process.
    pub fn kill(&self, pid: u32) {
        self.threads.lock().retain(|&(owner, _), _| owner != pid);
    }
}

impl Scheduler for ScriptedScheduler {
    fn threads(&self, party: Party) -> Vec<ThreadSample> {
        let range = match party {
            Party::Process(pid) | Party::ProcessAndDevice(pid) => (pid, 0)..=(pid, u32::MAX),
            Party::Thread { pid, tid } => (pid, tid)..=(pid, tid),
        };
        self.threads.lock().range(range).map(|(_, thread)| *thread).collect()
    }

    /// The test plays the first thread of this process.
    fn current_thread(&self) -> Option<ThreadSample> {
        self.threads(Party::this_process()).first().copied()
    }

    fn is_stopped(&self, pid: u32) -> bool {
        self.threads(Party::Process(pid)).iter().any(|thread| thread.state == ThreadState::Stopped)
    }
}
