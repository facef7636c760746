//! What the engine does for the control verbs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use emu_core::memory::RegionTable;
use emu_core::qp::{
    ModifyError, Progress, QpAttr, QpChange, QpSetup, QpState, QueuePair, Transmitted,
};
use emu_core::types::Qpn;
use emu_core::wire::Service;

use super::Engine;
use crate::device::link::{Transmit, Unplugged};
use crate::device::pipeline::XrcSrqs;
use crate::device::pipeline::drop_reasons::QpDebugState;
use crate::device::pipeline::ingress::Ingress;
use crate::device::pipeline::late_receives::LateReceives;
use crate::device::pipeline::qp_table::Slot;
use crate::device::pipeline::qps::Half;
use crate::device::pipeline::schedule::Schedule;
use crate::device::queues::WorkQueues;
use crate::device::survey::QpStatus;
use crate::device::trace::{Act, Attributes};
use crate::os::scheduling::DeviceProgress;

impl Engine {
    /// Runs a command between the stores that came before it and the completions that it causes.
    pub fn obey<R>(&mut self, command: impl FnOnce(&mut Self) -> R) -> R {
        self.qps.context.dma.land_stores();
        let result = command(self);
        self.publish();
        result
    }

    pub fn regions(&mut self) -> &mut RegionTable {
        &mut self.qps.context.dma.regions
    }

    pub fn xrc_srqs(&mut self) -> &mut XrcSrqs {
        &mut self.qps.context.srqs
    }

    fn lane(&self) -> usize {
        self.qps.context.socket_states.lane()
    }

    pub fn create_qp(
        &mut self,
        setup: QpSetup,
        queues: Arc<WorkQueues>,
        ordinal: u64,
    ) -> Option<Qpn> {
        let srq = setup.srq_pd.map(|_| (queues.receive.id(), queues.receive.len() as u32));
        let make = |qpn| Slot::new(QueuePair::new(QpSetup { qpn, ..setup }), queues, ordinal);
        let qpn = self.qps.table.insert(self.qps.context.socket_states.range, make)?;
        self.qps.context.tracer.add(qpn, || Act::Created(setup.service, srq));
        Some(qpn)
    }

    pub fn query_qp(&self, index: usize) -> Option<QpAttr> {
        Some(self.qps.table.get(index)?.qp.attr())
    }

    pub fn transmitted(&self, index: usize) -> Option<Transmitted> {
        Some(self.qps.table.get(index)?.qp.transmitted())
    }

    pub fn describe_qps(&self) -> Vec<QpStatus> {
        let describe = |slot: &Slot| QpStatus {
            process: std::process::id(),
            device: self.follower.device(),
            pipeline: self.lane() as u8,
            qpn: slot.qpn(),
            service: slot.qp.setup().service,
            attr: slot.qp.attr(),
            sends: slot.queues.send.len() as u64 + slot.sends.taken - slot.sends.ended,
            receives: slot.queues.receive.len() as u64,
            oldest: slot.qp.oldest_request(),
            retry: slot.debug_state.last_retry.filter(|_| {
                let (retrying, oldest) = (slot.debug_state.retrying, slot.qp.oldest_request());
                retrying.zip(oldest).is_some_and(|((psn, _), oldest)| psn == oldest.psn)
            }),
            parts: slot.queues.origin.parts,
        };
        self.qps.table.iter().map(describe).collect()
    }

    /// Sends the responses that a QP owes. If an ACK could not go, says whom that is waiting for.
    pub fn settle(&mut self, index: usize) -> Result<(), DeviceProgress> {
        self.read_clock();
        if self.late_doorbells.is_some() {
            self.end_delays();
        }
        let progress = self.egress.serve(&mut self.qps, index, Half::Respond);
        self.egress.flush();
        self.publish();
        match self.egress.has_unflushed()
            || progress == Progress::Paused && self.egress.blockage().is_ack
        {
            true => Err(self.egress.last_receiver()),
            false => Ok(()),
        }
    }

