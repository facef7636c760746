//! The ACK timer, sequence NAKs and `retry_cnt`.

use super::prelude::*;

topic! { "Timeouts and retries"
    "retries.timeout" timeout [Requester Write] timing, In("rxe_qp.c"),
        "With no ACK, a request is resent after 4096 ns times two to the power of `timeout`, and no sooner."
    "retries.no-timeout" no_timeout [Requester Write] timing, In("rxe_qp.c"),
        "With `timeout` 0, a requester waits for ever."
    "retries.count" count [Requester Write] timing, In("rxe_comp.c, hfi1/rc.c"),
        "A request is resent `retry_cnt` times, and then fails."
    "retries.count-seven" count_seven [Requester Write] timing, In("hfi1/rc.c"),
        "A `retry_cnt` of 7 is a limit like any other."
    "retries.sequence-nak" sequence_nak [Requester Write], In("rxe_comp.c, rxe_req.c"),
        "A sequence NAK acknowledges what is before it, and all from its PSN on is resent at once."
    "retries.same-bytes" same_bytes [Requester Write], In("rxe_req.c"),
        "A packet that is resent has the opcode, headers and bytes that it had the first time."
    "retries.nak-count" nak_count [Requester Write], In("rxe_comp.c"),
        "A sequence NAK that brings no progress spends a retry."
    "retries.progress" progress [Requester Write], In("rxe_comp.c"),
        "An ACK reloads the retry count."
}

fn timeout(b: &mut Bench<'_>) -> Outcome {
    for code in b.sample(1..=31, &[14, 16]) {
        b.with(|setup| setup.timeout = code)?;
        b.post_write(1, 8)?;
        b.sends([write_only(SQ_PSN)])?;
        (0..2).try_for_each(|_| b.expect_after(ack_timeout(code), write_only(SQ_PSN)).map(drop))?;
    }
    Ok(())
}

fn no_timeout(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.timeout = 0)?;
    b.post_write(1, 8)?;
    b.sends([write_only(SQ_PSN)])?;
    b.stays_silent()?;
    b.finishes(SQ_PSN, 1)
}

fn gives_up_after(b: &mut Bench<'_>, count: u8) -> Outcome {
    b.case(format!("retry_cnt {count}"));
    b.with(|setup| (setup.timeout, setup.retry_cnt) = (14, count))?;
    b.post_write(1, 8)?;
    b.sends([write_only(SQ_PSN)])?;
    (0..count).try_for_each(|_| b.expect_after(ack_timeout(14), write_only(SQ_PSN)).map(drop))?;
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
    b.post_write(1, 8)?;
    b.post_write(2, 2 * b.mtu)?;
    b.post_write(3, 8)?;
    let packets = [WriteOnly, WriteFirst, WriteLast, WriteOnly];
    let packets: Vec<_> =
        packets.into_iter().zip(SQ_PSN..).map(|(each, psn)| Packet::new(each, psn)).collect();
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
        b.post_write(1, length)?;
        let packets = b.write_packets(SQ_PSN, FAR, &pattern(0..length));
        b.sends(packets.clone())?;
        b.inject(Packet::nak(SQ_PSN + lost, SEQUENCE))?;
        b.resends(&packets[lost as usize..])?;
    }
    Ok(())
}

fn nak_count(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.retry_cnt = 0)?;
    b.post_write(1, 8)?;
    b.sends([write_only(SQ_PSN)])?;
    b.inject(Packet::nak(SQ_PSN, SEQUENCE))?;
    b.completes([(1, Status::RetryExceeded)])
}

fn progress(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.retry_cnt = 1)?;
    for psn in SQ_PSN..SQ_PSN + 3 {
        b.post_write(1, 8)?;
        b.sends([write_only(psn)])?;
        b.inject(Packet::nak(psn, SEQUENCE))?;
        b.sends([write_only(psn)])?;
        b.finishes(psn, 1)?;
    }
    Ok(())
}
