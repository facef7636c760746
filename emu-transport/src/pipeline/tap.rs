//! The detour that packets take when a host has faults or a capture, and multicast packets
//! always.
//!
//! Each packet is built in a buffer of its own, judged, and queued for the time at which it is to
//! leave. So here, and only here, the data path allocates.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::counter::Counter;
use emu_core::fault::{FlowFaults, Installed, Sighting, Verdict};
use emu_core::reason::Note;
use emu_core::types::{Gid, Psn, Qpn, Time};
use emu_core::wire::icrc::Flow;
use emu_core::wire::{Header, IpHeader, Kind, Packet, UDP_PORT};

use crate::capture::{Record, Recorder, frame};
use crate::link::{Arrival, Bottleneck, DEFAULT_HOP_LIMIT, Link, Origin, Receipt, Refused, Target};
use crate::multicast::Member;
use crate::shared_memory::SocketStates;

/// How long a reordered packet waits for another to pass it.
const REORDER_WAIT: Duration = Duration::from_micros(100);
/// The most packets that delays may hold. Senders pause beyond that.
const MOST_HELD: usize = 16_384;
const DELAY_LINE: Bottleneck = Bottleneck(u32::MAX - 1);

/// What a host does to the packets of its pipelines.
#[derive(Clone)]
pub(crate) struct Instruments {
    pub seed: u64,
    /// When the host started.
    pub started: Time,
    pub recorder: Option<Arc<dyn Recorder>>,
    /// The ports whose packets their senders record.
    pub recorded_at_source: Arc<dyn Fn(Gid) -> bool + Send + Sync>,
}

/// The QP whose packets are being sent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Source {
    pub qpn: Qpn,
    /// How many QPs its context had made before it. Unlike its number, no race changes this.
    pub ordinal: u64,
    /// Of its requests, and of those that it answers.
    pub first_psns: [Psn; 2],
}

#[derive(Clone)]
struct Held {
    target: Target,
    urgent: bool,
    bytes: Vec<u8>,
    verdict: Verdict,
    /// The end of its delay.
    due: Time,
    /// The capture has it already.
    recorded: bool,
}

pub(crate) struct Tap {
    instruments: Instruments,
    device: usize,
    /// The device's ports.
    gids: Vec<Gid>,
    socket_states: SocketStates,
    pub rules: Vec<Installed>,
    pub members: Arc<[Member]>,
    pub source: Source,
    flows: HashMap<Qpn, FlowFaults>,
    started: Option<(Header, Held)>,
    /// By the time to leave, and then in order of arrival.
    queue: BTreeMap<(Time, u64), Held>,
    serial: u64,
    /// The packets in the queue that are waiting to be passed by one of the same QP.
    reordered: Vec<(Qpn, (Time, u64))>,
}

impl Tap {
    pub fn new(
        instruments: Instruments,
        device: usize,
        gids: Vec<Gid>,
        socket_states: SocketStates,
    ) -> Self {
        let (rules, members, source, flows, started, queue, serial, reordered) = Default::default();
        Self {
            instruments,
            device,
            gids,
            socket_states,
            rules,
            members,
            source,
            flows,
            started,
            queue,
            serial,
            reordered,
        }
    }

    pub fn forget(&mut self, qpn: Qpn) {
        self.flows.remove(&qpn);
    }

    /// When the next packet is to leave.
    pub fn deadline(&self) -> Option<Time> {
        self.queue.first_key_value().map(|((time, _), _)| *time)
    }

    /// Returns the place for the payload.
    pub fn start(
        &mut self,
        link: &mut dyn Link,
        target: Target,
        header: &Header,
        payload: usize,
    ) -> Result<&mut [u8], Bottleneck> {
        let urgent = header.operation().kind() == Kind::Ack;
        let now = link.now();
        match self.release(link, now) {
            Err(full) if !urgent => return Err(full),
            _ if self.queue.len() >= MOST_HELD => return Err(DELAY_LINE),
            _ => {}
        }
        let held = Held {
            target,
            urgent,
            bytes: vec![0; header.packet_len(payload)],
            verdict: Verdict::default(),
            due: Time(0),
            recorded: false,
        };
        Ok(header.emit(payload, &mut self.started.insert((*header, held)).1.bytes))
    }

    pub fn commit(&mut self, link: &mut dyn Link) -> Option<Receipt> {
        let ((header, mut held), now) = (self.started.take()?, link.now());
        let (Source { qpn, ordinal, first_psns }, Instruments { seed, started, .. }) =
            (self.source, &self.instruments);
        let first_psn = first_psns[usize::from(header.operation().kind().is_response())];
        let sighting = Sighting {
            header: &header,
            source: qpn,
            device: self.device,
            pipeline: (self.socket_states.range != 0).then(|| self.socket_states.lane()),
            port: held.target.port,
            first_psn,
            time: now - *started,
        };
        let flow = self
            .flows
            .entry(qpn)
            .or_insert_with(|| FlowFaults::new(*seed, [self.device as u64, ordinal]));
        held.verdict = flow.judge(&self.rules, &sighting);
        if held.verdict.ecn {
            held.target.traffic_class |= IpHeader::CONGESTION;
        }
        self.socket_states
            .on(held.target.port)
            .add(Counter::Faults, (!held.verdict.comment.is_empty()).into());
        if held.verdict.drop || held.verdict.corrupt.is_some() || !held.verdict.delay.is_zero() {
            self.socket_states.shared_memory.host_state().harmed.store(now.0 + 1, Relaxed);
        }
        match held.verdict.drop {
            true => self.record_sent(&held, now),
            false => self.enqueue(qpn, held, now),
        }
        self.release(link, now).unwrap_or(None)
    }