    pub fn modify_qp(
        &mut self,
        index: usize,
        change: &QpChange,
    ) -> Option<Result<(), ModifyError>> {
        self.late_receives.drop_waiting(&mut self.qps, Some(index));
        self.publish();
        self.publisher.release_all(&mut self.qps);
        let (lane, slot, context) =
            (self.lane(), self.qps.table.get_mut(index)?, &mut self.qps.context);
        let before = slot.qp.attr().max_dest_rd_atomic;
        let wanted = change.responder_resources().unwrap_or(before);
        if let Err(error) =
            self.responder_resources.claim(&context.device.traits.limits, before, wanted)
        {
            return Some(Err(error));
        }
        let was_unconnected = !slot.qp.state().takes_packets();
        if was_unconnected {
            slot.debug_state.connected = context.now;
        }
        let (qp, mut nic) = slot.open(context);
        let result = qp.modify(change, &mut nic);
        self.responder_resources.change(wanted, qp.attr().max_dest_rd_atomic);
        if result.is_ok() && qp.state() == QpState::Reset {
            slot.forget_records(context.auditor.as_deref());
            slot.debug_state = QpDebugState::default();
            slot.discard_work();
            slot.purge_completions(lane);
            self.egress.link().forget(slot.qpn());
        }
        context.tracer.add(slot.qpn(), || Act::Modified(Attributes::of(&slot.qp)));
        if was_unconnected && slot.qp.state().takes_packets() {
            if slot.qp.setup().service != Service::Ud {
                self.egress.link().connect(slot.qp.peer());
            }
            self.qps.reporter.about(slot, context).note_connection();
        }
        self.qps.wake(index, Half::Request);
        self.qps.touched(index);
        Some(result)
    }

    pub fn destroy_qp(&mut self, index: usize) {
        self.late_receives.drop_waiting(&mut self.qps, Some(index));
        self.publisher.release_all(&mut self.qps);
        if let Some(slot) = self.qps.remove(index) {
            self.qps.context.tracer.add(slot.qpn(), || Act::Destroyed);
            slot.forget_records(self.qps.context.auditor.as_deref());
            slot.purge_completions(self.lane());
            self.schedule.forget(index);
            self.responder_resources.change(slot.qp.attr().max_dest_rd_atomic, 0);
            self.egress.link().forget(slot.qpn());
        }
    }

    /// Fails the QP with this number, or every one that is out of RESET, as a fault rule asks.
    pub fn inject_fatal(&mut self, only: Option<Qpn>) {
        let is_victim = |slot: &&Slot| {
            slot.qp.state() != QpState::Reset && only.is_none_or(|only| only == slot.qpn())
        };
        for index in self.qps.table.iter().filter(is_victim).map(Slot::index).collect::<Vec<_>>() {
            if self.qps.fail_fatally(index)
                && let Some(report) = self.qps.report(index)
            {
                report.injected_failure();
            }
        }
    }

    /// Tells the host's other processes not to wait for this one to read their packets.
    pub fn mark_stalled(&mut self) {
        for socket_state in self.qps.context.own_sockets() {
            socket_state.stalled.store(true, Release);
        }
    }

    /// Fails every QP and closes the link.
    pub fn unplug(&mut self) {
        self.read_clock();
        self.late_receives.drop_waiting(&mut self.qps, None);
        self.transmit(Half::Respond);
        self.egress.link().flush_held();
        self.responder_resources.give_up();
        self.egress.link().link().inner = Box::new(Unplugged);
        for index in self.qps.table.iter().map(Slot::index).collect::<Vec<_>>() {
            self.qps.call(index, |qp, nic| qp.fail(nic));
        }
    }

    /// The same, with no completion and no event.
    pub fn disassociate(&mut self) {
        self.publisher.publish(&mut self.qps);
        self.publisher.is_discarding = true;
        for socket_state in self.qps.context.own_sockets() {
            socket_state.is_unplugged.store(true, Release);
        }
        self.unplug();
    }

    /// Gives up after a panic, which may have left any part half changed.
    pub fn break_down(&mut self) {
        self.health.fail();
        (self.schedule, self.ingress) = (Schedule::default(), Ingress::default());
        self.late_receives = LateReceives::new(self.lane(), self.runtime.scheduler());
        self.qps.clear_schedule();
        self.unplug();
        self.publish();
    }
}
