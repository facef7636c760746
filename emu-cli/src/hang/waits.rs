//! What each process waits for.

use std::collections::BTreeSet;

use emu_verbs::{CmState, CmStatus, CqStatus, QpStatus, ResourceKind, Retry, Unacknowledged};

use super::{LISTED, Picture, process_name};
use crate::message::counted;

/// "the rdma_cm identifier on 10.0.0.1:7 to 10.0.0.2:41000"
pub(super) fn identifier_name(id: &CmStatus) -> String {
    let local = id.local.map(|local| format!(" on {local}")).unwrap_or_default();
    let peer = id.peer.map(|peer| format!(" to {peer}")).unwrap_or_default();
    format!("the rdma_cm identifier{local}{peer}")
}

fn describe_cq(number: u32, cq: &CqStatus) -> String {
    let armed = if cq.armed { "armed" } else { "not armed" };
    format!(
        "CQ {number} is {armed}, and holds {}",
        counted(cq.completions as u64, "unpolled completion")
    )
}

/// The first few lines, and a count of the rest.
fn list(text: &mut String, lines: Vec<String>, noun: &str) {
    text.extend(lines.iter().take(LISTED).map(|line| format!("  {line}\n")));
    if lines.len() > LISTED {
        *text +=
            &format!("  and {}\n", counted((lines.len() - LISTED) as u64, &format!("more {noun}")));
    }
}

impl Picture<'_> {
    /// Those that have answered, and those that have only identifiers.
    pub(super) fn processes(&self) -> BTreeSet<u32> {
        let with_identifiers = self.now.identifiers.iter().map(|id| id.process);
        let all = self.now.processes.iter().map(|status| status.process).chain(with_identifiers);
        all.filter(|pid| !self.now.silent.contains(pid)).collect()
    }

    fn describe_qp(&self, qp: &QpStatus) -> String {
        let (sends, receives) =
            (counted(qp.sends, "unfinished send"), counted(qp.receives, "receive"));
        let oldest = qp.oldest.map(|oldest| {
            let progress = match (oldest.is_sent, qp.retry) {
                (false, _) => "has not left",
                (true, Some(Retry::Rnr)) => "has had an RNR NAK",
                (true, Some(_)) => "has been sent again",
                (true, None) => "is not acknowledged",
            };
            format!(
                "; the oldest is {} (wr_id {}), whose PSN {} {progress}",
                oldest.kind, oldest.wr_id, oldest.psn
            )
        });
        format!(
            "{} is in {}, with {receives} and {sends}{}",
            self.qp_name(qp),
            qp.attr.state,
            oldest.unwrap_or_default()
        )
    }

    fn describe_process(&self, pid: u32) -> String {
        let status = self.now.processes.iter().find(|status| status.process == pid);
        let own = self.now.resources.iter().filter(|resource| resource.process == pid);
        let cqs: Vec<_> = own
            .filter_map(|resource| match resource.kind {
                ResourceKind::Cq(cq) => Some((resource.number, cq)),
                _ => None,
            })
            .collect();
        let unacknowledged = status.map_or(&[][..], |status| &status.unacknowledged);
        let waits = [
            (cqs.iter().any(|(_, cq)| cq.awaited), "a completion event"),
            (status.is_some_and(|status| status.awaits_cm_event), "an rdma_cm event"),
            (
                unacknowledged.iter().any(|it| matches!(it, Unacknowledged::BlockedCall(_))),
                "its own acknowledgement of an event",
            ),
        ];
        let waits: Vec<_> =
            waits.into_iter().filter_map(|(holds, what)| holds.then_some(what)).collect();
        let mut text = match waits.is_empty() {
            true if status.is_none() => {
                format!("{} has only rdma_cm identifiers\n", process_name(pid))
            }
            true => format!(
                "{} polls, or waits for something other than the device\n",
                process_name(pid)
            ),
            false => format!("{} waits for {}\n", process_name(pid), waits.join(" and ")),
        };

        let mut qps: Vec<_> = self.now.qps.iter().filter(|qp| qp.process == pid).collect();
        qps.sort_by_key(|qp| qp.sends == 0);
        list(&mut text, qps.into_iter().map(|qp| self.describe_qp(qp)).collect(), "QP");
        let busy = cqs.iter().filter(|(_, cq)| cq.armed || cq.awaited || cq.completions > 0);
        list(&mut text, busy.map(|(number, cq)| describe_cq(*number, cq)).collect(), "CQ");
        let owed = unacknowledged.iter().map(|events| match events {
            Unacknowledged::Events(count) => {
                format!("it has not acknowledged {}", counted(*count, "event"))
            }
            Unacknowledged::BlockedCall(text) => text.lines().next().unwrap_or_default().into(),
        });
        list(&mut text, owed.collect(), "context");
        let unsettled = self.now.identifiers.iter().filter(|id| {
            id.process == pid && (id.state != CmState::Established || id.has_unread_events)
        });
        let describe = |id: &CmStatus| {
            let unread = if id.has_unread_events { "; its channel has unread events" } else { "" };
            format!("{} {}{unread}", identifier_name(id), id.state.in_words())
        };
        list(&mut text, unsettled.map(describe).collect(), "identifier");
        text
    }

    pub(super) fn waits(&self) -> String {
        self.processes().into_iter().map(|pid| self.describe_process(pid)).collect()
    }
}
