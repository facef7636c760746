//! The connection manager's messages, with IP addressing as rdma_cm has it.

use super::prelude::*;

use emu_agent::protocol::CmEventKind;
use emu_core::cm::messages::{CommIds, Message, Reject, read_addresses, subject};
use emu_core::cm::{PortSpace, rejection};

use crate::bench::Handshake;

topic! { "The connection manager"
    "cm.request" request [Cm], In("core/cm.c, core/cma.c"),
        "A REQ names the port, both addresses and the sender's QP, and has the program's private data."
    "cm.established" established [Cm], In("core/cm.c"),
        "A REP draws an RTU, and its private data reaches the program."
    "cm.active-traffic" active_traffic [Cm Write], In("core/cm.c"),
        "The end that connects uses the QP numbers and PSNs of the REQ and the REP."
    "cm.duplicate-reply" duplicate_reply [Cm], In("core/cm.c"),
        "A duplicate REP draws the RTU again."
    "cm.rejected" rejected [Cm], In("core/cm.c, core/cma.c"),
        "A REJ ends the attempt, and its reason and private data reach the program."
    "cm.accept" accept [Cm], In("core/cm.c, core/cma.c"),
        "A REQ reaches the listener with its private data, and an acceptance is a REP in the same transaction."
    "cm.passive-traffic" passive_traffic [Cm Write], In("core/cm.c"),
        "The RTU establishes the end that accepts, which uses the QP numbers and PSNs of the REQ and the REP."
    "cm.duplicate-request" duplicate_request [Cm], In("core/cm.c"),
        "A duplicate REQ makes no second connection."
    "cm.resent-reply" resent_reply [Cm] timing, In("core/cm.c"),
        "A REP that draws no RTU is sent again."
    "cm.reject" reject [Cm], In("core/cma.c, core/ucma.c"),
        "A program's refusal is a REJ with reason 28 and its private data."
    "cm.no-listener" no_listener [Cm], In("core/cm.c"),
        "A REQ for a port at which nothing listens draws a REJ with reason 8."
    "cm.disconnect" disconnect [Cm], In("core/cm.c"),
        "A disconnection is a DREQ that names the peer's QP, and the DREP ends it."
    "cm.disconnected" disconnected [Cm], In("core/cm.c"),
        "A DREQ reaches the program, and draws a DREP in the same transaction."
    "cm.unknown-disconnect" unknown_disconnect [Cm], In("core/cm.c"),
        "A DREQ for a connection that does not exist draws a DREP."
}

/// The next message of this kind, and its transaction.
macro_rules! expect {
    ($b:ident, $name:literal, $kind:ident) => {
        $b.cm_expect($name, Duration::ZERO, |message| match message {
            Message::$kind(body) => Some(body),
            _ => None,
        })
    };
}

fn request(b: &mut Bench<'_>) -> Outcome {
    let (request, _) = b.cm_connect(b"hello")?;
    let (tester, device) = (b.tester_address(), b.device_address());
    let Some((PortSpace::Tcp, source, destination)) =
        read_addresses(request.service, &request.addresses)
    else {
        let seen = format!(
            "service ID {:#x}, and a header that starts {:02x?}",
            request.service,
            &request.addresses[..2]
        );
        return breach(
            "a service ID of the TCP port space, and an IP addressing header of version 0",
            seen,
        );
    };
    same("source and destination", [device, tester], [source.ip(), destination.ip()])?;
    same("GIDs", [device, tester], [request.local_gid.ip(), request.remote_gid.ip()])?;
    same("QP number", b.qpn, request.qpn)?;
    same("transport service", 0, request.transport)?;
    Bench::has_private_data(&request.private_data, b"hello")
}

fn expect_rtu(b: &mut Bench<'_>, handshake: Handshake) -> Outcome {
    same("an RTU from connection", handshake.device, expect!(b, "RTU", Rtu)?.0.local)
}

/// The device connects, and the tester accepts.
fn connect(b: &mut Bench<'_>) -> Outcome<Handshake> {
    let (_, handshake) = b.cm_connect(b"")?;
    b.cm_reply(handshake, b"welcome")?;
    b.cm_raises(CmEventKind::Established, b"welcome")?;
    expect_rtu(b, handshake).map(|()| handshake)
}

fn established(b: &mut Bench<'_>) -> Outcome {
    connect(b).map(drop)
}

fn active_traffic(b: &mut Bench<'_>) -> Outcome {
    let handshake = connect(b)?;
    b.carries_writes(handshake.rq_psn)
}

fn duplicate_reply(b: &mut Bench<'_>) -> Outcome {
    let handshake = connect(b)?;
    b.cm_reply(handshake, b"welcome")?;
    expect_rtu(b, handshake)?;
    b.no_cm_event()
}

