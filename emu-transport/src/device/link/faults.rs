//! Fault injection: a wrapper that drops, delays, reorders, duplicates, marks and corrupts packets.
//!
//! While the host has such rules, each packet is built in a buffer of its own, judged, and queued
//! for the time at which it is to leave. So here the data path allocates.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::counter::Counter;
use emu_core::fault::{FlowFaults, Installed, Sighting, Verdict};
use emu_core::qp::excuses::Fate;
use emu_core::reason::Note;
use emu_core::types::{Gid, Psn, Qpn, Time};
use emu_core::wire::{IpHeader, Packet};

use super::{
    Arrival, Bottleneck, Capture, CreditMark, Fill, Hold, Receive, Refused, Target, Transmit,
};
use crate::device::runtime::Runtime;
use crate::shared::view::{HostView, Snapshot};
use crate::shared::{SocketState, SocketStates};

/// How long a reordered packet waits for another to pass it.
const REORDER_WAIT: Duration = Duration::from_micros(100);
/// The most packets that delays may hold. Senders pause beyond that.
const MOST_HELD: usize = 16_384;

/// The QP whose packets are being sent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Source {
    pub qpn: Qpn,
    /// How many QPs its context had made before it. Unlike its number, no race changes this.
    pub ordinal: u64,
    /// The first PSN of its requests, and of those that it answers.
    pub first_psns: [Psn; 2],
}

#[derive(Clone)]
struct Held {
    target: Target,
    urgent: bool,
    bytes: Vec<u8>,
    verdict: Verdict,
    /// The end of its delay.
    due: Time,
    /// The capture has it already.
    recorded: bool,
}

/// A held packet's time to leave, and then its place in the order of arrival.
type QueueKey = (Time, u64);

/// It wraps the capture, so that a packet is recorded as the faults leave it, with a comment that names them.
pub(crate) struct Faults<L> {
    inner: Capture<L>,
    runtime: Arc<dyn Runtime>,
    seed: u64,
    host_started: Time,
    device: usize,
    socket_states: SocketStates,
    rules: Vec<Installed>,
    source: Source,
    flows: HashMap<Qpn, FlowFaults>,
    /// The packet that was started last, unless it went straight to the link.
    started: Option<Held>,
    /// The last packet went straight to the link, and so can be repeated there.
    went_straight: bool,
    queue: BTreeMap<QueueKey, Held>,
    serial: u64,
    /// The packets in the queue that are waiting to be passed by one of the same QP.
    reordered: Vec<(Qpn, QueueKey)>,
    /// The first packet of the queue is due, and the link has no room for it.
    is_blocked: bool,
}

impl<L: Transmit> Faults<L> {
    /// Wraps a link of the device with this index.
    pub fn new(
        inner: Capture<L>,
        runtime: Arc<dyn Runtime>,
        (view, device): (&HostView, usize),
        socket_states: SocketStates,
    ) -> Self {
        Self {
            inner,
            runtime,
            seed: view.info.own_seed(),
            host_started: view.info.started,
            device,
            socket_states,
            rules: Vec::new(),
            source: Source::default(),
            flows: HashMap::new(),
            started: None,
            went_straight: false,
            queue: BTreeMap::new(),
            serial: 0,
            reordered: Vec::new(),
            is_blocked: false,
        }
    }

    /// The link beneath the faults and the capture.
    pub fn link(&mut self) -> &mut L {
        &mut self.inner.inner
    }

    #[inline]
    fn is_active(&self) -> bool {
        !self.rules.is_empty() || !self.queue.is_empty()
    }

    /// Says whose packets follow.
    #[inline]
    pub fn set_source(&mut self, source: impl FnOnce() -> Source) {
        if self.is_active() {
            self.source = source();
        }
    }

    /// Forgets what a QP has sent, as it is reset or destroyed.
    pub fn forget(&mut self, qpn: Qpn) {
        self.flows.remove(&qpn);
    }

    /// When the next held packet is to leave.
    pub fn next_release(&self) -> Option<Time> {
        self.queue.first_key_value().map(|((time, _), _)| *time)
    }

    /// Sends the held packets early: on a real network they would arrive after we had gone.
    pub fn flush_held(&mut self) {
        let _ = self.release(Time::NEVER);
        self.inner.flush();
    }

