//! The state that the holder of a pipeline's claim works on, and one turn of that work.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use emu_core::qp::QueuePair;
use emu_core::types::{Qpn, Time};

use super::budget::Budget;
use super::delays::Delays;
use super::dma::Dma;
use super::drop_reasons::QpDebugState;
use super::egress::Egress;
use super::follow::Follower;
use super::ingress::Ingress;
use super::late_receives::{LateReceives, LateState};
use super::leaving::Drain;
use super::poll_mode::PollMode;
use super::qp_context::{QpContext, SendCounts, SharedQpContext, Staged};
use super::relaxed::DelayedStores;
use super::schedule::{Half, Schedule, Standing};
use super::tap::Instruments;
use super::timers::{QpTimer, Timers};
use super::{PipelineConfig, Signals};
use crate::RANGE_BITS;
use crate::context::Health;
use crate::link::{Link, Receipt};
use crate::queues::{ReceiveSlot, WorkQueues};
use crate::shared_memory::SocketStates;
use crate::trace::{Act, Tracer};

/// A QP's place in its pipeline's table.
pub(super) const fn index_of(qpn: Qpn) -> usize {
    (qpn.get() & ((1 << RANGE_BITS) - 1)) as usize
}

/// A turn that sends this many packets takes long enough for the time to matter.
const LONG_TURN: u64 = 64;

/// Who is taking a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Caller,
    Driver,
    /// The driver, which will take another turn before it sleeps.
    WakefulDriver,
}

/// A QP, and what its pipeline keeps about it.
pub(super) struct Slot {
    pub qp: QueuePair,
    pub queues: Arc<WorkQueues>,
    /// How many sends have ever been taken from the queue, and how many of them have ended.
    pub sends: SendCounts,
    /// On XRC: the SRQ that its last request named.
    pub srq: Option<u32>,
    /// The slot of the receive that it holds.
    pub receive_slot: Option<ReceiveSlot>,
    /// By [`Half`].
    pub standing: [Standing; 2],
    pub timer: QpTimer,
    /// For its last request packet.
    pub receipt: Option<Receipt>,
    /// It has unfinished sends, and is counted in [`Egress::senders`].
    pub sending: bool,
    pub late: LateState,
    /// How many QPs its context had made before it.
    pub ordinal: u64,
    pub debug_state: QpDebugState,
}

impl Slot {
    /// The QP, and the device as that QP sees it.
    pub fn open<'a>(
        &'a mut self,
        qp_context: &'a mut SharedQpContext,
    ) -> (&'a mut QueuePair, QpContext<'a>) {
        let (qpn, port) = (self.qp.setup().qpn, self.qp.port());
        let has_srq = self.qp.setup().srq_pd.is_some();
        (
            &mut self.qp,
            QpContext {
                shared: qp_context,
                queues: &self.queues,
                sends: &mut self.sends,
                srq: &mut self.srq,
                receive_slot: &mut self.receive_slot,
                debug_state: &mut self.debug_state,
                qpn,
                port,
                has_srq,
            },
        )
    }
}

#[derive(Default)]
pub(super) struct Slots(pub Vec<Option<Box<Slot>>>);

impl Slots {
    pub fn get(&mut self, index: usize) -> Option<&mut Slot> {
        self.0.get_mut(index)?.as_deref_mut()
    }

    pub fn peek(&self, index: usize) -> Option<&Slot> {
        self.0.get(index)?.as_deref()
    }
}

pub(crate) struct Engine {
    pub(super) lane: usize,
    pub(super) follower: Follower,
    pub(super) budget: Budget,
    pub(super) health: Arc<Health>,
    pub(super) signals: Arc<Signals>,
    pub(super) slots: Slots,
    /// Where the search for a free QP number starts, so that numbers are reused late.
    pub(super) next_index: usize,
    pub(super) qp_context: SharedQpContext,
    pub(super) egress: Egress,
    pub(super) ingress: Ingress,
    pub(super) late: LateReceives,
    pub(super) schedule: Schedule,
    pub(super) timers: Timers,
    pub(super) poll_mode: PollMode,
    pub(super) delays: Option<Box<Delays>>,
    pub(super) exit_drain: Option<Drain>,
}

impl Engine {
    pub(super) fn new(
        lane: usize,
        link: Box<dyn Link>,
        socket_states: SocketStates,
        instruments: Instruments,
        signals: Arc<Signals>,
        config: PipelineConfig,
    ) -> Self {
        let device = config.view.device(config.index);
        let auditor = config.health.auditor.clone();
        let host = &config.view.info;
        let delayed = host.debugging.chaos.then(|| Box::new(DelayedStores::new(host.seed)));
        Self {
            lane,
            late: LateReceives::new(link.scheduler()),
            delays: Delays::new(&config.view.info),
            follower: Follower::new(config.view, config.index),
            budget: Budget::new(socket_states.clone()),
            health: config.health,
            signals,
            slots: Slots::default(),
            next_index: 1,
            qp_context: SharedQpContext::new(
                link.now(),
                device.clone(),
                Dma::new(config.regions, delayed),
                config.srqs,
                socket_states.clone(),
                auditor,
                Tracer::new(&instruments, &device),
            ),
            egress: Egress::new(link, (config.index, device), instruments, socket_states),
            ingress: Ingress::default(),
            schedule: Schedule::default(),
            timers: Timers::default(),
            poll_mode: PollMode::default(),
            exit_drain: None,
        }
    }

