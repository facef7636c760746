//! RoCEv2 congestion management, after DCQCN (Zhu and others, SIGCOMM 2015).
//!
//! A receiver answers ECN marks with a CNP. The sender cuts its rate at each one, and climbs back
//! while none comes. Nothing here runs on a timer: the steps that are due are taken when it sends.

use std::time::Duration;

use crate::flow_control::FlowControl;
use crate::nic::{Paused, Wire};
use crate::qp::AddressVector;
use crate::types::Time;
use crate::wire::{Header, Kind};

/// A QP sends at most one CNP in this time.
const CNP_INTERVAL: Duration = Duration::from_micros(50);
/// Each such period without a CNP, and each such count of bytes, is one step of recovery.
const PERIOD: Duration = Duration::from_micros(55);
const BYTES_PER_STEP: u64 = 10_000_000;
/// The steps that only return towards the rate before the cut.
const FAST_RECOVERY_STEPS: u64 = 5;
/// In bits a second.
const ADDITIVE_INCREASE: f64 = 40e6;
const HYPER_INCREASE: f64 = 400e6;
const MIN_RATE: f64 = 10e6;
/// The weight of the latest period in the estimate of congestion.
const GAIN: f64 = 1.0 / 256.0;
/// How much of a late wake-up a sender may make up for.
const CATCH_UP: Duration = Duration::from_micros(50);

/// The receiver's side.
#[derive(Debug, Default)]
pub(crate) struct Notifier {
    quiet_until: Time,
    pub owed: bool,
}

impl Notifier {
    pub fn marked(&mut self, now: Time) {
        if now >= self.quiet_until {
            (self.owed, self.quiet_until) = (true, now + CNP_INTERVAL);
        }
    }
}

/// A rate that has been cut, and is on its way back.
#[derive(Debug)]
struct Recovery {
    rate: f64,
    /// The rate before the last cut, and later the one to try for.
    target: f64,
    /// How much of the recent past was congested, from 0 to 1.
    alpha: f64,
    /// The end of the last whole period.
    since: Time,
    periods: u64,
    bytes: u64,
}

impl Recovery {
    fn increase(&mut self, line_rate: f64) {
        let counts = [self.periods, self.bytes / BYTES_PER_STEP];
        self.target += match counts.iter().filter(|&&count| count > FAST_RECOVERY_STEPS).count() {
            0 => 0.0,
            1 => ADDITIVE_INCREASE,
            _ => HYPER_INCREASE,
        };
        self.target = self.target.min(line_rate);
        self.rate = self.rate.midpoint(self.target);
    }

    /// Takes the steps that are due. Returns false once the rate is back.
    fn advance(&mut self, now: Time, line_rate: f64) -> bool {
        while self.rate + 1.0 < line_rate {
            if self.since + PERIOD > now {
                return true;
            }
            (self.since, self.periods) = (self.since + PERIOD, self.periods + 1);
            self.alpha *= 1.0 - GAIN;
            self.increase(line_rate);
        }
        false
    }
}

/// The sender's side.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    /// The port's rate, in bits a second.
    pub line_rate: u64,
    recovery: Option<Recovery>,
    /// When the next packet may leave.
    next: Time,
    /// A packet is waiting for that.
    waiting: bool,
}

impl Pacer {
    pub fn cut(&mut self, now: Time) {
        let fresh = (self.line_rate as f64, 1.0);
        let (rate, alpha) =
            self.current(now).map_or(fresh, |recovery| (recovery.rate, recovery.alpha));
        self.recovery = Some(Recovery {
            rate: (rate * (1.0 - alpha / 2.0)).max(MIN_RATE),
            target: rate,
            alpha: alpha * (1.0 - GAIN) + GAIN,
            since: now,
            periods: 0,
            bytes: 0,
        });
    }

    fn current(&mut self, now: Time) -> Option<&mut Recovery> {
        let line_rate = self.line_rate as f64;
        self.recovery.take_if(|recovery| !recovery.advance(now, line_rate));
        self.recovery.as_mut()
    }

    /// The rate as of the last packet or cut, if it is below the port's.
    pub fn reduced_rate(&self) -> Option<u64> {
        self.recovery.as_ref().map(|recovery| recovery.rate as u64)
    }

    /// When the packet that is waiting may leave.
    pub fn deadline(&self) -> Option<Time> {
        self.waiting.then_some(self.next)
    }

    pub fn expire(&mut self, now: Time) {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.waiting = false;
        }
    }

    /// `wire`, held to the current rate and to each path's static rate.
    pub fn pace<'a, W>(&'a mut self, wire: &'a mut W, now: Time) -> Paced<'a, W> {
        Paced { pacer: self, wire, now, started: None, held: false }
    }
}

pub(crate) struct Paced<'a, W> {
    pacer: &'a mut Pacer,
    wire: &'a mut W,
    now: Time,
    /// The length and rate of the packet that was started last, if it is paced.
    started: Option<(usize, f64)>,
    /// It was the rate that refused the last packet, and not the link.
    pub held: bool,
}

impl<W: Wire> Wire for Paced<'_, W> {
    fn start(
        &mut self,
        path: &AddressVector,
        header: &Header,
        payload: usize,
    ) -> Result<&mut [u8], Paused> {
        let limits = [
            self.pacer.current(self.now).map(|recovery| recovery.rate),
            (path.static_rate_mbps != 0).then(|| f64::from(path.static_rate_mbps) * 1e6),
        ];
        let rate = limits.into_iter().flatten().reduce(f64::min);
        let rate = rate.filter(|_| !matches!(header.operation().kind(), Kind::Ack | Kind::Cnp));
        self.started = rate.map(|rate| (header.packet_len(payload), rate));
        self.held = rate.is_some() && self.now < self.pacer.next;
        if self.held {
            self.pacer.waiting = true;
            return Err(Paused);
        }
        self.wire.start(path, header, payload)
    }

    fn commit(&mut self) {
        self.wire.commit();
        let Some((length, rate)) = self.started else { return };
        let pacer = &mut *self.pacer;
        let start = if self.now - pacer.next <= CATCH_UP { pacer.next } else { self.now };
        pacer.next = start + Duration::from_nanos((length as f64 * 8e9 / rate) as u64);
        if let Some(recovery) = &mut pacer.recovery {
            recovery.bytes += length as u64;
            if recovery.bytes % BYTES_PER_STEP < length as u64 {
                recovery.increase(pacer.line_rate as f64);
            }
        }
    }

    fn repeat(&mut self, most: u32, fill: impl FnMut(&mut [u8]) -> Option<bool>) -> u32 {
        if self.started.is_some() { 0 } else { self.wire.repeat(most, fill) }
    }

    fn flow_control(&self) -> FlowControl {
        self.wire.flow_control()
    }
}
