//! One connection of a capture, on its way to being a diagram.

use std::time::Duration;

use emu_core::types::{Mtu, Qpn};
use emu_core::wire::{Kind, Service};

use super::file::Names;
use super::lane::{Lane, Reading, unanswered};
use super::troubles::{Trouble, Troubles};
use crate::packet::{Address, Icrc, Seen, Unreadable, refusal_reason};
use crate::printable;
use crate::story::{Diagram, Plot, Reel, Row, Side, Tone};
use crate::units::{counted, grouped};

/// An address, and the QP there if a packet has named it.
pub(super) type End = (Address, Option<Qpn>);

pub(super) struct Connection {
    /// The flow of its left side.
    pub flow: usize,
    pub troubles: Troubles,
    /// Those within the times that were asked for.
    pub packets: u64,
    /// The frame of its first packet.
    pub first_frame: u64,
    /// What its packets are, where none has a service.
    subject: &'static str,
    bytes: u64,
    /// Those among them that had been sent before.
    resent_bytes: u64,
    service: Option<Service>,
    /// By the side that makes the requests.
    lanes: [Lane; 2],
    plots: [Plot; 2],
    /// Each side's latest message to the connection manager.
    messages: [&'static str; 2],
    /// The time and the frame of its last packet, if that is shown.
    last: Option<(Duration, u64)>,
    reel: Reel,
}

/// What a packet tells by itself.
fn look_at(seen: &Seen, reading: &mut Reading) {
    let mut add = |trouble, text: String| reading.after.push((Some(trouble), text));
    if let Icrc::Wrong { found, right } = seen.icrc {
        return add(
            Trouble::Icrc,
            format!("its ICRC is {found:#010x} and should be {right:#010x}"),
        );
    }
    if let Err(Unreadable::Malformed(why)) = seen.header
        && seen.foreign_opcode().is_none()
    {
        add(Trouble::Malformed, why.to_string());
    }
    if let Some((cm, code)) = seen.cm.as_ref().and_then(|cm| Some((cm, cm.refusal?))) {
        let why = if cm.name == "REJ" {
            refusal_reason(code)
        } else {
            format!("the lookup fails with status {code}")
        };
        add(Trouble::Rejected, why);
    }
    if let Some(place) = seen.place_of_drop() {
        add(Trouble::DroppedOnTheWay, format!("it is dropped {place}"));
    }
    let marks = [
        (seen.is_lost() && seen.place_of_drop().is_none(), Trouble::Dropped),
        (seen.is_marked(), Trouble::Marked),
        (seen.kind() == Some(Kind::Cnp), Trouble::Cnp),
    ];
    marks.into_iter().filter(|mark| mark.0).for_each(|(_, trouble)| add(trouble, String::new()));
}

impl Connection {
    pub fn new(flow: usize, first_frame: u64, unfolded: bool) -> Self {
        let (troubles, packets, bytes, service, lanes, plots, messages, last) = Default::default();
        Self {
            flow,
            first_frame,
            subject: "Other packets",
            troubles,
            packets,
            bytes,
            resent_bytes: 0,
            service,
            lanes,
            plots,
            messages,
            last,
            reel: Reel::new(unfolded),
        }
    }

    pub fn rows(&self) -> usize {
        self.reel.len()
    }

    /// Follows a packet, whether or not it is to be shown.
    pub fn follow(&mut self, time: Duration, side: Side, seen: &Seen, mtu: Option<Mtu>) -> Reading {
        self.last = None;
        let mut reading = Reading::default();
        if let Some(cm) = &seen.cm {
            reading.again =
                std::mem::replace(&mut self.messages[side as usize], cm.name) == cm.name;
            reading.after.extend(reading.again.then(|| (Some(Trouble::Resent), String::new())));
        } else if let Some(header) = seen.sequenced() {
            let service = header.bth.opcode.service;
            self.service.get_or_insert(service);
            if header.operation().kind().is_response() {
                reading = self.lanes[side.other() as usize].response(time, seen, header);
            } else if service != Service::Ud {
                reading = self.lanes[side as usize].request(time, seen, header, mtu);
            }
        } else if seen.is_management() {
            self.subject = "Management datagrams";
        }
        look_at(seen, &mut reading);
        reading
    }

