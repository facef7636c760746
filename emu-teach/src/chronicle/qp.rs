//! One QP of a run: who owns it, and its acts in words.

use std::time::Duration;

use emu_core::qp::{Timer, Vitals};
use emu_core::reason::Note;
use emu_core::types::Time;
use emu_core::wire::{Header, Kind};
use emu_transport::device::queues::SrqId;
use emu_transport::device::trace::{Act, Attributes};
use emu_verbs::{Completion, Psn, QpEvent, QpState, Service};

use super::Address;
use super::aftermath::Consequence;
use super::timeline::{Repeated, Timeline};
use crate::packet::Seen;
use crate::play::words;
use crate::story::{Row, Side, Tone};
use crate::units::counted;

/// The most acts that wait for a call into the QP to end.
const MOST_HELD: usize = 1 << 16;

#[derive(Clone, Debug)]
pub(super) struct Qp {
    pub address: Address,
    /// Its process's ID.
    pub process: u32,
    /// Its node, process and number.
    pub name: String,
    pub service: Service,
    pub srq: Option<SrqId>,
    pub attributes: Option<Attributes>,
    /// Its diagram, and its side there.
    pub place: (usize, Side),
    pub has_ended: bool,
    /// The latest packet that it sent, or that was sent to it.
    pub last_frame: Option<u64>,
    vitals: Vitals,
    /// The packet that it is acting on.
    arrived: Option<Header>,
    /// A retry or a flush, and the acts since. Their words depend on how the call ends.
    held: Vec<Act>,
    rate_cut: bool,
    /// The furthest PSN of its requests, and of its responses.
    furthest: [Option<Psn>; 2],
}

impl Qp {
    pub fn new(address: Address, process: u32, name: String, service: Service) -> Self {
        let (srq, attributes, has_ended, vitals, arrived, held, rate_cut, furthest) =
            Default::default();
        let place = (0, Side::Requester);
        Self {
            address,
            process,
            name,
            service,
            srq,
            attributes,
            place,
            has_ended,
            last_frame: None,
            vitals,
            arrived,
            held,
            rate_cut,
            furthest,
        }
    }

    /// Notes a packet that it sends, and says whether it has sent that before.
    pub fn sends_again(&mut self, seen: &Seen) -> bool {
        let Some(header) = seen.sequenced().filter(|_| !seen.is_damaged()) else { return false };
        let (kind, psn) = (header.operation().kind(), header.bth.psn);
        if kind == Kind::Ack {
            return false;
        }
        let furthest = &mut self.furthest[usize::from(kind.is_response())];
        let again = furthest.is_some_and(|furthest| psn.since(furthest) <= 0);
        if !again {
            let psns = seen.psns(self.attributes.map(|attributes| attributes.mtu));
            *furthest = Some(psn.plus(psns.start() - 1));
        }
        again
    }

    /// `now` is on the machine's clock, and `time` on the page's.
    pub fn act(&mut self, (now, time): (Time, Duration), act: Act, out: &mut Timeline) {
        let side = self.place.1;
        let note = |tone, text: String| Row::note(time, side, tone, text);
        match act {
            Act::Created(service, srq) => {
                let holds = |(_, count): (SrqId, u32)| {
                    format!(", on an SRQ that holds {}", counted(count.into(), "receive"))
                };
                let text =
                    format!("creates the {service} QP{}", srq.map(holds).unwrap_or_default());
                out.add(note(Tone::Plain, text));
            }
            Act::Posted(post) => out.repeat(time, side, Repeated::Post(post)),
            Act::Arrived(header) => self.arrived = Some(header),
            Act::Settled(vitals) => self.settle((now, time), vitals, out),
            Act::Noted(Note::RateCut) => self.rate_cut = true,
            Act::Destroyed | Act::Released => {
                self.settle((now, time), self.vitals, out);
                self.has_ended = true;
                out.add(match act {
                    Act::Destroyed => note(Tone::Plain, "destroys the QP".into()),
                    _ => note(Tone::Warning, LEFT.into()),
                });
            }
            _ if self.held.is_empty() && !must_wait(&act) || self.held.len() == MOST_HELD => {
                self.tell(time, act, (&self.vitals, false), out);
            }
            _ => self.held.push(act),
        }
    }

