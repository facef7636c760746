//! The commands that change a pipeline. Each returns once it has taken effect.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Release};

use emu_core::memory::{Keys, RegionTable, Target};
use emu_core::qp::{ModifyError, Progress, QpAttr, QpChange, QpSetup, QpState, QueuePair};
use emu_core::types::Qpn;

use super::drop_reasons::QpDebugState;
use super::engine::{Engine, Slot, index_of};
use super::late_receives::LateReceives;
use super::schedule::{Half, Schedule};
use super::{Pipeline, XrcSrqs};
use crate::RANGE_BITS;
use crate::context::Health;
use crate::host_client::QpStatus;
use crate::link::Unplugged;
use crate::queues::{WorkQueues, XrcSrq};
use crate::sanitizer::Owner;
use crate::scheduling::DeviceWait;
use crate::view::HostView;

/// What a new pipeline gets from its context.
pub(crate) struct PipelineConfig {
    pub view: Arc<HostView>,
    /// The device's place among its host's.
    pub index: usize,
    pub regions: RegionTable,
    pub srqs: XrcSrqs,
    pub health: Arc<Health>,
}

impl Pipeline {
    /// Adds a QP in RESET, unless every number of the pipeline's range is taken.
    pub(crate) fn create_qp(
        &self,
        setup: QpSetup,
        queues: Arc<WorkQueues>,
        ordinal: u64,
    ) -> Option<Qpn> {
        self.call(move |engine| engine.add(|qpn| QpSetup { qpn, ..setup }, queues, ordinal))?
    }

    /// Changes a QP. There is no result if the device has broken down.
    pub fn modify_qp(&self, qpn: Qpn, change: QpChange) -> Option<Result<(), ModifyError>> {
        self.when_settled(qpn, move |engine| engine.modify(index_of(qpn), &change))?
    }

    /// A QP's attributes. There are none if the device has broken down.
    pub fn query_qp(&self, qpn: Qpn) -> Option<QpAttr> {
        self.call(move |engine| Some(engine.slots.get(index_of(qpn))?.qp.attr()))?
    }

    pub(crate) fn describe_qps(&self) -> Vec<QpStatus> {
        let describe = |engine: &mut Engine| {
            let (process, device, pipeline) =
                (std::process::id(), engine.follower.device, engine.lane as u8);
            let describe = |slot: &Slot| QpStatus {
                process,
                device,
                pipeline,
                qpn: slot.qp.setup().qpn,
                service: slot.qp.setup().service,
                attr: slot.qp.attr(),
                sends: slot.queues.send.len() as u64 + slot.sends.taken - slot.sends.ended,
                receives: slot.queues.receive.len() as u64,
            };
            engine.slots.0.iter().flatten().map(|slot| describe(slot)).collect()
        };
        self.call(describe).unwrap_or_default()
    }

    /// Removes a QP. Its unfinished work has no completions.
    pub fn destroy_qp(&self, qpn: Qpn) {
        self.drain(Some(index_of(qpn)));
        self.when_settled(qpn, move |engine| engine.remove(index_of(qpn)));
    }

    pub(crate) fn add_keys(&self, target: Target) {
        self.call(move |engine| engine.qp_context.dma.regions.insert(target));
    }

    pub(crate) fn set_srq(&self, number: u32, srq: Option<Arc<XrcSrq>>) {
        self.call(move |engine| match srq {
            Some(srq) => drop(engine.qp_context.srqs.insert(number, srq)),
            None => drop(engine.qp_context.srqs.remove(&number)),
        });
    }

    pub(crate) fn remove_keys(&self, keys: Keys) {
        self.call(move |engine| engine.qp_context.dma.regions.remove(keys));
    }

    /// Fails the QP with this number, or every one that is out of RESET, as a fault rule asks.
    pub(crate) fn inject_fatal(&self, only: Option<Qpn>) {
        self.call(move |engine| engine.inject_fatal(only));
    }

