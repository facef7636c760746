//! Finding and saying why a work request failed.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use emu_core::debugging::Check;
use emu_core::diagnosis::{Cause, Diagnosis, Evidence, Hearsay, NetStats};
use emu_core::memory::{Backing, Region};
use emu_core::qp::AddressVector;
use emu_core::reason::{Dropped, Failure};
use emu_core::types::{Lkey, Qpn, Time};
use emu_core::work::Completion;

use super::engine::{Engine, Slot, index_of};
use super::follow::Follower;
use super::qp_context::SharedQpContext;
use crate::drop_reasons::Subject;
use crate::pinning::Pin;
use crate::range_of;
use crate::sanitizer::Site;
use crate::shared_memory::SocketId;

/// How much earlier than its timer shows a request may have left, on a busy machine.
const SLACK: Duration = Duration::from_secs(1);

/// The least and the most for which the kernel's counts serve as a baseline.
const STATS_AGE: (Duration, Duration) = (Duration::from_millis(4), Duration::from_millis(50));

impl SharedQpContext {
    pub fn evidence<'a>(&'a self, slot: &'a Slot) -> Evidence<'a> {
        Evidence { qp: &slot.qp, device: &self.device, regions: &self.dma.regions }
    }
}

impl Follower {
    /// "emu0 QP 0x4001"
    pub fn name(&self, qpn: Qpn) -> String {
        format!("{} QP {qpn}", self.view.info.devices[self.device].name)
    }

    /// What the host knows of the fate of a QP's last requests.
    fn hearsay(
        &self,
        slot: &Slot,
        qp_context: &SharedQpContext,
        stats: Option<NetStats>,
    ) -> Hearsay {
        let (card, debug_state, host_state) =
            (slot.qp.card(), &slot.debug_state, self.view.shared_memory.host_state());
        let timeout = slot.qp.setup().ack_timeout(slot.qp.attr().timeout);
        let first_retry = debug_state.retrying.map_or(qp_context.now, |(_, since)| since);
        let since = Time(first_retry.0.saturating_sub((timeout + SLACK).as_nanos() as u64))
            .max(debug_state.connected);
        let port = qp_context.device.subnet.iter().position(|port| port.address == card.peer);
        let hear = |refused, since| {
            host_state
                .drop_reasons
                .read(Subject { port: port?, qpn: card.dest_qpn, refused })
                .filter(|heard| heard.time >= since)
        };
        let peer = port.and_then(|port| {
            self.view.shared_memory.get(SocketId::new(port, range_of(card.dest_qpn)))
        });
        let stalled = peer.is_some_and(|peer| peer.stalled.load(Acquire));
        Hearsay {
            unsent: debug_state
                .unsent
                .filter(|(time, _)| *time >= since)
                .map(|(_, dropped)| dropped),
            refusal: hear(true, debug_state.connected),
            drop: hear(false, since),
            harmed: stalled || host_state.harmed.load(Relaxed) > since.0,
            answered_before: debug_state.heard_from_peer,
            loss: debug_state.net_baseline.as_ref().zip(stats).and_then(|(before, now)| {
                now.loss_since(before, card.peer, debug_state.heard_from_peer)
            }),
        }
    }
}

/// The cause, and then any advice, each on a line of its own.
pub(super) fn lines(diagnosis: Diagnosis) -> String {
    format!(
        "\n{diagnosis}{}",
        diagnosis.advice().map(|advice| format!("\n{advice}")).unwrap_or_default()
    )
}

impl Engine {
    /// Notes the kernel's counts as a reliable QP is connected to another host.
    pub(super) fn note_connection(&mut self, index: usize) {
        let Some(slot) = self.slots.get(index) else { return };
        let peer = slot.qp.card().peer;
        if slot.qp.setup().service.is_reliable()
            && self.qp_context.device.subnet.iter().all(|port| port.address != peer)
        {
            let stats = self.egress.link.net_stats(slot.qp.port(), peer, STATS_AGE.1);
            slot.debug_state.net_baseline = Some(Box::new(stats));
        }
    }

    /// Notes the state of the sockets if a QP's timer is about to fire with no retry spent.
    pub(super) fn note_first_timeout(&mut self, index: usize) {
        if let Some(slot) = self.slots.get(index).filter(|slot| slot.qp.vitals().retries.0 == 0)
            && let Some(baseline) = &mut slot.debug_state.net_baseline
        {
            let timeout = slot.qp.setup().ack_timeout(slot.qp.attr().timeout);
            let age = (timeout / 2).clamp(STATS_AGE.0, STATS_AGE.1);
            let stats = self.egress.link.net_stats(slot.qp.port(), slot.qp.card().peer, age);
            (baseline.own, baseline.peer) = (stats.own, stats.peer);
        }
    }

