//! Which flows are the two halves of one connection.
//!
//! A connected packet names only the QP that it goes to. The connection manager's messages name
//! both. Without them, a response gives its partner away by its PSN.

use std::collections::HashMap;

use emu_core::cm::Digest;
use emu_core::types::{Mtu, Psn, Qpn};
use emu_core::wire::{Header, Nak, Service, Syndrome};

use crate::packet::{Address, Hidden, Seen};

/// Two for each connection.
pub(super) const MOST_FLOWS: usize = 16_384;
/// A request this far from the last belongs to a new connection that has the old one's QP number.
const LEAP: i32 = 1 << 17;
/// A flow that finds no partner with its first responses tries only this often after them.
const PAIRING_INTERVAL: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Name {
    /// To this QP, if the packet is long enough to say.
    Connected(Option<Qpn>),
    /// From one QP to another.
    Datagram(Qpn, Qpn),
    /// From the side that has this identifier for the connection.
    Managed(u32),
}

/// From, to, and what tells it from the other flows between those.
type Key = (Address, Address, Name);

/// The packets that go one way to one QP.
pub(super) struct Flow {
    pub from: Address,
    pub to: Address,
    pub from_qp: Option<Qpn>,
    pub to_qp: Option<Qpn>,
    pub partner: Option<usize>,
    /// Another flow would have done as its partner.
    pub is_doubtful: bool,
    pub mtu: Option<Mtu>,
    source_port: u16,
    /// Its earliest request that is still near, and the last PSN that its requests may reach.
    asked: Option<(Psn, Psn)>,
    responses: u64,
}

impl Flow {
    fn has_asked(&self, header: &Header) -> bool {
        // A NAK may be for a packet that was lost before it reached the capture.
        let before = if header.aeth.syndrome == Syndrome::Nak(Nak::Sequence) { -64 } else { 0 };
        let psn = header.bth.psn;
        self.asked.is_some_and(|(first, last)| psn.since(first) >= before && psn.since(last) <= 0)
    }

    fn is_far_from(&self, psn: Psn) -> bool {
        self.asked.is_some_and(|(first, last)| psn.since(last) > LEAP || psn.since(first) < -LEAP)
    }

    fn ask(&mut self, seen: &Seen, psn: Psn) {
        let last = psn.plus(seen.psns(self.mtu).end() - 1);
        let (first, furthest) = self.asked.get_or_insert((psn, last));
        if last.since(*furthest) > 0 {
            *furthest = last;
        }
        if psn.since(*first) > LEAP {
            *first = psn.plus((-LEAP).cast_unsigned());
        }
    }
}

#[derive(Default)]
pub(super) struct Pairing {
    pub flows: Vec<Flow>,
    by_key: HashMap<Key, usize>,
    /// By their addresses, the flows that have made requests and have no partner.
    waiting: HashMap<(Address, Address), Vec<usize>>,
    /// There is room for the flows of these QPs beyond the limit.
    pub wanted: Vec<Qpn>,
}

impl Pairing {
    /// Starts a flow, in place of any that had its key.
    fn start(&mut self, key @ (from, to, name): Key, source_port: u16) -> Option<usize> {
        let (from_qp, to_qp) = match name {
            Name::Connected(to) => (None, to),
            Name::Datagram(from, to) => (Some(from), Some(to)),
            Name::Managed(_) => (None, None),
        };
        let is_wanted = [from_qp, to_qp].iter().flatten().any(|qpn| self.wanted.contains(qpn));
        if self.flows.len() >= MOST_FLOWS + if is_wanted { 1024 } else { 0 } {
            return None;
        }
        let (partner, is_doubtful, mtu, asked, responses) = Default::default();
        self.flows.push(Flow {
            from,
            to,
            from_qp,
            to_qp,
            partner,
            is_doubtful,
            mtu,
            source_port,
            asked,
            responses,
        });
        self.by_key.insert(key, self.flows.len() - 1);
        Some(self.flows.len() - 1)
    }

    fn find(&mut self, key: Key, source_port: u16) -> Option<usize> {
        self.by_key.get(&key).copied().or_else(|| self.start(key, source_port))
    }

    fn join(&mut self, one: usize, other: usize) {
        for (this, that) in [(one, other), (other, one)] {
            let (qpn, mtu) = (self.flows[that].to_qp, self.flows[that].mtu);
            let flow = &mut self.flows[this];
            (flow.partner, flow.from_qp, flow.mtu) =
                (Some(that), flow.from_qp.or(qpn), flow.mtu.or(mtu));
            if let Some(waiting) = self.waiting.get_mut(&(flow.from, flow.to)) {
                waiting.retain(|&index| index != this);
            }
        }
    }