    /// Tells the host's other processes not to wait for this one to read their packets.
    pub(crate) fn go_deaf(&self) {
        self.call(|engine| {
            let ports = 1..=engine.qp_context.device.ports().len() as u8;
            ports.for_each(|port| {
                engine.qp_context.socket_states.on(port).stalled.store(true, Release)
            });
        });
    }

    /// Fails every QP and closes the link.
    pub(crate) fn unplug(&self) {
        self.call(Engine::unplug);
    }

    pub(crate) fn close(&self) {
        self.drain(None);
        self.unplug();
        self.driver.stop();
    }

    /// Runs `command` straight after the QP has sent the ACK that it owes, or its receiver has had
    /// its chance to make room for that.
    fn when_settled<R: Send + 'static>(
        &self,
        qpn: Qpn,
        command: impl FnOnce(&mut Engine) -> R + Copy + Send + 'static,
    ) -> Option<R> {
        let (mut wait, mut waiting) = (DeviceWait::default(), true);
        loop {
            let attempt = move |engine: &mut Engine| match engine.settle(index_of(qpn)) || !waiting
            {
                true => Ok(command(engine)),
                false => Err(engine.egress.last_receiver()),
            };
            match self.call(attempt)? {
                Ok(result) => return Some(result),
                Err(Some((pid, progress))) => waiting = wait.pause(Some(pid), progress),
                Err(None) => waiting = wait.pause(None, 0),
            }
        }
    }
}

impl Engine {
    fn add(
        &mut self,
        setup: impl FnOnce(Qpn) -> QpSetup,
        queues: Arc<WorkQueues>,
        ordinal: u64,
    ) -> Option<Qpn> {
        let size = 1 << RANGE_BITS;
        let mut candidates = (self.next_index..self.next_index + size).map(|index| index % size);
        let index = candidates.find(|&index| self.slots.get(index).is_none())?;
        self.next_index = index + 1;
        let qpn = Qpn::new(self.qp_context.socket_states.range << RANGE_BITS | index as u32);
        if self.slots.0.len() <= index {
            self.slots.0.resize_with(index + 1, || None);
        }
        let (sends, standing, timer) = Default::default();
        let qp = QueuePair::new(setup(qpn));
        self.slots.0[index] = Some(Box::new(Slot {
            qp,
            queues,
            sends,
            srq: None,
            receive_slot: None,
            standing,
            timer,
            receipt: None,
            sending: false,
            late: Default::default(),
            ordinal,
            debug_state: QpDebugState::default(),
        }));
        Some(qpn)
    }

    fn inject_fatal(&mut self, only: Option<Qpn>) {
        let qps = self.slots.0.iter().flatten().map(|slot| (slot.qp.setup().qpn, slot.qp.state()));
        let victims = qps
            .filter(|&(qpn, state)| state != QpState::Reset && only.is_none_or(|only| only == qpn));
        for (qpn, _) in victims.collect::<Vec<_>>() {
            if self.fail_fatally(index_of(qpn)) {
                self.follower.view.explain(|| {
                    format!(
                        "{}: failed fatally\na fault rule asked for this{}",
                        self.follower.name(qpn),
                        self.flushes(qpn)
                    )
                });
            }
        }
    }

    fn remove(&mut self, index: usize) {
        self.drop_waiting_packets(Some(index));
        self.release_held(None);
        if let Some(slot) = self.slots.0.get_mut(index).and_then(Option::take) {
            slot.forget_records(&self.health);
            self.egress.senders -= u32::from(slot.sending);
            slot.purge_completions(self.lane);
            self.schedule.forget(index);
            self.budget.change(slot.qp.attr().max_dest_rd_atomic, 0);
            self.egress.tap.iter_mut().for_each(|tap| tap.forget(slot.qp.setup().qpn));
        }
    }

