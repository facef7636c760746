//! The parts that the holder of a pipeline's claim works on, and one turn of that work.

mod commands;
mod drain;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::debugging::Check;
use emu_core::types::Time;

use super::chaos::{DelayedStores, LateDoorbells};
use super::dma::Dma;
use super::egress::Egress;
use super::explain::Reporter;
use super::follow::Follower;
use super::ingress::Ingress;
use super::late_receives::LateReceives;
use super::overflows::OverflowWatch;
use super::poll_mode::{PollMode, TICK};
use super::publish::Publisher;
use super::qp_context::{SharedQpContext, Staged};
use super::qps::{Half, Qps};
use super::responder_resources::ResponderResources;
use super::schedule::Schedule;
use super::timers::Timers;
use super::{CallerState, Holder, PipelineConfig};
use crate::device::context::Health;
use crate::device::host_client::PipelineLease;
use crate::device::link::{Capture, Faults, Multicast, Receive, Transmit};
use crate::device::runtime::{ProgressThread, Runtime, Settings};
use crate::device::trace::Tracer;
use drain::Drain;

/// A turn that sends this many packets takes long enough for the time to matter.
const LONG_TURN: u64 = 64;
/// In polling mode, how long packets may lie unread while a caller only posts.
const MAX_UNREAD_TIME: Duration = Duration::from_micros(100);
/// How long a program spins in vain before it lets others have its core.
const SPIN_TIME: Duration = Duration::from_micros(12);
/// The batches read before an ACK timer fires. This empties any socket that is not being flooded.
const READS_BEFORE_TIMEOUT: usize = 4096;
/// Nothing tells a pipeline of new room at a peer, or of a late receive, so it looks again at
/// intervals that grow between these bounds.
const MIN_RETRY: Duration = Duration::from_micros(20);
const MAX_RETRY: Duration = Duration::from_millis(2);

pub(super) struct Engine {
    runtime: Arc<dyn Runtime>,
    settings: Settings,
    progress_thread: Arc<dyn ProgressThread>,
    callers: Arc<CallerState>,
    health: Arc<Health>,

    qps: Qps,
    follower: Follower,
    ingress: Ingress,
    overflows: OverflowWatch,
    late_receives: LateReceives,
    timers: Timers,
    /// Present under chaos, and for the `buffer-reuse` check.
    late_doorbells: Option<LateDoorbells>,
    schedule: Schedule,
    egress: Egress,
    publisher: Publisher,
    poll_mode: PollMode,
    responder_resources: ResponderResources,

    /// When a packet last came or went.
    last_traffic: Time,
    exit_drain: Option<Drain>,
}

impl Engine {
    pub fn new(lease: PipelineLease, callers: Arc<CallerState>, config: PipelineConfig) -> Self {
        let PipelineLease { link, socket_states, progress_thread, peers, recorder } = lease;
        let PipelineConfig { view, index, runtime, regions, srqs, health } = config;
        let (device, lane, settings) =
            (view.device(index), socket_states.lane(), runtime.settings());
        let chaos_seed = view.info.debugging.chaos.then_some(view.info.own_seed());

        let tracer = Tracer::new(recorder.clone(), &device);
        let link = Multicast::new(link, socket_states.clone(), peers.clone());
        let link = Capture::new(link, recorder, runtime.clone(), (&view, index));
        let link = Faults::new(link, runtime.clone(), (&view, index), socket_states.clone());

        let dma = Dma::new(regions, chaos_seed.map(|seed| Box::new(DelayedStores::new(seed))));
        let (now, auditor) = (runtime.now(), health.auditor.clone());
        let context =
            SharedQpContext::new(now, device, dma, srqs, socket_states.clone(), auditor, tracer);
        let qps = Qps::new(context, Reporter::new(view.clone(), index, peers.clone()));
        let rings_late = chaos_seed.is_some() || view.checks(Check::BufferReuse);
        Self {
            follower: Follower::new(view, index, health.destroy_log.clone()),
            ingress: Ingress::default(),
            overflows: OverflowWatch::new(&qps.context),
            late_receives: LateReceives::new(lane, runtime.scheduler()),
            timers: Timers::new(peers.clone(), settings.excuses_pauses),
            late_doorbells: rings_late.then(LateDoorbells::default),
            schedule: Schedule::default(),
            egress: Egress::new(link, &qps, peers, settings),
            publisher: Publisher::new(lane, health.events.clone(), chaos_seed),
            poll_mode: PollMode::new(settings.polling, callers.clone(), health.sleepers.clone()),
            responder_resources: ResponderResources::new(socket_states),
            qps,
            runtime,
            settings,
            progress_thread,
            callers,
            health,
            last_traffic: Time(0),
            exit_drain: None,
        }
    }

