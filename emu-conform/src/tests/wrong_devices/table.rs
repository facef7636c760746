//! A wrong device for each rule that the example stack does not support.

use emu_agent::protocol::{
    Attributes, Completion, Event, Opcode, Order, Reply, Right, State, Status, Work,
};
use emu_core::cm::messages::Message;
use emu_core::types::{Psn, Rkey};
use emu_core::wire::{Operation, Service};

use super::Fault::{self, *};
use crate::bench::{QKEY, RQ_PSN};

/// Changes something in place, and passes it on.
macro_rules! with {
    ($item:ident, $pattern:pat $(if $guard:expr)? => $change:expr) => {{
        match $item {
            $pattern $(if $guard)? => $change,
            #[allow(unreachable_patterns, reason = "some patterns take everything")]
            _ => {}
        }
        true
    }};
}

/// Changes the orders that match.
macro_rules! orders {
    ($pattern:pat $(if $guard:expr)? => $change:expr) => {
        Orders(|mut order, _| {
            let place = &mut order;
            with!(place, $pattern $(if $guard)? => $change);
            vec![order]
        })
    };
}

/// Says yes to the orders that match, and does nothing.
macro_rules! ignores {
    ($pattern:pat) => {
        Orders(|order, _| if matches!(order, $pattern) { vec![] } else { vec![order] })
    };
}

macro_rules! never_raises {
    ($event:ident) => {
        Replies(|reply| {
            reply.events.iter_mut().for_each(|events| events.retain(|&each| each != Event::$event))
        })
    };
}

fn completions(reply: &mut Reply, change: fn(&mut Completion)) {
    reply.completions.iter_mut().flatten().for_each(change);
}

fn move_to(qpn: u32, state: State) -> Order {
    Order::ModifyQp { qpn, attributes: Attributes { state: Some(state), ..Attributes::default() } }
}

const REFUSES_NOTHING: Fault = Replies(|reply| reply.error = None);
const IGNORES_INVALIDATION: Fault =
    Inbound(|p, _| with!(p, p if p.invalidate.is_some() => p.operation = Operation::SendOnly));
const SENDS_NO_DREP: Fault = CmOutbound(|message| !matches!(message, Message::Drep(_)));