    /// The packet's flow, unless there are too many.
    pub fn place(&mut self, seen: &Seen) -> Option<usize> {
        let ([from, to], port) = (seen.ends(), seen.source.port());
        match (&seen.cm, &seen.header) {
            (Some(cm), _) if !seen.is_damaged() => self.managed(from, to, cm),
            (_, Ok(header)) if header.bth.opcode.service == Service::Ud => {
                let (source, destination) = (header.deth.source_qp, header.bth.dest_qp);
                let flow = self.find((from, to, Name::Datagram(source, destination)), port)?;
                if self.flows[flow].partner.is_none()
                    && let Some(&back) =
                        self.by_key.get(&(to, from, Name::Datagram(destination, source)))
                {
                    self.join(flow, back);
                }
                Some(flow)
            }
            _ => self.connected(seen),
        }
    }

    /// Makes both flows of a connection at its first message, and gives them their QPs as those
    /// are named.
    fn managed(&mut self, from: Address, to: Address, cm: &Digest) -> Option<usize> {
        let own = (from, to, Name::Managed(cm.local));
        let theirs = cm.remote.and_then(|id| self.by_key.get(&(to, from, Name::Managed(id))));
        let known =
            theirs.and_then(|&back| self.flows[back].partner).or(self.by_key.get(&own).copied());
        let flow = match known {
            Some(flow) => flow,
            None if self.flows.len() + 2 > MOST_FLOWS => return None,
            None => {
                let back_key = (to, from, Name::Managed(cm.remote.unwrap_or(0)));
                let (back, flow) = (self.start(back_key, 0)?, self.start(own, 0)?);
                self.flows[flow].mtu = cm.mtu;
                self.join(flow, back);
                flow
            }
        };
        let back = self.flows[flow].partner?;
        if cm.qpn.is_some() && self.flows[flow].from_qp.is_none() {
            self.by_key.insert(own, flow);
            (self.flows[flow].from_qp, self.flows[back].to_qp) = (cm.qpn, cm.qpn);
            self.by_key.insert((to, from, Name::Connected(cm.qpn)), back);
        }
        Some(flow)
    }

    fn connected(&mut self, seen: &Seen) -> Option<usize> {
        let [from, to] = seen.ends();
        let key = (from, to, Name::Connected(seen.dest_qp));
        let mut flow = self.find(key, seen.source.port())?;
        let Some(header) = seen.sequenced() else { return Some(flow) };
        let (operation, psn) = (header.operation(), header.bth.psn);
        if operation.kind().is_response() {
            self.seek_partner(flow, header);
        } else if !seen.is_damaged() || self.flows[flow].asked.is_none() {
            if self.flows[flow].is_far_from(psn) {
                let old = (to, from, Name::Connected(self.flows[flow].from_qp));
                if self.by_key.get(&old).copied() == self.flows[flow].partner {
                    self.by_key.remove(&old);
                }
                flow = self.start(key, seen.source.port())?;
            }
            let Flow { asked, partner, .. } = self.flows[flow];
            if asked.is_none() && partner.is_none() && header.bth.opcode.service.is_reliable() {
                self.waiting.entry((from, to)).or_default().push(flow);
            }
            self.flows[flow].ask(seen, psn);
        }
        if !operation.position().ends() && !seen.is_damaged() && seen.hidden != Hidden::Packets {
            let mtu = Mtu::from_bytes(seen.payload);
            for index in self.flows[flow].partner.into_iter().chain([flow]) {
                self.flows[index].mtu = mtu.or(self.flows[index].mtu);
            }
        }
        Some(flow)
    }

    fn seek_partner(&mut self, index: usize, response: &Header) {
        self.flows[index].responses += 1;
        let flow = &self.flows[index];
        if flow.partner.is_some()
            || flow.responses > PAIRING_INTERVAL && !flow.responses.is_multiple_of(PAIRING_INTERVAL)
        {
            return;
        }
        let waiting = self.waiting.get(&(flow.to, flow.from)).into_iter().flatten().copied();
        let fitting = waiting.filter(|&other| self.flows[other].has_asked(response));
        // A QP is seldom its own peer, and devices often give both directions one UDP source port.
        let rank =
            |&other: &usize| (other == index, self.flows[other].source_port != flow.source_port);
        let Some(best) = fitting.clone().min_by_key(rank) else { return };
        let is_doubtful = fitting.filter(|other| rank(other) == rank(&best)).nth(1).is_some();
        self.flows[best].is_doubtful = is_doubtful;
        self.join(index, best);
    }
}