    /// Does a bounded share of the work. Returns whether more could be done at once.
    pub(super) fn turn(&mut self, arrived: bool, holder: Holder) -> bool {
        self.read_clock();
        if self.delays.is_some() {
            self.signals.turns.fetch_add(1, Relaxed);
        }
        if self.is_stalled() {
            return false;
        }
        let packets_before = self.egress.packets + self.ingress.packets;
        if self.late.is_waiting() {
            self.late.begin_turn(holder == Holder::Caller);
            self.deliver_waiting_packets();
        }
        if arrived || self.is_due_for_reading() {
            self.receive();
        }
        self.expire_timers();
        self.answer_doorbells(self.qp_context.now);

        // Responses wait for more WRITEs, or for stores that chaos has delayed.
        let coalescing = self.qp_context.staged.is_empty()
            && (holder == Holder::WakefulDriver && self.ingress.can_coalesce())
                | self.qp_context.dma.delays_stores_until(self.qp_context.now).is_some();
        let ack_held = !coalescing && self.respond();
        self.egress.link.acknowledge(self.schedule.has_work(Half::Respond));
        if !self.schedule.is_holding_an_ack() {
            self.publish();
        }
        // Timers start from here, and packets may have taken a while.
        if self.egress.packets + self.ingress.packets != packets_before
            && self.schedule.has_work(Half::Request)
        {
            self.read_clock();
        }
        let before_requests = self.egress.packets;
        self.transmit(Half::Request);
        let requested = self.egress.packets != before_requests;
        if requested {
            self.poll_mode.ack_delay.saw_request();
        }
        if !ack_held || requested {
            self.flush();
        }
        if !self.schedule.is_holding_an_ack() {
            self.publish();
        }

        let busy = self.egress.packets + self.ingress.packets != packets_before;
        if busy {
            self.signals.visits_at_traffic.store(self.signals.visits.load(Relaxed), Relaxed);
        }
        if self.late.is_waiting() {
            self.judge_waiting_packets(holder == Holder::Caller, busy);
        }
        if self.egress.packets - before_requests >= LONG_TURN {
            self.read_clock();
        }
        self.plan_wake_up(busy, holder, ack_held && !requested);
        if ack_held && !self.signals.poll_mode.load(Relaxed) {
            self.flush();
        }
        self.schedule.is_ready(Half::Request)
            || self.schedule.is_ready(Half::Respond) && !coalescing
            || self.ingress.wants_turn()
            || !self.qp_context.staged.is_empty() && !self.schedule.is_holding_an_ack()
    }

    /// Sends what the responders owe. A program may exit on seeing a completion, so this comes
    /// before any is published. Returns whether an ACK is being held to leave with a reply.
    fn respond(&mut self) -> bool {
        let mut held = false;
        if self.schedule.has_work(Half::Respond) {
            // An ACK that was held must not be overtaken.
            self.flush();
            self.transmit(Half::Respond);
            let delivers =
                matches!(self.qp_context.staged.back(), Some((_, Staged::Receive { .. })));
            let is_answered = delivers && self.signals.poll_mode.load(Relaxed)
                || self.poll_mode.ack_delay.expects_answer(self.qp_context.now);
            held = is_answered && self.egress.tap.is_none() && self.egress.link.hold_ack();
            if !held {
                self.flush();
            }
        }
        self.ingress.answered();
        held
    }

    pub(super) fn read_clock(&mut self) -> Time {
        self.qp_context.now = self.egress.link.now();
        self.qp_context.now
    }

    /// Catches up with whatever a call into a QP has changed.
    pub(super) fn touched(&mut self, index: usize) {
        let Some(slot) = self.slots.get(index) else { return };
        self.qp_context.tracer.add(slot.qp.setup().qpn, || Act::Settled(slot.qp.vitals()));
        if slot.queues.show_state(slot.qp.state()) {
            // Pairs with the fence after posting a receive: the poster sees ERR and rings, or
            // this turn sees the receive and flushes it.
            fence(SeqCst);
            self.schedule.wake(slot, Half::Request);
        }
        let sending = slot.qp.has_unfinished_sends();
        if sending != std::mem::replace(&mut slot.sending, sending) {
            self.egress.senders =
                if sending { self.egress.senders + 1 } else { self.egress.senders - 1 };
        }
        self.timers.follow(index, slot);
    }
}
