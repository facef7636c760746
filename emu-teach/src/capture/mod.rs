//! The story of a capture, from one pass over it and in bounded memory.

mod connection;
mod file;
mod intake;
mod lane;
mod pairing;
mod troubles;

use std::collections::{HashMap, VecDeque};
use std::io::Read;
use std::time::Duration;

use emu_core::types::Qpn;
use emu_core::wire::Kind;

use crate::packet::Seen;
use crate::story::{Remark, Tone};
use crate::units::{counted, grouped, span};
use crate::{Error, Result, Side, Story};
use connection::{Connection, End};
use file::{Names, Stop};
use intake::Intake;
pub(crate) use lane::stretch;
use pairing::Pairing;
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

struct Teller<'a> {
    viewing: &'a Viewing,
    pairing: Pairing,
    /// With their times and flows.
    ahead: VecDeque<(Duration, usize, Seen)>,
    connections: Vec<Connection>,
    by_flow: HashMap<usize, usize>,
    rows: usize,
    /// The packets of flows beyond the limit.
    unfollowed: u64,
}

impl Teller<'_> {
    fn add(&mut self, time: Duration, seen: Seen) {
        match self.pairing.place(&seen) {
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
            self.connections.push(Connection::new(owner, self.viewing.unfolded));
            self.by_flow.insert(owner, index);
        }
        // An unwanted connection keeps no more than its last rows.
        let has_room =
            self.rows < MOST_ROWS[1] && (self.is_wanted(flow) || flows[flow].from_qp.is_none());
        let connection = &mut self.connections[index];
        let side = Side::BOTH[usize::from((connection.flow == owner) == requests.is_some())];
        let reading = connection.follow(time, side, &seen, flows[flow].mtu);
        if self.viewing.from.is_none_or(|from| time >= from)
            && self.viewing.to.is_none_or(|to| time <= to)
        {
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
        format!(
            "no packet passes the filter: it lasts {}, and has QPs {}{more}",
            span(intake.lasting),
            listed.join(", ")
        )
    }

    /// The story but for its title, if any packet is in it.
    fn story(&mut self, intake: &Intake, names: &Names, stop: Option<Stop>) -> Option<Story> {
        let mut shown = std::mem::take(&mut self.connections);
        shown.retain(|each| each.packets > 0 && self.is_wanted(each.flow));
        shown.iter_mut().for_each(Connection::close);
        shown.sort_by_key(|each| (each.troubles.worst().is_none(), each.troubles.worst()));
        let mut troubles = Troubles::default();
        shown.iter().for_each(|each| troubles.merge(&each.troubles));

        let packets: u64 = shown.iter().map(|each| each.packets).sum();
        let (all, connections) =
            (counted(intake.packets, "RoCEv2 packet"), counted(shown.len() as u64, "connection"));
        let mut lead = vec![match packets == intake.packets {
            true => format!("{all} of {connections}, in {}.", span(intake.lasting)),
            false => format!(
                "{all} in {}. Shown: {}, of {connections}.",
                span(intake.lasting),
                grouped(packets)
            ),
        }];
        lead.extend(intake.caveats());
        let mut opening = vec![Remark::new(Tone::Plain, lead.join(" "))];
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
        opening.extend(troubles.remarks());
        if troubles.worst().is_none() {
            opening.push(Remark::new(
                Tone::Good,
                "No gap, resend, NAK or congestion, and no bad ICRC.",
            ));
        }

        let diagram = |each: Connection| {
            let (ends, flow) = (self.ends(each.flow), &self.pairing.flows[each.flow]);
            let back = flow.partner.map(|back| &self.pairing.flows[back]);
            each.diagram(ends, names, flow.is_doubtful || back.is_some_and(|back| back.is_doubtful))
        };
        let diagrams = shown.into_iter().map(diagram).collect();
        (packets > 0).then_some(Story { opening, diagrams, numbered: true, ..Story::default() })
    }
}

impl Story {
    /// Reads a capture: pcap or pcapng, gzipped or not. The story and messages call it `name`.
    pub fn of_capture(name: &str, input: impl Read, viewing: &Viewing) -> Result<Self> {
        let (pairing, ahead, connections, by_flow, rows, unfollowed) = Default::default();
        let mut teller = Teller { viewing, pairing, ahead, connections, by_flow, rows, unfollowed };
        teller.pairing.wanted = viewing.qps.iter().copied().map(Qpn::new).collect();
        let (mut intake, mut names, mut packets) = (Intake::default(), Names::new(), Vec::new());
        let outcome = file::read_frames(input, &mut names, &mut |frame| {
            let time = intake.take(&frame, &mut packets);
            packets.drain(..).for_each(|seen| teller.add(time, seen));
        });
        teller.catch_up(0);
        let why = match outcome {
            outcome if intake.packets > 0 => match teller.story(&intake, &names, outcome.err()) {
                Some(story) => return Ok(Self { title: name.into(), ..story }),
                None => teller.no_match(&intake),
            },
            Ok(()) if intake.frames == 0 => "it holds no packets".into(),
            Err(stop) if intake.frames == 0 => stop.to_string(),
            outcome => {
                let stop =
                    outcome.err().map(|stop| format!("; after that {stop}")).unwrap_or_default();
                format!(
                    "it holds no RoCEv2 (UDP port 4791), only {}{stop}",
                    intake.passed_over().join("; ")
                )
            }
        };
        Err(Error::Input(format!("{name}: {why}")))
    }
}
