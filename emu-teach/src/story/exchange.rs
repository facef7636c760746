//! The diagram of packets and notes that a caller has gathered itself.

use std::collections::HashSet;
use std::time::Duration;

use emu_core::types::Time;
use emu_core::wire::Kind;
use emu_transport::sim::Delivery;

use super::{Diagram, Row, Side, Story, Tone};
use crate::packet::{Datagram, Seen};

/// One row of a diagram.
#[derive(Clone, Debug)]
pub enum Happening {
    /// That side sends a packet.
    Packet(Side, Delivery),
    /// It does something else.
    Note(Side, Duration, String),
    /// It does something wrong.
    Fault(Side, Duration, String),
}

impl Happening {
    /// When it happens.
    pub fn time(&self) -> Duration {
        match self {
            Self::Packet(_, packet) => packet.time - Time(0),
            Self::Note(_, time, _) | Self::Fault(_, time, _) => *time,
        }
    }
}

impl Story {
    /// One diagram with no words around it. Its clock starts at the first row.
    pub fn of_exchange(ends: [String; 2], happenings: &[Happening]) -> Self {
        let start = happenings.iter().map(Happening::time).min().unwrap_or_default();
        let (mut rows, mut sent, mut frame) = (Vec::new(), HashSet::new(), 0);
        for happening in happenings {
            let time = happening.time() - start;
            match happening {
                Happening::Note(side, _, text) => {
                    rows.push(Row::note(time, *side, Tone::Routine, text))
                }
                Happening::Fault(side, _, text) => {
                    rows.push(Row::note(time, *side, Tone::Bad, text))
                }
                Happening::Packet(side, packet) => {
                    frame += 1;
                    for seen in Datagram::of(&packet.frame()).iter().flat_map(Datagram::packets) {
                        let header = seen.sequenced().filter(|_| seen.kind() != Some(Kind::Ack));
                        let identity =
                            header.map(|header| (*side, header.bth.psn, header.bth.dest_qp));
                        let is_again = identity.is_some_and(|identity| !sent.insert(identity));
                        let fault = seen
                            .header
                            .err()
                            .map(|why| Row::note(time, *side, Tone::Routine, why.to_string()));
                        rows.push(Row::packet(time, *side, Seen { frame, ..seen }, is_again));
                        rows.extend(fault);
                    }
                }
            }
        }
        Self { diagrams: vec![Diagram { ends, rows, ..Diagram::default() }], ..Self::default() }
    }
}