    /// Applies what the host, and forked children, have changed since the last turn.
    #[inline]
    pub fn follow_others(&mut self) {
        self.follower.catch_up(&mut self.qps, &mut self.egress);
    }

    /// Does a bounded share of the work. Returns whether more could be done at once.
    pub fn turn(&mut self, arrived: bool, holder: Holder) -> bool {
        self.read_clock();
        if self.late_doorbells.is_some() {
            self.callers.turns.fetch_add(1, Relaxed);
        }
        if self.is_stalled() {
            self.callers.is_quiet.store(true, Relaxed);
            return false;
        }
        let (packets_before, by_caller) = (self.packets(), holder == Holder::Caller);
        if self.late_receives.is_waiting() {
            self.late_receives.begin_turn(by_caller);
            self.late_receives.deliver(&mut self.qps);
        }
        if arrived || self.is_due_for_reading() {
            self.receive();
        }
        self.expire_timers();
        self.answer_doorbells(self.qps.now());

        // Responses wait for more WRITEs, or for stores that chaos has delayed.
        let now = self.qps.now();
        let coalescing = self.qps.context.staged.is_empty()
            && (holder == Holder::BusyThread && self.qps.can_coalesce_acks())
                | self.qps.context.dma.delays_stores_until(now).is_some();
        let ack_held = !coalescing && self.respond();
        if self.egress.link().credit(self.schedule.has_work(Half::Respond, &self.qps)) {
            self.overflows.check(&self.qps);
        }
        self.publish_unless_ack_is_paused();

        // Timers start from here, and packets may have taken a while.
        if self.packets() != packets_before && self.schedule.has_work(Half::Request, &self.qps) {
            self.read_clock();
        }
        let before_requests = self.egress.packets();
        self.transmit(Half::Request);
        let requests = self.egress.packets() - before_requests;
        if requests > 0 {
            self.poll_mode.saw_request();
        }
        let ack_held = ack_held && requests == 0;
        if !ack_held {
            self.egress.flush();
        }
        self.publish_unless_ack_is_paused();

        let busy = self.packets() != packets_before;
        if self.late_receives.is_waiting() {
            let shut_out = &self.callers.poll_was_shut_out;
            self.late_receives.judge(&mut self.qps, by_caller, busy, shut_out);
        }
        if requests >= LONG_TURN {
            self.read_clock();
        }
        if busy {
            self.callers.visits_at_traffic.store(self.callers.visits.load(Relaxed), Relaxed);
            self.last_traffic = self.qps.now();
        }
        self.callers.is_quiet.store(self.qps.now() - self.last_traffic > SPIN_TIME, Relaxed);
        self.plan_wake_up(holder, ack_held);
        if ack_held && !self.poll_mode.is_on() {
            self.egress.flush();
        }
        self.qps.any_ready(Half::Request)
            || self.qps.any_ready(Half::Respond) && !coalescing
            || self.ingress.has_unread()
            || !self.qps.context.staged.is_empty() && !self.schedule.has_paused_ack()
    }

    #[inline]
    fn read_clock(&mut self) {
        self.qps.context.now = self.runtime.now();
    }

    /// How many packets have come or gone.
    #[inline]
    fn packets(&self) -> u64 {
        self.egress.packets() + self.ingress.packets()
    }

    /// Whether a turn that has no news of packets should look for them all the same.
    fn is_due_for_reading(&self) -> bool {
        match self.poll_mode.is_on() {
            true => self.qps.now() - self.ingress.last_read() > MAX_UNREAD_TIME,
            false => self.ingress.has_unread(),
        }
    }

    fn receive(&mut self) {
        let link = self.egress.link();
        self.ingress.receive(link, &mut self.qps, &mut self.late_receives, &mut self.poll_mode);
    }

    fn transmit(&mut self, half: Half) {
        self.schedule.transmit(half, &mut self.qps, &mut self.egress);
    }

