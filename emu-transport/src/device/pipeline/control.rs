//! The calls that change a pipeline. Each returns once it has taken effect.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use emu_core::memory::{Keys, Target};
use emu_core::qp::{ModifyError, QpAttr, QpChange, QpSetup, Transmitted};
use emu_core::types::Qpn;

use super::engine::Engine;
use super::{EXIT_POLL_INTERVAL, Pipeline};
use crate::device::queues::{WorkQueues, XrcSrq};
use crate::device::survey::QpStatus;
use crate::os::scheduling::{DeviceWait, RECHECK_INTERVAL};
use crate::shared::ranges::index_of;

impl Pipeline {
    /// Adds a QP in RESET, unless every number of the pipeline's range is taken.
    pub(crate) fn create_qp(
        &self,
        setup: QpSetup,
        queues: Arc<WorkQueues>,
        ordinal: u64,
    ) -> Option<Qpn> {
        self.call(move |engine| engine.create_qp(setup, queues, ordinal))?
    }

    /// Changes a QP. There is no result if the device has broken down.
    pub fn modify_qp(&self, qpn: Qpn, change: QpChange) -> Option<Result<(), ModifyError>> {
        self.when_settled(qpn, move |engine| engine.modify_qp(index_of(qpn), &change))?
    }

    /// A QP's attributes. There are none if the device has broken down.
    pub fn query_qp(&self, qpn: Qpn) -> Option<QpAttr> {
        self.call(move |engine| engine.query_qp(index_of(qpn)))?
    }

    /// How far a QP's requester has come.
    pub fn transmitted(&self, qpn: Qpn) -> Option<Transmitted> {
        self.call(move |engine| engine.transmitted(index_of(qpn)))?
    }

    pub(crate) fn describe_qps(&self) -> Vec<QpStatus> {
        self.call(|engine| engine.describe_qps()).unwrap_or_default()
    }

    /// Removes a QP. Its unfinished work has no completions.
    pub fn destroy_qp(&self, qpn: Qpn) {
        self.drain(Some(index_of(qpn)));
        self.when_settled(qpn, move |engine| engine.destroy_qp(index_of(qpn)));
    }

    pub(crate) fn add_keys(&self, target: Target) {
        self.call(move |engine| engine.regions().insert(target));
    }

    pub(crate) fn remove_keys(&self, keys: Keys) {
        self.call(move |engine| engine.regions().remove(keys));
    }

    pub(crate) fn set_srq(&self, number: u32, srq: Option<Arc<XrcSrq>>) {
        self.call(move |engine| match srq {
            Some(srq) => drop(engine.xrc_srqs().insert(number, srq)),
            None => drop(engine.xrc_srqs().remove(&number)),
        });
    }

    /// Fails the QP with this number, or every one that is out of RESET, as a fault rule asks.
    pub(crate) fn inject_fatal(&self, only: Option<Qpn>) {
        self.call(move |engine| engine.inject_fatal(only));
    }

    /// Tells the host's other processes not to wait for this one to read their packets.
    pub(crate) fn mark_stalled(&self) {
        self.call(Engine::mark_stalled);
    }

    /// Fails every QP and closes the link.
    pub(crate) fn unplug(&self) {
        self.call(Engine::unplug);
    }

    /// The same, with no completion and no event.
    pub(crate) fn disassociate(&self) {
        self.call(Engine::disassociate);
    }

    pub(crate) fn close(&self) {
        self.drain(None);
        self.unplug();
        self.progress_thread.stop();
    }

    /// Has the pipeline's next turns send what is owed or posted. Like [`Pipeline::exit_progress`],
    /// it takes no lock and allocates nothing, since `_exit` may be called by a signal handler.
    pub(crate) fn announce_exit(&self) {
        self.callers.is_exiting.store(true, Release);
    }

    /// A number that changes with each of those turns, until they are over.
    pub(crate) fn exit_progress(&self) -> Option<u32> {
        self.callers.is_exiting.load(Acquire).then(|| self.callers.exit_steps.load(Acquire))
    }

    /// Returns once the QP with this index, or every QP, has sent what it can.
    fn drain(&self, only: Option<usize>) {
        if !self.settings.drains {
            return;
        }
        let step = move |drain: Option<_>| {
            self.call(move |engine| {
                let mut drain = drain.unwrap_or_else(|| engine.begin_drain(only));
                engine.drain(&mut drain).then_some(drain)
            })?
        };
        let mut drain = step(None);
        while drain.is_some() {
            self.runtime.sleep(EXIT_POLL_INTERVAL);
            drain = step(drain);
        }
    }

    /// Runs `command` straight after the QP has sent the ACK that it owes, or its receiver has had
    /// its chance to make room for that.
    fn when_settled<R: Send + 'static>(
        &self,
        qpn: Qpn,
        command: impl FnOnce(&mut Engine) -> R + Copy + Send + 'static,
    ) -> Option<R> {
        let (mut wait, mut may_wait) = (DeviceWait::default(), self.settings.drains);
        loop {
            let attempt = move |engine: &mut Engine| match engine.settle(index_of(qpn)) {
                Err(receiver) if may_wait => Err(receiver),
                _ => Ok(command(engine)),
            };
            let receiver = match self.call(attempt)? {
                Ok(result) => return Some(result),
                Err(receiver) => receiver,
            };
            may_wait = wait.lasts(self.runtime.now(), &*self.runtime.scheduler(), receiver);
            self.runtime.sleep(RECHECK_INTERVAL);
        }
    }
}
