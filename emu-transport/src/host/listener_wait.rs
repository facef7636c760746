//! The rule for slow machines, for a connection request that finds no listener.
//!
//! A server may tell its client to connect and then listen, and on a cluster be in time. Here it may
//! have had no core meanwhile. So the request waits while a process that uses the connection manager
//! is [excused](Mark::is_excused), and is rejected as soon as none is.

use std::collections::BTreeMap;
use std::sync::Arc;

use emu_core::cm::{Digest, Envelope, Manager, PortSpace};
use emu_core::mad::Mad;
use emu_core::types::Time;

use crate::os::scheduling::{Mark, Party, RECHECK_INTERVAL, Scheduler};

/// A thread sleeps while the host answers it, which on Linux is a system call of microseconds. So
/// many of those sleeps are overlooked: enough to make a channel and an identifier, bind and listen.
const MOST_CALLS: u32 = 8;
/// For one port number. More get their answer at once.
const MOST_REQUESTS: usize = 1024;

/// A process that may be about to listen.
struct Candidate {
    mark: Mark,
    calls: u32,
    /// When it was found to have no excuse.
    lapsed: Option<Time>,
}

/// The requests for one port number.
struct Wait {
    requests: Vec<(Envelope, Mad)>,
    candidates: BTreeMap<u32, Candidate>,
    next_look: Time,
}

pub(crate) struct ListenerWait {
    scheduler: Arc<dyn Scheduler>,
    /// How many channels each process has.
    channels: BTreeMap<u32, usize>,
    waits: BTreeMap<(PortSpace, u16), Wait>,
    /// The host has answered every call that was made until then. A process that was found asleep
    /// later may only be waiting for its answer.
    pub calls_answered_until: Time,
}

impl ListenerWait {
    pub fn new(scheduler: Arc<dyn Scheduler>) -> Self {
        let (channels, waits) = Default::default();
        Self { scheduler, channels, waits, calls_answered_until: Time::NEVER }
    }

    pub fn channel_opened(&mut self, pid: u32) {
        *self.channels.entry(pid).or_default() += 1;
    }

    pub fn channel_closed(&mut self, pid: u32) {
        self.channels.entry(pid).and_modify(|count| *count -= 1);
        self.channels.retain(|_, count| *count > 0);
    }

    /// Passes a MAD on to the manager, now or later. Returns whether it is one of the CM's.
    pub fn receive(
        &mut self,
        manager: &mut Manager,
        now: Time,
        envelope: Envelope,
        mad: &Mad,
    ) -> bool {
        let Some(service) = manager.missing_listener(envelope, mad) else {
            self.drop_withdrawn(envelope, mad);
            return manager.receive(now, envelope, mad);
        };
        let wait = self.waits.entry(service).or_insert_with(|| {
            let candidate = |&pid| {
                let mark = Mark::new(&*self.scheduler, Party::Process(pid));
                (pid, Candidate { mark, calls: 0, lapsed: None })
            };
            let candidates = self.channels.keys().map(candidate).collect();
            Wait { requests: Vec::new(), candidates, next_look: now }
        });
        if wait.requests.len() == MOST_REQUESTS {
            return manager.receive(now, envelope, mad);
        }
        wait.requests.push((envelope, *mad));
        true
    }

    /// Forgets a waiting request if this is its sender's REJ.
    fn drop_withdrawn(&mut self, from: Envelope, mad: &Mad) {
        let Some(reject) = Digest::of(mad).filter(|digest| digest.name == "REJ") else { return };
        for wait in self.waits.values_mut() {
            wait.requests.retain(|(envelope, request)| {
                envelope.peer != from.peer
                    || Digest::of(request).is_none_or(|request| request.local != reject.local)
            });
        }
    }

    /// Says that the host has just answered a call of this process.
    pub fn call_answered(&mut self, pid: u32) {
        for candidate in self.waits.values_mut().filter_map(|wait| wait.candidates.get_mut(&pid)) {
            if candidate.calls < MOST_CALLS {
                let mark = Mark::new(&*self.scheduler, Party::Process(pid));
                *candidate = Candidate { mark, calls: candidate.calls + 1, lapsed: None };
            }
        }
    }

    /// Passes on the requests that have a listener now, or no one left to wait for.
    pub fn release(&mut self, manager: &mut Manager, now: Time) {
        self.waits.retain(|_, Wait { requests, candidates, next_look }| {
            if *next_look <= now {
                *next_look = now + RECHECK_INTERVAL;
                for candidate in candidates.values_mut() {
                    if !candidate.mark.is_excused(&*self.scheduler) {
                        candidate.lapsed.get_or_insert(now);
                    }
                }
            }
            candidates.retain(|_, one| one.lapsed.is_none_or(|at| at > self.calls_answered_until));
            requests.retain(|(envelope, mad)| {
                let waits =
                    !candidates.is_empty() && manager.missing_listener(*envelope, mad).is_some();
                if !waits {
                    manager.receive(now, *envelope, mad);
                }
                waits
            });
            !requests.is_empty()
        });
    }

    /// Whether some wait would end, or lose a candidate, if `calls_answered_until` were the present.
    pub fn has_lapsed_candidates(&self) -> bool {
        self.waits
            .values()
            .flat_map(|wait| wait.candidates.values())
            .any(|one| one.lapsed.is_some())
    }

    /// When to call [`ListenerWait::release`] next.
    pub fn deadline(&self) -> Option<Time> {
        self.waits.values().map(|wait| wait.next_look).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::scheduling::{ScriptedScheduler, ThreadState};

    #[test]
    fn only_so_many_sleeps_for_the_hosts_answers_are_overlooked() {
        let scheduler = Arc::new(ScriptedScheduler::default());
        scheduler.set_state(7, 7, ThreadState::Runnable);
        let mut waits = ListenerWait::new(scheduler.clone());
        let candidate =
            Candidate { mark: Mark::new(&*scheduler, Party::Process(7)), calls: 0, lapsed: None };
        let wait =
            Wait { requests: Vec::new(), candidates: [(7, candidate)].into(), next_look: Time(0) };
        waits.waits.insert((PortSpace::Tcp, 7000), wait);

        for call in 1..=MOST_CALLS + 1 {
            scheduler.set_state(7, 7, ThreadState::Sleeping);
            scheduler.set_state(7, 7, ThreadState::Runnable);
            waits.call_answered(7);
            let candidate =
                waits.waits.values_mut().next().unwrap().candidates.get_mut(&7).unwrap();
            assert_eq!(candidate.mark.is_excused(&*scheduler), call <= MOST_CALLS);
        }
    }
}
