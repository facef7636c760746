//! What a requester makes of ACKs and NAKs.

use super::prelude::*;

topic! { "ACKs and NAKs at the requester"
    "acks.completion" completion [Requester Write|Send], In("rxe_comp.c"),
        "A request completes when its last packet is acknowledged, and no sooner."
    "acks.cumulative" cumulative [Requester Write|Send], In("rxe_comp.c"),
        "One ACK completes every request that ends at or before its PSN, in order."
    "acks.opcode" opcode [Requester Write|Send], In("ibv_poll_cq(3)"),
        "A completion says which kind of request has ended."
    "acks.unsignaled" unsignaled [Requester Write|Send Flags], In("rxe_comp.c"),
        "An unsignaled request has a completion only if it fails."
    "acks.stale" stale [Requester Write|Send], In("rxe_comp.c"),
        "An answer to a PSN that has been acknowledged before is dropped."
    "acks.ghost" ghost [Requester Write|Send], In("hfi1/rc.c"),
        "An answer to a PSN that was never sent is dropped."
    "acks.fatal-nak" fatal_nak [Requester Write|Send], In("rxe_comp.c"),
        "A fatal NAK fails the request that it names, with the status for its code."
    "acks.flush" flush [Requester Write|Send], In("rxe_comp.c"),
        "A fatal NAK completes the earlier requests, and flushes the later ones."
    "acks.reserved" reserved [Requester Write|Send], In("hfi1/rc.c"),
        "An answer with a reserved syndrome is no ACK."
    "acks.wrap" wrap [Requester Write|Send], In("rxe_req.c, rxe_comp.c"),
        "The requester's PSN wraps at 24 bits."
}

fn completion(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_data(1, b.mtu + 1)?;
    b.transfers(b.outline(SQ_PSN, 2))?;
    b.inject(Packet::ack(SQ_PSN))?;
    b.no_completion()?;
    b.finishes(SQ_PSN + 1, 1)?;
    b.ours(Bench::stays_silent)
}

fn cumulative(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    (1..=3).try_for_each(|wr_id| b.post_data(wr_id, 8))?;
    b.sends(b.singles(SQ_PSN..SQ_PSN + 3))?;
    b.inject(Packet::ack(SQ_PSN + 1))?;
    b.completes([(1, Status::Success), (2, Status::Success)])?;
    b.no_completion()?;
    b.finishes(SQ_PSN + 2, 3)
}

fn opcode(b: &mut Bench<'_>) -> Outcome {
    for (verb, name) in [(Verb::WRITE, "rdma_write"), (Verb::SEND, "send")] {
        if b.has(&[verb.feature]) {
            b.rc()?;
            // A wr_id has 64 bits.
            b.post(b.work(verb.opcode, 1 << 40, 5))?;
            b.sends([verb.request(SQ_PSN)])?;
            b.inject(Packet::ack(SQ_PSN))?;
            let ended = b.succeeds(1 << 40)?;
            same("opcode", Some(name), ended.opcode.map(WcOpcode::name))?;
            b.ours(|_| same("byte_len", Some(5), ended.byte_len))?;
        }
    }
    Ok(())
}

fn unsignaled(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post(b.data_work(1, 8).unsignaled())?;
    b.post_data(2, 8)?;
    b.post(b.data_work(3, 8).unsignaled())?;
    b.transfers(b.singles(SQ_PSN..SQ_PSN + 3))?;
    b.inject(Packet::nak(SQ_PSN + 2, ACCESS))?;
    b.completes([(2, Status::Success), (3, Status::RemoteAccess)])
}

/// With one request acknowledged and one not, an ACK and a fatal NAK of each PSN must change nothing.
fn drops_answers(b: &mut Bench<'_>, psns: &[u32]) -> Outcome {
    for &psn in psns {
        b.case(format!("an answer to PSN {psn}, while only {} is outstanding", SQ_PSN + 1));
        b.rc()?;
        b.post_data(1, 8)?;
        b.sends([b.only(SQ_PSN)])?;
        b.finishes(SQ_PSN, 1)?;
        b.post_data(2, 8)?;
        b.sends([b.only(SQ_PSN + 1)])?;
        for answer in [Packet::ack(psn), Packet::nak(psn, ACCESS)] {
            b.inject(answer)?;
            b.no_completion()?;
        }
        b.finishes(SQ_PSN + 1, 2)?;
        b.counts([(Counter::ReceiveDiscards, 2)])?;
    }
    Ok(())
}

fn stale(b: &mut Bench<'_>) -> Outcome {
    drops_answers(b, &[SQ_PSN, SQ_PSN - 50])
}

fn ghost(b: &mut Bench<'_>) -> Outcome {
    drops_answers(b, &[SQ_PSN + 2, SQ_PSN + 1000, SQ_PSN + 1 + (1 << 23)])
}

fn fatal_nak(b: &mut Bench<'_>) -> Outcome {
    let statuses = [Status::RemoteInvalidRequest, Status::RemoteAccess, Status::RemoteOperation];
    for (syndrome, status) in [INVALID, ACCESS, OPERATION].into_iter().zip(statuses) {
        b.rc()?;
        b.post_data(1, 8)?;
        b.sends([b.only(SQ_PSN)])?;
        b.inject(Packet::nak(SQ_PSN, syndrome))?;
        b.completes([(1, status)])?;
        b.silent()?;
        b.ours_has_failed(None)?;
    }
    Ok(())
}

fn flush(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let has_receive = b.has(&[Feature::Responder, Feature::Send]);
    has_receive.then(|| b.post_receive(9, 0..8)).transpose()?;
    (1..=3).try_for_each(|wr_id| b.post_data(wr_id, 8))?;
    b.sends(b.singles(SQ_PSN..SQ_PSN + 3))?;
    b.inject(Packet::nak(SQ_PSN + 1, ACCESS))?;
    let sends = [(1, Status::Success), (2, Status::RemoteAccess), (3, Status::Flushed)];
    b.completes(sends.into_iter().chain(has_receive.then_some((9, Status::Flushed))))?;
    b.ours(Bench::stays_silent)
}

fn reserved(b: &mut Bench<'_>) -> Outcome {
    for syndrome in b.sample((0x40..=0x5f).chain(0x64..=0xff), &[0x40, 0x7f, 0x80]) {
        b.case(format!("syndrome {syndrome:#04x}"));
        b.rc()?;
        b.post_data(1, 8)?;
        b.sends([b.only(SQ_PSN)])?;
        b.inject(Packet::nak(SQ_PSN, syndrome))?;
        b.no_success()?;
        b.ours(Bench::no_completion)?;
        b.counts([(Counter::Malformed, 1)])?;
    }
    Ok(())
}

fn wrap(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.sq_psn = 0xff_fffe)?;
    b.post_data(1, 4 * b.mtu)?;
    let packets = b.data_packets(0xff_fffe, FAR, &pattern(0..4 * b.mtu));
    b.transfers(packets.clone())?;
    b.ours(|b| {
        b.inject(Packet::nak(0, SEQUENCE))?;
        b.resends(&packets[2..])
    })?;
    b.inject(Packet::ack(0xff_ffff))?;
    b.no_completion()?;
    b.finishes(1, 1)
}
