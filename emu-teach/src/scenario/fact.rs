//! The things that a run does which a scenario can expect, under names that do not change.

use std::fmt;
use std::time::Duration;

use emu_core::work::STATUS_NAMES;
use emu_verbs::Status;

use super::Side;
use super::fields::words;
use super::step::{STATES, VERBS};
use crate::packet::all_names;

pub(crate) fn status_name(status: Status) -> String {
    let known = STATUS_NAMES.iter().find(|names| names.status == status);
    known.map_or_else(|| status.to_string(), |names| names.scenario.into())
}

/// The name of a status that is spelt as in verbs, in a fault rule or in the diagram.
pub(super) fn status_spelt(spelling: &str) -> Option<&'static str> {
    let given = words(spelling);
    let given = given.strip_prefix(&words("ibv_wc")[..]).unwrap_or(&given);
    let known =
        STATUS_NAMES.iter().find(|names| given == words(names.verbs) || given == words(names.text));
    known.map(|names| names.scenario)
}

macro_rules! events {
    ($($variant:ident $name:literal)*) => {
        /// An asynchronous event of a QP, a port or the connection manager.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Event { $($variant,)* }

        impl Event {
            const NAMES: &[&str] = &[$($name),*];
        }
    };
}

events! {
    Established "established"
    Drained "drained"
    AccessError "access-error"
    RequestError "request-error"
    PathMigrated "path-migrated"
    PathMigrationFailed "path-migration-failed"
    PortActive "port-active"
    PortError "port-error"
    CmRequest "cm-request"
    CmAccepted "cm-accepted"
    CmEstablished "cm-established"
    CmRejected "cm-rejected"
    CmUnreachable "cm-unreachable"
    CmDisconnected "cm-disconnected"
}

impl Event {
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Packet,
    Completion,
    State,
    Event,
    /// One that fires.
    Timer,
    /// A step that the device refuses.
    Refused,
    /// The first 64-bit word of a QP's memory, when the run ends.
    Word,
}

impl Topic {
    pub const ALL: [Self; 7] = [
        Self::Packet,
        Self::Completion,
        Self::State,
        Self::Event,
        Self::Timer,
        Self::Refused,
        Self::Word,
    ];

    pub const fn key(self) -> &'static str {
        ["packet", "completion", "state", "event", "timer", "refused", "word"][self as usize]
    }

    /// The names that its facts can have. That of a word is its value.
    pub fn names(self) -> Vec<String> {
        let names: Vec<&str> = match self {
            Self::Packet => return all_names(),
            Self::Completion => STATUS_NAMES.iter().map(|names| names.scenario).collect(),
            Self::State => STATES.map(|(name, _)| name).into(),
            Self::Event => Event::NAMES.into(),
            Self::Timer => vec!["ack", "rnr"],
            Self::Refused => VERBS.map(|(name, _)| name).into(),
            Self::Word => Vec::new(),
        };
        names.into_iter().map(String::from).collect()
    }
}

/// What tells facts of one name apart. An expectation leaves out those that do not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Details {
    pub id: Option<u64>,
    pub psn: Option<u64>,
    pub bytes: Option<u64>,
    /// What an atomic found, or immediate data.
    pub value: Option<u64>,
    pub lost: Option<bool>,
}

impl Details {
    fn numbers(&self) -> [(&'static str, Option<u64>); 4] {
        [("id", self.id), ("psn", self.psn), ("bytes", self.bytes), ("value", self.value)]
    }

    pub fn admit(&self, found: &Self) -> bool {
        let agree =
            |((_, wanted), (_, found)): ((_, Option<u64>), _)| wanted.is_none() || wanted == found;
        self.numbers().into_iter().zip(found.numbers()).all(agree)
            && (self.lost.is_none() || self.lost == found.lost)
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, value) in self.numbers() {
            value.map(|value| write!(f, ", {key} {value}")).transpose()?;
        }
        self.lost.map_or(Ok(()), |lost| f.write_str(if lost { ", lost" } else { ", not lost" }))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Fact {
    pub time: Duration,
    pub side: Side,
    pub pair: Option<usize>,
    pub topic: Topic,
    pub name: String,
    pub details: Details,
}
