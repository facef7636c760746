//! Finding and saying why a work request failed.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use emu_core::debugging::{Check, Topic};
use emu_core::diagnosis::{Cause, Diagnosis, Evidence, Hearsay, NetStats};
use emu_core::memory::{Backing, Region};
use emu_core::qp::AddressVector;
use emu_core::qp::excuses::StopWait;
use emu_core::reason::{Dropped, Failure};
use emu_core::types::{Lkey, Qpn, Time};
use emu_core::work::Completion;

use super::dma::Dma;
use super::qp_context::SharedQpContext;
use super::qp_table::Slot;
use crate::device::queues::CompletionQueue;
use crate::device::runtime::Peers;
use crate::os::call_site::Site;
use crate::os::cluster;
use crate::os::pinning::Pin;
use crate::shared::cluster::Silence;
use crate::shared::drop_reasons::Subject;
use crate::shared::ranges::range_of;
use crate::shared::view::{HostView, Snapshot};
use crate::shared::{SharedMemory, SocketId};

/// How much earlier than its timer shows a request may have left, on a busy machine.
const SLACK: Duration = Duration::from_secs(1);

/// The least and the most for which the kernel's counts serve as a baseline.
const MIN_STATS_AGE: Duration = Duration::from_millis(4);
const MAX_STATS_AGE: Duration = Duration::from_millis(50);

/// The cause, and then any advice, each on a line of its own.
pub(super) fn lines(diagnosis: Diagnosis) -> String {
    format!(
        "\n{diagnosis}{}",
        diagnosis.advice().map(|advice| format!("\n{advice}")).unwrap_or_default()
    )
}

/// Writes one pipeline's messages.
pub(super) struct Reporter {
    view: Arc<HostView>,
    /// The device's place among its host's.
    device: usize,
    peers: Arc<dyn Peers>,
}

impl Reporter {
    pub fn new(view: Arc<HostView>, device: usize, peers: Arc<dyn Peers>) -> Self {
        Self { view, device, peers }
    }

    pub fn view(&self) -> &HostView {
        &self.view
    }

    pub fn about<'a>(&'a self, slot: &'a mut Slot, context: &'a SharedQpContext) -> Report<'a> {
        Report { reporter: self, slot, context }
    }

    /// "emu0 QP 0x4001"
    pub fn name(&self, qpn: Qpn) -> String {
        format!("{} QP {qpn}", self.view.device_name(self.device))
    }

    /// Says that work has succeeded on pages which the program no longer has where it registered them.
    #[cold]
    pub fn stale_regions(&self, dma: &mut Dma) {
        for Lkey(lkey) in std::mem::take(&mut dma.stale) {
            let Some((found, _)) = dma.regions.recall(lkey) else { continue };
            let why = lines(Cause::stale_memory(found).into());
            let device = self.view.device_name(self.device);
            let message =
                || format!("{device}: work used a region's old pages, as a NIC would{why}");
            let registered = [("registered", registered_at(dma, lkey))];
            self.view.find_or_explain(Check::StaleMemory, &registered, message);
        }
    }

    #[cold]
    pub fn overflow(&self, lost: u64) {
        self.view.explain(Topic::DroppedMessage, &[], || {
            format!(
                "{}: a full socket buffer has lost datagrams, {lost} this time, and UC and UD do not resend\n\
                 nothing pauses a sender on another machine: send more slowly, or raise --socket-buffer and net.core.rmem_max",
                self.view.device_name(self.device)
            )
        });
    }

    #[cold]
    pub fn cq_overrun(&self, cq: &CompletionQueue, qpn: Qpn) {
        let message = || {
            format!(
                "{}: a completion overran its CQ of {} entries, and the CQ and the QP have failed\n\
                 make the CQ as large as the queues that complete on it together, or poll it sooner",
                self.name(qpn),
                cq.capacity()
            )
        };
        self.view.find_or_explain(Check::CqOverrun, &[("created", cq.created_at())], message);
    }
}

#[allow(unsafe_code, reason = "a region knows its pin only by its address")]
fn registered_at(dma: &Dma, lkey: u32) -> Option<Site> {
    match dma.regions.recall(lkey)? {
        // SAFETY: the region is still registered.
        (&Region { backing: Backing::Pinned(pin), .. }, true) => unsafe { Pin::of(pin) }.site(),
        _ => None,
    }
}

/// One QP, with all that is needed to explain what has happened to it.
pub(super) struct Report<'a> {
    pub reporter: &'a Reporter,
    pub slot: &'a mut Slot,
    pub context: &'a SharedQpContext,
}

