//! The ACK timer, sequence NAKs and `retry_cnt`.

use super::prelude::*;
use crate::rig::timeout_code;

topic! { "Timeouts and retries"
    "retries.timeout" timeout [Requester Write|Send|Read|Atomic] timing, In("rxe_qp.c"),
        "With no answer, a request of any kind is resent after 4096 ns times two to the power of `timeout`, and no sooner."
    "retries.partial-ack" partial_ack [Requester Write|Send] timing, In("rxe_comp.c, hfi1/rc.c"),
        "After an ACK of only some packets, the timer resends the rest."
    "retries.no-timeout" no_timeout [Requester Write|Send] timing, In("rxe_qp.c"),
        "With `timeout` 0, a requester waits for ever."
    "retries.count" count [Requester Write|Send] timing, In("rxe_comp.c, hfi1/rc.c"),
        "A request is resent `retry_cnt` times, and then fails."
    "retries.count-seven" count_seven [Requester Write|Send] timing, In("hfi1/rc.c"),
        "A `retry_cnt` of 7 is a limit like any other."
    "retries.sequence-nak" sequence_nak [Requester Write|Send], In("rxe_comp.c, rxe_req.c"),
        "A sequence NAK acknowledges what is before it, and all from its PSN on is resent at once."
    "retries.same-bytes" same_bytes [Requester Write|Send], In("rxe_req.c"),
        "A packet that is resent has the opcode, headers and bytes that it had the first time."
    "retries.nak-count" nak_count [Requester Write|Send], In("rxe_comp.c"),
        "A sequence NAK that brings no progress spends a retry."
    "retries.progress" progress [Requester Write|Send], In("rxe_comp.c"),
        "An ACK reloads the retry count."
}

/// Leaves a request unanswered until it has been resent twice. Returns how long the first time took.
fn resent_twice(b: &mut Bench<'_>, verb: Verb, code: u8) -> Outcome<Duration> {
    b.case(format!("{} with timeout {code}", verb.opcode));
    b.with(|setup| setup.timeout = code)?;
    let began = b.now();
    b.post_verb(verb, 1)?;
    b.sends([verb.request(SQ_PSN)])?;
    b.expect_after(ack_timeout(code), verb.request(SQ_PSN))?;
    let time = b.now() - began;
    b.expect_after(ack_timeout(code), verb.request(SQ_PSN)).map(|_| time)
}

fn timeout(b: &mut Bench<'_>) -> Outcome {
    let (verbs, mut shortest) = (b.verbs(), Duration::MAX);
    for &verb in &verbs {
        shortest = shortest.min(resent_twice(b, verb, 14)?);
    }
    // A timer may be late, so only a code beyond the time that was seen tells it from a fixed one.
    let beyond = timeout_code(16, shortest.mul_f64(1.5 / b.pace().scale.max(1.0)));
    for code in b.sample(1..=31, &[beyond]) {
        resent_twice(b, verbs[0], code)?;
    }
    Ok(())
}

fn partial_ack(b: &mut Bench<'_>) -> Outcome {
    let code = b.pace().answerable_timeout();
    for (case, messages) in [("two messages", &[1, 1][..]), ("a message of two packets", &[2])] {
        b.case(case);
        b.with(|setup| setup.timeout = code)?;
        let mut packets = Vec::new();
        for (&count, psn) in messages.iter().zip(SQ_PSN..) {
            b.post_data(psn.into(), count * b.mtu)?;
            packets.extend(b.outline(psn, count));
        }
        b.transfers(packets.clone())?;
        b.inject(Packet::ack(SQ_PSN))?;
        b.resends_after(ack_timeout(code), &packets[1..])?;
    }
    Ok(())
}

fn no_timeout(b: &mut Bench<'_>) -> Outcome {
    // The silence must outlast the device's usual timer. Whether that is right is another rule.
    let usual = match resent_twice(b, b.carrier(), 14) {
        Err(Stop::Breach { .. }) => Duration::ZERO,
        outcome => outcome?,
    };
    b.case("timeout 0");
    b.with(|setup| setup.timeout = 0)?;
    b.post_data(1, 8)?;
    b.sends([b.only(SQ_PSN)])?;
    b.silent_for(usual)?;
    b.stays_silent()?;
    b.finishes(SQ_PSN, 1)
}

fn gives_up_after(b: &mut Bench<'_>, count: u8) -> Outcome {
    b.case(format!("retry_cnt {count}"));
    b.with(|setup| (setup.timeout, setup.retry_cnt) = (14, count))?;
    b.post_data(1, 8)?;
    b.sends([b.only(SQ_PSN)])?;
    (0..count).try_for_each(|_| b.expect_after(ack_timeout(14), b.only(SQ_PSN)).map(drop))?;
    b.completes_after(ack_timeout(14), 1, Status::RetryExceeded)?;
    b.silent()?;
    b.ours_has_failed(None)?;
    b.counts([(Counter::AckTimeouts, u64::from(count) + 1)])
}

fn count(b: &mut Bench<'_>) -> Outcome {
    b.sample(0..=6, &[2, 0, 5]).into_iter().try_for_each(|count| gives_up_after(b, count))
}

fn count_seven(b: &mut Bench<'_>) -> Outcome {
    gives_up_after(b, 7)
}

fn sequence_nak(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_data(1, 8)?;
    b.post_data(2, 2 * b.mtu)?;
    b.post_data(3, 8)?;
    let packets = [(0, 1), (1, 2), (3, 1)].map(|(step, count)| b.outline(SQ_PSN + step, count));
    let packets = packets.concat();
    b.sends(packets.clone())?;
    b.inject(Packet::nak(SQ_PSN + 2, SEQUENCE))?;
    b.completes([(1, Status::Success)])?;
    b.resends(&packets[2..])?;
    b.inject(Packet::ack(SQ_PSN + 3))?;
    b.completes([(2, Status::Success), (3, Status::Success)])?;
    b.counts([(Counter::SequenceNaks, 1)])
}

fn same_bytes(b: &mut Bench<'_>) -> Outcome {
    for lost in 0..3 {
        b.rc()?;
        let length = 2 * b.mtu + 5;
        b.post_data(1, length)?;
        let packets = b.data_packets(SQ_PSN, FAR, &pattern(0..length));
        b.sends(packets.clone())?;
        b.inject(Packet::nak(SQ_PSN + lost, SEQUENCE))?;
        b.resends(&packets[lost as usize..])?;
    }
    Ok(())
}

fn nak_count(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.retry_cnt = 0)?;
    b.post_data(1, 8)?;
    b.sends([b.only(SQ_PSN)])?;
    b.inject(Packet::nak(SQ_PSN, SEQUENCE))?;
    b.completes([(1, Status::RetryExceeded)])
}

fn progress(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.retry_cnt = 1)?;
    for psn in SQ_PSN..SQ_PSN + 3 {
        b.post_data(1, 8)?;
        b.sends([b.only(psn)])?;
        b.inject(Packet::nak(psn, SEQUENCE))?;
        b.sends([b.only(psn)])?;
        b.finishes(psn, 1)?;
    }
    Ok(())
}
