//! Invalid requests, and receives that cannot take a message.

use super::prelude::*;

use emu_core::wire::Kind;

topic! { "Invalid requests"
    "refusals.no-first" no_first [Responder Write|Send], In("rxe_resp.c"),
        "A middle or last packet with no first before it is invalid."
    "refusals.no-last" no_last [Responder Write|Send], In("rxe_resp.c"),
        "A packet of another message, while one is under way, is invalid."
    "refusals.short-packet" short_packet [Responder Write|Send], In("rxe_resp.c"),
        "A first or middle packet that does not fill the path MTU is invalid."
    "refusals.long-packet" long_packet [Responder Write|Send], In("rxe_resp.c, hfi1/rc.c"),
        "A first or middle packet with more payload than the path MTU is invalid."
    "refusals.long-last" long_last [Responder Write|Send], Disputed("rxe_resp.c, but not hfi1/rc.c"),
        "A last or only packet with more payload than the path MTU is invalid."
    "refusals.empty-last" empty_last [Responder Send], Disputed("rxe_resp.c, but not hfi1/rc.c"),
        "A last packet with no payload is invalid."
    "refusals.write-length" write_length [Responder Write], In("rxe_resp.c, hfi1/rc.c"),
        "A WRITE whose packets come to more than its length is invalid."
    "refusals.short-write" short_write [Responder Write], Disputed("rxe_resp.c, but not hfi1/rc.c"),
        "A WRITE whose packets come to less than its length is invalid."
    "refusals.huge" huge [Responder Write], In("rxe_resp.c"),
        "A WRITE or READ of more than 2 GiB is refused."
    "refusals.qp-access" qp_access [Responder Write], In("rxe_resp.c"),
        "An operation that the QP's access flags forbid is refused."
    "refusals.end" end [Responder Write], In("rxe_resp.c"),
        "After an invalid request the QP executes no other, and flushes its receives."
    "refusals.event" event [Responder Write Events], In("ibv_get_async_event(3), hardware"),
        "An invalid request that takes no receive raises QP_REQ_ERR."
    "refusals.small-receive" small_receive [Responder Send], In("Hardware"),
        "A receive that is too small fails with a length error, and draws a NAK for an invalid request."
    "refusals.receive-key" receive_key [Responder Send], In("rdmavt/qp.c, hfi1/rc.c"),
        "A receive into memory that may not be written fails, and draws a NAK for an operational error."
}

/// A packet's operation, its payload's length, and the length in its RETH if it has one.
type Shape = (Operation, usize, usize);

/// In each case all packets are valid but the last, which must draw one of these NAKs.
fn refuses(b: &mut Bench<'_>, cases: &[&[Shape]], syndromes: &[u8]) -> Outcome {
    let feature = |shape: &Shape| match shape.0.kind() {
        Kind::Send => Feature::Send,
        Kind::Read => Feature::Read,
        _ => Feature::Write,
    };
    for case in cases {
        if !b.has(&Vec::from_iter(case.iter().map(feature))) {
            continue;
        }
        b.rc()?;
        let has_receive = b.has(&[Feature::Send]);
        has_receive.then(|| b.post_receive(1, 0..b.memory.length)).transpose()?;
        for (&(operation, length, whole), index) in case.iter().zip(1..) {
            let packet = Packet::new(operation, RQ_PSN + index - 1).payload(&message(length));
            let packet = packet.reth((b.memory.remote(0), whole as u32));
            if index as usize == case.len() {
                b.naks(packet, syndromes)?
            } else {
                b.request(packet)?
            }
        }
        b.ours_has_failed(Some(Event::RequestError))?;
        b.ours(|b| b.completes(has_receive.then_some((1, Status::Flushed))))?;
        b.counts([(Counter::RefusedRequests, 1)])?;
    }
    Ok(())
}

fn no_first(b: &mut Bench<'_>) -> Outcome {
    let mtu = b.mtu;
    refuses(
        b,
        &[
            &[(WriteMiddle, mtu, 0)],
            &[(WriteLast, 1, 0)],
            &[(SendMiddle, mtu, 0)],
            &[(SendLast, 1, 0)],
        ],
        &[INVALID],
    )
}

fn no_last(b: &mut Bench<'_>) -> Outcome {
    let mtu = b.mtu;
    let (send, write) = ((SendFirst, mtu, 0), (WriteFirst, mtu, 2 * mtu));
    let cases: [&[Shape]; 7] = [
        &[write, write],
        &[write, (WriteOnly, 8, 8)],
        &[write, (SendLast, mtu, 0)],
        &[write, (SendOnly, 0, 0)],
        &[send, send],
        &[send, (WriteLast, mtu, 0)],
        &[send, (ReadRequest, 0, 8)],
    ];
    refuses(b, &cases, &[INVALID])
}

fn short_packet(b: &mut Bench<'_>) -> Outcome {
    let mtu = b.mtu;
    let cases: [&[Shape]; 4] = [
        &[(WriteFirst, mtu - 4, 2 * mtu)],
        &[(WriteFirst, mtu, 3 * mtu), (WriteMiddle, mtu - 4, 0)],
        &[(SendFirst, mtu - 1, 0)],
        &[(SendFirst, mtu, 0), (SendMiddle, mtu - 1, 0)],
    ];
    refuses(b, &cases, &[INVALID])
}

