//! The story of a capture, from one pass over it and in bounded memory.

mod connection;
mod file;
mod icrc_survey;
mod intake;
mod lane;
mod pairing;
mod pauses;
mod pcapng;
mod troubles;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::Read;
use std::time::Duration;

use emu_core::types::Qpn;
use emu_core::wire::Kind;

use crate::packet::{Address, Seen};
use crate::story::{Remark, Tone};
use crate::units::{counted, grouped, span};
use crate::{Error, Result, Side, Story};
use connection::{Connection, End};
use file::{Names, Stop};
use icrc_survey::IcrcSurvey;
use intake::Intake;
pub(crate) use lane::stretch;
use pairing::Pairing;
use pauses::Pauses;
use troubles::Troubles;

/// The pairing runs this many packets ahead of the telling, so that it has seen a first answer
/// before the request is drawn.
const LOOKAHEAD: usize = 16_384;
/// The rows that are kept of one connection, and of all.
const MOST_ROWS: [usize; 2] = [20_000, 100_000];

/// Which part of a capture to tell.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Viewing {
    /// Only the connections that have one of these QP numbers at either end, unless it is empty.
    pub qps: Vec<u32>,
    /// Only the packets from this time on, counted from the first frame.
    pub from: Option<Duration>,
    /// Only those up to this time.
    pub to: Option<Duration>,
    /// Leaves clean stretches unfolded.
    pub unfolded: bool,
}

impl Viewing {
    fn covers(&self, time: Duration) -> bool {
        self.from.is_none_or(|from| time >= from) && self.to.is_none_or(|to| time <= to)
    }
}

#[derive(Default)]
struct Teller {
    viewing: Viewing,
    survey: IcrcSurvey,
    pauses: Pauses,
    /// The pairs of ports between which, one way, a packet has passed that was not read or followed.
    unread: HashSet<[Address; 2]>,
    pairing: Pairing,
    /// With their times and flows.
    ahead: VecDeque<(Duration, usize, Seen)>,
    connections: Vec<Connection>,
    by_flow: HashMap<usize, usize>,
    rows: usize,
    /// The packets of flows beyond the limit.
    unfollowed: u64,
}

impl Teller {
    fn add(&mut self, time: Duration, seen: Seen) {
        let flow = self.pairing.place(&seen);
        let is_unread = flow.is_none() || seen.header.is_err() && !seen.is_damaged();
        if is_unread && self.unread.len() < pairing::MOST_FLOWS {
            self.unread.insert(seen.ends());
        }
        match flow {
            Some(flow) => self.ahead.push_back((time, flow, seen)),
            None => self.unfollowed += 1,
        }
        self.catch_up(LOOKAHEAD);
    }

    fn catch_up(&mut self, lead: usize) {
        while self.ahead.len() > lead
            && let Some((time, flow, seen)) = self.ahead.pop_front()
        {
            self.tell(time, flow, seen);
        }
    }

    fn ends(&self, flow: usize) -> [End; 2] {
        let flow = &self.pairing.flows[flow];
        [(flow.from, flow.from_qp), (flow.to, flow.to_qp)]
    }

    fn is_wanted(&self, flow: usize) -> bool {
        let wanted = &self.pairing.wanted;
        wanted.is_empty()
            || self.ends(flow).iter().filter_map(|end| end.1).any(|qpn| wanted.contains(&qpn))
    }

    fn tell(&mut self, time: Duration, flow: usize, seen: Seen) {
        let flows = &self.pairing.flows;
        // A response goes with its requests, even where the two directions were paired too late
        // to share a diagram.
        let requests = flows[flow].partner.filter(|_| seen.kind().is_some_and(Kind::is_response));
        let owner = requests.unwrap_or(flow);
        let known = [Some(owner), flows[owner].partner]
            .iter()
            .flatten()
            .find_map(|flow| self.by_flow.get(flow));
        let index = known.copied().unwrap_or(self.connections.len());
        if known.is_none() {
            self.connections.push(Connection::new(owner, seen.frame, self.viewing.unfolded));
            self.by_flow.insert(owner, index);
        }
        // An unwanted connection keeps no more than its last rows.
        let has_room =
            self.rows < MOST_ROWS[1] && (self.is_wanted(flow) || flows[flow].from_qp.is_none());
        let connection = &mut self.connections[index];
        let side = Side::BOTH[usize::from((connection.flow == owner) == requests.is_some())];
        let reading = connection.follow(time, side, &seen, flows[flow].mtu);
        if self.viewing.covers(time) {
            let before = connection.rows();
            connection.show(time, side, seen, reading, if has_room { MOST_ROWS[0] } else { 0 });
            self.rows += connection.rows() - before;
        }
    }

    /// Says what there is, when a filter has left nothing.
    fn no_match(&self, intake: &Intake) -> String {
        let named = self.pairing.flows.iter().flat_map(|flow| [flow.from_qp, flow.to_qp]).flatten();
        let mut qpns: Vec<_> = named.map(Qpn::get).collect();
        qpns.sort_unstable();
        qpns.dedup();
        let listed: Vec<_> = qpns.iter().take(16).map(|qpn| format!("{qpn:#x}")).collect();
        let more = if qpns.len() > listed.len() { " and more" } else { "" };
        let qps = if listed.is_empty() {
            "no QP".into()
        } else {
            format!("QPs {}{more}", listed.join(", "))
        };
        format!("no packet passes the filter: it lasts {}, and has {qps}", span(intake.lasting))
    }

