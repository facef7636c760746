//! The words of a failure's message and of its diagram.

use std::fmt::Debug;

use emu_agent::protocol::{Flag, Order, Work};
use emu_core::wire::{Opcode, Service, Syndrome};
use emu_teach::judge::Offence;
use emu_teach::packet_name;
use emu_verbs::conformance::Packet;

/// A value as a person would write it, without Rust's wrappers.
pub(super) fn plain(value: &impl Debug) -> String {
    let text = format!("{value:?}").replace('"', "");
    match text.strip_prefix("Some(").and_then(|rest| rest.strip_suffix(')')) {
        Some(inner) => inner.into(),
        None if text == "None" => "none".into(),
        None => text,
    }
}

/// Its name and PSN, as in the diagram.
pub(super) fn packet(packet: &Packet) -> String {
    let opcode =
        Opcode { service: packet.service.unwrap_or(Service::Rc), operation: packet.operation };
    let syndrome = packet.syndrome.and_then(Syndrome::from_byte).unwrap_or_default();
    format!("{}, PSN {}", packet_name(opcode, syndrome), packet.psn.get())
}

fn field(name: &str, packet: &Packet) -> Option<String> {
    let bit = |name, value: Option<bool>| {
        Some(format!("the {name} bit {}", if value? { "set" } else { "clear" }))
    };
    Some(match name {
        "payload" => format!("{} bytes", packet.payload.as_ref()?.len()),
        "syndrome" => format!("syndrome {:#04x}", packet.syndrome?),
        "service" => format!("an opcode of {}", packet.service?),
        "dest_qp" => format!("destination QP {}", packet.dest_qp?),
        "pkey" => format!("P_Key {:#06x}", packet.pkey?.0),
        "ack_request" => bit("AckReq", packet.ack_request)?,
        "solicited" => bit("solicited event", packet.solicited)?,
        "migrated" => bit("MigReq", packet.migrated)?,
        "becn" => bit("BECN", packet.becn)?,
        "deth" => packet.deth.map(|(qkey, qpn)| format!("Q_Key {:#x} and source QP {qpn}", qkey.0))?,
        "reth" => packet.reth.map(|(place, length)| {
            format!("address {:#x}, rkey {:#x} and length {length}", place.address, place.rkey.0)
        })?,
        "atomic" => packet.atomic.map(|(place, operand, compare)| {
            let (address, rkey) = (place.address, place.rkey.0);
            format!("address {address:#x}, rkey {rkey:#x}, swap or add {operand:#x} and compare {compare:#x}")
        })?,
        "msn" => format!("MSN {}", packet.msn?),
        "original" => format!("original value {:#x}", packet.original?),
        "immediate" => format!("immediate data {:#x}", packet.immediate?),
        "invalidate" => format!("rkey {:#x} to invalidate", packet.invalidate?.0),
        "traffic_class" => format!("traffic class {:#04x}", packet.traffic_class?),
        "hop_limit" => format!("hop limit {}", packet.hop_limit?),
        _ => return None,
    })
}

/// What was expected and what was seen, given the first field in which they differ.
pub(super) fn difference(name: &str, expected: &Packet, found: &Packet) -> (String, String) {
    let payloads = expected.payload.as_ref().zip(found.payload.as_ref());
    let payloads = payloads.filter(|(one, other)| name == "payload" && one.len() == other.len());
    let index = payloads
        .and_then(|(one, other)| one.iter().zip(other).position(|(one, other)| one != other));
    let tell = |each: &Packet| {
        let byte = index.zip(each.payload.as_ref());
        let byte = byte.map(|(index, payload)| {
            format!("{:#04x} in byte {index} of its payload", payload[index])
        });
        let detail = byte.or_else(|| field(name, each)).map(|detail| format!(", with {detail}"));
        packet(each) + &detail.unwrap_or_default()
    };
    (tell(expected), tell(found))
}

/// What a device does that does not commit this offence.
pub(super) fn duty(offence: Offence) -> &'static str {
    match offence {
        Offence::WrongFirstPsn | Offence::SkippedPsn => "PSNs that count up from sq_psn",
        Offence::ChangedResend => "the same packet as the first time",
        Offence::EarlyTimeout => "no resend until the ACK timeout has passed",
        Offence::EarlyRnrResend => "no resend until the RNR NAK's time has passed",
        Offence::ExtraResend => "at most retry_cnt resends",
        Offence::ExtraRnrResend => "at most rnr_retry resends",
        Offence::FalseAck => "answers that cover only what has arrived",
        Offence::RepeatedNak => "one NAK for one loss",
        Offence::WrongMsn => "an MSN that counts the messages so far",
        Offence::RepeatedAtomic => "the result that it had the first time",
        Offence::WrongData => "the bytes that were written",
        _ => "packets that keep to the protocol",
    }
}

fn work(Work { wr_id, opcode, flags, sg_list, .. }: &Work) -> String {
    let length: u32 = sg_list.iter().map(|sge| sge.length).sum();
    let marks =
        flags.iter().filter(|&&flag| flag != Flag::Signaled).map(|flag| format!(", {flag}"));
    let silence = if flags.contains(&Flag::Signaled) { "" } else { ", unsignaled" };
    format!("posts wr_id {wr_id}: {opcode}, {length} B{}{silence}", marks.collect::<String>())
}

/// An order's row in the diagram, if it has one.
pub(super) fn order(order: &Order) -> Option<String> {
    Some(match order {
        Order::ModifyQp { attributes: given, .. } => {
            let state =
                given.state.map_or("the same state".into(), |state| state.name().to_uppercase());
            let shown = [
                ("rq_psn", given.rq_psn),
                ("path_mtu", given.path_mtu),
                ("sq_psn", given.sq_psn),
                ("timeout", given.timeout.map(u32::from)),
                ("retry_cnt", given.retry_cnt.map(u32::from)),
                ("rnr_retry", given.rnr_retry.map(u32::from)),
            ];
            let shown =
                shown.iter().filter_map(|(name, value)| Some(format!(", {name} {}", (*value)?)));
            format!("moves to {state}{}", shown.collect::<String>())
        }
        Order::PostSend { work: posted, .. } => work(posted),
        Order::PostRecv { wr_id, sg_list, .. } => {
            format!(
                "posts wr_id {wr_id}: recv, {} B",
                sg_list.iter().map(|sge| sge.length).sum::<u32>()
            )
        }
        Order::Store { offset, data, .. } => format!("stores {} B at byte {offset}", data.len()),
        Order::DeregMr { .. } => "deregisters the region".into(),
        Order::DeallocMw => "frees the window".into(),
        Order::ModifySrq { limit } => format!("sets the SRQ's limit to {limit}"),
        Order::CmListen => "listens".into(),
        Order::CmConnect { port, .. } => format!("connects to port {port}"),
        Order::CmAccept { .. } => "accepts".into(),
        Order::CmReject { .. } => "rejects".into(),
        Order::CmDisconnect => "disconnects".into(),
        _ => return None,
    })
}
