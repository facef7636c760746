//! Was this party able to run? The one rule for slow machines.
//!
//! A cluster has a core for each process, and a test machine does not. So time without a core does
//! not count, and nothing else is excused: the device may wait for a thread that is runnable and
//! has hardly run, but never for one that has slept, blocked or had [`CPU_ALLOWANCE`] of CPU time.

mod device_wait;
pub(crate) mod procfs;
mod scripted;

use std::time::Duration;

pub(crate) use device_wait::{DeviceProgress, DeviceWait};
pub use procfs::ProcFs;
pub use scripted::ScriptedScheduler;

/// The CPU time after which a thread has had its chance. A network could delay a packet as long.
pub const CPU_ALLOWANCE: Duration = Duration::from_millis(1);
/// How often a waiter asks again.
pub const RECHECK_INTERVAL: Duration = Duration::from_millis(1);
/// How many threads that begin after a mark get an allowance. A program that starts one after
/// another would otherwise be excused for ever.
const MAX_NEW_THREADS: usize = 4;

/// Whom the device is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    /// Any of the threads of the process with this ID, apart from the device's own.
    Process(u32),
    /// Any thread of that process, the device's own included.
    ProcessAndDevice(u32),
    /// One thread.
    Thread {
        /// The ID of its process.
        pid: u32,
        /// Its own ID.
        tid: u32,
    },
}

impl Party {
    /// The calling process.
    pub fn this_process() -> Self {
        Self::Process(std::process::id())
    }
}

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    /// It is on a core, or waiting for one.
    Runnable,
    /// It sleeps, or blocks in a system call.
    Sleeping,
    /// The kernel holds it up, as for a page or a lock. That is no excuse either.
    Uninterruptible,
    /// A signal or a debugger has stopped it.
    Stopped,
}

/// What the kernel's scheduler says of one thread at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadSample {
    /// The thread's ID.
    pub tid: u32,
    /// What it is doing.
    pub state: ThreadState,
    /// The CPU time that it has used.
    pub cpu_time: Duration,
    /// Whether `cpu_time` may be behind, by up to a tick of the kernel's clock.
    pub cpu_time_lags: bool,
    /// How often it has slept or blocked: its voluntary context switches.
    pub sleeps: u64,
}

/// The source of the facts: [`ProcFs`] on a real machine, and [`ScriptedScheduler`] in a simulation.
pub trait Scheduler: Send + Sync {
    /// The party's threads. There are none if it is gone.
    fn threads(&self, party: Party) -> Vec<ThreadSample>;

    /// The calling thread. This is much cheaper than [`Scheduler::threads`].
    fn current_thread(&self) -> Option<ThreadSample>;

    /// Whether a signal or a debugger has stopped the process. One that is gone is not stopped.
    fn is_stopped(&self, pid: u32) -> bool;
}

/// What a thread's counters are measured from. A thread that began after the mark began at zero.
#[derive(Clone, Copy, Debug, Default)]
struct Baseline {
    tid: u32,
    cpu_time: Duration,
    cpu_time_lags: bool,
    /// CPU time that is not to count, since the last look.
    discount: Duration,
    /// The CPU time that counted at the last look.
    used: Duration,
    /// What it has used since then is not to count.
    cpu_forgiven: bool,
    sleeps: u64,
    /// Its sleeps until the next look are not to count.
    sleeps_forgiven: bool,
}

impl Baseline {
    fn of(thread: &ThreadSample) -> Self {
        let ThreadSample { tid, cpu_time, cpu_time_lags, sleeps, .. } = *thread;
        Self { tid, cpu_time, cpu_time_lags, sleeps, ..Self::default() }
    }

