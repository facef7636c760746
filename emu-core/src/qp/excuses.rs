//! When an ACK timer is restarted, and does not fire.
//!
//! A real peer is a NIC that never sleeps. Ours lives in a process, which can be stopped or have no
//! core. The retry budget does not run while the silence has such a cause.

use std::time::Duration;

use super::QueuePair;
use crate::types::Time;

/// How long a timer waits for a peer's device that has read our packet and is behind with its
/// responses, as a NIC would not be. It is bounded because a device can be busy for ever, while
/// our packet may really be lost.
const MAX_RESPONSE_LAG: Duration = Duration::from_secs(1);

/// What the receiver has done with a packet, as far as its sender can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Its process has yet to read the packet.
    Unread,
    /// It has read the packet, but is behind with its responses.
    Backlogged,
    /// There is no reason to wait longer.
    Settled,
}

/// What is known of why no ACK has come.
#[derive(Clone, Copy, Debug)]
pub struct Silence {
    /// A signal or a debugger has stopped the peer's process.
    pub peer_stopped: bool,
    /// What became of the QP's last request packet.
    pub fate: Fate,
    /// Flow control is keeping the QP from sending.
    pub paused: bool,
}

/// What becomes of an ACK timer that is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// It is to fire.
    Fire,
    /// It has been restarted.
    Restarted,
    /// It has been restarted, and the wait for a stopped peer has just become long enough to report.
    RestartedAfterLongStop,
}

/// A wait for a stopped process.
#[derive(Clone, Copy, Debug)]
pub struct StopWait {
    since: Time,
    reported: bool,
}

impl StopWait {
    /// After this long, a QP that waits for a stopped process says so.
    pub const NOTICE: Duration = Duration::from_secs(3);

    /// A wait that began at this time.
    pub fn since(since: Time) -> Self {
        Self { since, reported: false }
    }

    /// Returns true once, when the wait has lasted long enough to report.
    pub fn needs_report(&mut self, now: Time) -> bool {
        now - self.since >= Self::NOTICE && !std::mem::replace(&mut self.reported, true)
    }
}

/// One QP's current run of restarts.
#[derive(Debug, Default)]
pub struct Excuses {
    /// The deadline that the last restart set. Any other deadline begins a new run.
    deadline: Option<Time>,
    /// From when [`MAX_RESPONSE_LAG`] counts.
    since: Time,
    /// Set if the last restart was for a stopped peer.
    stop: Option<StopWait>,
}

impl Excuses {
    /// Restarts the QP's ACK timer, which was due at `deadline`, if the silence has a passing cause.
    pub fn judge(
        &mut self,
        qp: &mut QueuePair,
        deadline: Time,
        now: Time,
        silence: Silence,
    ) -> Ruling {
        if self.deadline != Some(deadline) {
            *self = Self { deadline: None, since: now, stop: None };
        }
        let last_stop = self.stop.take();
        let mut ruling = Ruling::Restarted;
        if silence.peer_stopped {
            let timeout = qp.setup().ack_timeout(qp.attr().timeout);
            let began = Time(deadline.0.saturating_sub(timeout.as_nanos() as u64));
            if self.stop.insert(last_stop.unwrap_or(StopWait::since(began))).needs_report(now) {
                ruling = Ruling::RestartedAfterLongStop;
            }
        }
        // A peer that has just been continued gets a whole timeout in which to answer.
        let was_stopped = silence.peer_stopped || last_stop.is_some();
        if was_stopped || silence.paused || silence.fate == Fate::Unread {
            self.since = now;
        } else if silence.fate == Fate::Settled || now - self.since >= MAX_RESPONSE_LAG {
            return Ruling::Fire;
        }
        qp.postpone(now);
        self.deadline = qp.timer().map(|timer| timer.deadline());
        ruling
    }
}
