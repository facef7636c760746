//! Faults: rules that drop, copy, hold back, damage or mark the packets that a host sends,
//! or that fail its verbs and its work.
//!
//! A decision is a hash of the seed and of the packet's place in its flow. So it does not depend
//! on the clock, on addresses, or on what other threads have sent.

mod flow;
mod parse;
mod verb_faults;

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use flow::{FlowFaults, Sighting, Verdict, corrupt};
pub use parse::RuleError;
pub use verb_faults::{Verb, VerbFault, VerbUse, Victim};

use crate::cluster::Node;
use crate::types::{Gid, Qpn};
use crate::wire::{Header, Kind, Syndrome};
use crate::work::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Drop,
    Duplicate,
    Reorder,
    Corrupt,
    Ecn,
    Delay(Duration),
    /// Stops a pipeline, and touches no packet.
    Stall,
    /// Fails a call.
    Fail(Verb),
    /// Fails a work request.
    Status(Status),
    Fatal(Victim),
}

/// The values of `op=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Kind(Kind),
    Ack,
    Nak,
    Rnr,
    /// The connection manager's.
    Cm,
    /// A posted receive.
    Receive,
}

impl Class {
    fn of(header: &Header) -> Self {
        match (header.operation().kind(), header.aeth.syndrome) {
            _ if header.bth.dest_qp == crate::cm::GSI_QPN => Self::Cm,
            (Kind::Ack, Syndrome::Ack { .. }) => Self::Ack,
            (Kind::Ack, Syndrome::Nak(_)) => Self::Nak,
            (Kind::Ack, Syndrome::Rnr { .. }) => Self::Rnr,
            (kind, _) => Self::Kind(kind),
        }
    }
}

/// The values of `peer=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Peer {
    /// Any of its ports.
    Node(Node),
    Address(Gid),
}

impl Peer {
    fn has(self, address: Gid) -> bool {
        match self {
            Self::Node(node) => Node::at(address).is_some_and(|(found, _)| found == node),
            Self::Address(own) => own == address,
        }
    }
}

/// One fault rule, such as `drop=1%` or `drop,op=ack,nth=3`. Make it with [`str::parse`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Rule {
    text: String,
    action: Action,
    /// From 0 to 1.
    chance: f64,
    errno: i32,
    class: Option<Class>,
    qp: Option<Qpn>,
    /// Its name, in lower case.
    device: Option<String>,
    port: Option<u8>,
    pipeline: Option<usize>,
    peer: Option<Peer>,
    psn: RangeInclusive<u64>,
    nth: RangeInclusive<u64>,
    time: RangeInclusive<Duration>,
}

impl Rule {
    /// Whether the seed has a say in what it does.
    #[doc(hidden)]
    pub fn is_random(&self) -> bool {
        self.chance > 0.0 && self.chance < 1.0
    }

    /// The name of the device, in lower case, and the port that it is limited to.
    #[doc(hidden)]
    pub fn place(&self) -> (Option<&str>, Option<u8>) {
        (self.device.as_deref(), self.port)
    }

    /// The node that its `peer` filter names.
    #[doc(hidden)]
    pub fn peer_node(&self) -> Option<Node> {
        if let Some(Peer::Node(node)) = self.peer { Some(node) } else { None }
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.text
    }
}

impl TryFrom<String> for Rule {
    type Error = RuleError;

    fn try_from(text: String) -> Result<Self, RuleError> {
        text.parse()
    }
}

/// A rule on a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    /// How many rules the host had been given before it.
    pub serial: u64,
    /// When it was given, since the host started. Its `time` filter counts from here.
    pub since: Duration,
    /// The rule.
    pub rule: Rule,
    /// The index of the device that it is limited to.
    device: Option<usize>,
}

impl Installed {
    /// A rule on a host whose devices have these names. One that names another device matches nothing.
    pub fn new<'a>(
        rule: Rule,
        (serial, since): (u64, Duration),
        devices: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let index = |name: &String| {
            let found = devices.into_iter().position(|device| device.eq_ignore_ascii_case(name));
            found.unwrap_or(usize::MAX)
        };
        Self { serial, since, device: rule.device.as_ref().map(index), rule }
    }

    /// Whether it applies to the device with this index.
    pub fn covers_device(&self, device: usize) -> bool {
        self.device.is_none_or(|only| only == device)
    }

    /// Whether it acts on packets.
    pub fn touches_packets(&self) -> bool {
        !matches!(
            self.rule.action,
            Action::Stall | Action::Fail(_) | Action::Status(_) | Action::Fatal(_)
        )
    }

    /// Whether it applies to a pipeline of a device, at this time since the host started.
    fn covers(&self, (device, pipeline): (usize, Option<usize>), time: Duration) -> bool {
        self.covers_device(device)
            && self.rule.pipeline.is_none_or(|only| Some(only) == pipeline)
            && self.rule.time.contains(&time.saturating_sub(self.since))
    }

    /// If it is stalling a pipeline of a device at this time, for how much longer.
    pub fn stall(&self, place: (usize, usize), time: Duration) -> Option<Duration> {
        let left = self.rule.time.end().saturating_sub(time.saturating_sub(self.since));
        (self.rule.action == Action::Stall
            && self.covers((place.0, Some(place.1)), time)
            && !left.is_zero())
        .then_some(left)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