    fn awaits_core(&mut self, now: &ThreadSample) -> bool {
        // The first step of a lagging clock includes time from before the mark.
        if self.cpu_time_lags && now.cpu_time != self.cpu_time {
            (self.cpu_time, self.cpu_time_lags) = (now.cpu_time, false);
        }
        if std::mem::take(&mut self.cpu_forgiven) {
            self.cpu_time = self.cpu_time.max(now.cpu_time.saturating_sub(self.used));
        }
        let used = now.cpu_time.saturating_sub(self.cpu_time);
        self.used = used.saturating_sub(std::mem::take(&mut self.discount));
        self.cpu_time += used - self.used;
        if std::mem::take(&mut self.sleeps_forgiven) {
            self.sleeps = now.sleeps;
        }
        now.state == ThreadState::Runnable && now.sleeps <= self.sleeps && self.used < CPU_ALLOWANCE
    }
}

/// The moment from which a party has had something to do.
#[derive(Clone, Debug)]
pub struct Mark {
    party: Party,
    threads: Vec<Baseline>,
    /// How many of those began after it.
    new_threads: usize,
    /// The party has had its chance.
    lapsed: bool,
}

impl Mark {
    /// Marks the present moment.
    pub fn new(scheduler: &dyn Scheduler, party: Party) -> Self {
        let threads = scheduler.threads(party).iter().map(Baseline::of).collect();
        Self { party, threads, new_threads: 0, lapsed: false }
    }

    /// Whether the party has a thread that is runnable, and that since the mark has neither slept
    /// nor used up [`CPU_ALLOWANCE`]. Once the answer is no, it stays so.
    ///
    /// Ask at once and then every [`RECHECK_INTERVAL`]: a thread that was asleep at the mark and has
    /// woken since cannot be told from one that was woken by what it has to do.
    pub fn is_excused(&mut self, scheduler: &dyn Scheduler) -> bool {
        // Threads are read one by one, so a single pass can miss work that one hands to another.
        for _ in 0..if self.lapsed { 0 } else { 2 } {
            let threads = scheduler.threads(self.party);
            if threads.iter().filter(|thread| self.covers(thread)).count() > 0 {
                return true;
            }
        }
        self.lapsed = true;
        false
    }

    /// Whether one of the party's threads was still excused when this sample was taken.
    pub(crate) fn covers(&mut self, thread: &ThreadSample) -> bool {
        let known = self.threads.iter().position(|then| then.tid == thread.tid);
        if known.is_none() && self.new_threads == MAX_NEW_THREADS {
            return false;
        }
        let at = known.unwrap_or_else(|| {
            self.new_threads += 1;
            self.threads.push(Baseline { tid: thread.tid, ..Baseline::default() });
            self.threads.len() - 1
        });
        !self.lapsed && self.threads[at].awaits_core(thread)
    }

    /// Leaves out up to this much of the CPU time that each thread has used by the next look.
    pub(crate) fn discount(&mut self, time: Duration) {
        for thread in &mut self.threads {
            thread.discount += time;
        }
    }

    /// Leaves out the sleeps so far of every thread but one, since they may have been waits for the
    /// device.
    pub(crate) fn forgive_sleeps_except(&mut self, tid: Option<u32>) {
        for thread in &mut self.threads {
            thread.sleeps_forgiven |= Some(thread.tid) != tid;
        }
    }

    /// Leaves out the CPU time between the last look and the next, which went on waiting for the device.
    pub(crate) fn forgive_cpu_time(&mut self) {
        for thread in &mut self.threads {
            thread.cpu_forgiven = true;
        }
    }

    /// Leaves out what a thread did between two samples, when it was doing the device's work.
    pub(crate) fn leave_out(&mut self, before: &ThreadSample, after: &ThreadSample) {
        if let Some(thread) = self.threads.iter_mut().find(|thread| thread.tid == after.tid) {
            let used = after.cpu_time.saturating_sub(before.cpu_time);
            thread.cpu_time = after.cpu_time.min(thread.cpu_time + used);
            thread.sleeps =
                after.sleeps.min(thread.sleeps + after.sleeps.saturating_sub(before.sleeps));
        }
    }

    pub(crate) fn has_thread(&self, tid: u32) -> bool {
        self.threads.iter().any(|thread| thread.tid == tid)
    }

    pub(crate) fn thread_count(&self) -> usize {
        self.threads.len()
    }
}

