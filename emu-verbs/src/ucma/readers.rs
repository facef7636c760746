//! The rule for slow machines, for an identifier that is destroyed while another thread reads events.
//!
//! A destroy drops unread events. A thread that `poll` has just woken for one would then block in
//! `rdma_get_cm_event`, perhaps for ever. With a core it takes its event within microseconds, so the
//! destroy waits while that thread has had none, or is waiting for the host.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use emu_core::cm::{Action, ChannelId, Id, Outcome};
use emu_transport::os::fork::Lock;
use emu_transport::os::scheduling::{Mark, Party, RECHECK_INTERVAL, Scheduler};
use rustix::thread::gettid;

use super::Channel;
use crate::Result;

/// The most events that a destroy lets the reader take: the end of a connection brings two.
const MOST_EVENTS: u32 = 3;

/// Counts the starts and ends of a thread's requests for an event, so it is odd during one.
type Steps = Arc<AtomicU64>;

thread_local! {
    static STEPS: Steps = Steps::default();
}

/// The thread that last took an event from a channel.
#[derive(Clone)]
struct Reader {
    channel: ChannelId,
    tid: u32,
    steps: Steps,
}

/// By descriptor, so that closed channels do not pile up.
#[derive(Default)]
pub(crate) struct Readers(Lock<BTreeMap<RawFd, Reader>>);

fn own_tid() -> u32 {
    gettid().as_raw_pid().cast_unsigned()
}

/// Held while the calling thread asks the host for an event.
pub struct Taking(Steps);

impl Taking {
    pub fn begin() -> Self {
        let steps = STEPS.try_with(Steps::clone).unwrap_or_default();
        steps.fetch_add(1, SeqCst);
        Self(steps)
    }

    /// Makes this thread the channel's reader.
    pub fn note_event(&self, Channel { host, handle }: Channel<'_>) {
        if let Some(fd) = handle.fd {
            let reader = Reader { channel: handle.id, tid: own_tid(), steps: self.0.clone() };
            host.0.cm_readers.0.lock().insert(fd.as_raw_fd(), reader);
        }
    }
}

impl Drop for Taking {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn other_reader(Channel { host, handle }: Channel<'_>) -> Option<Reader> {
    let reader = host.0.cm_readers.0.lock().get(&handle.fd?.as_raw_fd()).cloned();
    reader.filter(|reader| reader.channel == handle.id && reader.tid != own_tid())
}

impl Reader {
    /// Waits for it to ask for an event and get its answer. Returns false if it had its chance and
    /// did not. `steps` is its count from before the event was seen to be unread.
    fn await_take(&self, steps: u64, scheduler: &dyn Scheduler, mut pause: impl FnMut()) -> bool {
        let mut mark =
            Mark::new(scheduler, Party::Thread { pid: std::process::id(), tid: self.tid });
        loop {
            // This comes first: a thread that is found asleep for the host has counted its step.
            let is_excused = mark.is_excused(scheduler);
            match self.steps.load(SeqCst) {
                // Its count has passed the end of a request.
                now if now / 2 > steps / 2 => return true,
                now if now % 2 == 1 => {}
                _ if !is_excused => return false,
                _ => {}
            }
            pause();
        }
    }
}

pub fn destroy(channel: Channel<'_>, id: Id) -> Result<Outcome> {
    let runtime = channel.host.0.host_client.runtime();
    if let Some(reader) = other_reader(channel) {
        // A reader that takes other channels' events cannot keep this going.
        for _ in 0..MOST_EVENTS {
            let steps = reader.steps.load(SeqCst);
            match channel.act(id, Action::DestroyUnlessUnread)? {
                Outcome::Unread => {}
                answer => return Ok(answer),
            }
            if !reader.await_take(steps, &*runtime.scheduler(), || runtime.sleep(RECHECK_INTERVAL))
            {
                break;
            }
        }
    }
    channel.act(id, Action::Destroy)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use emu_transport::os::scheduling::ScriptedScheduler;
    use emu_transport::os::scheduling::ThreadState::{self, Runnable, Sleeping};

    use super::*;

    const TID: u32 = 7;

    /// Runs a wait for a reader in this state, and calls `script` at each pause with the pause's
    /// number. Returns the wait's result, and how many pauses it made.
    fn wait(
        state: ThreadState,
        script: impl Fn(u32, &ScriptedScheduler, &AtomicU64),
    ) -> (bool, u32) {
        let (scheduler, mut pauses) = (ScriptedScheduler::default(), 0);
        scheduler.set_state(std::process::id(), TID, state);
        let reader = Reader { channel: ChannelId(1), tid: TID, steps: Steps::default() };
        let took = reader.await_take(0, &scheduler, || {
            pauses += 1;
            script(pauses, &scheduler, &reader.steps);
        });
        (took, pauses)
    }

    #[test]
    fn a_reader_that_sleeps_is_not_waited_for() {
        assert_eq!(wait(Sleeping, |_, _, _| {}), (false, 0));
    }

    #[test]
    fn a_reader_is_waited_for_until_it_has_had_a_millisecond() {
        let slowly = |_, scheduler: &ScriptedScheduler, _: &_| {
            scheduler.use_cpu(std::process::id(), TID, Duration::from_micros(1))
        };
        assert_eq!(wait(Runnable, slowly), (false, 1000));
    }

    #[test]
    fn a_reader_is_waited_for_while_the_host_answers_it() {
        let script = |pause, scheduler: &ScriptedScheduler, steps: &AtomicU64| {
            if pause == 5 || pause == 500 {
                steps.fetch_add(1, SeqCst);
                scheduler.set_state(std::process::id(), TID, Sleeping);
            }
        };
        assert_eq!(wait(Runnable, script), (true, 500));
    }
}