    fn tell(&mut self, side: Side, findings: Vec<(Option<Trouble>, String)>, room: usize) {
        let Some((time, frame)) = self.last else { return };
        for (trouble, text) in findings {
            trouble.inspect(|&trouble| self.troubles.add(trouble, frame, &text));
            if !text.is_empty() {
                self.reel.push(
                    Row::note(time, side, trouble.map_or(Tone::Plain, Trouble::tone), text),
                    room,
                );
            }
        }
    }

    /// Puts a packet in the diagram, which may have `room` rows from its start.
    pub fn show(&mut self, time: Duration, side: Side, seen: Seen, reading: Reading, room: usize) {
        self.last = Some((time, seen.frame));
        self.packets += 1;
        let bytes = seen.sequenced().map_or(0, |_| seen.payload.into());
        self.bytes += bytes;
        self.resent_bytes += if reading.again { bytes } else { 0 };
        let foreign = seen.foreign_opcode().filter(|_| !seen.is_damaged() && !seen.is_lost());
        if let Some(name) = &foreign {
            // The summary names the first, and the arrows name them all.
            self.troubles.add(Trouble::Undecoded, seen.frame, name);
        }
        let mut row = Row::packet(time, side, seen, reading.again);
        row.tone = if foreign.is_some() { Tone::Routine } else { row.tone };
        self.plots[row.asker() as usize].add(&row);
        self.tell(side, reading.before, room);
        self.reel.push(row, room);
        self.tell(side, reading.after, room);
    }

    /// Tells what is still open when the capture ends. `unread` says where each side's answers may be hidden.
    pub fn close(&mut self, unread: [Option<&str>; 2]) {
        for side in Side::BOTH {
            let (own, theirs) =
                (self.messages[side as usize], self.messages[side.other() as usize]);
            let is_ignored = ["REQ", "SIDR_REQ"].contains(&own) && theirs.is_empty();
            let ignored =
                is_ignored.then(|| unanswered(&format!("its {own}"), unread[side as usize]));
            self.tell(
                side,
                self.lanes[side as usize]
                    .ending(unread[side as usize])
                    .into_iter()
                    .chain(ignored)
                    .collect(),
                usize::MAX,
            );
        }
    }

    pub fn diagram(self, ends: [End; 2], names: &Names, is_doubtful: bool) -> Diagram {
        let ends = ends.map(|(address, qpn)| {
            let name = if let Address::Ip(ip) = address { names.get(&ip) } else { None };
            let name = name.map_or(address.to_string(), |name| printable(name));
            qpn.map_or(name.clone(), |qpn| format!("{name} QP {qpn}"))
        });
        let what = match self.service {
            Some(service) => service.to_string(),
            None if self.messages != [""; 2] => "Connection manager".into(),
            None => self.subject.into(),
        };
        let data = match (counted(self.bytes, "byte"), self.resent_bytes) {
            _ if self.bytes == 0 => String::new(),
            (all, 0) => format!(", {all} of data"),
            (all, resent) => format!(", {all} of data, {} of them sent again", grouped(resent)),
        };
        let doubt = if is_doubtful {
            ". Other QPs use the same PSNs, so these two are paired by order"
        } else {
            ""
        };
        let titled = |(mut plot, end): (Plot, &String)| {
            plot.title = format!("the requests of {end}");
            plot
        };
        let plots = self
            .plots
            .into_iter()
            .zip(&ends)
            .filter(|(plot, _)| !plot.is_empty())
            .map(titled)
            .collect();
        let heading = format!("{what}: {}{data}{doubt}", counted(self.packets, "packet"));
        Diagram { heading, ends, rows: self.reel.finish(), plots }
    }
}