    /// Sends what the QP owes. Returns false if an ACK could not go.
    fn settle(&mut self, index: usize) -> bool {
        self.read_clock();
        if self.delays.is_some() {
            self.hurry();
        }
        let held = self.serve(index, Half::Respond) == Progress::Paused && self.egress.blocked.1;
        let flushed = self.egress.flush();
        self.publish();
        flushed && !held
    }

    fn modify(&mut self, index: usize, change: &QpChange) -> Option<Result<(), ModifyError>> {
        self.drop_waiting_packets(Some(index));
        self.publish();
        self.release_held(None);
        let slot = self.slots.get(index)?;
        let before = slot.qp.attr().max_dest_rd_atomic;
        let wanted = change.responder_resources().unwrap_or(before);
        if let Err(error) = self.budget.claim(&self.qp_context.device.traits.limits, before, wanted)
        {
            return Some(Err(error));
        }
        let was_unconnected = !slot.qp.state().takes_packets();
        if was_unconnected {
            slot.debug_state.connected = self.qp_context.now;
        }
        let (qp, mut nic) = slot.open(&mut self.qp_context);
        let result = qp.modify(change, &mut nic);
        self.budget.change(wanted, qp.attr().max_dest_rd_atomic);
        if result.is_ok() && qp.state() == QpState::Reset {
            slot.forget_records(&self.health);
            slot.debug_state = QpDebugState::default();
            slot.discard_work();
            slot.purge_completions(self.lane);
            self.egress.tap.iter_mut().for_each(|tap| tap.forget(slot.qp.setup().qpn));
        }
        self.schedule.wake(slot, Half::Request);
        if was_unconnected && slot.qp.state().takes_packets() {
            self.note_connection(index);
        }
        self.touched(index);
        Some(result)
    }

    fn unplug(&mut self) {
        self.read_clock();
        self.drop_waiting_packets(None);
        self.transmit(Half::Respond);
        self.egress.release_all();
        self.budget.give_up();
        self.egress.link = Box::new(Unplugged(self.read_clock()));
        for index in 0..self.slots.0.len() {
            if let Some(slot) = self.slots.get(index) {
                let (qp, mut nic) = slot.open(&mut self.qp_context);
                qp.fail(&mut nic);
                self.touched(index);
            }
        }
    }

    /// Gives up after a panic, which may have left any of this half changed.
    pub(super) fn break_down(&mut self) {
        self.health.fail();

        (self.schedule, self.timers, self.ingress) =
            (Schedule::default(), Default::default(), Default::default());
        self.late = LateReceives::new(self.egress.link.scheduler());
        self.qp_context.receives_hidden = false;
        for slot in self.slots.0.iter_mut().flatten() {
            (slot.standing, slot.late) = Default::default();
        }
        self.unplug();
        self.publish();
    }
}

impl Slot {
    /// As the libraries of most devices do, when a QP is reset or destroyed.
    fn purge_completions(&self, lane: usize) {
        if !self.qp.setup().quirks.purges_completions {
            return;
        }
        for cq in [&self.queues.send_cq, &self.queues.receive_cq] {
            cq.purge(lane, self.qp.setup().qpn);
        }
    }

    /// Drops the records of its work, which has been discarded.
    fn forget_records(&self, health: &Health) {
        if let Some(auditor) = &health.auditor {
            auditor.forget(Owner::Qp(self.qp.setup().qpn));
            self.debug_state.receive_record.inspect(|&record| auditor.cancel(record));
        }
    }

    /// Empties the queues without completions, as a move to RESET does.
    fn discard_work(&mut self) {
        let (mut send, mut receive) = Default::default();
        while self.queues.send.take(&mut send) {
            self.sends.taken += 1;
        }
        self.sends.ended = self.sends.taken;
        self.queues.send.released.fetch_max(self.sends.taken, AcqRel);
        self.receive_slot = None;
        while self.qp.setup().srq_pd.is_none() && self.queues.receive.take(&mut receive).is_some() {
        }
    }
}
