//! An Ethernet switch: finite queues, tail drop, ECN marking and priority flow control (IEEE 802.1Qbb).
//!
//! It stores and forwards, and takes no time to do so. Its driver times the links, and asks a port for
//! its next frame when that port is free.

mod deadlock;
mod egress;
mod line;
mod routes;
mod topology;

pub use deadlock::{QueueId, find_deadlock};
pub use egress::{Egress, PRIORITIES, PauseFrame, QueueCounters, priority_of};
pub use line::Line;
pub use routes::Routes;
pub use topology::{
    Cable, Link, MAX_HOSTS, MAX_LINKS, MAX_RATE, MAX_SWITCHES, MIN_RATE, NodeId, Topology,
    TopologyError,
};

use crate::chance::{happens, mix};
use crate::wire::IpHeader;

/// What a switch must know of a packet.
pub trait Frame {
    /// The bytes that it takes in a buffer: its Ethernet frame, with the check sequence.
    fn length(&self) -> u32;
    /// The DSCP and ECN fields of its IP header.
    fn traffic_class(&self) -> u8;
    /// Sets its ECN field to "congestion experienced".
    fn mark(&mut self);
}

/// When a queue marks a packet, by the bytes that it holds as the packet leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ecn {
    /// It marks none up to this depth.
    pub min: u64,
    /// It marks all above this one.
    pub max: u64,
    /// The share that it marks at `max`. From `min` to there the share rises evenly.
    pub probability: f64,
}

/// The values of HPCC's public simulator for 100 Gb/s.
impl Default for Ecn {
    fn default() -> Self {
        Self { min: 400_000, max: 1_600_000, probability: 0.2 }
    }
}

impl Ecn {
    fn chance(&self, depth: u64) -> f64 {
        match depth {
            _ if depth <= self.min => 0.0,
            _ if depth > self.max => 1.0,
            _ => self.probability * (depth - self.min) as f64 / (self.max - self.min) as f64,
        }
    }
}

/// When a switch pauses a neighbour, by the bytes of one priority that it holds from that neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pfc {
    /// It sends a pause above this.
    pub xoff: u64,
    /// It lets the neighbour go on at this or below.
    pub xon: u64,
    /// The room above `xoff`, for what comes before the pause takes hold. Beyond that it drops.
    pub headroom: u64,
}

impl Default for Pfc {
    fn default() -> Self {
        Self { xoff: 200_000, xon: 150_000, headroom: 100_000 }
    }
}

/// What a switch is like.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SwitchSettings {
    /// The bytes that each queue holds, without PFC. The default is 1 MB.
    pub buffer: u64,
    /// By default it marks nothing.
    pub ecn: Option<Ecn>,
    /// With this, room is counted by the port that a packet came from, and `buffer` does not apply.
    pub pfc: Option<Pfc>,
}

impl Default for SwitchSettings {
    fn default() -> Self {
        Self { buffer: 1_000_000, ecn: None, pfc: None }
    }
}

/// What a switch holds from one port, in one priority.
#[derive(Clone, Copy, Default)]
struct Ingress {
    bytes: u64,
    /// It has asked the neighbour to pause.
    is_pausing: bool,
}

struct Port<F> {
    egress: Egress<Queued<F>>,
    ingress: [Ingress; PRIORITIES],
}

/// A packet in a queue, and the port that it came from.
pub struct Queued<F>(F, u16);

/// What has become of a packet that came.
pub struct Admission<F> {
    /// The packet, if there was no room for it.
    pub dropped: Option<F>,
    /// Whether the port that it came from now has a pause frame to send.
    pub pauses: bool,
}

/// What a port sends next.
pub enum Outgoing<F> {
    /// A packet.
    Data {
        /// That packet.
        frame: F,
        /// Whether this switch has marked it.
        is_marked: bool,
        /// The port that it came from, if that now has a pause frame to send.
        resumed: Option<usize>,
    },
    /// A pause frame, which passes every queue.
    Pause(PauseFrame),
}

/// One switch.
pub struct Switch<F> {
    settings: SwitchSettings,
    ports: Vec<Port<F>>,
    seed: u64,
    /// How many random numbers it has drawn.
    draws: u64,
}

impl<F: Frame> Switch<F> {
    /// The seed decides which packets it marks.
    pub fn new(settings: SwitchSettings, ports: usize, seed: u64) -> Self {
        let port = |_| Port { egress: Egress::default(), ingress: Default::default() };
        Self { settings, ports: (0..ports).map(port).collect(), seed, draws: 0 }
    }

    /// The queues of a port.
    pub fn egress(&self, port: usize) -> &Egress<Queued<F>> {
        &self.ports[port].egress
    }

    /// The same, for a pause frame that has come.
    pub fn egress_mut(&mut self, port: usize) -> &mut Egress<Queued<F>> {
        &mut self.ports[port].egress
    }

