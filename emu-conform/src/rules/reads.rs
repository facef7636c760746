//! RDMA READ, at both ends.

use super::prelude::*;

topic! { "READ"
    "reads.request" request [Requester Read], In("rxe_req.c"),
        "A READ is asked for whole or in pieces of whole packets, and takes a PSN for each of its responses."
    "reads.completion" completion [Requester Read], In("rxe_comp.c"),
        "A READ stores its responses, and completes with the last."
    "reads.scatter" scatter [Requester Read Sge], In("rxe_comp.c, rxe_mr.c"),
        "A READ's responses are stored across its entries, in their order."
    "reads.implied-ack" implied_ack [Requester Read Write|Send], In("rxe_comp.c"),
        "A READ response acknowledges the requests before the READ."
    "reads.lost-response" lost_response [Requester Read] timing, In("hfi1/rc.c"),
        "After a lost response, the requester asks again for at least the rest of the READ."
    "reads.plain-ack" plain_ack [Requester Read], In("hfi1/rc.c"),
        "No ACK completes a READ that has had no response."
    "reads.later-ack" later_ack [Requester Read|Atomic Write|Send], In("rxe_comp.c, hfi1/rc.c"),
        "The ACK of a later request completes no READ or atomic that has had no response."
    "reads.wrong-response" wrong_response [Requester Read], In("hfi1/rc.c"),
        "A response of the wrong length or kind does not complete a READ."
    "reads.limit" limit [Requester Read], In("rxe_req.c"),
        "No more than `max_rd_atomic` READs are outstanding."
    "reads.fence" fence [Requester Read Write Flags], In("rxe_req.c"),
        "A fenced request waits for the READs before it."
    "reads.response" response [Responder Read], In("rxe_resp.c"),
        "A READ is answered with the bytes that it asks for, cut at the path MTU, from its own PSN on."
    "reads.after-write" after_write [Responder Read Write], In("rxe_resp.c"),
        "A READ sees the WRITEs before it."
    "reads.duplicate" duplicate [Responder Read], In("rxe_resp.c"),
        "A duplicate READ is answered again, from the memory as it is now."
    "reads.partial-duplicate" partial_duplicate [Responder Read], In("rxe_resp.c, hfi1/rc.c"),
        "A request for the rest of a READ is answered from its own PSN and address."
    "reads.no-resources" no_resources [Responder Read], Disputed("rxe_resp.c, but not hfi1/rc.c"),
        "With `max_dest_rd_atomic` 0, a READ is an invalid request."
}

fn read(psn: u32, length: usize) -> Packet {
    Packet::new(ReadRequest, psn).reth((far(0), length as u32)).ack_request(true)
}

fn respond(b: &mut Bench<'_>, psn: u32, data: &[u8]) -> Outcome {
    b.cut(Operation::read_response, psn, data).into_iter().try_for_each(|packet| b.inject(packet))
}

fn request(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    for (psn, length) in
        [(SQ_PSN, 2 * b.mtu + 1), (SQ_PSN + 3, b.mtu), (SQ_PSN + 4, 0), (SQ_PSN + 5, 8)]
    {
        b.post_read(1, length)?;
        b.serves_read(psn, &message(length), |_| Ok(()))?;
        b.succeeds(1)?;
    }
    Ok(())
}

fn completion(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let data = message(2 * b.mtu + 1);
    b.post_read(1, data.len())?;
    b.serves_read(SQ_PSN, &data, Bench::no_completion)?;
    let ended = b.succeeds(1)?;
    same("opcode", Some("rdma_read"), ended.opcode.map(WcOpcode::name))?;
    b.ours(|_| same("byte_len", Some(data.len() as u32), ended.byte_len))?;
    b.holds(0, &[&data[..], &pattern(data.len()..data.len() + 4)].concat())
}

fn scatter(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let (entries, data) = b.scattered_message();
    b.post(b.work(Opcode::Read, 1, 0).sges(&entries))?;
    b.serves_read(SQ_PSN, &data, |_| Ok(()))?;
    b.succeeds(1)?;
    b.holds_across(&entries, &data)
}

fn implied_ack(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_data(1, 8)?;
    b.post_read(2, 8)?;
    b.sends([b.only(SQ_PSN), read(SQ_PSN + 1, 8)])?;
    respond(b, SQ_PSN + 1, &message(8))?;
    b.completes([(1, Status::Success), (2, Status::Success)])
}

fn lost_response(b: &mut Bench<'_>) -> Outcome {
    // A requester may see the gap at once, or wait for its timer.
    let code = b.pace().answerable_timeout();
    b.with(|setup| setup.timeout = code)?;
    let data = message(3 * b.mtu + 5);
    b.post_read(1, data.len())?;
    b.serves_read_with_loss(SQ_PSN, &data, SQ_PSN + 2)?;
    b.holds(0, &data)?;
    b.counts([(Counter::ImpliedNaks, 1)])
}

fn plain_ack(b: &mut Bench<'_>) -> Outcome {
    b.outlasts_plain_ack(Verb::READ)
}

