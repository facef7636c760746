//! Binding memory windows, using them, and invalidating them.

use super::prelude::*;

topic! { "Memory windows"
    "windows.bounds" bounds [Requester Responder Write Windows], In("rxe_mw.c, ibv_alloc_mw(3)"),
        "A window opens its own bytes and no others, and binding it sends nothing."
    "windows.rights" rights [Requester Responder Write Read Windows], In("rxe_mw.c"),
        "A window has its own rights, whatever those of its region."
    "windows.rebind" rebind [Requester Responder Write Windows], In("rxe_mw.c"),
        "A type 1 window that is bound again takes only its new key."
    "windows.bound-twice" bound_twice [Requester Responder Write Windows], In("rxe_mw.c"),
        "A type 2 window cannot be bound again until it is invalidated."
    "windows.own-qp" own_qp [Requester Responder Write Windows], In("rxe_mw.c"),
        "A type 2 window serves only the QP that bound it."
    "windows.invalidate" invalidate [Requester Responder Write Windows], In("rxe_mw.c"),
        "A local invalidation revokes a type 2 window's key."
    "windows.send-invalidate" send_invalidate [Requester Send Windows], In("rxe_req.c"),
        "A SEND with invalidate has the key in its last packet."
    "windows.remote-invalidate" remote_invalidate [Requester Responder Write Send Windows], In("rxe_resp.c"),
        "A SEND with invalidate revokes the key, and the receive's completion says so."
    "windows.type-one" type_one [Requester Responder Write Send Windows], In("rxe_mw.c"),
        "A peer cannot invalidate a type 1 window."
    "windows.freed" freed [Requester Responder Write Windows], In("rxe_mw.c"),
        "The key of a freed window is an access error."
}

/// The bytes of the memory that a window is bound to.
const SPAN: std::ops::Range<usize> = 64..128;

/// Posts a bind for WRITEs, and returns the window's new key.
fn post_bind(b: &mut Bench<'_>) -> Outcome<u32> {
    let work = Work {
        access: Some(vec![Right::RemoteWrite]),
        ..b.work(Opcode::Bind, 1, 0).sges(&[b.memory.sge(SPAN)])
    };
    b.ask(Order::PostSend { qpn: b.qpn, work }, "rkey", |reply| reply.rkey)
}

fn bind(b: &mut Bench<'_>) -> Outcome<u32> {
    let rkey = post_bind(b)?;
    same("opcode", Some("bind_mw"), b.succeeds(1)?.opcode.map(WcOpcode::name)).map(|()| rkey)
}

fn write(b: &Bench<'_>, psn: u32, offset: usize, rkey: u32) -> Packet {
    write_only(psn)
        .reth((RemoteAddress { rkey: Rkey(rkey), ..b.memory.remote(offset) }, 2))
        .payload(b"hi")
}

/// Starts a case with a bound window, through which one WRITE has passed. Returns its key.
fn open(b: &mut Bench<'_>, kind: u8) -> Outcome<u32> {
    b.with(|setup| {
        setup.rights.retain(|&right| right != Right::RemoteWrite);
        setup.rights.push(Right::MwBind);
    })?;
    b.order(Order::AllocMw { r#type: kind })?;
    let rkey = bind(b)?;
    b.acks(write(b, RQ_PSN, SPAN.end - 2, rkey))?;
    b.holds(SPAN.end - 2, b"hi").map(|()| rkey)
}

/// The next WRITE must be refused.
fn is_shut(b: &mut Bench<'_>, psn: u32, offset: usize, rkey: u32) -> Outcome {
    b.naks(write(b, psn, offset, rkey), &[ACCESS])?;
    b.untouched(SPAN.start - 1..SPAN.start + 2)?;
    b.untouched(SPAN.end..SPAN.end + 1)
}

fn bounds(b: &mut Bench<'_>) -> Outcome {
    for kind in [1, 2] {
        for (offset, flipped) in [(SPAN.start - 1, 0), (SPAN.end - 1, 0), (SPAN.start, 1)] {
            b.case(format!("a type {kind} window, at byte {offset} of its region"));
            let rkey = open(b, kind)?;
            is_shut(b, RQ_PSN + 1, offset, rkey ^ flipped)?;
        }
    }
    Ok(())
}

fn rights(b: &mut Bench<'_>) -> Outcome {
    [1, 2].into_iter().try_for_each(|kind| {
        b.case(format!("a type {kind} window"));
        let rkey = Rkey(open(b, kind)?);
        let place = RemoteAddress { rkey, ..b.memory.remote(SPAN.start) };
        b.naks(Packet::new(ReadRequest, RQ_PSN + 1).reth((place, 1)), &[ACCESS])
    })
}

fn rebind(b: &mut Bench<'_>) -> Outcome {
    let (old, new) = (open(b, 1)?, bind(b)?);
    b.acks(write(b, RQ_PSN + 1, SPAN.end - 2, new))?;
    is_shut(b, RQ_PSN + 2, SPAN.start, old)
}

fn revoke(b: &mut Bench<'_>, rkey: u32) -> Outcome {
    b.post(Work { rkey: Some(rkey), remote_address: None, ..b.work(Opcode::Invalidate, 2, 0) })?;
    same("opcode", Some("local_inv"), b.succeeds(2)?.opcode.map(WcOpcode::name))
}

fn bound_twice(b: &mut Bench<'_>) -> Outcome {
    let rkey = open(b, 2)?;
    revoke(b, rkey)?;
    bind(b)?;
    post_bind(b)?;
    b.fails(1, Status::Window)
}

fn own_qp(b: &mut Bench<'_>) -> Outcome {
    let rkey = open(b, 2)?;
    b.create_qp()?;
    b.bring_up()?;
    is_shut(b, RQ_PSN, SPAN.start, rkey)
}

fn invalidate(b: &mut Bench<'_>) -> Outcome {
    let rkey = open(b, 2)?;
    revoke(b, rkey)?;
    is_shut(b, RQ_PSN + 1, SPAN.start, rkey)
}

fn send_invalidate(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post(Work { remote_address: None, ..b.work(Opcode::SendInvalidate, 1, b.mtu + 1) })?;
    b.transfers([
        Packet::new(SendFirst, SQ_PSN),
        Packet::new(SendLastInvalidate, SQ_PSN + 1).invalidate(FAR.rkey),
    ])
}

fn remote_invalidate(b: &mut Bench<'_>) -> Outcome {
    let rkey = open(b, 2)?;
    b.post_receive(5, 0..8)?;
    b.acks(Packet::new(SendOnlyInvalidate, RQ_PSN + 1).invalidate(Rkey(rkey)))?;
    same("invalidated_rkey", Some(rkey), b.succeeds(5)?.invalidated_rkey)?;
    is_shut(b, RQ_PSN + 2, SPAN.start, rkey)
}

fn type_one(b: &mut Bench<'_>) -> Outcome {
    let rkey = open(b, 1)?;
    b.post_receive(5, 0..8)?;
    b.inject(Packet::new(SendOnlyInvalidate, RQ_PSN + 1).invalidate(Rkey(rkey)))?;
    b.ours(|b| b.expect(Packet::nak(RQ_PSN + 1, ACCESS)).map(drop))?;
    b.fails(5, Status::Window)
}

fn freed(b: &mut Bench<'_>) -> Outcome {
    let rkey = open(b, 1)?;
    b.order(Order::DeallocMw)?;
    is_shut(b, RQ_PSN + 1, SPAN.start, rkey)
}
