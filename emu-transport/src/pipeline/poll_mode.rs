//! Polling mode, in which packets do not wake the pipeline's thread.
//!
//! Waking a thread costs more than sending a packet, and takes a core from a spinning program.
//! So while a caller keeps coming back to post or poll, the thread sleeps through packets, and
//! wakes only on a slow tick to see whether the caller has gone.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::types::Time;
use emu_core::wire::{Header, Headers, Kind};

use super::ack_delay::AckDelay;
use super::engine::{Engine, Holder};

const TICK: Duration = Duration::from_millis(1);
/// This many visits within one tick show a spinning program.
const SPINNING: u32 = 16;
/// A caller that stays away this long has gone.
const ABSENCE: Duration = Duration::from_micros(500);
/// How long packets may lie unread while a caller only posts.
const UNREAD: Duration = Duration::from_micros(100);
/// A program that is the target of one-sided operations may be spinning on its memory, where
/// nothing but the driver can serve it. It counts as one for this long.
const ONE_SIDED: Duration = Duration::from_millis(20);
/// Nothing tells a pipeline of new room at a peer, or of a late receive, so it looks again at growing intervals.
const RETRY: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(2));

#[derive(Default)]
pub(super) struct PollMode {
    /// When the current count of visits began, and from what.
    counting: (Time, u32),
    /// When the count last changed, and to what.
    last_visit: (Time, u32),
    one_sided_until: Time,
    pub ack_delay: AckDelay,
    pub last_read: Time,
    unwatched: bool,
    /// When a packet last came or went.
    last_traffic: Time,
}

impl PollMode {
    #[inline]
    pub fn saw(&mut self, header: &Header, now: Time, visits: u32) {
        let one_sided = match header.operation().kind() {
            Kind::Write => header.operation().position().ends() && !header.has(Headers::IMMEDIATE),
            kind => matches!(kind, Kind::Read | Kind::Atomic),
        };
        if one_sided {
            self.one_sided_until = now + ONE_SIDED;
            if header.operation().kind() == Kind::Write {
                self.ack_delay.saw_write(now, visits);
            }
        }
    }

    fn has_caller(&mut self, visits: u32, standing_by: bool, now: Time) -> bool {
        if visits != self.last_visit.1 {
            self.last_visit = (now, visits);
        }
        if standing_by || now - self.counting.0 > TICK {
            self.counting = (now, visits);
        }
        match standing_by {
            true => now - self.last_visit.0 < ABSENCE,
            false => visits.wrapping_sub(self.counting.1) >= SPINNING,
        }
    }
}

impl Engine {
    /// Whether a turn that has no news of packets should look for them all the same.
    pub(super) fn is_due_for_reading(&self) -> bool {
        match self.signals.poll_mode.load(Relaxed) {
            true => self.qp_context.now - self.poll_mode.last_read > UNREAD,
            false => self.ingress.wants_turn(),
        }
    }

    pub(super) fn plan_wake_up(&mut self, busy: bool, holder: Holder, ack_held: bool) {
        let (now, before) = (self.qp_context.now, self.signals.poll_mode.load(Relaxed));
        if busy {
            self.poll_mode.last_traffic = now;
        }
        // A caller is there for as long as its turns last.
        if holder == Holder::Caller {
            self.poll_mode.last_visit.0 = now;
        }
        // In an exchange of WRITEs the program is either about to post, or polling for its completion.
        let is_exchanging =
            self.poll_mode.ack_delay.holds(now) && (ack_held || self.egress.senders > 0);
        let poll_mode = self.poll_mode.has_caller(self.signals.visits.load(Relaxed), before, now)
            && self.health.sleepers.load(Relaxed) == 0
            && (now >= self.poll_mode.one_sided_until || is_exchanging)
            && self.egress.link.has_thread();
        if poll_mode != before {
            self.signals.poll_mode.store(poll_mode, Relaxed);
        }
        let unwatched = poll_mode || holder == Holder::WakefulDriver;
        if unwatched != std::mem::replace(&mut self.poll_mode.unwatched, unwatched) {
            self.egress.link.watch(!unwatched);
        }
        // A held packet that is overdue is waiting for room, as a paused QP is.
        let (held, overdue) = self
            .egress
            .deadline()
            .map_or((None, false), |time| ((time > now).then_some(time), time <= now));
        let waiting = overdue || self.schedule.is_paused() || self.late.is_waiting();
        let retry =
            waiting.then(|| now + (now - self.poll_mode.last_traffic).clamp(RETRY.0, RETRY.1));
        let deadline = match poll_mode {
            true => Some(now + TICK),
            // A post may just have left its work to a tick, so there is one more.
            false => [
                retry,
                held,
                self.delays.as_ref().and_then(|delays| delays.deadline()),
                self.qp_context.dma.delays_stores_until(now),
                self.next_timer(),
                before.then(|| now + TICK),
            ]
            .into_iter()
            .flatten()
            .min(),
        };
        self.egress.link.wake_at(now, deadline);
    }
}