    /// Where an answer that goes between these ports, after this frame, may be hidden.
    fn hiding_place(
        &self,
        path: [Address; 2],
        frame: u64,
        intake: &Intake,
        stop: Option<&Stop>,
    ) -> Option<&'static str> {
        if self.unread.contains(&path) || self.unread.len() == pairing::MOST_FLOWS {
            Some("among the packets that were not decoded")
        } else if intake.last_unread > frame {
            Some("among the frames that were passed over")
        } else {
            stop.map(|_| "in the rest of the file")
        }
    }

    /// The story but for its title, if any packet or pause is in it.
    fn story(&mut self, intake: &Intake, names: &Names, stop: Option<Stop>) -> Option<Story> {
        let mut shown = std::mem::take(&mut self.connections);
        shown.retain(|each| each.packets > 0 && self.is_wanted(each.flow));
        for each in &mut shown {
            let [(left, _), (right, _)] = self.ends(each.flow);
            let place = |path| self.hiding_place(path, each.first_frame, intake, stop.as_ref());
            each.close([[right, left], [left, right]].map(place));
        }
        shown.sort_by_key(|each| (each.troubles.worst().is_none(), each.troubles.worst()));
        let mut troubles = Troubles::default();
        shown.iter().for_each(|each| troubles.merge(&each.troubles));

        let packets: u64 = shown.iter().map(|each| each.packets).sum();
        let (all, connections) = (intake.count(), counted(shown.len() as u64, "connection"));
        let mut lead = vec![match packets == intake.packets {
            _ if intake.packets == 0 => format!("No RDMA packets in {}.", span(intake.lasting)),
            true => format!("{all} of {connections}, in {}.", span(intake.lasting)),
            false => format!(
                "{all} in {}. Shown: {}, of {connections}.",
                span(intake.lasting),
                grouped(packets)
            ),
        }];
        let pauses = self.pauses.frames;
        lead.extend(
            (pauses > 0).then(|| format!("Flow control: {}.", counted(pauses, "pause frame"))),
        );
        lead.extend(intake.caveats());
        let mut opening = vec![Remark::new(Tone::Plain, lead.join(" "))];
        opening.extend(intake.tunnels().map(|text| Remark::new(Tone::Plain, text)));
        let stop =
            stop.map(|why| format!("Nothing can be shown after frame {}: {why}.", intake.frames));
        let overflow = (self.unfollowed > 0).then(|| {
            let (packets, most) =
                (counted(self.unfollowed, "packet"), grouped(pairing::MOST_FLOWS as u64 / 2));
            format!(
                "Not followed: {packets} beyond the limit of {most} connections. --qp reaches them."
            )
        });
        opening
            .extend(stop.into_iter().chain(overflow).map(|text| Remark::new(Tone::Warning, text)));
        let rewritten = self.survey.remark();
        let icrcs = if rewritten.is_some() { "" } else { ", and no bad ICRC" };
        opening.extend(rewritten.into_iter().chain(troubles.remarks()));
        opening.extend(self.pauses.remarks(self.viewing.unfolded));
        if troubles.worst().is_none() && pauses == 0 {
            opening.push(Remark::new(
                Tone::Good,
                format!("No gap, resend, NAK or congestion{icrcs}."),
            ));
        }

        let diagram = |each: Connection| {
            let (ends, flow) = (self.ends(each.flow), &self.pairing.flows[each.flow]);
            let back = flow.partner.map(|back| &self.pairing.flows[back]);
            each.diagram(ends, names, flow.is_doubtful || back.is_some_and(|back| back.is_doubtful))
        };
        let diagrams = shown.into_iter().map(diagram).collect();
        let shows_pauses = pauses > 0 && self.viewing.qps.is_empty();
        (packets > 0 || shows_pauses).then_some(Story {
            opening,
            diagrams,
            numbered: true,
            ..Story::default()
        })
    }
}

impl Story {
    /// Reads a capture: pcap or pcapng, gzipped or not. The story and messages call it `name`.
    pub fn of_capture(name: &str, input: impl Read, viewing: &Viewing) -> Result<Self> {
        let mut teller = Teller { viewing: viewing.clone(), ..Teller::default() };
        teller.pairing.wanted = viewing.qps.iter().copied().map(Qpn::new).collect();
        let (mut intake, mut names, mut packets) = (Intake::default(), Names::new(), Vec::new());
        let mut has_pauses = false;
        let outcome = file::read_frames(input, &mut names, &mut |frame| {
            let (time, pause) = intake.take(&frame, &mut packets);
            has_pauses |= pause.is_some();
            if let Some(pause) = pause.filter(|_| viewing.covers(time)) {
                teller.pauses.add(&pause, (intake.frames, time), frame.comment);
            }
            for seen in packets.drain(..) {
                if let Some((time, seen)) = teller.survey.pass(time, seen) {
                    teller.add(time, seen);
                }
            }
        });
        while let Some((time, seen)) = teller.survey.next() {
            teller.add(time, seen);
        }
        teller.catch_up(0);
        let why = match outcome {
            outcome if intake.packets > 0 || has_pauses => {
                match teller.story(&intake, &names, outcome.err()) {
                    Some(story) => return Ok(Self { title: name.into(), ..story }),
                    None => teller.no_match(&intake),
                }
            }
            Ok(()) if intake.frames == 0 => "it holds no packets".into(),
            Err(stop) if intake.frames == 0 => stop.to_string(),
            outcome => {
                let stop =
                    outcome.err().map(|stop| format!("; after that {stop}")).unwrap_or_default();
                format!(
                    "it holds no RoCE, InfiniBand or pause frames, only {}{stop}",
                    intake.passed_over().join("; ")
                )
            }
        };
        Err(Error::Input(format!("{name}: {why}")))
    }
}
