//! The story of a real program, from its packets and its device's trace, in bounded memory.
//!
//! Each QP starts with a diagram of its own, and two are merged when one connects to the other.

mod aftermath;
mod packets;
mod qp;
mod timeline;
mod totals;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use emu_core::cluster::Node;
use emu_core::types::{Gid, Qpn, Time};
use emu_transport::device::trace::{Act, Post, share_a_pipeline};
use emu_transport::net::{Listener, Traced};
use emu_transport::shared::view::HostInfo;

use crate::story::{Remark, Side, Story, Tone};
use crate::units::{counted, grouped, span};
use qp::Qp;
use timeline::Timeline;
use totals::Totals;

/// The QPs that are followed. Each may lead to a few diagrams.
const MOST_QPS: usize = 1024;
const MOST_TIMELINES: usize = 2 * MOST_QPS;
/// The diagrams on a page.
const MOST_DRAWN: usize = 12;
/// The rows that a diagram keeps from its start, if it is among the first few and if it is not.
const ROOMY_TIMELINES: usize = 32;
const MOST_ROWS: usize = 1000;
const FEWEST_ROWS: usize = 48;

/// A device, by the address of its first port, and a QP number there.
type Address = (IpAddr, Qpn);

/// Listens to a run, and tells its story.
#[derive(Clone, Debug, Default)]
pub struct Chronicle {
    /// Whether its packets are also in a capture, under the same numbers.
    numbered: bool,
    start: Option<Time>,
    lasting: Duration,
    /// By the address of any port: that of its device's first, and its node.
    ports: HashMap<IpAddr, (IpAddr, Option<Node>)>,
    qps: Vec<Qp>,
    /// The latest QP to have had each address.
    by_address: HashMap<Address, usize>,
    /// A connected QP, by its device and the QP that it sends to.
    by_peer: HashMap<(IpAddr, Address), usize>,
    /// A QP, by its device and the connection manager's identifier for it.
    by_cm_id: HashMap<(IpAddr, u32), usize>,
    /// One that has been merged into another leaves a gap.
    timelines: Vec<Option<Timeline>>,
    /// The latest diagram of two ends, the lesser first.
    by_ends: HashMap<[Address; 2], usize>,
    /// The QPs beyond the limit.
    unfollowed: u64,
    totals: Totals,
}

impl Listener for Chronicle {
    fn host(&mut self, host: &HostInfo) {
        for device in &host.devices {
            let addresses = device.ports.iter().map(|port| port.address);
            self.ports.extend(addresses.map(|own| (own, (device.ports[0].address, host.node))));
        }
    }

    fn packet(&mut self, time: Time, comment: &str, frame: &[u8]) {
        let time = self.since_start(time);
        self.take_frame(time, comment, frame);
    }

    fn act(&mut self, now: Time, Traced { device, qpn, act, process }: Traced) {
        let (times, address) = ((now, self.since_start(now)), (device.ip(), qpn));
        self.totals.posts += u64::from(matches!(act, Act::Posted(_)));
        let mut concerned = Vec::new();
        match act {
            Act::Created(service, srq) => {
                let (pid, program) = process.unwrap_or_default();
                let node = self.node_of(address.0).map(|node| format!("{node}: "));
                let name = format!("{}{program} (pid {pid}) QP {qpn}", node.unwrap_or_default());
                let mut qp = Qp::new(address, pid, name, service);
                qp.srq = srq.map(|(id, _)| id);
                concerned.extend(self.admit(qp));
            }
            Act::Released => {
                concerned = self.living_on(address.0, |qp| share_a_pipeline(qp.address.1, qpn));
            }
            Act::Posted(Post { srq: Some(srq), .. }) => {
                let pid = process.map(|(pid, _)| pid);
                concerned =
                    self.living_on(address.0, |qp| (qp.srq, Some(qp.process)) == (Some(srq), pid));
            }
            _ => concerned.extend(self.by_address.get(&address)),
        }
        if concerned.is_empty() {
            self.totals.act(None, times.1, &act);
        }
        for index in concerned {
            self.follow(index, times, act);
        }
    }
}

