//! The reasons for a hang that a device can see.

use std::collections::BTreeMap;

use emu_transport::shared::cluster::Silence;
use emu_verbs::{
    CmState, CmStatus, Counter, Gid, PortState, QpState, QpStatus, Resource, ResourceKind, Retry,
    Service, Survey, Unacknowledged,
};
use serde::{Deserialize, Serialize};

use super::{Picture, process_name};
use crate::message::counted;
use crate::stats;

/// From the likeliest down: the first few leave no doubt, and the last are also true of healthy programs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Kind {
    Stopped,
    UnacknowledgedEvents,
    LostWakeup,
    Unplugged,
    Separated,
    PortDown,
    NoReceive,
    NoTimeout,
    NoAnswer,
    Handshake,
    FailedQp,
    Busy,
    NeverConnected,
    DroppedMessages,
    NoSender,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cause {
    kind: Kind,
    pub process: Option<u32>,
    /// What is wrong, and then the advice.
    pub text: String,
}

impl Cause {
    fn of(process: u32, kind: Kind, text: String) -> Self {
        Self { kind, process: Some(process), text: format!("{}: {text}", process_name(process)) }
    }

    /// Its name in `status --json`.
    pub fn name(&self) -> &'static str {
        match self.kind {
            Kind::Stopped => "stopped",
            Kind::UnacknowledgedEvents => "unacked-events",
            Kind::LostWakeup => "lost-wakeup",
            Kind::Unplugged => "unplugged",
            Kind::Separated => "node-out-of-reach",
            Kind::PortDown => "port-down",
            Kind::NoReceive => "no-receive",
            Kind::NoTimeout => "no-timeout",
            Kind::NoAnswer => "no-answer",
            Kind::Handshake => "handshake",
            Kind::FailedQp => "failed-qp",
            Kind::Busy => "busy",
            Kind::DroppedMessages => "dropped-messages",
            Kind::NeverConnected => "never-connected",
            Kind::NoSender => "no-sender",
        }
    }
}

/// Puts the likeliest first. What healthy programs show too is worth saying only if nothing else is.
pub fn rank(mut causes: Vec<Cause>) -> Vec<Cause> {
    causes.sort_by_key(|cause| cause.kind);
    let first = causes.first().map(|cause| cause.kind);
    causes.retain(|cause| cause.kind < Kind::Busy || Some(cause.kind) == first);
    causes
}