    #[cold]
    fn start_held(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Bottleneck> {
        match self.release(self.runtime.now()) {
            Err(full) if !urgent => return Err(full),
            _ if self.queue.len() >= MOST_HELD => return Err(Bottleneck::DelayQueue),
            _ if !urgent => self.link().admits(target)?,
            _ => {}
        }
        let (bytes, verdict) = (vec![0; length], Verdict::default());
        let held = Held { target: *target, urgent, bytes, verdict, due: Time(0), recorded: false };
        Ok(&mut self.started.insert(held).bytes)
    }

    #[cold]
    fn commit_held(&mut self, mut held: Held) -> Option<CreditMark> {
        let now = self.runtime.now();
        held.verdict = self.judge(&held, now);
        if held.verdict.ecn {
            held.target.traffic_class |= IpHeader::CONGESTION;
        }
        if !held.verdict.comment.is_empty() {
            self.socket_states.on(held.target.port).add(Counter::Faults, 1);
        }
        if held.verdict.drop || held.verdict.corrupt.is_some() || !held.verdict.delay.is_zero() {
            self.socket_states.shared_memory.host_state().harmed.store(now.0 + 1, Relaxed);
        }
        match held.verdict.drop {
            true => {
                record(&self.inner, &held, now);
                self.link().lose(&held.target, held.bytes.len());
            }
            false => self.enqueue(held, now),
        }
        self.release(now).unwrap_or(None)
    }

    fn judge(&mut self, held: &Held, now: Time) -> Verdict {
        let Ok(Packet { header, .. }) = Packet::parse(&held.bytes) else {
            debug_assert!(false, "our own packets are well formed");
            return Verdict::default();
        };
        let Source { qpn, ordinal, first_psns } = self.source;
        let sighting = Sighting {
            header: &header,
            source: qpn,
            device: self.device,
            pipeline: (self.socket_states.range != 0).then(|| self.socket_states.lane()),
            port: held.target.port,
            destination: held.target.gid,
            first_psn: first_psns[usize::from(header.operation().kind().is_response())],
            time: now - self.host_started,
        };
        let new_flow = || FlowFaults::new(self.seed, [self.device as u64, ordinal]);
        self.flows.entry(qpn).or_insert_with(new_flow).judge(&self.rules, &sighting)
    }

    fn enqueue(&mut self, mut held: Held, now: Time) {
        let (Verdict { duplicate, reorder, delay, .. }, qpn) = (&held.verdict, self.source.qpn);
        let (copies, reorder) = (1 + usize::from(*duplicate), *reorder);
        held.due = now + *delay;
        // A delayed packet is recorded now, since its process may be killed before it leaves.
        if held.due != now {
            (0..copies).for_each(|_| record(&self.inner, &held, held.due));
            held.recorded = true;
        }
        let time = held.due + if reorder { REORDER_WAIT } else { Duration::ZERO };
        let passed: Vec<_> = self
            .reordered
            .extract_if(.., |(other, _)| *other == qpn && !reorder)
            .filter_map(|(_, key)| self.queue.remove(&key))
            .collect();
        for packet in std::iter::repeat_n(held, copies).chain(passed) {
            self.serial += 1;
            self.queue.insert((time.max(packet.due), self.serial), packet);
            if reorder {
                self.reordered.push((qpn, (time, self.serial)));
            }
        }
    }

    /// Hands the link what is due by `until`. Returns the last packet's credit mark, or what is full.
    fn release(&mut self, until: Time) -> Result<Option<CreditMark>, Bottleneck> {
        let mut credit_mark = None;
        self.is_blocked = false;
        while let Some((&key, held)) =
            self.queue.first_key_value().filter(|(key, _)| key.0 <= until)
        {
            match self.inner.inner.start(&held.target, held.bytes.len(), held.urgent) {
                Err(Refused::Full(bottleneck)) => {
                    self.is_blocked = true;
                    return Err(bottleneck);
                }
                Err(Refused::Lost(reason)) => {
                    self.socket_states.note(held.target.port, Note::Dropped(reason));
                }
                Ok(packet) => {
                    packet.copy_from_slice(&held.bytes);
                    if !held.recorded {
                        record(&self.inner, held, self.runtime.now());
                    }
                    credit_mark = self.inner.inner.commit(held.verdict.corrupt);
                }
            }
            self.queue.remove(&key);
            self.reordered.retain(|(_, other)| *other != key);
        }
        Ok(credit_mark)
    }
}

fn record<L>(capture: &Capture<L>, held: &Held, time: Time) {
    capture.record((&held.target, &held.bytes), held.verdict.corrupt, &held.verdict.comment, time);
}

impl<L: Transmit> Transmit for Faults<L> {
    #[inline]
    fn start(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Refused> {
        (self.started, self.went_straight) = (None, !self.is_active());
        match self.went_straight {
            true => self.inner.start(target, length, urgent),
            false => self.start_held(target, length, urgent).map_err(Refused::Full),
        }
    }

    fn started(&mut self) -> &mut [u8] {
        match &mut self.started {
            Some(held) => &mut held.bytes,
            None => self.inner.started(),
        }
    }

    #[inline]
    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        if self.started.is_none() {
            return self.inner.commit(damage);
        }
        debug_assert!(damage.is_none(), "only this wrapper damages packets");
        self.started.take().and_then(|held| self.commit_held(held))
    }

    #[inline]
    fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        if self.went_straight { self.inner.repeat(most, fill) } else { None }
    }

    #[inline]
    fn flush(&mut self) -> bool {
        let released = self.queue.is_empty() || self.release(self.runtime.now()).is_ok();
        self.inner.flush() && released
    }

    fn hold_ack(&mut self, why: Hold) -> bool {
        !self.is_active() && self.inner.hold_ack(why)
    }

    #[inline]
    fn deadline(&mut self) -> Option<Time> {
        let own = self.next_release().filter(|_| !self.is_blocked);
        own.into_iter().chain(self.inner.deadline()).min()
    }

    fn follow(&mut self, snapshot: &Snapshot) {
        self.rules =
            snapshot.faults.iter().filter(|rule| rule.touches_packets()).cloned().collect();
        if !self.is_active() {
            self.flows.clear();
        }
        self.inner.follow(snapshot);
    }

    forward!(peers, fate);
}

impl<L: Receive> Receive for Faults<L> {
    forward!(fetch, peek, consume, credit, set_interrupts);
}
