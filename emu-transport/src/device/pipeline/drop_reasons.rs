//! What a receiver does about a request that it does not execute. A reliable sender on the same
//! host, or in its cluster, reads the reason from shared memory. For any other sender, the receiver prints it.

use std::collections::VecDeque;
use std::mem::discriminant;
use std::num::NonZeroU32;
use std::time::Duration;

use emu_core::debugging::Topic;
use emu_core::diagnosis::{Cause, DropReason, NetStats};
use emu_core::qp::QpState;
use emu_core::reason::{Dropped, Note, Refusal, Retry};
use emu_core::types::{Gid, Psn, Time};
use emu_core::wire::{Header, IpHeader, Kind, Service};

use super::chaos::Pace;
use super::explain::{Report, lines};
use crate::shared::drop_reasons::Subject;
use crate::shared::view::HostView;

/// A recorded reason is renewed no more often than this.
const RENEWAL: Duration = Duration::from_millis(1);
/// A request from another host that is dropped this often has met more than a race or a loss.
const PERSISTENT: u32 = 4;
/// After this long, a QP that retries for ever says so.
pub(super) const RNR_NOTICE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
struct Incident {
    time: Time,
    cause: Cause,
    /// That of the first request that met it, and how often that request has come.
    psn: Psn,
    count: u32,
}

/// What is kept about a QP for the sake of debugging.
#[derive(Default)]
pub(super) struct QpDebugState {
    /// When it last entered RTR.
    pub connected: Time,
    /// The PSN that it last had to resend, and when it first had to.
    pub retrying: Option<(Psn, Time)>,
    /// Why it last had to.
    pub last_retry: Option<Retry>,
    /// Whether it has taken a packet from its peer.
    pub heard_from_peer: bool,
    /// The kernel's counts: of ICMP when it was connected, and of overflows at its last first timeout.
    pub net_baseline: Option<Box<NetStats>>,
    /// The last packet that could not leave.
    pub unsent: Option<(Time, Dropped)>,
    /// The records of its started sends, each with the send's count.
    pub send_records: VecDeque<(u64, NonZeroU32)>,
    /// That of the receive that it holds.
    pub receive_record: Option<NonZeroU32>,
    pub pace: Pace,
    incident: Option<Incident>,
    /// The PSN whose long wait for a receive has been mentioned.
    waiting: Option<Psn>,
}

/// "a SEND from ::ffff:127.0.0.2"
fn describe(source: Gid, header: &Header) -> String {
    let what = match header.operation().kind() {
        Kind::Send if header.bth.opcode.service == Service::Ud => {
            return format!("a datagram from QP {} at {source}", header.deth.source_qp);
        }
        Kind::Send => "a SEND",
        Kind::Write => "a WRITE",
        Kind::Read => "a READ",
        Kind::Atomic => "an atomic",
        _ => "a request",
    };
    format!("{what} from {source}")
}

fn is_request(header: &Header) -> bool {
    !header.operation().kind().is_response() && header.operation().kind() != Kind::Cnp
}

/// Deals with a packet for a QP that one of the host's ports lacks. If the QP may have `existed`,
/// the packet is no more than a late one.
pub(crate) fn report_stray(
    view: &HostView,
    (port, time): (usize, Time),
    (ip, header): (&IpHeader, &Header),
    existed: bool,
) {
    let (source, qpn) = (ip.source, header.bth.dest_qp);
    let cause = Cause::Dropped(Dropped::NoSuchQp(qpn));
    if !is_request(header) {
        return;
    }
    if header.bth.opcode.service.is_reliable() && view.is_near(source) {
        let drop_reason = DropReason { time, source, cause, card: None };
        view.shared_memory
            .host_state()
            .drop_reasons
            .record(Subject { port, qpn, refused: false }, &drop_reason);
    } else if !existed || !header.bth.opcode.service.is_reliable() {
        let name = view.device_name(view.locate(port).0);
        view.explain(Topic::DroppedMessage, &[], || {
            format!("{name}: dropped {}{}", describe(source, header), lines(cause.into()))
        });
    }
}

impl Report<'_> {
    /// Deals with a note that the QP made on a packet to a port, counted from 1.
    #[cold]
    pub fn record_drop(self, note: Note, (port, source, header): (u8, Gid, &Header)) {
        let (qpn, psn, time) = (self.slot.qpn(), header.bth.psn, self.context.now);
        if let Note::Retry(Retry::Rnr, psn) = note {
            if self.slot.debug_state.waiting.replace(psn) != Some(psn) {
                self.say(|| {
                    format!(
                        "a send has waited {RNR_NOTICE:?} for the peer to post a receive\n\
                         with rnr_retry 7 it waits for ever: post the receive, or lower rnr_retry to get an error"
                    )
                });
            }
            return;
        }
        let Some(cause) = self.evidence().incident(note, psn).filter(|_| is_request(header)) else {
            return;
        };
        let slot = &mut *self.slot;
        let (refused, last) = (matches!(note, Note::Refused(_)), slot.debug_state.incident);
        let is_same = |last: &Incident| match (last.cause, cause) {
            (Cause::Dropped(last), Cause::Dropped(new)) => {
                discriminant(&last) == discriminant(&new)
            }
            (last, new) => discriminant(&last) == discriminant(&new),
        };
        let same = last.filter(is_same);
        let incident = slot.debug_state.incident.insert(same.unwrap_or(Incident {
            time,
            cause,
            psn,
            count: 0,
        }));
        incident.count = incident.count.saturating_add((incident.psn == psn).into());
        let (reliable, is_near) =
            (header.bth.opcode.service.is_reliable(), self.reporter.view().is_near(source));
        let persists = incident.psn == psn && incident.count == PERSISTENT;
        if reliable && is_near && (refused || same.is_none() || time - incident.time >= RENEWAL) {
            incident.time = time;
            let subject = Subject {
                port: self.context.socket_states.first_port + usize::from(port) - 1,
                qpn,
                refused,
            };
            self.reporter
                .view()
                .shared_memory
                .host_state()
                .drop_reasons
                .record(subject, &DropReason { time, source, cause, card: Some(slot.qp.card()) });
        }
        let speaks = match (note, cause) {
            // The receive's completion says it.
            (Note::Refused(Refusal::Receive(_)), _) => false,
            (Note::Refused(_), _) => true,
            // Whatever put the QP there has been said, or was the program's own wish.
            (_, Cause::Dropped(Dropped::State(QpState::Error))) => false,
            // These follow from a loss, or from the drop of the message's first packet.
            (
                _,
                Cause::Dropped(
                    Dropped::OutOfSequence { .. } | Dropped::Stale(_) | Dropped::Refused(_),
                )
                | Cause::Refused(Refusal::OpcodeOrder(_)),
            ) => !reliable && last.is_none(),
            _ => !reliable || !is_near && persists,
        };
        if speaks {
            let (topic, verb, result) = match refused {
                true => (Topic::FailedWork, "refused", ", and is now in ERR"),
                false => (Topic::DroppedMessage, "dropped", ""),
            };
            self.diagnosis(topic, cause.into(), || {
                format!("{verb} {}{result}", describe(source, header))
            });
        }
    }
}