impl Picture<'_> {
    /// The likeliest first. Each kind comes once for a process.
    pub fn causes(&self) -> Vec<Cause> {
        let Survey { qps, resources, identifiers, .. } = &self.now;
        let of_qps = qps.iter().filter_map(|qp| Some((qp.process, self.of_qp(qp)?)));
        let of_cqs = resources.iter().filter_map(|cq| Some((cq.process, self.of_cq(cq)?)));
        let of_ids =
            identifiers.iter().filter_map(|id| Some((id.process, self.of_identifier(id)?)));
        let mut firsts = BTreeMap::new();
        for (process, (kind, text)) in of_qps.chain(of_cqs).chain(of_ids) {
            firsts.entry((kind, process)).or_insert_with(|| Cause::of(process, kind, text));
        }
        let mut causes = self.of_processes();
        causes.extend(firsts.into_values());
        causes.extend(self.of_traffic());
        for Cause { text, .. } in &mut causes {
            *text = self.host.view().name_nodes(std::mem::take(text));
        }
        rank(causes)
    }

    /// The cause for something that waits for an address, if a partition or a crash lies between.
    fn of_peer(&self, name: &str, peer: Gid) -> Option<(Kind, String)> {
        let obstacle = self.host.view().cluster_obstacle(peer, Silence::NOW)?;
        let advice =
            "only a request with a timeout finds that out: send heartbeats, and time out waits";
        Some((Kind::Separated, format!("{name} waits for its peer, and {obstacle}\n{advice}")))
    }

    fn of_processes(&self) -> Vec<Cause> {
        let stopped = self.now.silent.iter().map(|&pid| {
            Cause::of(
                pid,
                Kind::Stopped,
                "it does not answer, and its peers wait for it\nis it stopped, or at a breakpoint?"
                    .into(),
            )
        });
        let blocked = self.now.processes.iter().filter_map(|status| {
            status.unacknowledged.iter().find_map(|events| match events {
                Unacknowledged::BlockedCall(text) => {
                    Some(Cause::of(status.process, Kind::UnacknowledgedEvents, text.clone()))
                }
                Unacknowledged::Events(_) => None,
            })
        });
        stopped.chain(blocked).collect()
    }

    fn of_qp(&self, qp: &QpStatus) -> Option<(Kind, String)> {
        let key = |qp: &QpStatus| (qp.device, qp.qpn.get());
        let before = &self.before.qps[self.before.qps.binary_search_by_key(&key(qp), key).ok()?];
        let (name, state) = (self.qp_name(qp), qp.attr.state);
        if (before.attr, before.oldest) != (qp.attr, qp.oldest) {
            return None;
        }
        let device = self.host.places().into_iter().nth(qp.device)?;
        if !device.is_present() && device.quirks().disassociates {
            let advice = "watch for IBV_EVENT_DEVICE_FATAL or RDMA_CM_EVENT_DEVICE_REMOVAL";
            let text = format!("{name} will complete nothing more, since its device was unplugged");
            return Some((Kind::Unplugged, format!("{text}\n{advice}")));
        }
        if let Some(cause) =
            self.of_peer(&name, qp.attr.path.dgid).filter(|_| qp.sends + qp.receives > 0)
        {
            return Some(cause);
        }
        let port = device.port(qp.attr.port).ok();
        if let Some(down) =
            port.map(|port| port.attr().port_state).filter(|&state| state != PortState::Active)
            && qp.sends + qp.receives > 0
        {
            return Some((
                Kind::PortDown,
                format!(
                    "{name} has work posted, and its port is {down}\nbring the port, or its network interface, up"
                ),
            ));
        }
        if let Some(oldest) = qp.oldest.filter(|oldest| oldest.is_sent && qp.service.is_reliable())
        {
            let request = format!("{name}: {} (wr_id {})", oldest.kind, oldest.wr_id);
            return Some(match (qp.retry, qp.attr.timeout) {
                (Some(Retry::Rnr), _) => (
                    Kind::NoReceive,
                    format!(
                        "{request} waits for the peer to post a receive\n\
                     with rnr_retry 7 it waits for ever: post the receive, or lower rnr_retry to get an error"
                    ),
                ),
                (_, 0) => (
                    Kind::NoTimeout,
                    format!(
                        "{request} has had no answer, and with timeout 0 it is never sent again\n\
                     a packet was lost, or the peer was not ready: give the QP a timeout, such as 14"
                    ),
                ),
                (_, timeout) => (
                    Kind::NoAnswer,
                    format!(
                        "{request} has had no answer, with timeout {timeout} and retry_cnt {}\n\
                     check that the peer's QP is in RTR, and that packets can reach it",
                        qp.attr.retry_cnt
                    ),
                ),
            });
        }
        match state {
            // A spare QP is no cause in a process that has connected others.
            QpState::Reset | QpState::Init if !self.connected.contains(&qp.process) => Some((
                Kind::NeverConnected,
                format!(
                    "{name} is still in {state}: its peer never connected\n\
                 check that the other side has started, and can reach this one to exchange addresses"
                ),
            )),
            // With traffic elsewhere, it is only what a connection that has ended leaves.
            QpState::Error if !self.has_traffic => Some((
                Kind::FailedQp,
                format!(
                    "{name} is in ERR, and will carry nothing more\n\
                 check the status of each completion"
                ),
            )),
            QpState::Rtr | QpState::Rts if qp.receives > 0 && qp.sends == 0 => {
                Some(self.of_idle_receiver(qp, &name))
            }
            _ => None,
        }
    }

    fn of_idle_receiver(&self, qp: &QpStatus, name: &str) -> (Kind, String) {
        let is_peers = |device: &emu_verbs::Device| {
            device
                .ports()
                .iter()
                .any(|port| port.gids().iter().any(|entry| entry.gid == qp.attr.path.dgid))
        };
        let device =
            self.host.places().iter().position(is_peers).filter(|_| qp.service != Service::Ud);
        let peer = device.map(|device| {
            let found =
                self.now.qps.binary_search_by_key(&(device, qp.attr.dest_qpn.get()), |qp| {
                    (qp.device, qp.qpn.get())
                });
            found.ok().map(|at| self.now.qps[at].attr.state)
        });
        let waits = format!("{name} waits for a message");
        match peer {
            Some(Some(state @ (QpState::Reset | QpState::Init))) => (
                Kind::NeverConnected,
                format!(
                    "{waits}, but its peer never connected: QP {} is still in {state}",
                    qp.attr.dest_qpn
                ),
            ),
            Some(None) => (
                Kind::NoSender,
                format!(
                    "{waits}, but its peer, QP {}, does not exist\na QP hears nothing of a peer's end until it sends",
                    qp.attr.dest_qpn
                ),
            ),
            _ => (Kind::NoSender, format!("{waits}, and none is being sent")),
        }
    }

    fn of_cq(&self, resource: &Resource) -> Option<(Kind, String)> {
        let at = self
            .before
            .resources
            .binary_search_by_key(&resource.number, |before| before.number)
            .ok()?;
        let ResourceKind::Cq(cq) = resource.kind else { return None };
        let advice = match cq.armed {
            true => {
                "it was armed after they arrived: poll again after ibv_req_notify_cq, until it is empty"
            }
            false => "it is not armed: call ibv_req_notify_cq, and then poll again",
        };
        (cq.stranded && cq.awaited && self.before.resources[at] == *resource).then(|| {
            let held = counted(cq.completions as u64, "unpolled completion");
            (Kind::LostWakeup, format!("a lost wake-up: it sleeps on the channel of CQ {}, which holds {held}\n{advice}", resource.number))
        })
    }

    fn of_identifier(&self, id: &CmStatus) -> Option<(Kind, String)> {
        let at = self.before.identifiers.binary_search_by_key(&id.id, |before| before.id).ok()?;
        let name = super::waits::identifier_name(id);
        match id.state {
            _ if self.before.identifiers[at] != *id => None,
            CmState::Listening if id.has_unread_events => Some((
                Kind::Handshake,
                format!(
                    "{name} has events on its channel that nothing reads\ncall rdma_get_cm_event"
                ),
            )),
            CmState::Listening if id.events_taken == 0 => Some((
                Kind::NeverConnected,
                format!(
                    "{name} is listening, and its peer never connected\n\
                 check that the client has started, and that it connects to this port at {}",
                    self.host.address()
                ),
            )),
            state if state.is_connecting() || state == CmState::DisconnectSent => {
                let separated = id.peer.and_then(|peer| self.of_peer(&name, peer.ip().into()));
                separated.or(Some((Kind::Handshake, format!("{name} {}", state.in_words()))))
            }
            _ => None,
        }
    }

    fn of_traffic(&self) -> Option<Cause> {
        let total = |counter| stats::total(self.host, counter);
        let unreceived = total(Counter::OutOfBuffer).saturating_sub(total(Counter::RnrNaksSent));
        let lost =
            total(Counter::Faults) + total(Counter::Overflows) + total(Counter::TransmitDiscards);
        // The counters are of the host's whole life, so they matter only while such a QP waits.
        let waits = |qp: &QpStatus| !qp.service.is_reliable() && qp.receives > 0;
        let (kind, text) = match (unreceived, lost) {
            _ if self.has_traffic => {
                (Kind::Busy, "packets still flow, so the command may only be slow".into())
            }
            _ if !self.now.qps.iter().any(waits) => return None,
            (0, 0) => return None,
            (0, _) => (
                Kind::DroppedMessages,
                format!(
                    "a UC or UD QP waits for a message, and faults, overflows or dead routes have met {}\nthose services do not retry: the program must",
                    counted(lost, "packet")
                ),
            ),
            _ => (
                Kind::DroppedMessages,
                format!(
                    "a UC or UD QP waits for a message, and no receive was posted for {}\npost receives before the peer sends: those services do not retry",
                    counted(unreceived, "earlier one")
                ),
            ),
        };
        Some(Cause { kind, process: None, text })
    }
}