#[cfg(test)]
mod tests {
    use super::ThreadState::{Runnable, Sleeping, Stopped};
    use super::*;

    const PID: u32 = 7;
    const PROCESS: Party = Party::Process(PID);

    fn process_with(states: &[ThreadState]) -> ScriptedScheduler {
        let scheduler = ScriptedScheduler::default();
        for (tid, &state) in (1..).zip(states) {
            scheduler.set_state(PID, tid, state);
        }
        scheduler
    }

    #[test]
    fn a_runnable_thread_is_excused_until_it_has_had_a_millisecond() {
        let scheduler = process_with(&[Runnable]);
        scheduler.use_cpu(PID, 1, Duration::from_secs(5));
        let mut mark = Mark::new(&scheduler, PROCESS);
        scheduler.use_cpu(PID, 1, Duration::from_micros(999));
        assert!(mark.is_excused(&scheduler));
        scheduler.use_cpu(PID, 1, Duration::from_micros(1));
        assert!(!mark.is_excused(&scheduler));
    }

    #[test]
    fn a_sleeping_stopped_or_missing_party_is_not_excused_even_if_it_runs_later() {
        for states in [&[Sleeping][..], &[Stopped], &[]] {
            let scheduler = process_with(states);
            let mut mark = Mark::new(&scheduler, PROCESS);
            assert!(!mark.is_excused(&scheduler));
            scheduler.set_state(PID, 1, Runnable);
            assert!(!mark.is_excused(&scheduler));
        }
    }

    #[test]
    fn a_sleep_between_two_looks_ends_the_excuse() {
        let scheduler = process_with(&[Runnable]);
        let mut mark = Mark::new(&scheduler, PROCESS);
        scheduler.set_state(PID, 1, Sleeping);
        scheduler.set_state(PID, 1, Runnable);
        assert!(!mark.is_excused(&scheduler));
    }

    #[test]
    fn a_process_is_excused_by_the_thread_that_it_handed_the_work_to() {
        let scheduler = process_with(&[Runnable, Sleeping]);
        let mut process = Mark::new(&scheduler, PROCESS);
        let mut first = Mark::new(&scheduler, Party::Thread { pid: PID, tid: 1 });
        scheduler.set_state(PID, 2, Runnable);
        scheduler.set_state(PID, 1, Sleeping);
        assert!(process.is_excused(&scheduler));
        assert!(!first.is_excused(&scheduler));
    }

    #[test]
    fn starting_one_thread_after_another_is_no_lasting_excuse() {
        let scheduler = process_with(&[Sleeping]);
        let mut mark = Mark::new(&scheduler, PROCESS);
        let excused = (2..100).take_while(|&tid| {
            scheduler.set_state(PID, tid - 1, Sleeping);
            scheduler.set_state(PID, tid, Runnable);
            mark.is_excused(&scheduler)
        });
        assert_eq!(excused.count(), MAX_NEW_THREADS);
    }

    #[test]
    fn time_spent_waiting_for_the_device_is_left_out_and_earlier_time_is_not() {
        let scheduler = process_with(&[Runnable]);
        let mut mark = Mark::new(&scheduler, PROCESS);
        scheduler.use_cpu(PID, 1, Duration::from_micros(600));
        assert!(mark.is_excused(&scheduler));
        scheduler.use_cpu(PID, 1, Duration::from_secs(1));
        mark.forgive_cpu_time();
        assert!(mark.is_excused(&scheduler));
        scheduler.use_cpu(PID, 1, Duration::from_micros(400));
        assert!(!mark.is_excused(&scheduler));
    }

    #[test]
    fn time_from_before_the_mark_does_not_count_when_a_lagging_clock_catches_up() {
        let at = |millis| ThreadSample {
            tid: 1,
            state: Runnable,
            cpu_time: Duration::from_millis(millis),
            cpu_time_lags: true,
            sleeps: 0,
        };
        let mut baseline = Baseline::of(&at(100));
        assert!(baseline.awaits_core(&at(104)));
        assert!(!baseline.awaits_core(&at(108)));
    }
}
