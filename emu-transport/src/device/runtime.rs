//! Time, wake-ups and waiting, on the real clock or a virtual one.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use emu_core::diagnosis::NetStats;
use emu_core::flow_control::{LONG_ACK_INTERVAL, LOSSLESS_WINDOW, SHORT_ACK_INTERVAL};
use emu_core::multicast::Member;
use emu_core::types::{Gid, Time};
use event_listener::EventListener;

use super::pipeline::Pipeline;
use crate::os::scheduling::Scheduler;
use crate::shared::SharedMemory;

/// The values in which a device on the real clock differs from a simulated one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// After how many packets a long message asks for an ACK, on a lossless path.
    pub ack_interval: u32,
    /// How many packets a QP may have unacknowledged there.
    pub window: u32,
    /// Whether an ACK timer waits for a QP that cannot send. A NIC's does not, but its receiver is no process.
    pub excuses_pauses: bool,
    /// Whether a thread that polls runs the pipeline. While one keeps doing so, packets do not wake
    /// the progress thread, and posts and ACKs may wait to leave with later packets.
    pub polling: bool,
    /// Whether a pipeline may wake for a timer that has since been stopped, which is cheaper than
    /// cancelling the wake-up.
    pub lazy_timers: bool,
    /// Whether changing or destroying a QP waits for its last packets to leave.
    pub drains: bool,
    /// Whether the `lost-wakeup` check has a thread that watches what the program sleeps on.
    pub watches_sleepers: bool,
    /// Whether packets are ECN-capable, and their UDP source port follows their flow label, as a
    /// NIC's do. A UDP socket has one source port for all.
    pub has_switches: bool,
}

impl Settings {
    /// Where system calls and wake-ups are what costs time.
    pub const REAL: Self = Self {
        ack_interval: LONG_ACK_INTERVAL,
        window: LOSSLESS_WINDOW,
        excuses_pauses: true,
        polling: true,
        lazy_timers: true,
        drains: true,
        watches_sleepers: true,
        has_switches: false,
    };

    /// Where they cost nothing, and every packet leaves at the time that the protocol gives it.
    pub const EXACT: Self = Self {
        ack_interval: SHORT_ACK_INTERVAL,
        window: LOSSLESS_WINDOW,
        excuses_pauses: false,
        polling: false,
        lazy_timers: false,
        drains: false,
        watches_sleepers: false,
        has_switches: false,
    };
}

/// How a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waited {
    /// What was awaited may have come.
    Woken,
    /// The deadline has passed.
    TimedOut,
    /// Nothing more will ever happen by itself. Only a simulation can know this.
    Stalled,
}

/// The clock of a host, and the ways to wait on it.
pub trait Runtime: Send + Sync {
    /// The time now.
    fn now(&self) -> Time;
    /// The values that suit this clock.
    fn settings(&self) -> Settings;
    /// The source of the facts about whether a thread was able to run.
    fn scheduler(&self) -> Arc<dyn Scheduler>;

    /// Lets time pass until `deadline` at most. It may return as soon as anything has happened.
    fn pause(&self, deadline: Time);
    /// Lets the next event happen, for a caller whose poll found nothing. Returns whether one did.
    /// Real time passes by itself, so there the answer is no.
    fn step_after_poll(&self) -> bool;
    /// Lets other threads have the core.
    fn yield_core(&self);

    /// Waits for a notification. A deadline of [`Time::NEVER`] is none.
    fn wait(&self, listener: EventListener, deadline: Time) -> Waited;
    /// The same for a task, with no deadline.
    fn wait_async(
        &self,
        listener: EventListener,
    ) -> Pin<Box<dyn Future<Output = Waited> + Send + '_>>;

    /// Lets this much time pass.
    fn sleep(&self, time: Duration) {
        let deadline = self.now() + time;
        while self.now() < deadline {
            self.pause(deadline);
        }
    }
}

/// Runs one pipeline while no thread of the program does. In a simulation it is an entry in the
/// queue of events.
pub(crate) trait ProgressThread: Send + Sync {
    fn start(self: Arc<Self>, pipeline: Arc<Pipeline>) -> io::Result<()>;
    /// Has the pipeline run soon. Returns false if it never will.
    fn wake(&self) -> bool;
    /// Has the pipeline run no later than `deadline`. Only the holder of its claim may call this.
    fn wake_at(&self, now: Time, deadline: Option<Time>);
    /// Lets go of the pipeline, and returns once it has.
    fn stop(&self);
}

/// What one pipeline can find out about its peers without asking them.
pub(crate) trait Peers: Send + Sync {
    /// The process that has this range of QP numbers at `gid`, if it is in sight and is stopped.
    fn stopped_process(&self, gid: Gid, range: u32) -> Option<u32>;
    /// The kernel's counts for the path between two addresses. Reading them is slow, so they may be
    /// up to `max_age` old.
    fn net_stats(&self, own: Gid, peer: Gid, max_age: Duration) -> NetStats;

    /// The memory of the other node of the cluster that has this address, and its number for the
    /// port. A node that cannot be reached has none.
    fn node_at(&self, _address: Gid) -> Option<(Arc<SharedMemory>, usize)> {
        None
    }

    /// The members of a multicast group on the other nodes that can be reached.
    fn members_elsewhere(&self, _group: Gid) -> Vec<Member> {
        Vec::new()
    }
}