    fn enqueue(&mut self, qpn: Qpn, mut held: Held, now: Time) {
        let Verdict { duplicate, reorder, delay, .. } = held.verdict;
        let passed: Vec<_> =
            self.reordered.extract_if(.., |(other, _)| *other == qpn && !reorder).collect();
        held.due = now + delay;
        // Its process may be killed before it leaves.
        if !delay.is_zero() || held.target.gid.is_multicast() {
            (0..=u8::from(duplicate)).for_each(|_| self.record_sent(&held, held.due));
            held.recorded = true;
        }
        let time = held.due + if reorder { REORDER_WAIT } else { Duration::ZERO };
        let passed: Vec<_> =
            passed.into_iter().filter_map(|(_, key)| self.queue.remove(&key)).collect();
        let copies = self
            .copies(held)
            .into_iter()
            .flat_map(|held| std::iter::repeat_n(held, 1 + usize::from(duplicate)));
        for packet in copies.chain(passed) {
            self.serial += 1;
            self.queue.insert((time.max(packet.due), self.serial), packet);
            if reorder {
                self.reordered.push((qpn, (time, self.serial)));
            }
        }
    }

    /// The packet, or else each member's copy of it.
    fn copies(&self, held: Held) -> Vec<Held> {
        if !held.target.gid.is_multicast() {
            return vec![held];
        }
        let original = Packet::parse(&held.bytes)
            .ok()
            .filter(|packet| packet.header.bth.dest_qp == Qpn::MULTICAST);
        let copy = |member: &Member| {
            let target =
                Target { gid: member.address, range: crate::range_of(member.qpn), ..held.target };
            Some(Held {
                target,
                bytes: member.copy(&original?),
                verdict: held.verdict.clone(),
                ..held
            })
        };
        self.members
            .iter()
            .filter(|member| member.group == held.target.gid)
            .filter_map(copy)
            .collect()
    }

    /// Hands the link what is due by `until`. Returns the last packet's receipt, or what is full.
    pub fn release(
        &mut self,
        link: &mut dyn Link,
        until: Time,
    ) -> Result<Option<Receipt>, Bottleneck> {
        let mut receipt = None;
        while let Some((&key, held)) =
            self.queue.first_key_value().filter(|((time, _), _)| *time <= until)
        {
            let now = link.now();
            match link.start(&held.target, held.bytes.len(), held.urgent) {
                Err(Refused::Full(bottleneck)) => return Err(bottleneck),
                Err(Refused::Lost(reason)) => {
                    self.socket_states.note(held.target.port, Note::Dropped(reason))
                }
                Ok(packet) => {
                    packet.copy_from_slice(&held.bytes);
                    if !held.recorded {
                        self.record_sent(held, now);
                    }
                    receipt = link.commit();
                    held.verdict
                        .corrupt
                        .into_iter()
                        .for_each(|random| corrupt(link.last_packet(), random));
                }
            }
            self.queue.remove(&key);
            self.reordered.retain(|(_, other)| *other != key);
        }
        Ok(receipt)
    }

    fn record_sent(&self, held: &Held, now: Time) {
        if self.instruments.recorder.is_none() {
            return;
        }
        let Target { port, gid, traffic_class, hop_limit, .. } = held.target;
        let own = self.gids[usize::from(port) - 1];
        let flow = Flow {
            source: SocketAddr::new(
                if gid.ip().is_ipv4() { own.ip() } else { std::net::Ipv6Addr::from(own.0).into() },
                UDP_PORT,
            ),
            destination: gid.ip(),
        };
        let hop_limit = if hop_limit == 0 { DEFAULT_HOP_LIMIT } else { hop_limit };
        let (origin, mut bytes) =
            (Origin::new(port, flow, traffic_class, hop_limit), held.bytes.clone());
        origin.sealer.seal(0, &mut bytes);
        held.verdict.corrupt.into_iter().for_each(|random| corrupt(&mut bytes, random));
        self.instruments.record(&Arrival::new(&origin, 0, &bytes), &held.verdict.comment, now);
    }

    pub fn record_received(&self, arrival: &Arrival<'_>, now: Time) {
        self.instruments.record_received(arrival, now);
    }
}

impl Instruments {
    fn record(&self, packet: &Arrival<'_>, comment: &str, now: Time) {
        if let Some(recorder) = &self.recorder {
            recorder.record(Record {
                time: now - self.started,
                comment: comment.to_owned(),
                frame: frame(packet),
            });
        }
    }

    /// Records a packet, unless its sender has.
    pub fn record_received(&self, arrival: &Arrival<'_>, now: Time) {
        if self.recorder.is_some() && !(self.recorded_at_source)(arrival.origin.ip.source) {
            let id = arrival.origin.sealer.verify(arrival.id, arrival.bytes).unwrap_or(arrival.id);
            self.record(&Arrival { id, ..*arrival }, "", now);
        }
    }
}

/// Flips one bit. The BTH's second word is spared: the ICRC leaves part of it out, and the rest
/// chooses the socket that the packet was charged to.
fn corrupt(packet: &mut [u8], random: u64) {
    let bit = (random % (8 * (packet.len() as u64 - 4))) as usize;
    packet[bit / 8 + if bit / 8 < 4 { 0 } else { 4 }] ^= 1 << (bit % 8);
}