impl Chronicle {
    /// `numbered` says that the packets are also written to a capture, whose numbers the story shows.
    pub fn new(numbered: bool) -> Self {
        Self { numbered, ..Self::default() }
    }

    fn since_start(&mut self, time: Time) -> Duration {
        let start = *self.start.get_or_insert(time);
        let time = time.max(start) - start;
        self.lasting = self.lasting.max(time);
        time
    }

    fn node_of(&self, port: IpAddr) -> Option<Node> {
        self.ports.get(&port).and_then(|&(_, node)| node)
    }

    /// The address of a QP that is reached through this port.
    fn address(&self, port: IpAddr, qpn: Qpn) -> Address {
        (self.ports.get(&port).map_or(port, |&(device, _)| device), qpn)
    }

    fn living_on(&self, device: IpAddr, fits: impl Fn(&Qp) -> bool) -> Vec<usize> {
        let fits = |qp: &Qp| !qp.has_ended && qp.address.0 == device && fits(qp);
        (0..self.qps.len()).filter(|&index| fits(&self.qps[index])).collect()
    }

    /// What a lane is called.
    fn name(&self, address @ (device, qpn): Address) -> String {
        let place = self.node_of(device).map_or(device.to_string(), |node| node.to_string());
        match self.by_address.get(&address) {
            Some(&index) => self.qps[index].name.clone(),
            None if qpn == emu_core::cm::GSI_QPN => place,
            None => format!("{place} QP {qpn}"),
        }
    }

    /// Starts a diagram, unless there are too many.
    fn open(
        &mut self,
        subject: String,
        ends: [String; 2],
        qps: [Option<usize>; 2],
    ) -> Option<usize> {
        let index = self.timelines.len();
        let room = if index < ROOMY_TIMELINES { MOST_ROWS } else { FEWEST_ROWS };
        (index < MOST_TIMELINES).then(|| {
            self.timelines.push(Some(Timeline::new(subject, ends, qps, room)));
            index
        })
    }

    /// Gives a QP a diagram that has no other end yet.
    fn set_apart(&mut self, index: usize, name: String, subject: String) -> Option<(usize, Side)> {
        let timeline = self.open(subject, [name, "no peer".into()], [Some(index), None])?;
        Some((timeline, Side::Requester))
    }

    /// The place of the QPs for whose next peer there is no diagram left. It is never drawn.
    fn overflow(&mut self, any: Address) -> (usize, Side) {
        if self.timelines.len() == MOST_TIMELINES {
            let timeline = self.timelines.push_mut(Some(Timeline::default()));
            timeline.iter_mut().for_each(|timeline| timeline.addresses = [Some(any); 2]);
        }
        (MOST_TIMELINES, Side::Requester)
    }

    fn admit(&mut self, mut qp: Qp) -> Option<usize> {
        let index = self.qps.len();
        let place = (index < MOST_QPS)
            .then(|| self.set_apart(index, qp.name.clone(), qp.service.to_string()));
        let Some(place) = place.flatten() else {
            self.by_address.remove(&qp.address);
            self.unfollowed += 1;
            return None;
        };
        qp.place = place;
        self.by_address.insert(qp.address, index);
        self.qps.push(qp);
        Some(index)
    }

    fn follow(&mut self, index: usize, times: (Time, Duration), act: Act) {
        let peer = |(port, qpn): (Gid, Qpn)| self.address(port.ip(), qpn);
        match act {
            Act::Modified(attributes) => {
                if let Some(peer) = attributes.peer.map(peer) {
                    self.by_peer.insert((self.qps[index].address.0, peer), index);
                    self.face(index, peer);
                }
                self.qps[index].attributes = Some(attributes);
            }
            // On InfiniBand a LID may stand in for the address. The packet then shows the way.
            Act::Posted(Post { destination: Some(to), .. }) if to.0 != Gid::default() => {
                self.face(index, peer(to));
            }
            _ => {}
        }
        let qp = &mut self.qps[index];
        self.totals.act(Some(qp), times.1, &act);
        if let Some(timeline) = &mut self.timelines[qp.place.0] {
            qp.act(times, act, timeline);
        }
    }

