//! What a rule works with: one QP of the device, and the tester as its peer.
//!
//! Each expectation accepts every legal choice. Our own device on the virtual clock is held to the
//! first that is listed, and to exact times.

mod cm;
mod completions;
mod describe;
mod orders;
mod requests;
mod responses;
mod setup;
mod verbs;
mod wire;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use emu_agent::protocol::{CmEvent, Completion, Event, Feature};
use emu_core::cm::messages::Message;
use emu_core::counter::Counter;
use emu_core::types::{Mtu, Psn, Qpn};
use emu_teach::judge::{Judge, LATEST_TIMER};
use emu_teach::{Happening, Side};
use emu_verbs::conformance::Packet;

use crate::rig::{Pace, Rig};
pub(crate) use cm::Handshake;
pub(crate) use orders::{FAR, Region, WorkExt, far};
pub(crate) use setup::{QKEY, RQ_PSN, SQ_PSN, Setup};
pub(crate) use verbs::{INBOX, SPECIMEN, Verb};

/// The sides of a diagram.
const TESTER: Side = Side::Requester;
const DEVICE: Side = Side::Responder;

/// Why a rule has ended early.
#[derive(Clone, Debug)]
pub(crate) enum Stop {
    /// The device has broken it.
    Breach { expected: String, seen: String },
    /// The device lacks something that it needs.
    Unsupported(String),
    /// A legal choice of the device keeps it from being tried.
    Inconclusive(String),
    /// The agent has failed.
    Agent(String),
    /// The network has.
    Network(String),
}

pub(crate) type Outcome<T = ()> = Result<T, Stop>;

pub(crate) fn breach<T>(expected: impl Into<String>, seen: impl Into<String>) -> Outcome<T> {
    Err(Stop::Breach { expected: expected.into(), seen: seen.into() })
}

/// Holds one value to another.
pub(crate) fn same<T: PartialEq + std::fmt::Debug>(what: &str, expected: T, seen: T) -> Outcome {
    if expected == seen {
        return Ok(());
    }
    let [expected, seen] = [expected, seen].map(|value| describe::plain(&value));
    breach(format!("{what} {expected}"), format!("{what} {seen}"))
}

/// What the tester knows of the QP that it faces.
struct Connection {
    /// The last PSN that the device may acknowledge.
    executed: Psn,
    /// The last PSN of each message of the device's.
    ends: Vec<Psn>,
    /// The device's latest request has asked for an ACK, and has had none.
    awaits_ack: bool,
    /// Packets that the device may send once, or leave out.
    allowed: Vec<Packet>,
    judge: Option<Judge>,
}

/// What has come from the device, and has not been expected yet.
#[derive(Default)]
struct Pending {
    packets: VecDeque<Packet>,
    cnps: VecDeque<Packet>,
    cm_messages: VecDeque<(Message, u64)>,
    completions: Vec<Completion>,
    events: Vec<Event>,
    cm_events: Vec<CmEvent>,
}

pub(crate) struct Bench<'a> {
    rig: &'a mut Rig,
    rule: &'static str,
    setup: Setup,
    connection: Connection,
    pending: Pending,
    /// The `wr_id` of each receive.
    receives: Vec<u64>,
    /// The path MTU, in bytes.
    pub mtu: usize,
    /// The device's QP.
    pub qpn: u32,
    /// Sixteen packets' worth.
    pub memory: Region,
    /// Which of the rule's cases this is.
    pub case: Option<String>,
    /// All that has happened in this case.
    pub happenings: Vec<Happening>,
    /// The device has sent a packet, right or wrong.
    has_heard: bool,
    /// It has done something that the rule expected, and that a dead device would not do.
    pub has_evidence: bool,
    /// Another address than the device's from which a packet has come.
    pub stranger: Option<IpAddr>,
}

impl<'a> Bench<'a> {
    pub fn new(rig: &'a mut Rig, rule: &'static str) -> Self {
        let setup = Setup::new(rig);
        Self {
            rule,
            connection: Connection::new(&setup),
            pending: Pending::default(),
            receives: Vec::new(),
            mtu: setup.mtu.bytes() as usize,
            qpn: 0,
            memory: Region::default(),
            case: None,
            happenings: Vec::new(),
            has_heard: false,
            has_evidence: false,
            stranger: None,
            setup,
            rig,
        }
    }

    /// Whether the device offers all of these.
    pub fn has(&self, features: &[Feature]) -> bool {
        features.iter().all(|feature| self.rig.offer.features.contains(feature))
    }

    pub fn mtus(&self) -> Vec<Mtu> {
        self.rig.offer.mtus.clone()
    }

    pub fn max_rd_atomic(&self) -> u8 {
        self.rig.offer.max_rd_atomic
    }

    pub fn device_address(&self) -> IpAddr {
        self.rig.offer.address
    }

    pub fn tester_address(&self) -> IpAddr {
        self.rig.wire.address()
    }

    /// The QP that the tester claims to be.
    pub fn peer_qpn(&self) -> Qpn {
        Qpn::new(self.rig.claimed.end)
    }

    pub fn pace(&self) -> Pace {
        self.rig.pace
    }

    pub fn now(&self) -> Duration {
        self.rig.wire.now()
    }

    /// Names the case that follows, for a failure's message.
    pub fn case(&mut self, name: impl Into<String>) {
        self.case = Some(name.into());
    }

    /// Every value on the virtual clock, and only a few in real time.
    pub fn sample<T: Clone>(&self, all: impl IntoIterator<Item = T>, few: &[T]) -> Vec<T> {
        if self.rig.is_exact { all.into_iter().collect() } else { few.into() }
    }

    /// Checks what is only our own device's choice.
    pub fn ours(&mut self, check: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        if self.rig.is_exact { check(self) } else { Ok(()) }
    }

    /// Checks our own device's counters.
    pub fn counts<const N: usize>(&mut self, counts: [(Counter, u64); N]) -> Outcome {
        self.ours(|b| {
            let mut counts = counts.into_iter();
            counts.try_for_each(|(name, count)| {
                same(&format!("{name:?}"), Some(count), b.rig.device.counter(name))
            })
        })
    }

    /// When to give up on something that takes the device `time`.
    fn deadline(&self, time: Duration) -> Duration {
        let pace = self.rig.pace;
        self.now()
            + if self.rig.is_exact {
                time
            } else {
                LATEST_TIMER * time.mul_f64(pace.scale.max(1.0)) + pace.patience()
            }
    }

    /// Until when to look for something that must not come.
    fn quiet_until(&self) -> Duration {
        self.now() + if self.rig.is_exact { Duration::ZERO } else { self.rig.pace.quiet() }
    }

    fn note(&mut self, time: Duration, text: String) {
        self.happenings.push(Happening::Note(DEVICE, time, text));
    }

    /// Ends the diagram with what should have happened.
    pub fn mark_breach(&mut self, expected: &str) {
        self.happenings.push(Happening::Fault(DEVICE, self.now(), format!("expected: {expected}")));
    }
}
