//! Turning the engine's trace into rows for a diagram, and facts for expectations.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use emu_core::qp::Vitals;
use emu_core::reason::{Note, Retry};
use emu_core::types::Time;
use emu_core::wire::{Header, Headers, Kind, Packet, UDP_PORT};
use emu_transport::device::trace::{Act, Entry};
use emu_verbs::{Completion, Psn, QpEvent, QpState, Qpn, Service};

use super::player::Card;
use super::stage::MOST_PACKETS;
use super::words;
use crate::packet::{Datagram, Seen};
use crate::scenario::{Details, Fact, QpPair, Topic, status_name};
use crate::story::{Row, Side, Tone, What};

/// A side, and one of its QPs unless the matter is the whole host's.
pub(crate) type Who = (Side, Option<usize>);

/// One thing that happened.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub row: Row,
    pub pair: Option<usize>,
    pub fact: Option<Fact>,
    /// The engine's own reason.
    pub note: Option<Note>,
}

impl Line {
    /// A completion or an RNR NAK. Unlike ACKs, their number does not depend on the peer's habits.
    pub fn is_milestone(&self) -> bool {
        matches!(self.note, Some(Note::NotReady(_)))
            || self.fact.as_ref().is_some_and(|fact| fact.topic == Topic::Completion)
    }

    pub fn seen(&self) -> Option<&Seen> {
        match &self.row.what {
            What::Packet(seen, _) => Some(seen),
            _ => None,
        }
    }
}

/// What is remembered of a QP between entries.
#[derive(Clone, Default)]
struct Memory {
    vitals: Vitals,
    /// The packet that it is acting on.
    arrived: Option<Header>,
    /// A decision to go back, whose line waits for the counters that it has left.
    retry: Option<(usize, Retry, Psn)>,
    migrated: bool,
    rate_cut: bool,
    /// The line of the first request that it has flushed since it last settled.
    first_flush: Option<usize>,
}

pub(crate) struct Narrator {
    pairs: Vec<QpPair>,
    pub cards: [Vec<Card>; 2],
    memories: [Vec<Memory>; 2],
    /// Each packet that has been sent: by whom, its PSN or its name, and whether it is a response.
    sent: HashSet<(Who, Result<Psn, &'static str>, bool)>,
    pub lines: Vec<Line>,
    pub packets: usize,
    /// For a judge.
    pub keeps_payloads: bool,
}

impl Narrator {
    pub fn new(pairs: &[QpPair], cards: [Vec<Card>; 2]) -> Self {
        let memories = [(); 2].map(|()| vec![Memory::default(); pairs.len()]);
        Self {
            pairs: pairs.into(),
            cards,
            memories,
            sent: HashSet::new(),
            lines: Vec::new(),
            packets: 0,
            keeps_payloads: false,
        }
    }

    fn push(&mut self, pair: Option<usize>, mut row: Row) -> &mut Line {
        row.qp =
            pair.filter(|_| self.pairs.len() > 1).map(|pair| self.pairs[pair].name.as_str().into());
        self.lines.push_mut(Line { row, pair, fact: None, note: None })
    }

    pub fn say(
        &mut self,
        time: Duration,
        (side, pair): Who,
        tone: Tone,
        text: impl Into<String>,
    ) -> &mut Line {
        self.push(pair, Row::note(time, side, tone, text))
    }

    /// Makes the last line a fact too.
    pub fn attest(&mut self, topic: Topic, name: impl Into<String>, details: Details) {
        if let Some(Line { row, pair, fact, .. }) = self.lines.last_mut() {
            *fact = Some(Fact {
                time: row.time,
                side: row.side,
                pair: *pair,
                topic,
                name: name.into(),
                details,
            });
        }
    }

    fn find(&self, address: IpAddr, qpn: Option<Qpn>) -> Option<Who> {
        let side = Side::BOTH.into_iter().find(|&side| {
            self.cards[side as usize].first().is_some_and(|card| card.addresses.contains(&address))
        })?;
        Some((side, self.cards[side as usize].iter().position(|card| Some(card.qpn) == qpn)))
    }

    pub fn hear(&mut self, entry: Entry) {
        match entry {
            Entry::Packet { time, comment, frame } => {
                let Some(datagram) = Datagram::of(&frame) else { return };
                let whole =
                    self.keeps_payloads.then(|| Packet::parse(datagram.bytes).ok()).flatten();
                for seen in datagram.packets() {
                    let data = whole.map(|packet| packet.payload.into()).unwrap_or_default();
                    let comment = comment.as_str().into();
                    self.packet(time - Time(0), Seen { frame: 1, comment, data, ..seen });
                }
            }
            Entry::Qp { time, device, qpn, act } => {
                match (self.find(device.ip(), Some(qpn)), act) {
                    (Some((side, Some(pair))), _) => self.act(time - Time(0), side, pair, act),
                    (Some(who), Act::Noted(note)) => self.note(time - Time(0), who, note),
                    _ => {}
                }
            }
        }
    }