impl Report<'_> {
    pub fn evidence(&self) -> Evidence<'_> {
        let SharedQpContext { device, dma, .. } = self.context;
        Evidence { qp: &self.slot.qp, device, regions: &dma.regions }
    }

    /// Writes a message that starts with the QP's name, unless the host is quiet.
    pub fn say(&self, what: impl FnOnce() -> String) {
        self.explain(Topic::FailedWork, || {
            format!("{}: {}", self.reporter.name(self.slot.qpn()), what())
        });
    }

    /// The device's thread has no stack of the program's, so the QP's creation stands for the place.
    fn explain(&self, topic: Topic, text: impl FnOnce() -> String) {
        let created = self.slot.queues.origin.site.as_deref().copied();
        self.reporter.view.explain(topic, &[("the QP was created", created)], text);
    }

    fn ack_timeout(&self) -> Duration {
        self.slot.qp.setup().ack_timeout(self.slot.qp.attr().timeout)
    }

    fn net_stats(&self, max_age: Duration) -> NetStats {
        let own = self.context.device.port(self.slot.qp.port()).map(|port| port.address);
        self.reporter.peers.net_stats(own.unwrap_or_default(), self.slot.qp.card().peer, max_age)
    }

    /// What the host, and the peer's node, know of the fate of the QP's last requests.
    fn hearsay(&self, stats: Option<NetStats>) -> Hearsay {
        let (card, debug_state) = (self.slot.qp.card(), &self.slot.debug_state);
        let view = &self.reporter.view;
        let first_retry = debug_state.retrying.map_or(self.context.now, |(_, since)| since);
        let before =
            |time: Time, wait: Duration| Time(time.0.saturating_sub(wait.as_nanos() as u64));
        let since = before(first_retry, self.ack_timeout() + SLACK).max(debug_state.connected);
        let own_port = self.context.device.subnet.iter().position(|port| port.address == card.peer);
        let far = match own_port {
            Some(port) => Some((view.shared_memory.clone(), port)),
            None => self.reporter.peers.node_at(card.peer),
        };
        let hear = |refused, since| {
            let (memory, port) = far.as_ref()?;
            let subject = Subject { port: *port, qpn: card.dest_qpn, refused };
            memory.host_state().drop_reasons.read(subject).filter(|heard| heard.time >= since)
        };
        let has_harmed = |memory: &SharedMemory| memory.host_state().harmed.load(Relaxed) > since.0;
        let range = range_of(card.dest_qpn);
        let socket =
            far.as_ref().and_then(|(memory, port)| memory.get(SocketId::new(*port, range)));
        let is_peer_harmed = far.as_ref().is_some_and(|(memory, _)| has_harmed(memory))
            || socket.is_some_and(|socket| socket.stalled.load(Acquire));
        let counted = debug_state.net_baseline.as_ref().zip(stats).and_then(|(before, now)| {
            now.loss_since(before, card.peer, debug_state.heard_from_peer)
        });
        let far_port = || match socket?.is_unplugged.load(Acquire) {
            true => Some(Cause::unplugged(card.peer).at_peer()),
            false => Snapshot::read(&far.as_ref()?.0)?.1.obstacle(card.peer),
        };
        let is_sending = self.context.device.next_hop(&self.slot.qp.attr().path).is_ok();
        let silence = Silence {
            connected: debug_state.connected,
            first_retry,
            last_sent: before(self.context.now, self.ack_timeout() + self.ack_timeout() / 4),
        };
        let obstacle = view.cluster_obstacle(card.peer, silence);
        Hearsay {
            unsent: debug_state
                .unsent
                .filter(|(time, _)| *time >= since)
                .map(|(_, dropped)| dropped),
            obstacle: obstacle.or_else(far_port).filter(|_| is_sending),
            hears_of_drops: far.is_some(),
            refusal: hear(true, debug_state.connected),
            drop: hear(false, since),
            harmed: has_harmed(&view.shared_memory) || is_peer_harmed && own_port.is_some(),
            answered_before: debug_state.heard_from_peer,
            loss: is_peer_harmed.then(|| Cause::FaultRules.at_peer()).or(counted),
        }
    }

    /// Notes the kernel's counts as a reliable QP is connected to another host.
    pub fn note_connection(self) {
        let peer = self.slot.qp.card().peer;
        if self.slot.qp.setup().service.is_reliable()
            && self.context.device.subnet.iter().all(|port| port.address != peer)
        {
            self.slot.debug_state.net_baseline = Some(Box::new(self.net_stats(MAX_STATS_AGE)));
        }
    }

    /// Notes the state of the sockets if the QP's timer is about to fire with no retry spent.
    pub fn note_first_timeout(self) {
        if self.slot.qp.vitals().retries.spent == 0
            && let Some(mut baseline) = self.slot.debug_state.net_baseline.take()
        {
            let stats =
                self.net_stats((self.ack_timeout() / 2).clamp(MIN_STATS_AGE, MAX_STATS_AGE));
            (baseline.own, baseline.peer) = (stats.own, stats.peer);
            self.slot.debug_state.net_baseline = Some(baseline);
        }
    }

    /// Gives a failed completion its diagnosis, and says it.
    #[cold]
    pub fn failure(self, completion: &mut Completion) {
        let Completion { kind, wr_id, failure, .. } = *completion;
        let Some(failure) = failure.filter(|failure| *failure != Failure::Flushed) else { return };
        let has_baseline = self.slot.debug_state.net_baseline.is_some();
        let stats = (has_baseline && matches!(failure, Failure::RetryExceeded(_)))
            .then(|| self.net_stats(Duration::ZERO));
        let diagnosis = self.evidence().failure(failure, &self.hearsay(stats));
        completion.diagnosis = Some(diagnosis);
        let status = failure.status();
        let count = match failure {
            Failure::RetryExceeded(1) => ", after 1 transmission".into(),
            Failure::RetryExceeded(count) => format!(", after {count} transmissions"),
            _ => String::new(),
        };
        self.diagnosis(Topic::FailedWork, diagnosis, || {
            format!("{kind} (wr_id {wr_id}) failed with status {}, {status}{count}", status as u8)
        });
    }

    /// Says what happened to the QP and why, and sums up the flushes that followed.
    pub fn diagnosis(&self, topic: Topic, diagnosis: Diagnosis, what: impl Fn() -> String) {
        let (view, name) = (&self.reporter.view, || self.reporter.name(self.slot.qpn()));
        let message = || format!("{}: {}{}{}", name(), what(), lines(diagnosis), self.flushes());
        match diagnosis {
            Diagnosis { cause: Cause::StaleMemory { lkey, .. }, at_peer: false, .. } => {
                let registered = [("registered", registered_at(&self.context.dma, lkey))];
                view.find_or_explain(Check::StaleMemory, &registered, message);
            }
            _ => self.explain(topic, message),
        }
    }

    /// A line on the flushes that are staged for the QP, or nothing.
    fn flushes(&self) -> String {
        let staged = self.context.staged.iter();
        let flushes = staged.filter(|(qpn, staged)| *qpn == self.slot.qpn() && staged.is_flush());
        match if self.slot.qp.state().flushes_sends() { flushes.count() } else { 0 } {
            0 => String::new(),
            1 => "\n1 more request on this QP is flushed, with status 5".into(),
            count => format!("\n{count} more requests on this QP are flushed, with status 5"),
        }
    }

    pub fn injected_failure(self) {
        self.say(|| format!("failed fatally\na fault rule asked for this{}", self.flushes()));
    }

    /// Takes note of a packet that could not leave. Only an unreliable QP has no later failure to say so.
    #[cold]
    pub fn unsent(self, path: &AddressVector, dropped: Dropped) {
        self.slot.debug_state.unsent = Some((self.context.now, dropped));
        if !self.slot.qp.setup().service.is_reliable() {
            let obstacle = self.context.device.obstacle(path).filter(|obstacle| !obstacle.at_peer);
            self.diagnosis(
                Topic::DroppedMessage,
                obstacle.unwrap_or(Cause::Dropped(dropped).into()),
                || "a message was not sent, though its completion will say that it was".into(),
            );
        }
    }

    /// Reports a QP that has long been paused, if that is for a stopped process and no ACK timer will
    /// say so.
    pub fn long_pause(self) {
        let card = self.slot.qp.card();
        if self.slot.qp.timer().is_none()
            && let Some(pid) =
                self.reporter.peers.stopped_process(card.peer, range_of(card.dest_qpn))
        {
            self.stopped_peer(pid);
        }
    }

    pub fn stopped_peer(self, pid: u32) {
        let why = || lines(Cause::PeerStopped.into());
        let (node, pid) = cluster::split(pid);
        let node = node.map(|node| format!(" of {node}")).unwrap_or_default();
        self.say(|| {
            format!("a request has waited {:?} for process {pid}{node}{}", StopWait::NOTICE, why())
        });
    }
}