fn rejected(b: &mut Bench<'_>) -> Outcome {
    let (_, handshake) = b.cm_connect(b"")?;
    let (remote, reason) = (handshake.device, rejection::PROGRAM);
    let mut reject = Reject {
        local: handshake.tester,
        remote,
        subject: subject::REQUEST,
        reason,
        ..Reject::default()
    };
    reject.private_data[..4].copy_from_slice(b"busy");
    b.cm_send(handshake.transaction, Message::Reject(reject))?;
    same("reason", Some(reason), b.cm_raises(CmEventKind::Rejected, b"busy")?.reason)
}

/// The tester connects, as far as the device's report of it.
fn knock(
    b: &mut Bench<'_>,
    response_timeout: Option<u8>,
) -> Outcome<emu_core::cm::messages::Request> {
    let mut request = b.cm_listen(b"hello")?;
    request.local_response_timeout = response_timeout.unwrap_or(request.local_response_timeout);
    b.cm_ask(request)?;
    b.cm_raises(CmEventKind::Request, b"hello").map(|_| request)
}

fn accept(b: &mut Bench<'_>) -> Outcome {
    let request = knock(b, None)?;
    let (reply, handshake) = b.cm_accept(b"welcome")?;
    same("transaction", request.local.into(), handshake.transaction)?;
    same("QP number", b.qpn, reply.qpn)?;
    Bench::has_private_data(&reply.private_data, b"welcome")
}

fn confirm(b: &mut Bench<'_>, handshake: Handshake) -> Outcome {
    b.cm_send(handshake.transaction, Message::Rtu(handshake.ids(0)))?;
    b.cm_raises(CmEventKind::Established, b"").map(drop)
}

fn passive_traffic(b: &mut Bench<'_>) -> Outcome {
    knock(b, None)?;
    let (_, handshake) = b.cm_accept(b"")?;
    b.no_cm_event()?;
    confirm(b, handshake)?;
    b.carries_writes(handshake.rq_psn)
}

fn duplicate_request(b: &mut Bench<'_>) -> Outcome {
    let request = knock(b, None)?;
    b.cm_ask(request)?;
    b.no_cm_event()?;
    let (_, handshake) = b.cm_accept(b"")?;
    confirm(b, handshake)
}

fn resent_reply(b: &mut Bench<'_>) -> Outcome {
    knock(b, Some(16))?;
    let (first, _) = b.cm_accept(b"")?;
    let (again, _) = b.cm_expect_reply(ack_timeout(16))?;
    same(
        "a REP with the connection, QP and PSN",
        [first.local, first.qpn, first.psn],
        [again.local, again.qpn, again.psn],
    )
}

fn reject(b: &mut Bench<'_>) -> Outcome {
    knock(b, None)?;
    b.order(Order::CmReject { private_data: b"busy".into() })?;
    let (reject, _) = expect!(b, "REJ", Reject)?;
    same("reason", rejection::PROGRAM, reject.reason)?;
    Bench::has_private_data(&reject.private_data, b"busy")
}

fn no_listener(b: &mut Bench<'_>) -> Outcome {
    // The port of a listener that has just gone is sure to be no other program's.
    let request = b.cm_listen(b"")?;
    b.order(Order::Reset)?;
    b.cm_ask(request)?;
    same("reason", rejection::NO_LISTENER, expect!(b, "REJ", Reject)?.0.reason)
}

fn disconnect(b: &mut Bench<'_>) -> Outcome {
    let handshake = connect(b)?;
    b.order(Order::CmDisconnect)?;
    let (ids, transaction) = expect!(b, "DREQ", Dreq)?;
    same("a DREQ from connection", handshake.device, ids.local)?;
    same("a DREQ for QP", b.peer_qpn().get(), ids.qpn)?;
    b.cm_send(transaction, Message::Drep(handshake.ids(0)))?;
    b.cm_raises(CmEventKind::Disconnected, b"").map(drop)
}

fn answers_dreq(
    b: &mut Bench<'_>,
    ids: CommIds,
    meanwhile: fn(&mut Bench<'_>) -> Outcome,
) -> Outcome {
    let asked = u64::from(ids.local) << 8;
    b.cm_send(asked, Message::Dreq(ids))?;
    meanwhile(b)?;
    let (answer, transaction) = expect!(b, "DREP", Drep)?;
    same("a DREP from connection", ids.remote, answer.local)?;
    same("transaction", asked, transaction)
}

fn disconnected(b: &mut Bench<'_>) -> Outcome {
    let handshake = connect(b)?;
    answers_dreq(b, handshake.ids(b.qpn), |b| {
        // The DREP may wait for the program to disconnect too.
        b.cm_raises(CmEventKind::Disconnected, b"")?;
        b.order(Order::CmDisconnect).map(drop)
    })
}

fn unknown_disconnect(b: &mut Bench<'_>) -> Outcome {
    b.cm_listen(b"")?;
    answers_dreq(b, CommIds { local: b.comm_id(), remote: 0x7e57_0001, qpn: b.qpn }, |_| Ok(()))
}