    fn publish(&mut self) {
        self.publisher.publish(&mut self.qps);
    }

    /// A program may exit on seeing a completion, so none is shown until the ACKs have left.
    fn publish_unless_ack_is_paused(&mut self) {
        if !self.schedule.has_paused_ack() {
            self.publish();
        }
    }

    fn expire_timers(&mut self) {
        if self.timers.expire(&mut self.qps, self.egress.link()) {
            // The peer was asked first, so whatever it had sent by then is in our socket now.
            for _ in 0..READS_BEFORE_TIMEOUT {
                self.receive();
                if !self.ingress.has_unread() {
                    break;
                }
            }
            self.timers.fire_overdue(&mut self.qps);
        }
    }

    /// Wakes the QPs whose doorbells have rung, or are due by `until` if they are answered late.
    fn answer_doorbells(&mut self, until: Time) {
        let (doorbells, qps) = (&self.callers.doorbells, &mut self.qps);
        let Some(late) = &mut self.late_doorbells else {
            return doorbells.answer(|index| qps.wake(index, Half::Request));
        };
        doorbells.answer(|index| late.ring(index, qps.now()));
        while let Some(index) = late.next_due(until) {
            qps.wake(index, Half::Request);
        }
    }

    /// Sends what the responders owe. Returns whether an ACK is being held to leave with a reply.
    fn respond(&mut self) -> bool {
        let mut held = false;
        if self.schedule.has_work(Half::Respond, &self.qps) {
            // An ACK that was held must not be overtaken.
            self.egress.flush();
            self.transmit(Half::Respond);
            let delivers =
                matches!(self.qps.context.staged.back(), Some((_, Staged::Receive { .. })));
            held = (self.poll_mode.expects_reply(delivers, self.qps.now()))
                .is_some_and(|why| self.egress.link().hold_ack(why));
            if !held {
                self.egress.flush();
            }
        }
        self.qps.responded();
        held
    }

    /// Whether a fault rule has stopped the pipeline. It then reads, sends and times nothing.
    #[inline]
    fn is_stalled(&mut self) -> bool {
        let Some(stall) = self.follower.check_stalls(&self.qps) else { return false };
        let now = self.qps.now();
        if stall.changed {
            // What was acknowledged before the stall must not be left unsaid.
            self.read_clock();
            self.transmit(Half::Respond);
            self.egress.flush();
            self.ingress.expect_more();
        }
        let Some(left) = stall.left else { return false };
        self.publish();
        self.poll_mode.switch_off();
        self.progress_thread.wake_at(now, Some(now + left).filter(|&end| end != Time::NEVER));
        true
    }

    fn plan_wake_up(&mut self, holder: Holder, ack_held: bool) {
        self.schedule.contend(&mut self.egress);
        let (now, was_polling) = (self.qps.now(), self.poll_mode.is_on());
        self.poll_mode.update(now, holder, ack_held || self.qps.senders() > 0, self.egress.link());
        if self.poll_mode.is_on() {
            return self.progress_thread.wake_at(now, Some(now + TICK));
        }
        let is_waiting = self.egress.has_unflushed()
            || self.schedule.has_qps_to_retry()
            || self.late_receives.is_waiting();
        let deadlines = [
            is_waiting.then(|| now + (now - self.last_traffic).clamp(MIN_RETRY, MAX_RETRY)),
            self.egress.link().deadline(),
            self.late_doorbells.as_ref().and_then(LateDoorbells::deadline),
            self.publisher.deadline(),
            self.qps.context.dma.delays_stores_until(now),
            self.qps.next_deadline(self.settings.lazy_timers),
            // A post may just have left its work to a tick, so there is one more.
            was_polling.then(|| now + TICK),
        ];
        self.progress_thread.wake_at(now, deadlines.into_iter().flatten().min());
    }

    /// Does now what chaos has left for later, as a QP is about to change or the process to end.
    fn end_delays(&mut self) {
        if self.late_doorbells.is_some() && !self.is_stalled() {
            self.read_clock();
            self.answer_doorbells(Time::NEVER);
            self.transmit(Half::Request);
        }
        self.qps.context.dma.land_stores();
        self.publish();
        self.publisher.release_all(&mut self.qps);
    }
}