fn later_ack(b: &mut Bench<'_>) -> Outcome {
    for verb in b.verbs().into_iter().filter(|verb| verb.is_fetch()) {
        b.case(verb.opcode.name());
        b.rc()?;
        b.post_verb(verb, 1)?;
        b.post_data(2, 8)?;
        b.sends([verb.request(SQ_PSN), b.only(SQ_PSN + 1)])?;
        b.inject(Packet::ack(SQ_PSN + 1))?;
        b.no_success()?;
    }
    Ok(())
}

fn wrong_response(b: &mut Bench<'_>) -> Outcome {
    let response = |operation, length| Packet::new(operation, SQ_PSN).payload(&message(length));
    for (case, response, ours) in [
        ("a response that is too short", response(ReadResponseOnly, 7), Status::LocalLength),
        ("a response that is too long", response(ReadResponseOnly, 9), Status::LocalLength),
        ("a first response that is short", response(ReadResponseFirst, 8), Status::LocalLength),
        (
            "a response with a NAK in it",
            response(ReadResponseOnly, 8).syndrome(ACCESS),
            Status::LocalQpOperation,
        ),
        ("an Atomic ACK", response(AtomicAck, 0), Status::LocalQpOperation),
    ] {
        b.case(case);
        b.rc()?;
        b.post_read(1, 8)?;
        b.sends([read(SQ_PSN, 8)])?;
        b.inject(response)?;
        b.no_success()?;
        b.untouched(8..12)?;
        b.ours(|b| b.completes([(1, ours)]).and_then(|()| b.untouched(0..8)))?;
    }
    Ok(())
}

fn limit(b: &mut Bench<'_>) -> Outcome {
    for limit in 1..=b.max_rd_atomic().min(2) {
        b.case(format!("max_rd_atomic {limit}"));
        b.with(|setup| setup.max_rd_atomic = limit)?;
        (0..=limit).try_for_each(|wr_id| b.post_read(wr_id.into(), 8))?;
        let held = SQ_PSN + u32::from(limit);
        b.sends((SQ_PSN..held).map(|psn| read(psn, 8)))?;
        b.silent()?;
        respond(b, SQ_PSN, &message(8))?;
        b.sends([read(held, 8)])?;
    }
    Ok(())
}

fn fence(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let data = message(b.mtu + 1);
    b.post_read(1, data.len())?;
    b.post(b.work(Opcode::Write, 2, 8).flag(Flag::Fence))?;
    b.serves_read(SQ_PSN, &data, |b| b.silent_but_for(ReadRequest))?;
    b.sends([write_only(SQ_PSN + 2).payload(&data[..8])])
}

fn response(b: &mut Bench<'_>) -> Outcome {
    for mtu in b.mtus() {
        b.with(|setup| setup.mtu = mtu)?;
        let mut psn = RQ_PSN;
        for length in [4 * b.mtu + 1, 2 * b.mtu, b.mtu, 3] {
            b.case(format!("{length} bytes at MTU {}", b.mtu));
            let (request, responses) =
                (b.read_from(psn, 3, length), b.responses(psn, 3..3 + length));
            psn += responses.len() as u32;
            b.answers(request, responses)?;
        }
    }
    Ok(())
}

fn after_write(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let data = message(b.mtu + 8);
    b.write_packets(RQ_PSN, b.memory.remote(0), &data)
        .into_iter()
        .try_for_each(|packet| b.request(packet))?;
    b.ours(Bench::skip)?;
    b.answers(
        b.read_from(RQ_PSN + 2, 0, data.len()),
        b.cut(Operation::read_response, RQ_PSN + 2, &data),
    )
}

fn duplicate(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let data = message(2 * b.mtu);
    b.answers(b.read_from(RQ_PSN, 0, data.len()), b.responses(RQ_PSN, 0..data.len()))?;
    b.store(0, &data)?;
    b.answers(b.read_from(RQ_PSN, 0, data.len()), b.cut(Operation::read_response, RQ_PSN, &data))?;
    b.answers(b.read_from(RQ_PSN + 2, 0, 8), [Packet::new(ReadResponseOnly, RQ_PSN + 2).msn(2)])
}

fn partial_duplicate(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let mtu = b.mtu;
    b.answers(b.read_from(RQ_PSN, 0, 3 * mtu), b.responses(RQ_PSN, 0..3 * mtu))?;
    b.request(b.read_from(RQ_PSN + 1, mtu, 2 * mtu))?;
    // The sources differ on whether the rest starts with a first packet.
    let [first, last] =
        <[_; 2]>::try_from(b.responses(RQ_PSN + 1, mtu..3 * mtu)).expect("two packets");
    let mut middle = first.clone();
    middle.operation = ReadResponseMiddle;
    b.expect_one_of(&[first, middle])?;
    b.expect(last).map(drop)
}

fn no_resources(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.max_dest_rd_atomic = 0)?;
    b.naks(b.read_from(RQ_PSN, 0, 8), &[INVALID])
}
