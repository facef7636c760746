//! What the two programs of a scenario do, and when.

use std::time::Duration;

use emu_verbs::{PhysState, PortState, QpState, Rkey};

use super::fields::Fields;
use super::setup::{MOST_BYTES, QpPair};
use super::tree::Origin;
use super::{SIDES, Side};
use crate::Result;

pub(crate) const MOST_REQUESTS: u32 = 4096;

pub(super) const STATES: [(&str, QpState); 7] = [
    ("reset", QpState::Reset),
    ("init", QpState::Init),
    ("rtr", QpState::Rtr),
    ("rts", QpState::Rts),
    ("sqd", QpState::Sqd),
    ("sqe", QpState::Sqe),
    ("err", QpState::Error),
];

const PORT_CHANGES: [(&str, PortChange); 5] = [
    ("armed", PortChange::Logical(PortState::Armed)),
    ("active", PortChange::Logical(PortState::Active)),
    ("down", PortChange::Logical(PortState::Down)),
    ("disabled", PortChange::Physical(PhysState::Disabled)),
    ("polling", PortChange::Physical(PhysState::Polling)),
];

/// Reads the keys that belong to one value of `do`.
type Verb = fn(&mut Fields) -> Result<StepAction>;

pub(super) const VERBS: [(&str, Verb); 11] = [
    ("send", |fields| post(Operation::Send(immediate(fields)?), fields)),
    ("write", |fields| post(Operation::Write(immediate(fields)?), fields)),
    ("read", |fields| post(Operation::Read, fields)),
    ("fetch-add", |fields| post(Operation::FetchAdd(operand(fields, "add", 1)?), fields)),
    ("compare-swap", |fields| {
        post(
            Operation::CompareSwap(operand(fields, "compare", 0)?, operand(fields, "swap", 1)?),
            fields,
        )
    }),
    ("receive", |fields| post(Operation::Receive, fields)),
    ("modify", |fields| required(fields, "to", &STATES).map(StepAction::Modify)),
    ("set-port", |fields| {
        Ok(StepAction::SetPort(
            fields.number("port", 1..=2)?.unwrap_or(1),
            required(fields, "to", &PORT_CHANGES)?,
        ))
    }),
    ("listen", |fields| service_port(fields).map(StepAction::Listen)),
    ("connect", |fields| service_port(fields).map(StepAction::Connect)),
    ("disconnect", |_| Ok(StepAction::Disconnect)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// With its immediate data.
    Send(Option<u32>),
    Write(Option<u32>),
    Read,
    FetchAdd(u64),
    CompareSwap(u64, u64),
    Receive,
}

/// Some work requests, all alike.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    pub operation: Operation,
    pub bytes: u32,
    pub count: u32,
    /// Into the peer's memory.
    pub offset: u32,
    /// In place of the right one.
    pub rkey: Option<Rkey>,
    pub fence: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum PortChange {
    Logical(PortState),
    Physical(PhysState),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum StepAction {
    Post(Work),
    Modify(QpState),
    SetPort(u8, PortChange),
    Listen(u16),
    Connect(u16),
    Disconnect,
}

fn immediate(fields: &mut Fields) -> Result<Option<u32>> {
    fields.number("immediate", 0..=u32::MAX)
}

fn operand(fields: &mut Fields, key: &'static str, default: u64) -> Result<u64> {
    Ok(fields.number(key, 0..=u64::MAX)?.unwrap_or(default))
}

fn service_port(fields: &mut Fields) -> Result<u16> {
    Ok(fields.number("port", 1..=u16::MAX)?.unwrap_or(7471))
}

fn required<T: Clone>(fields: &mut Fields, key: &'static str, choices: &[(&str, T)]) -> Result<T> {
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    fields
        .choice(key, choices)?
        .ok_or_else(|| fields.lacks(key, &format!("give one of {}", names())))
}

fn post(operation: Operation, fields: &mut Fields) -> Result<StepAction> {
    let bytes = match operation {
        Operation::FetchAdd(_) | Operation::CompareSwap(..) => 8,
        Operation::Receive => fields.size("bytes", 0..=MOST_BYTES)?.unwrap_or(1 << 16),
        _ => fields.size("bytes", 0..=MOST_BYTES)?.unwrap_or(64),
    };
    let count = fields.number("count", 1..=MOST_REQUESTS)?.unwrap_or(1);
    let mut work = Work { operation, bytes, count, offset: 0, rkey: None, fence: false };
    if !matches!(operation, Operation::Send(_) | Operation::Receive) {
        work.offset = fields.number("offset", 0..=u32::MAX)?.unwrap_or(0);
        work.rkey = fields.number("rkey", 0..=u32::MAX)?.map(Rkey);
    }
    if operation != Operation::Receive {
        work.fence = fields.flag("fence")?.unwrap_or(false);
    }
    Ok(StepAction::Post(work))
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub origin: Origin,
    pub at: Duration,
    pub side: Side,
    pub pair: usize,
    /// The value of `do`.
    pub verb: &'static str,
    pub action: StepAction,
}

impl Step {
    /// Reads a step that follows one at `previous`.
    pub(super) fn read(mut fields: Fields, pairs: &[QpPair], previous: Duration) -> Result<Self> {
        let (verb, read) = required(&mut fields, "do", &VERBS.map(|verb| (verb.0, verb)))?;
        let at = fields.time("at")?.unwrap_or(previous);
        let usual =
            if ["receive", "listen"].contains(&verb) { Side::Responder } else { Side::Requester };
        let side = fields.choice("on", &SIDES)?.unwrap_or(usual);
        let pair = QpPair::pick(pairs, &mut fields)?.unwrap_or(0);
        let (action, origin) = (read(&mut fields)?, fields.origin.clone());
        fields.finish().map(|()| Self { origin, at, side, pair, verb, action })
    }

    pub fn work(&self) -> Option<&Work> {
        match &self.action {
            StepAction::Post(work) => Some(work),
            _ => None,
        }
    }

    /// Whether it posts to a send queue.
    pub fn sends(&self) -> bool {
        self.work().is_some_and(|work| work.operation != Operation::Receive)
    }
}