#[rustfmt::skip]
pub(super) const FAULTS: &[(&str, Fault)] = &[
    ("refusals.event", never_raises!(RequestError)),
    ("protection.event", never_raises!(AccessError)),
    // It fails the QP as soon as the request is posted.
    ("protection.local-order", Orders(|order, _| match order {
        Order::PostSend { qpn, work: Work { wr_id: 2, .. } } => vec![order, move_to(qpn, State::Error)],
        _ => vec![order],
    })),
    ("credits.srq", Outbound(|p| with!(p, p if p.syndrome == Some(31) => p.syndrome = Some(1)))),
    ("credits.exhausted", Inbound(|p, _| with!(p, p if p.syndrome == Some(0) => p.syndrome = Some(31)))),
    ("congestion.cnp", Outbound(|p| p.operation != Operation::Cnp)),
    ("congestion.unmarked", Inbound(|p, _| with!(p, p if p.traffic_class == Some(2) => p.traffic_class = Some(3)))),
    ("congestion.read-response", Inbound(|p, _| with!(p, p if p.msn.is_some() => p.traffic_class = Some(0)))),

    ("unreliable.uc-send", Outbound(|p| with!(p, p => p.service = Some(Service::Rc)))),
    ("unreliable.uc-receive", Inbound(|p, _| p.psn.get() < RQ_PSN + 10)),
    // It takes the packets that follow a gap as if there were none.
    ("unreliable.uc-gap", Inbound(|p, _| with!(p, p if [2, 3].contains(&p.psn.since(Psn::new(RQ_PSN))) => p.psn = p.psn.previous()))),
    ("unreliable.uc-refusal", Inbound(|p, _| with!(p, p if p.psn.get() == RQ_PSN + 1 => p.reth.iter_mut().for_each(|reth| reth.0.rkey.0 ^= 1)))),
    ("unreliable.ud-send", orders!(Order::PostSend { work, .. } => work.remote_qkey = Some(QKEY.0))),
    ("unreliable.ud-own-qkey", orders!(Order::PostSend { work, .. } => work.remote_qkey = work.remote_qkey.map(|key| key << 1 >> 1))),
    ("unreliable.ud-too-long", orders!(Order::PostSend { work, .. } => work.sg_list[0].length &= !1)),
    ("unreliable.ud-receive", Replies(|reply| completions(reply, |each| each.byte_len = Some(4)))),
    ("unreliable.ud-wrong-qkey", Inbound(|p, _| with!(p, p => p.deth.iter_mut().for_each(|deth| deth.0 = QKEY)))),
    ("unreliable.ud-small-receive", orders!(Order::PostRecv { sg_list, .. } => sg_list[0].length += 4)),

    ("states.order", REFUSES_NOTHING),
    ("states.required", orders!(Order::ModifyQp { attributes, .. } if attributes.port.is_some() => attributes.pkey_index = Some(0))),
    ("states.forbidden", orders!(Order::ModifyQp { attributes, .. } if attributes.access.is_some() => attributes.qkey = None)),
    ("states.read-back", Replies(|reply| reply.attributes.iter_mut().for_each(|each| each.rnr_retry = Some(7)))),
    // A post in RTR takes it to RTS.
    ("states.early-post", Orders(|order, notes| match order {
        Order::PostSend { qpn, .. } if notes.state == Some(State::Rtr) => {
            let (state, sq_psn, [timeout, retry_cnt, rnr_retry, max_rd_atomic]) = (Some(State::Rts), Some(0), [Some(0); 4]);
            let attributes = Attributes { state, sq_psn, timeout, retry_cnt, rnr_retry, max_rd_atomic, ..Attributes::default() };
            vec![Order::ModifyQp { qpn, attributes }, order]
        }
        _ => vec![order],
    })),
    ("states.not-ready", ignores!(Order::ModifyQp { attributes: Attributes { state: Some(State::Error), .. }, .. })),
    ("states.rtr", Inbound(|_, notes| notes.state != Some(State::Rtr))),
    ("states.established", never_raises!(Established)),
    // Unsignaled work has no completion, even in ERR.
    ("states.flush", Replies(|reply| reply.completions.iter_mut().for_each(|all| all.retain(|each| each.wr_id != 2)))),
    ("states.late-post", Orders(|order, notes| match order {
        Order::PostRecv { .. } if notes.state == Some(State::Error) => vec![],
        _ => vec![order],
    })),
    // A receive outlives the reset.
    ("states.reset", Orders(|order, notes| match order {
        Order::ModifyQp { qpn, .. } if notes.state == Some(State::Reset) => {
            vec![order, Order::PostRecv { qpn: Some(qpn), wr_id: 2, sg_list: vec![] }]
        }
        _ => vec![order],
    })),
    ("draining.sqd", ignores!(Order::ModifyQp { attributes: Attributes { state: Some(State::Sqd), .. }, .. })),
    ("draining.idle", never_raises!(Drained)),
    ("draining.sqe", Replies(|reply| reply.attributes.iter_mut().for_each(|each| each.state = Some(State::Error)))),

    ("srq.order", Replies(|reply| completions(reply, |each| each.wr_id = 3 - each.wr_id))),
    ("srq.limit", ignores!(Order::ModifySrq { .. })),
    ("srq.last-wqe", never_raises!(LastWqeReached)),
    ("srq.domain", orders!(Order::CreateSrq { pd } => *pd = 0)),

    ("windows.bounds", orders!(Order::PostSend { work, .. } if work.opcode == Opcode::Bind => work.sg_list[0].length *= 2)),
    ("windows.rights", orders!(Order::PostSend { work, .. } => work.access.iter_mut().for_each(|all| all.push(Right::RemoteRead)))),
    // It does not look at the key's low 8 bits.
    ("windows.rebind", Inbound(|p, notes| with!(p, p => p.reth.iter_mut().for_each(|reth| reth.0.rkey = Rkey(notes.window_key))))),
    ("windows.bound-twice", Replies(|reply| completions(reply, |each| each.status = Status::Success))),
    ("windows.own-qp", orders!(Order::AllocMw { r#type } => *r#type = 1)),
    ("windows.invalidate", Outbound(|p| with!(p, p if p.syndrome == Some(0x62) => p.syndrome = Some(31)))),
    ("windows.send-invalidate", orders!(Order::PostSend { work, .. } if work.opcode == Opcode::SendInvalidate => work.opcode = Opcode::Send)),
    ("windows.remote-invalidate", IGNORES_INVALIDATION),
    ("windows.type-one", orders!(Order::AllocMw { r#type } => *r#type = 2)),
    ("windows.freed", ignores!(Order::DeallocMw)),

    ("placement.atomic-write", Inbound(|p, _| with!(p, p if p.operation == Operation::AtomicWrite => p.payload.iter_mut().for_each(|data| data.reverse())))),
    ("placement.atomic-write-shape", Inbound(|p, _| with!(p, p => p.reth.iter_mut().for_each(|reth| reth.0.address &= !7)))),
    // It takes every FLUSH to be of a range.
    ("placement.flush", Inbound(|p, _| with!(p, p => p.feth.iter_mut().for_each(|feth| feth.0 = 0)))),
    ("placement.flush-rights", orders!(Order::RegMr { access, .. } => access.push(Right::FlushGlobal))),

    ("cm.request", CmOutbound(|message| with!(message, Message::Request(request) => request.addresses.swap(19, 35)))),
    ("cm.established", CmOutbound(|message| !matches!(message, Message::Rtu(_)))),
    ("cm.active-traffic", CmInbound(|message, _| with!(message, Message::Reply(reply) => reply.psn = 0))),
    ("cm.duplicate-reply", CmInbound(|_, notes| notes.cm_messages == 1)),
    ("cm.rejected", CmInbound(|message, _| with!(message, Message::Reject(reject) => reject.reason = 8))),
    ("cm.accept", CmOutbound(|message| with!(message, Message::Reply(reply) => reply.private_data.rotate_right(1)))),
    ("cm.passive-traffic", CmOutbound(|message| with!(message, Message::Reply(reply) => reply.psn += 1))),
    ("cm.duplicate-request", CmInbound(|message, notes| with!(message, Message::Request(request) if notes.cm_messages > 1 => {
        (request.local, request.qpn) = (request.local + 1, request.qpn + 1);
    }))),
    ("cm.resent-reply", CmInbound(|message, _| with!(message, Message::Request(request) => request.max_retries = 0))),
    ("cm.reject", CmOutbound(|message| with!(message, Message::Reject(reject) => reject.reason = 8))),
    ("cm.no-listener", CmOutbound(|message| !matches!(message, Message::Reject(_)))),
    ("cm.disconnect", CmOutbound(|message| with!(message, Message::Dreq(ids) => ids.qpn = 0))),
    ("cm.disconnected", SENDS_NO_DREP),
    ("cm.unknown-disconnect", SENDS_NO_DREP),
];
