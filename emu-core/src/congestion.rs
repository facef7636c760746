//! RoCEv2 congestion management, after DCQCN (Zhu and others, SIGCOMM 2015).
//!
//! A receiver answers ECN marks with a CNP. The sender cuts its rate at each one, and climbs back
//! while none comes. Nothing here runs on a timer: the steps that are due are taken when it sends.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::flow_control::FlowControl;
use crate::nic::{Paused, Wire};
use crate::qp::AddressVector;
use crate::types::Time;
use crate::wire::{Header, Kind};

/// The parameters of DCQCN. Rates are in bits a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dcqcn {
    /// A QP sends at most one CNP in this time: 50 µs.
    pub cnp_interval: Duration,
    /// Each such time without a CNP lowers the estimate of congestion, α: 55 µs.
    pub alpha_period: Duration,
    /// Each such time without a CNP is one step of recovery: 55 µs.
    pub increase_period: Duration,
    /// So is each such count of bytes: 10 MB.
    pub increase_bytes: u64,
    /// The steps that only return towards the rate before the cut: 5.
    pub fast_recovery_steps: u32,
    /// What each later step adds to the target: 40 Mb/s.
    pub additive_increase: u64,
    /// The same, once both the time and the bytes have passed those steps: 400 Mb/s.
    pub hyper_increase: u64,
    /// No cut goes below this: 10 Mb/s.
    pub min_rate: u64,
    /// The weight g of the latest period in α is one over this: 256.
    pub gain_divisor: u32,
}

impl Default for Dcqcn {
    fn default() -> Self {
        Self {
            cnp_interval: Duration::from_micros(50),
            alpha_period: Duration::from_micros(55),
            increase_period: Duration::from_micros(55),
            increase_bytes: 10_000_000,
            fast_recovery_steps: 5,
            additive_increase: 40_000_000,
            hyper_increase: 400_000_000,
            min_rate: 10_000_000,
            gain_divisor: 256,
        }
    }
}

impl Dcqcn {
    /// What is wrong with them, if anything is. The bounds keep the steps of one recovery few.
    #[doc(hidden)]
    pub fn mistake(&self) -> Option<&'static str> {
        let mistakes = [
            (
                self.alpha_period.min(self.increase_period) < Duration::from_micros(1),
                "DCQCN's periods are at least 1 µs",
            ),
            (
                self.additive_increase.min(self.hyper_increase).min(self.min_rate) < 1_000_000,
                "DCQCN's rates are at least 1 Mb/s",
            ),
            (self.increase_bytes < 8192, "DCQCN's increase_bytes is at least 8,192"),
            (self.fast_recovery_steps > 1000, "DCQCN has at most 1,000 steps of fast recovery"),
            (self.gain_divisor == 0, "DCQCN's gain is from 1/1 down"),
        ];
        mistakes.into_iter().find(|(holds, _)| *holds).map(|(_, mistake)| mistake)
    }
}

/// How much of a late wake-up a sender may make up for.
const CATCH_UP: Duration = Duration::from_micros(50);

/// The receiver's side.
#[derive(Debug, Default)]
pub(crate) struct Notifier {
    quiet_until: Time,
    pub owed: bool,
}

impl Notifier {
    pub fn marked(&mut self, now: Time, dcqcn: &Dcqcn) {
        if now >= self.quiet_until {
            (self.owed, self.quiet_until) = (true, now + dcqcn.cnp_interval);
        }
    }
}

/// A rate that has been cut, and is on its way back.
#[derive(Debug)]
struct Recovery {
    rate: f64,
    /// The rate before the last cut, and later the one to try for.
    target: f64,
    /// How much of the recent past was congested at the last cut, from 0 to 1.
    alpha: f64,
    cut_at: Time,
    /// The end of the last whole period.
    since: Time,
    periods: u64,
    bytes: u64,
}

impl Recovery {
    fn increase(&mut self, line_rate: f64, dcqcn: &Dcqcn) {
        let counts = [self.periods, self.bytes / dcqcn.increase_bytes];
        self.target += match counts
            .iter()
            .filter(|&&count| count > dcqcn.fast_recovery_steps.into())
            .count()
        {
            0 => 0,
            1 => dcqcn.additive_increase,
            _ => dcqcn.hyper_increase,
        } as f64;
        self.target = self.target.min(line_rate);
        self.rate = self.rate.midpoint(self.target);
    }

    /// Takes the steps that are due. Returns false once the rate is back.
    fn advance(&mut self, now: Time, line_rate: f64, dcqcn: &Dcqcn) -> bool {
        while self.rate + 1.0 < line_rate {
            if self.since + dcqcn.increase_period > now {
                return true;
            }
            (self.since, self.periods) = (self.since + dcqcn.increase_period, self.periods + 1);
            self.increase(line_rate, dcqcn);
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
    pub fn cut(&mut self, now: Time, dcqcn: &Dcqcn) {
        let (fresh, gain) = ((self.line_rate as f64, 1.0), 1.0 / f64::from(dcqcn.gain_divisor));
        let (rate, alpha) = self.current(now, dcqcn).map_or(fresh, |recovery| {
            let quiet = (now - recovery.cut_at).as_nanos() / dcqcn.alpha_period.as_nanos();
            (
                recovery.rate,
                recovery.alpha * (1.0 - gain).powi(quiet.try_into().unwrap_or(i32::MAX)),
            )
        });
        self.recovery = Some(Recovery {
            rate: (rate * (1.0 - alpha / 2.0)).max(dcqcn.min_rate as f64),
            target: rate,
            alpha: alpha * (1.0 - gain) + gain,
            cut_at: now,
            since: now,
            periods: 0,
            bytes: 0,
        });
    }

    fn current(&mut self, now: Time, dcqcn: &Dcqcn) -> Option<&mut Recovery> {
        let line_rate = self.line_rate as f64;
        self.recovery.take_if(|recovery| !recovery.advance(now, line_rate, dcqcn));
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
    pub fn pace<'a, W>(&'a mut self, wire: &'a mut W, now: Time, dcqcn: &'a Dcqcn) -> Paced<'a, W> {
        Paced { pacer: self, dcqcn, wire, now, started: None, held: false }
    }
}

pub(crate) struct Paced<'a, W> {
    pacer: &'a mut Pacer,
    dcqcn: &'a Dcqcn,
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
            self.pacer.current(self.now, self.dcqcn).map(|recovery| recovery.rate),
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
            if recovery.bytes % self.dcqcn.increase_bytes < length as u64 {
                recovery.increase(pacer.line_rate as f64, self.dcqcn);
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
