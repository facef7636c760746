//! What a responder makes of a PSN.

use super::prelude::*;

topic! { "PSNs at the responder"
    "sequence.ack-request" ack_request [Responder Write|Send], In("rxe_resp.c"),
        "A packet that asks for an ACK gets one, even inside a message."
    "sequence.msn" msn [Responder Write|Send], In("rxe_resp.c"),
        "The MSN of an answer or a NAK counts the messages of every kind that have been executed, and not their packets or duplicates."
    "sequence.gap" gap [Responder Write|Send], In("rxe_resp.c"),
        "A packet beyond the expected PSN is not executed, and draws a sequence NAK that names the expected one."
    "sequence.one-nak" one_nak [Responder Write|Send], In("rxe_resp.c"),
        "A gap draws one NAK, however many packets follow it."
    "sequence.next-gap" next_gap [Responder Write|Send], In("rxe_resp.c"),
        "Once a gap is filled, the next one draws a NAK again."
    "sequence.inside-message" inside_message [Responder Write|Send], In("rxe_resp.c"),
        "After a gap inside a message, the message goes on from the missing packet."
    "sequence.duplicate-ack" duplicate_ack [Responder Write|Send], In("rxe_resp.c"),
        "A duplicate is acknowledged with the latest PSN that was executed."
    "sequence.duplicate-write" duplicate_write [Responder Write], In("rxe_resp.c"),
        "A duplicate WRITE stores nothing."
    "sequence.duplicate-send" duplicate_send [Responder Send], In("rxe_resp.c"),
        "A duplicate SEND takes no receive."
    "sequence.window" window [Responder Write|Send], In("rxe_resp.c, rxe_verbs.h"),
        "Half of the PSN space counts as duplicates, and the rest as ahead."
    "sequence.wrap" wrap [Responder Write|Send], In("rxe_resp.c"),
        "The responder's PSN wraps at 24 bits."
}

fn long_message(b: &Bench<'_>, psn: u32) -> Vec<Packet> {
    b.data_packets(psn, b.memory.remote(INBOX), &message(3 * b.mtu))
}

fn ack_request(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    long_message(b, RQ_PSN).into_iter().try_for_each(|packet| b.acks(packet).map(drop))
}

fn msn(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    // The judge holds each answer's MSN to the messages so far.
    b.answers(b.data_to(RQ_PSN, 0, b"x"), [Packet::ack(RQ_PSN).msn(1)])?;
    for (packet, msn) in long_message(b, RQ_PSN + 1).into_iter().zip([1, 1, 2]) {
        let ack = Packet::ack(packet.psn.get()).msn(msn);
        b.answers(packet, [ack])?;
    }
    b.acks_duplicate(b.data_to(RQ_PSN, 0, b"x"))?;
    b.answers(b.data_to(RQ_PSN + 4, 0, b"x"), [Packet::ack(RQ_PSN + 4).msn(3)])?;
    for verb in b.verbs() {
        b.case(format!("two of {}, and then NAKs", verb.opcode));
        b.rc()?;
        for (msn, psn) in (1..=2).zip(RQ_PSN..) {
            b.make_room(verb, msn.into())?;
            b.answers(b.specimen(verb, psn), [verb.answer(psn).msn(msn)])?;
        }
        b.rejects(b.specimen(verb, RQ_PSN + 3), Packet::nak(RQ_PSN + 2, SEQUENCE).msn(2))?;
        if verb == Verb::SEND {
            b.rejects(b.specimen(verb, RQ_PSN + 2), Packet::nak(RQ_PSN + 2, RNR | 12).msn(2))?;
        }
    }
    Ok(())
}

fn gap(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    b.rejects(b.data_to(RQ_PSN + 2, 0, b"late"), Packet::nak(RQ_PSN, SEQUENCE).msn(0))?;
    b.is_unmoved()?;
    b.counts([(Counter::OutOfSequence, 1)])
}

