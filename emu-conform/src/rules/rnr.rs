//! Receiver not ready.

use super::prelude::*;

topic! { "Receiver not ready"
    "rnr.nak" nak [Responder Send], In("rxe_resp.c"),
        "A SEND that finds no receive draws an RNR NAK with the responder's `min_rnr_timer`."
    "rnr.later-packets" later_packets [Responder Send Write], In("rxe_resp.c, hfi1/rc.c"),
        "After an RNR NAK, nothing is executed until that SEND has come again."
    "rnr.write-immediate" write_immediate [Responder Write Send Immediate], In("rxe_resp.c"),
        "A WRITE with immediate data draws its RNR NAK at its last packet."
    "rnr.wait" wait [Requester Send] timing, In("rxe_comp.c, rdmavt/qp.c"),
        "After an RNR NAK a requester waits for the time that its code stands for, and then resends."
    "rnr.rest" rest [Requester Send] timing, In("rxe_req.c, hfi1/rc.c"),
        "After an RNR NAK, the packets that followed the refused one are resent too."
    "rnr.count" count [Requester Send] timing, In("rxe_comp.c"),
        "A SEND is resent `rnr_retry` times, and fails at the next RNR NAK."
    "rnr.unlimited" unlimited [Requester Send] timing, In("rxe_comp.c"),
        "An `rnr_retry` of 7 has no limit."
    "rnr.own-count" own_count [Requester Send] timing, In("rxe_comp.c, hfi1/rc.c"),
        "An RNR NAK spends none of `retry_cnt`."
    "rnr.progress" progress [Requester Send] timing, In("rxe_comp.c, hfi1/rc.c"),
        "An ACK reloads the count of RNR retries."
}

/// In units of 10 µs. They are written from the sources, and not taken from the device.
const WAITS: [u64; 32] = [
    65536, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536,
    2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152,
];

fn rnr_wait(code: u8) -> Duration {
    Duration::from_micros(10 * WAITS[usize::from(code)])
}

fn nak(b: &mut Bench<'_>) -> Outcome {
    for code in b.sample(0..32, &[0, 1, 12, 31]) {
        b.with(|setup| setup.min_rnr_timer = code)?;
        b.rejects(send_only(RQ_PSN).payload(b"data"), Packet::nak(RQ_PSN, RNR | code).msn(0))?;
        b.post_receive(1, 0..8)?;
        b.answers(send_only(RQ_PSN).payload(b"data"), [Packet::ack(RQ_PSN).msn(1)])?;
        b.succeeds(1)?;
        b.counts([(Counter::OutOfBuffer, 1)])?;
    }
    Ok(())
}

fn later_packets(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.naks(send_only(RQ_PSN), &[RNR | 12])?;
    // The two sources differ on whether the packet that follows is a gap to report.
    b.allow(Packet::nak(RQ_PSN, SEQUENCE));
    b.allow(Packet::nak(RQ_PSN, RNR | 12));
    // It comes with the same bytes both times, since a device may keep it for later.
    let later = b.write_to(RQ_PSN + 1, 8, b"good");
    b.ignores(later.clone())?;
    b.untouched(8..12)?;
    b.post_receive(1, 64..72)?;
    b.acks(send_only(RQ_PSN))?;
    b.acks(later)?;
    b.holds(8, b"good")?;
    b.succeeds(1).map(drop)
}

fn write_immediate(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.request(b.full(WriteFirst, RQ_PSN, 1).reth((b.memory.remote(0), b.mtu as u32 + 1)))?;
    let last = Packet::new(WriteLastImmediate, RQ_PSN + 1).payload(&[0xee]);
    b.naks(last.clone(), &[RNR | 12])?;
    b.ours(|b| b.untouched(b.mtu..b.mtu + 1))?;
    b.post_receive(1, 0..1)?;
    b.acks(last)?;
    same("byte_len", Some(b.mtu as u32 + 1), b.succeeds(1)?.byte_len)?;
    b.holds(b.mtu - 1, &[1, 0xee])
}

/// Refuses the SEND at this PSN with each code in turn, and expects it again each time.
fn refuse(b: &mut Bench<'_>, psn: u32, codes: impl IntoIterator<Item = u8>) -> Outcome {
    b.post_send(1, 8)?;
    b.sends([send_only(psn)])?;
    codes.into_iter().try_for_each(|code| {
        b.inject(Packet::nak(psn, RNR | code))?;
        b.expect_after(rnr_wait(code), send_only(psn)).map(drop)
    })
}

fn wait(b: &mut Bench<'_>) -> Outcome {
    for code in b.sample(0..32, &[25, 1, 14, 20, 28, 0]) {
        b.case(format!("timer code {code}"));
        b.rc()?;
        refuse(b, SQ_PSN, [code])?;
        b.finishes(SQ_PSN, 1)?;
        b.counts([(Counter::RnrNaks, 1)])?;
    }
    Ok(())
}

fn rest(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_send(1, b.mtu + 1)?;
    b.post_send(2, 8)?;
    let mut packets = b.send_packets(SQ_PSN, &pattern(0..b.mtu + 1));
    packets.push(send_only(SQ_PSN + 2));
    b.sends(packets.clone())?;
    b.inject(Packet::nak(SQ_PSN, RNR | 14))?;
    b.resends_after(rnr_wait(14), &packets)?;
    b.inject(Packet::ack(SQ_PSN + 2))?;
    b.completes([(1, Status::Success), (2, Status::Success)])
}

fn count(b: &mut Bench<'_>) -> Outcome {
    for count in b.sample(0..7, &[2, 0, 6]) {
        b.case(format!("rnr_retry {count}"));
        b.with(|setup| setup.rnr_retry = count)?;
        refuse(b, SQ_PSN, vec![1; count.into()])?;
        b.completes([])?;
        b.inject(Packet::nak(SQ_PSN, RNR | 1))?;
        b.completes([(1, Status::RnrRetryExceeded)])?;
        b.silent()?;
        b.ours_has_failed(None)?;
    }
    Ok(())
}

fn unlimited(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    refuse(b, SQ_PSN, [1; 20])?;
    b.finishes(SQ_PSN, 1)
}

fn own_count(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| (setup.retry_cnt, setup.rnr_retry) = (0, 3))?;
    refuse(b, SQ_PSN, [1; 3])?;
    b.finishes(SQ_PSN, 1)
}

fn progress(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.rnr_retry = 1)?;
    (SQ_PSN..SQ_PSN + 3).try_for_each(|psn| {
        refuse(b, psn, [1])?;
        b.finishes(psn, 1)
    })
}