    /// Moves a QP to the diagram that has `peer` at its other end, which is made if there is none.
    fn face(&mut self, index: usize, peer: Address) {
        let other = self.by_address.get(&peer).copied().filter(|&other| other != index);
        let Qp { address, place: (current, side), .. } = self.qps[index];
        let far_end = |timeline: &Timeline| {
            (timeline.addresses[side.other() as usize], timeline.qps[side.other() as usize])
        };
        let far_end = self.timelines[current].as_ref().map(far_end).unwrap_or_default();
        if far_end == (Some(peer), other) {
            return;
        }
        let mut key = [address, peer];
        key.sort_by_key(|&(device, qpn)| (device, qpn.get()));
        let side_in = |&known: &usize| {
            let qps = self.timelines[known].as_ref()?.qps;
            let side = Side::BOTH.into_iter().find(|&side| qps[side as usize] == Some(index))?;
            (qps[side.other() as usize] == other).then_some((known, side))
        };
        if let Some(place) = self.by_ends.get(&key).and_then(side_in) {
            self.qps[index].place = place;
            return;
        }
        if far_end.0.is_some() {
            let Qp { name, service, .. } = &self.qps[index];
            let Some(place) = self.set_apart(index, name.clone(), service.to_string()) else {
                self.qps[index].place = self.overflow(address);
                return;
            };
            self.qps[index].place = place;
        }
        let (own, name) = (self.qps[index].place.0, self.name(peer));
        // A peer that has no other end yet brings its rows along.
        let mut theirs = other.and_then(|other| {
            let place = &mut self.qps[other].place;
            let theirs = self.timelines[place.0].take_if(|theirs| theirs.addresses[1].is_none())?;
            *place = (own, Side::Responder);
            Some(theirs)
        });
        if let Some(timeline) = &mut self.timelines[own] {
            theirs.iter_mut().for_each(|theirs| timeline.merge(theirs));
            (timeline.ends[1], timeline.qps[1]) = (name, other);
            timeline.addresses = [Some(address), Some(peer)];
        }
        self.by_ends.insert(key, own);
    }

    /// The story so far. `outcome` is a sentence on how the run has ended.
    pub fn story(self, title: &str, outcome: &str) -> Story {
        let processes: HashSet<_> =
            self.qps.iter().map(|qp| (self.node_of(qp.address.0), qp.process)).collect();
        let lead = match (self.qps.len() as u64 + self.unfollowed, processes.len()) {
            (0, _) if self.totals.packets == 0 => "No QP was made, and no packet was sent.".into(),
            (qps, processes) => format!(
                "{} of {processes} process{}: {}, in {}.",
                counted(qps, "QP"),
                if processes == 1 { "" } else { "es" },
                self.totals.lead(),
                span(self.lasting)
            ),
        };
        let mut opening = vec![Remark::new(Tone::Plain, format!("{lead} {outcome}"))];
        let troubles = self.totals.troubles();
        if self.unfollowed > 0 {
            let (count, most) = (counted(self.unfollowed, "QP"), grouped(self.qps.len() as u64));
            opening.push(Remark::new(
                Tone::Warning,
                format!("Not followed: {count} after the first {most}."),
            ));
        } else if troubles.is_empty() && self.totals.packets > 0 {
            opening.push(Remark::new(
                Tone::Good,
                "No request failed, and no packet was lost or sent again.",
            ));
        }
        opening.extend(troubles.into_iter().chain(self.totals.flushes()));

        let over = if self.timelines.len() > MOST_TIMELINES { "over " } else { "" };
        let mut timelines: Vec<_> =
            self.timelines.into_iter().take(MOST_TIMELINES).flatten().collect();
        timelines.sort_by_key(|it| Reverse((it.worst, it.packets > 0)));
        let more = timelines.len().saturating_sub(MOST_DRAWN) as u64;
        let more = (more > 0).then(|| {
            format!(
                "Not drawn: {over}{}. The most troubled come first.",
                counted(more, "more diagram")
            )
        });
        Story {
            title: title.into(),
            opening,
            diagrams: timelines.into_iter().take(MOST_DRAWN).map(Timeline::diagram).collect(),
            closing: more.into_iter().map(|text| Remark::new(Tone::Plain, text)).collect(),
            numbered: self.numbered,
            ..Story::default()
        }
    }
}