    /// `after` is the QP once the call has ended, with whether it has changed paths.
    fn tell(&self, time: Duration, act: Act, after: (&Vitals, bool), out: &mut Timeline) {
        let side = self.place.1;
        let (tone, text) = match act {
            Act::Completed(done) if is_flush(&done) => {
                return out.repeat(time, side, Repeated::flush(&done));
            }
            Act::Completed(done) => {
                let (tone, text) = words::completion(&done, self.service);
                out.note_tone(tone);
                return out.add_usual(Row::note(time, side, tone, text));
            }
            Act::Noted(Note::Retry(cause, psn)) => {
                (Tone::Warning, words::retry(cause, psn, after.0, after.1))
            }
            Act::Noted(note) => {
                let rnr_timer = self.attributes.map_or(0, |attributes| attributes.min_rnr_timer);
                let Some(words) = words::note(note, self.arrived.as_ref(), rnr_timer) else {
                    return;
                };
                words
            }
            Act::Raised(event) => {
                let (_, tone, text) = words::event(event);
                (tone, text)
            }
            Act::Unsent(header, _, why) => {
                let name = crate::packet_name(header.bth.opcode, header.aeth.syndrome);
                (
                    Tone::Warning,
                    format!("{name} with PSN {} never leaves: {why}", header.bth.psn.get()),
                )
            }
            _ => return,
        };
        out.note_tone(tone);
        let row = Row::note(time, side, tone, text);
        match act {
            Act::Noted(Note::Dropped(_)) | Act::Unsent(..) => {
                out.add_consequence(row, Consequence::Dropped)
            }
            Act::Noted(Note::Duplicate(_)) => out.add_consequence(row, Consequence::Duplicate),
            _ => out.add(row),
        }
    }

    /// Tells what a call into the QP has done and changed.
    fn settle(&mut self, (now, time): (Time, Duration), vitals: Vitals, out: &mut Timeline) {
        let (was, side) = (std::mem::replace(&mut self.vitals, vitals), self.place.1);
        let note = |(tone, text): (Tone, String)| Row::note(time, side, tone, text);
        let held = std::mem::take(&mut self.held);
        let migrated = held.iter().any(|act| matches!(act, Act::Raised(QpEvent::PathMigrated)));
        // The state is the cause of a flush, though it shows only now.
        let flush =
            held.iter().position(|act| matches!(act, Act::Completed(done) if is_flush(done)));
        let (causes, effects) = held.split_at(flush.unwrap_or(held.len()));
        causes.iter().for_each(|&act| self.tell(time, act, (&vitals, migrated), out));
        if vitals.state != was.state {
            out.add(note(words::state(was.state, vitals.state)));
        }
        effects.iter().for_each(|&act| self.tell(time, act, (&vitals, migrated), out));
        for change in words::path_and_rate(&was, &vitals, std::mem::take(&mut self.rate_cut)) {
            out.add(note(change));
        }
        // The record is a little later than the timer's start, which would make each run look shorter.
        let now = match (vitals.timer, self.attributes) {
            (Some(Timer::Ack(end)), Some(it)) => {
                Time(end.0.saturating_sub(it.ack_timeout.as_nanos() as u64))
            }
            _ => now,
        };
        if self.service.is_reliable() {
            words::timer(was.timer, vitals.timer, now).into_iter().for_each(|it| out.add(note(it)));
        }
        if vitals.state == QpState::Reset {
            self.furthest = [None; 2];
        }
        self.arrived = None;
    }
}

const LEFT: &str = "the process ends, or closes the device, without destroying the QP";

pub(super) fn is_flush(done: &Completion) -> bool {
    done.failure == Some(emu_verbs::diagnosis::Failure::Flushed)
}

fn must_wait(act: &Act) -> bool {
    match act {
        Act::Completed(done) => is_flush(done),
        _ => matches!(act, Act::Noted(Note::Retry(..))),
    }
}