    /// Gives a failed completion its diagnosis, and says it.
    #[cold]
    pub(super) fn explain(&mut self, completion: &mut Completion) {
        let Completion { qpn, kind, wr_id, .. } = *completion;
        let failure = completion.failure.filter(|failure| *failure != Failure::Flushed);
        let Some((failure, slot)) = failure.zip(self.slots.get(index_of(qpn))) else { return };
        let stats = (matches!(failure, Failure::RetryExceeded(_))
            && slot.debug_state.net_baseline.is_some())
        .then(|| self.egress.link.net_stats(slot.qp.port(), slot.qp.card().peer, Duration::ZERO));
        let hearsay = self.follower.hearsay(slot, &self.qp_context, stats);
        let diagnosis = self.qp_context.evidence(slot).failure(failure, &hearsay);
        completion.diagnosis = Some(diagnosis);
        let status = failure.status();
        let count = match failure {
            Failure::RetryExceeded(1) => ", after 1 transmission".into(),
            Failure::RetryExceeded(count) => format!(", after {count} transmissions"),
            _ => String::new(),
        };
        self.log_diagnosis(qpn, diagnosis, || {
            format!("{kind} (wr_id {wr_id}) failed with status {}, {status}{count}", status as u8)
        });
    }

    /// Says what happened to a QP and why, and sums up the flushes that followed.
    pub(super) fn log_diagnosis(
        &mut self,
        qpn: Qpn,
        diagnosis: Diagnosis,
        what: impl Fn() -> String,
    ) {
        let view = &self.follower.view;
        let flushed = self.flushes(qpn);
        let message =
            || format!("{}: {}{}{flushed}", self.follower.name(qpn), what(), lines(diagnosis));
        match diagnosis {
            Diagnosis { cause: Cause::StaleMemory { lkey, .. }, at_peer: false, .. } => {
                let registered = [("registered", self.registered_at(lkey))];
                view.find_or_explain(Check::StaleMemory, &registered, message);
            }
            _ => view.explain(message),
        }
    }

    #[allow(unsafe_code, reason = "a region knows its pin only by its address")]
    fn registered_at(&self, lkey: u32) -> Option<Site> {
        match self.qp_context.dma.regions.recall(lkey)? {
            // SAFETY: the region is still registered.
            (&Region { backing: Backing::Pinned(pin), .. }, true) => unsafe { Pin::of(pin) }.site(),
            _ => None,
        }
    }

    /// Says that work has succeeded on pages which the program no longer has where it registered them.
    #[cold]
    pub(super) fn explain_stale_regions(&mut self) {
        let view = &self.follower.view;
        for Lkey(lkey) in std::mem::take(&mut self.qp_context.dma.stale) {
            let Some((found, _)) = self.qp_context.dma.regions.recall(lkey) else { continue };
            let why = lines(Cause::stale_memory(found).into());
            let device = &view.info.devices[self.follower.device].name;
            let message =
                || format!("{device}: work used a region's old pages, as a NIC would{why}");
            let registered = [("registered", self.registered_at(lkey))];
            view.find_or_explain(Check::StaleMemory, &registered, message);
        }
    }

    /// A line on the flushes that are staged for a QP, or nothing.
    pub(super) fn flushes(&self, qpn: Qpn) -> String {
        if self.slots.peek(index_of(qpn)).is_none_or(|slot| !slot.qp.state().flushes_sends()) {
            return String::new();
        }
        match self
            .qp_context
            .staged
            .iter()
            .filter(|(other, staged)| *other == qpn && staged.is_flush())
            .count()
        {
            0 => String::new(),
            1 => "\n1 more request on this QP is flushed, with status 5".into(),
            count => format!("\n{count} more requests on this QP are flushed, with status 5"),
        }
    }

    /// Takes note of a packet that could not leave. Only an unreliable QP has no later failure to say so.
    #[cold]
    pub(super) fn unsent(&mut self, index: usize, path: &AddressVector, dropped: Dropped) {
        let Some(slot) = self.slots.get(index) else { return };
        slot.debug_state.unsent = Some((self.qp_context.now, dropped));
        let setup = *slot.qp.setup();
        if !setup.service.is_reliable() {
            let diagnosis =
                self.qp_context.device.obstacle(path).filter(|obstacle| !obstacle.at_peer);
            self.log_diagnosis(
                setup.qpn,
                diagnosis.unwrap_or(Cause::Dropped(dropped).into()),
                || "a message was not sent, though its completion will say that it was".into(),
            );
        }
    }
}