fn one_nak(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    b.rejects(b.data_to(RQ_PSN + 1, 0, b"late"), Packet::nak(RQ_PSN, SEQUENCE))?;
    (2..7)
        .try_for_each(|ahead| b.inject(b.data_to(RQ_PSN + ahead, 0, b"late").ack_request(true)))?;
    b.acks(b.data_to(RQ_PSN, 0, b"good"))?;
    b.counts([(Counter::OutOfSequence, 1), (Counter::ReceiveDiscards, 5)])
}

fn next_gap(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    for (msn, psn) in (0..2).zip(RQ_PSN..) {
        b.rejects(b.data_to(psn + 5, 0, b"late"), Packet::nak(psn, SEQUENCE).msn(msn))?;
        b.acks(b.data_to(psn, 0, b"good"))?;
    }
    Ok(())
}

fn inside_message(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    let packets = long_message(b, RQ_PSN);
    b.request(packets[0].clone())?;
    b.rejects(packets[2].clone(), Packet::nak(RQ_PSN + 1, SEQUENCE))?;
    b.delivers(packets[1..].into())?;
    b.holds(INBOX, &message(3 * b.mtu))
}

fn duplicate_ack(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    (RQ_PSN..RQ_PSN + 3).try_for_each(|psn| b.acks(b.data_to(psn, 0, b"x")).map(drop))?;
    b.silent()?;
    for psn in [RQ_PSN, RQ_PSN + 2] {
        b.answers(b.data_to(psn, 0, b"x"), [Packet::ack(RQ_PSN + 2).msn(3)])?;
    }
    b.counts([(Counter::DuplicateRequests, 2)])
}

fn duplicate_write(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.acks(b.write_to(RQ_PSN, 0, b"old"))?;
    b.acks(b.write_to(RQ_PSN + 1, 0, b"new"))?;
    b.acks_duplicate(b.write_to(RQ_PSN, 0, b"old"))?;
    b.acks(b.write_to(RQ_PSN + 2, 3, b"!"))?;
    b.holds(0, b"new!")
}

fn duplicate_send(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_receive(1, 0..8)?;
    b.post_receive(2, 8..16)?;
    (0..2).try_for_each(|_| b.acks(send_only(RQ_PSN).payload(b"one")).map(drop))?;
    b.completes([(1, Status::Success)])?;
    b.acks(send_only(RQ_PSN + 1).payload(b"two"))?;
    b.succeeds(2)?;
    b.holds(8, b"two")
}

fn window(b: &mut Bench<'_>) -> Outcome {
    for expected in b.sample([0, RQ_PSN, 0xff_ffff], &[RQ_PSN, 0xff_ffff]) {
        let last = Psn::new(expected).previous().get();
        for (distance, is_duplicate) in
            [(1, false), (0x7f_ffff, false), (0x80_0000, true), (0xff_ffff, true)]
        {
            b.case(format!("a PSN that is {distance:#x} beyond the expected one"));
            b.receiving_with(|setup| setup.rq_psn = last)?;
            b.acks(b.data_to(last, 8, b"x"))?;
            let packet = b.data_to(expected + distance, 0, b"x");
            if is_duplicate {
                b.acks_duplicate(packet)?;
            } else {
                b.rejects(packet, Packet::nak(expected, SEQUENCE))?;
            }
        }
    }
    Ok(())
}

fn wrap(b: &mut Bench<'_>) -> Outcome {
    b.receiving_with(|setup| setup.rq_psn = 0xff_fffe)?;
    b.delivers(long_message(b, 0xff_fffe))?;
    b.acks(b.data_to(1, INBOX, b"good"))?;
    b.holds(INBOX, b"good")?;
    if b.has(&[Feature::Read]) {
        b.receiving_with(|setup| setup.rq_psn = 0xff_ffff)?;
        b.answers(b.read_from(0xff_ffff, 0, b.mtu + 1), b.responses(0xff_ffff, 0..b.mtu + 1))?;
        b.acks(b.data_to(1, 0, b"x"))?;
    }
    Ok(())
}