    /// Takes a packet that has come from one port, and is to leave by another.
    pub fn receive(&mut self, from: usize, to: usize, frame: F) -> Admission<F> {
        let (priority, length) = (priority_of(frame.traffic_class()), frame.length());
        let held = self.ports[from].ingress[usize::from(priority)].bytes + u64::from(length);
        let egress = &mut self.ports[to].egress;
        let fits = match self.settings.pfc {
            Some(pfc) => held <= pfc.xoff.saturating_add(pfc.headroom),
            None => egress.depth(priority) + u64::from(length) <= self.settings.buffer,
        };
        let dropped = match fits {
            true => {
                egress.push(priority, length, Queued(frame, from as u16));
                None
            }
            false => {
                egress.count_drop(priority);
                Some(frame)
            }
        };
        let Port { egress, ingress } = &mut self.ports[from];
        let ingress = &mut ingress[usize::from(priority)];
        ingress.bytes += if fits { length.into() } else { 0 };
        // With little headroom, the packet that would pass the threshold is one that does not fit.
        let pauses = self.settings.pfc.is_some_and(|pfc| held > pfc.xoff && ingress.bytes > 0)
            && !std::mem::replace(&mut ingress.is_pausing, true);
        if pauses {
            egress.push_pause(PauseFrame { priority, pauses });
        }
        Admission { dropped, pauses }
    }

    /// Takes the next frame that a port may send.
    pub fn transmit(&mut self, port: usize) -> Option<Outgoing<F>> {
        let egress = &mut self.ports[port].egress;
        if let Some(pause) = egress.pop_pause() {
            return Some(Outgoing::Pause(pause));
        }
        let (priority, Queued(mut frame, from)) = egress.pop()?;
        let ecn = frame.traffic_class() & IpHeader::CONGESTION;
        let marking = self.settings.ecn.filter(|_| ecn != 0 && ecn != IpHeader::CONGESTION);
        let chance = marking.map_or(0.0, |marking| marking.chance(egress.depth(priority)));
        self.draws += u64::from(chance > 0.0);
        let is_marked = chance > 0.0 && happens(mix([self.seed, self.draws]), chance);
        if is_marked {
            frame.mark();
            egress.count_mark(priority);
        }

        let Port { egress, ingress } = &mut self.ports[usize::from(from)];
        let ingress = &mut ingress[usize::from(priority)];
        ingress.bytes -= u64::from(frame.length());
        let resumes =
            ingress.is_pausing && self.settings.pfc.is_some_and(|pfc| ingress.bytes <= pfc.xon);
        if resumes {
            ingress.is_pausing = false;
            egress.push_pause(PauseFrame { priority, pauses: false });
        }
        Some(Outgoing::Data { frame, is_marked, resumed: resumes.then_some(from.into()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its traffic class. It has 1,000 bytes.
    struct Plain(u8);

    impl Frame for Plain {
        fn length(&self) -> u32 {
            1000
        }

        fn traffic_class(&self) -> u8 {
            self.0
        }

        fn mark(&mut self) {
            self.0 |= IpHeader::CONGESTION;
        }
    }

    /// How many of these packets from port 0 to port 1 are dropped.
    fn offer(switch: &mut Switch<Plain>, count: usize, class: u8) -> usize {
        (0..count).filter_map(|_| switch.receive(0, 1, Plain(class)).dropped).count()
    }

    fn drain(switch: &mut Switch<Plain>, most: usize) -> Vec<u8> {
        let class = |outgoing| {
            if let Outgoing::Data { frame: Plain(class), .. } = outgoing {
                Some(class)
            } else {
                None
            }
        };
        std::iter::from_fn(|| class(switch.transmit(1)?)).take(most).collect()
    }

    #[test]
    fn each_priority_has_its_own_room_and_they_take_turns() {
        let mut switch = Switch::new(SwitchSettings { buffer: 2500, ..Default::default() }, 2, 0);
        assert_eq!([offer(&mut switch, 5, 0), offer(&mut switch, 2, 3 << 5)], [3, 0]);
        assert_eq!(drain(&mut switch, 9), [0, 96, 0, 96]);
    }

    #[test]
    fn marks_rise_with_the_depth_and_spare_packets_that_cannot_take_one() {
        let ecn = Some(Ecn { min: 1_000_000, max: 3_000_000, probability: 0.5 });
        let settings = SwitchSettings { buffer: u64::MAX, ecn, pfc: None };
        let mut switch = Switch::new(settings, 2, 1);
        offer(&mut switch, 4001, 0b10);
        let marks = [(); 4]
            .map(|()| drain(&mut switch, 1000).iter().filter(|&&class| class == 0b11).count());
        assert!(
            marks[0] == 1000
                && marks[1].abs_diff(375) < 50
                && marks[2].abs_diff(125) < 35
                && marks[3] == 0,
            "{marks:?}"
        );
        drain(&mut switch, 1);
        offer(&mut switch, 4000, 0);
        assert!(!drain(&mut switch, 5000).contains(&0b11));
    }

    #[test]
    fn a_neighbour_is_paused_above_xoff_and_let_go_at_xon() {
        let pfc = Some(Pfc { xoff: 5000, xon: 2000, headroom: 3000 });
        let mut switch = Switch::new(SwitchSettings { pfc, ..Default::default() }, 2, 0);
        let told = |switch: &mut Switch<Plain>| match switch.transmit(0) {
            Some(Outgoing::Pause(frame)) => Some(frame.pauses),
            _ => None,
        };
        assert_eq!((offer(&mut switch, 5, 0), told(&mut switch)), (0, None));
        assert_eq!(
            (offer(&mut switch, 4, 0), told(&mut switch), told(&mut switch)),
            (1, Some(true), None)
        );
        assert_eq!((drain(&mut switch, 5).len(), told(&mut switch)), (5, None));
        assert_eq!((drain(&mut switch, 1).len(), told(&mut switch)), (1, Some(false)));
    }
}
