//! Polling mode, in which packets do not wake the progress thread.
//!
//! Waking a thread costs more than sending a packet, and takes a core from a spinning program.
//! So while a caller keeps coming back to post or poll, the thread sleeps through packets, and
//! wakes only on a slow tick to see whether the caller has gone.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::types::Time;
use emu_core::wire::{Header, Headers, Kind};

use super::ack_delay::AckDelay;
use super::{CallerState, Holder};
use crate::device::link::{Hold, Receive};

pub(super) const TICK: Duration = Duration::from_millis(1);
/// This many visits within one tick show a spinning program.
const SPINNING: u32 = 16;
/// A caller that stays away this long has gone.
const ABSENCE: Duration = Duration::from_micros(500);
/// A program that is the target of one-sided operations may be spinning on its memory, where
/// nothing but the progress thread can serve it. It counts as one for this long.
const ONE_SIDED: Duration = Duration::from_millis(20);

/// A reading of the callers' count of visits.
#[derive(Clone, Copy, Default)]
struct Visits {
    time: Time,
    count: u32,
}

pub(super) struct PollMode {
    is_allowed: bool,
    callers: Arc<CallerState>,
    /// Counts the context's armed CQs and waiting threads.
    sleepers: Arc<AtomicU32>,
    /// From when the visits of the current tick are counted.
    tick_start: Visits,
    last_visit: Visits,
    /// The count as the current batch of packets was read. It may be changing on another core.
    batch_visits: u32,
    one_sided_until: Time,
    ack_delay: AckDelay,
    interrupts: bool,
}

impl PollMode {
    pub fn new(is_allowed: bool, callers: Arc<CallerState>, sleepers: Arc<AtomicU32>) -> Self {
        Self {
            is_allowed,
            callers,
            sleepers,
            tick_start: Visits::default(),
            last_visit: Visits::default(),
            batch_visits: 0,
            one_sided_until: Time(0),
            ack_delay: AckDelay::default(),
            interrupts: true,
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.callers.poll_mode.load(Relaxed)
    }

    pub fn switch_off(&mut self) {
        self.callers.poll_mode.store(false, Relaxed);
    }

    /// Notes that the link has packets.
    #[inline]
    pub fn begin_batch(&mut self) {
        self.callers.reads.store(self.callers.reads.load(Relaxed).wrapping_add(1), Relaxed);
        self.batch_visits = self.callers.visits.load(Relaxed);
    }

    /// Notes a packet that a QP has taken.
    #[inline]
    pub fn saw(&mut self, header: &Header, now: Time) {
        let one_sided = match header.operation().kind() {
            Kind::Write => header.operation().position().ends() && !header.has(Headers::IMMEDIATE),
            kind => matches!(kind, Kind::Read | Kind::Atomic),
        };
        if one_sided {
            self.one_sided_until = now + ONE_SIDED;
            if header.operation().kind() == Kind::Write {
                self.ack_delay.saw_write(now, self.batch_visits);
            }
        }
    }

    /// Notes that a request of the program's has been sent.
    #[inline]
    pub fn saw_request(&mut self) {
        self.ack_delay.saw_request();
    }

    /// Why an ACK might wait, if the program is likely to post a reply soon. `delivers` says that the ACK
    /// is for a message that completes a receive.
    #[inline]
    pub fn expects_reply(&self, delivers: bool, now: Time) -> Option<Hold> {
        match self.is_allowed {
            true if self.ack_delay.expects_answer(now) => Some(Hold::ToKeepPeerPolling),
            true if delivers && self.is_on() => Some(Hold::ToSaveACall),
            _ => None,
        }
    }

    /// Decides at the end of a turn whether the mode is on. `awaits_ack` says that the pipeline holds
    /// an ACK or has unfinished sends.
    #[inline]
    pub fn update(&mut self, now: Time, holder: Holder, awaits_ack: bool, link: &mut impl Receive) {
        let was_on = self.is_on();
        // A caller is there for as long as its turns last.
        if holder == Holder::Caller {
            self.last_visit.time = now;
        }
        // In an exchange of WRITEs the program is either about to post, or polling for its completion.
        let is_exchanging = awaits_ack && self.ack_delay.holds(now);
        let is_on = self.is_allowed
            && self.has_caller(was_on, now)
            && self.sleepers.load(Relaxed) == 0
            && (now >= self.one_sided_until || is_exchanging);
        if is_on != was_on {
            self.callers.poll_mode.store(is_on, Relaxed);
        }
        let interrupts = !is_on && holder != Holder::BusyThread;
        if interrupts != std::mem::replace(&mut self.interrupts, interrupts) {
            link.set_interrupts(interrupts);
        }
    }

    fn has_caller(&mut self, was_on: bool, now: Time) -> bool {
        let visits = Visits { time: now, count: self.callers.visits.load(Relaxed) };
        if visits.count != self.last_visit.count {
            self.last_visit = visits;
        }
        if was_on || now - self.tick_start.time > TICK {
            self.tick_start = visits;
        }
        match was_on {
            true => now - self.last_visit.time < ABSENCE,
            false => visits.count.wrapping_sub(self.tick_start.count) >= SPINNING,
        }
    }
}