    fn packet(&mut self, time: Duration, seen: Seen) {
        let Some((receiver, pair)) = self.find(seen.destination, seen.dest_qp) else { return };
        let (side, mut details) =
            (receiver.other(), Details { lost: Some(seen.is_lost()), ..Details::default() });
        let mut identity =
            seen.cm.as_ref().filter(|_| self.pairs.len() == 1).map(|cm| (Err(cm.name), false));
        if let (Some(header), Some(pair)) = (seen.sequenced(), pair) {
            let kind = header.operation().kind();
            identity = (kind != Kind::Ack).then_some((Ok(header.bth.psn), kind.is_response()));
            if kind == Kind::Read {
                // It takes the PSNs of all its responses, and may be asked for again from any.
                let mtu = self.pairs[pair].ends[side as usize].mtu;
                let rest = 1..(*seen.psns(Some(mtu)).start()).min(MOST_PACKETS as u32);
                self.sent.extend(
                    rest.map(|step| ((side, Some(pair)), Ok(header.bth.psn.plus(step)), false)),
                );
            }
            // A real peer picks its own first PSN. A fact has the one that the scenario gives it.
            let asker = if kind.is_response() { receiver } else { side } as usize;
            let shift = header.bth.psn.since(self.cards[asker][pair].psn);
            details.psn = Some(self.pairs[pair].ends[asker].psn.plus(shift as u32).get().into());
            details.bytes =
                Some(if kind == Kind::Read { header.reth.length } else { seen.payload }.into());
            details.value = header.has(Headers::ORIGINAL).then_some(header.original);
            details.value =
                details.value.or(header.has(Headers::IMMEDIATE).then_some(header.immediate.into()));
        }
        let again = identity
            .is_some_and(|(what, answers)| !self.sent.insert(((side, pair), what, answers)));
        let name = seen.name();
        self.packets += 1;
        self.push(pair, Row::packet(time, side, seen, again));
        self.attest(Topic::Packet, name, details);
    }

    fn memory(&mut self, side: Side, pair: usize) -> &mut Memory {
        &mut self.memories[side as usize][pair]
    }

    fn act(&mut self, time: Duration, side: Side, pair: usize, act: Act) {
        let (who, next_line) = ((side, Some(pair)), self.lines.len());
        match act {
            Act::Arrived(header) => self.memory(side, pair).arrived = Some(header),
            Act::Unsent(header, payload, why) => {
                let [from, to] =
                    [side, side.other()].map(|side| self.cards[side as usize][pair].addresses[0]);
                self.packet(
                    time,
                    Seen::unsent(SocketAddr::new(from, UDP_PORT), to, header, payload as u32),
                );
                self.say(time, who, Tone::Warning, format!("it never leaves: {why}"));
            }
            Act::Noted(Note::Retry(cause, psn)) => {
                self.memory(side, pair).retry = Some((next_line, cause, psn));
                self.say(time, who, Tone::Warning, format!("goes back to PSN {}", psn.get()));
                if cause == Retry::Timeout {
                    self.attest(Topic::Timer, "ack", Details::default());
                }
            }
            Act::Noted(Note::RateCut) => self.memory(side, pair).rate_cut = true,
            Act::Noted(note) => self.note(time, who, note),
            Act::Completed(completion) => self.completed(time, side, pair, &completion),
            Act::Raised(event) => {
                self.memory(side, pair).migrated |= event == QpEvent::PathMigrated;
                let (known, tone, text) = words::event(event);
                self.say(time, who, tone, text);
                known
                    .into_iter()
                    .for_each(|event| self.attest(Topic::Event, event.name(), Details::default()));
            }
            Act::Settled(vitals) => self.settled(time, side, pair, vitals),
            _ => {}
        }
    }

    fn note(&mut self, time: Duration, who @ (side, pair): Who, note: Note) {
        let packet = pair.and_then(|pair| self.memory(side, pair).arrived);
        let rnr_timer = self.pairs[pair.unwrap_or(0)].ends[side as usize].min_rnr_timer;
        if let Some((tone, text)) = words::note(note, packet.as_ref(), rnr_timer) {
            self.say(time, who, tone, text).note = Some(note);
        }
    }

    fn completed(&mut self, time: Duration, side: Side, pair: usize, done: &Completion) {
        if done.status() == emu_verbs::Status::Flushed {
            let line = self.lines.len();
            self.memory(side, pair).first_flush.get_or_insert(line);
        }
        let (tone, text) = words::completion(done, self.pairs[pair].service);
        self.say(time, (side, Some(pair)), tone, text).note = done.failure.map(Note::SendFailed);
        let bytes = done.failure.is_none().then_some(done.byte_len.into());
        let details = Details {
            id: Some(done.wr_id),
            bytes,
            value: done.immediate.map(u64::from),
            ..Details::default()
        };
        self.attest(Topic::Completion, status_name(done.status()), details);
    }

    /// Tells what a call into a QP has changed.
    fn settled(&mut self, time: Duration, side: Side, pair: usize, now: Vitals) {
        let past =
            std::mem::replace(self.memory(side, pair), Memory { vitals: now, ..Memory::default() });
        let (who, was) = ((side, Some(pair)), past.vitals);
        if let Some((line, cause, psn)) = past.retry {
            self.lines[line].row.what = What::Note(words::retry(cause, psn, &now, past.migrated));
        }
        if now.state != was.state {
            if now.state == QpState::Reset {
                self.sent.retain(|(sender, ..)| *sender != who);
            }
            let (tone, text) = words::state(was.state, now.state);
            self.say(time, who, tone, text);
            self.attest(Topic::State, now.state.to_string(), Details::default());
            // The state is the cause of the flush, though it shows only now.
            past.first_flush.into_iter().for_each(|line| self.lines[line..].rotate_right(1));
        }
        let mut changes = words::path_and_rate(&was, &now, past.rate_cut);
        if self.pairs[pair].service == Service::Rc {
            changes.extend(words::timer(was.timer, now.timer, Time(0) + time));
        }
        for (tone, text) in changes {
            let fires = text == words::RNR_TIMER_FIRES;
            self.say(time, who, tone, text);
            if fires {
                self.attest(Topic::Timer, "rnr", Details::default());
            }
        }
    }
}
