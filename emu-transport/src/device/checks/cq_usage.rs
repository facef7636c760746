//! Which threads arm and poll a completion queue, and in what order: the evidence for `lost-wakeup`.

use crate::os::call_site::Site;
use crate::os::scheduling::procfs::current_tid;

/// Who works on a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Users {
    /// No one yet. This thread created it.
    Creator(u32),
    One(u32),
    Several,
}

#[derive(Clone, Copy)]
pub(crate) struct CqUsage {
    users: Users,
    /// Where it was last armed.
    pub armed_at: Option<Site>,
    /// The thread that armed it, until the next poll.
    pub armed_without_poll: Option<u32>,
    /// How many of its events the program had taken at the last poll.
    events_at_last_poll: u64,
    /// An arming is owed an event, which waits to see whether the program needs it.
    pub event_deferred: bool,
    /// The program has been told that it relies on such events.
    pub warned: bool,
}

impl CqUsage {
    pub fn new() -> Self {
        Self {
            users: Users::Creator(current_tid()),
            armed_at: None,
            armed_without_poll: None,
            events_at_last_poll: 0,
            event_deferred: false,
            warned: false,
        }
    }

    fn used(&mut self) -> u32 {
        let tid = current_tid();
        self.users = match self.users {
            Users::Creator(_) => Users::One(tid),
            Users::One(only) if only == tid => Users::One(tid),
            _ => Users::Several,
        };
        tid
    }

    pub fn armed(&mut self, site: Site) {
        self.event_deferred = false;
        (self.armed_at, self.armed_without_poll) = (Some(site), Some(self.used()));
    }

    pub fn polled(&mut self, events_taken: u64) {
        self.used();
        (self.armed_without_poll, self.events_at_last_poll) = (None, events_taken);
    }

    /// The one thread that can be expected to poll the queue. There is none if several have used
    /// it, or if an event has been taken since the last poll: that may have gone to a worker.
    pub fn only_poller(&self, events_taken: u64) -> Option<u32> {
        match self.users {
            Users::Creator(tid) | Users::One(tid) if events_taken == self.events_at_last_poll => {
                Some(tid)
            }
            _ => None,
        }
    }
}