fn refuses_long(b: &mut Bench<'_>, cases: &[&[Shape]]) -> Outcome {
    if b.mtus().len() == 1 {
        return Err(Stop::Inconclusive(
            "the device has one MTU, so its port may drop a longer packet unseen".into(),
        ));
    }
    refuses(b, cases, &[INVALID])
}

fn long_packet(b: &mut Bench<'_>) -> Outcome {
    let mtu = b.mtu;
    let cases: [&[Shape]; 3] = [
        &[(WriteFirst, mtu + 4, 2 * mtu)],
        &[(SendFirst, mtu + 1, 0)],
        &[(SendFirst, mtu, 0), (SendMiddle, mtu + 4, 0)],
    ];
    refuses_long(b, &cases)
}

fn long_last(b: &mut Bench<'_>) -> Outcome {
    let mtu = b.mtu;
    let cases: [&[Shape]; 3] = [
        &[(WriteOnly, mtu + 4, mtu + 4)],
        &[(SendOnly, mtu + 1, 0)],
        &[(SendFirst, mtu, 0), (SendLast, mtu + 1, 0)],
    ];
    refuses_long(b, &cases)
}

fn empty_last(b: &mut Bench<'_>) -> Outcome {
    refuses(b, &[&[(SendFirst, b.mtu, 0), (SendLast, 0, 0)]], &[INVALID])
}

fn write_length(b: &mut Bench<'_>) -> Outcome {
    let mtu = b.mtu;
    let first = (WriteFirst, mtu, mtu + 2);
    let cases: [&[Shape]; 4] = [
        &[(WriteOnly, 8, 7)],
        &[(WriteFirst, mtu, mtu - 1)],
        &[first, (WriteLast, 3, 0)],
        &[first, (WriteMiddle, mtu, 0)],
    ];
    refuses(b, &cases, &[INVALID])?;
    b.untouched(mtu + 2..mtu + 8)?;
    b.ours(|b| refuses(b, &[&[(WriteFirst, mtu, mtu)]], &[INVALID]))
}

fn short_write(b: &mut Bench<'_>) -> Outcome {
    let first = (WriteFirst, b.mtu, b.mtu + 2);
    refuses(b, &[&[(WriteOnly, 8, 9)], &[first, (WriteLast, 1, 0)]], &[INVALID])
}

fn huge(b: &mut Bench<'_>) -> Outcome {
    // It is beyond its region too, and either check may come first.
    let length = (1 << 31) + 1;
    refuses(b, &[&[(WriteFirst, b.mtu, length)], &[(ReadRequest, 0, length)]], &[INVALID, ACCESS])
}

fn qp_access(b: &mut Bench<'_>) -> Outcome {
    for (feature, right, operation) in super::protection::OPERATIONS {
        if b.has(&[feature]) {
            b.case(format!("a QP without {right}"));
            b.with(|setup| setup.access.retain(|&each| each != right))?;
            b.naks(super::protection::reaching(operation, b.memory.remote(0)), &[INVALID, ACCESS])?;
            b.untouched(0..8)?;
            b.ours_has_failed(Some(Event::RequestError))?;
        }
    }
    Ok(())
}

fn end(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let has_receive = b.has(&[Feature::Send]);
    has_receive.then(|| b.post_receive(1, 64..72)).transpose()?;
    b.naks(b.full(WriteMiddle, RQ_PSN, 1), &[INVALID])?;
    has_receive.then(|| b.fails(1, Status::Flushed)).transpose()?;
    b.has(&[Feature::States]).then(|| b.is_in(State::Error)).transpose()?;
    // A device may repeat its NAK.
    b.allow(Packet::nak(RQ_PSN, INVALID));
    b.ignores(b.write_to(RQ_PSN, 0, b"late"))?;
    b.untouched(0..8)
}

fn event(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.naks(b.full(WriteMiddle, RQ_PSN, 1), &[INVALID])?;
    b.raises(Event::RequestError)
}

fn small_receive(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let room = b.mtu + 8;
    [(1, 8), (2, room), (3, 8)]
        .into_iter()
        .try_for_each(|(wr_id, length)| b.post_receive(wr_id, 0..length))?;
    b.acks(send_only(RQ_PSN).payload(&message(8)))?;
    b.request(b.full(SendFirst, RQ_PSN + 1, 0))?;
    b.naks(Packet::new(SendLast, RQ_PSN + 2).payload(&message(9)), &[INVALID])?;
    b.completes([(1, Status::Success), (2, Status::LocalLength), (3, Status::Flushed)])?;
    b.untouched(room..room + 4)?;
    b.ours_has_failed(None)
}

fn receive_key(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let read_only = b.register(8, &[], 0)?;
    // A driver may check the key at the post.
    let order = Order::PostRecv { qpn: Some(b.qpn), wr_id: 1, sg_list: vec![read_only.sge(0..8)] };
    if b.attempt(&order)?.is_err() {
        return Err(Stop::Inconclusive("the device refuses to post such a receive".into()));
    }
    b.naks(send_only(RQ_PSN).payload(b"x"), &[OPERATION])?;
    b.fails(1, Status::LocalProtection)?;
    b.region_holds(read_only, 0, &pattern(0..8))?;
    b.ours_has_failed(None)
}
