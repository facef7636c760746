//! End-to-end credits.

use super::prelude::*;

topic! { "End-to-end credits"
    "credits.posted" posted [Responder Write Send], In("rdmavt/rc.c"),
        "An ACK gives no more credits than there are receives, or says that it gives none."
    "credits.srq" srq [Responder Write Send Srq], In("rdmavt/rc.c"),
        "A QP on an SRQ says that it gives no credits."
    "credits.exhausted" exhausted [Requester Send], Unchecked,
        "With no credit left, a requester sends one SEND at a time."
}

/// The code for a responder that does not count.
const UNCOUNTED: u8 = 31;

fn posted(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    // Codes 0 to 4 stand for themselves, and 5 for six.
    for (posted, psn) in (0..=5).zip(RQ_PSN..) {
        let code = b.acks(b.write_to(psn, 0, b"x"))?.syndrome.unwrap_or(0);
        if code != UNCOUNTED && code > posted.min(4) {
            let expected = format!("a credit code of at most {}, or {UNCOUNTED}", posted.min(4));
            return breach(expected, format!("code {code}, with {posted} posted"));
        }
        b.post_receive(posted.into(), 0..8)?;
    }
    Ok(())
}

fn srq(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.srq = Some(0))?;
    b.post_receive(1, 0..8)?;
    same("credit code", Some(UNCOUNTED), b.acks(b.write_to(RQ_PSN, 0, b"x"))?.syndrome)
}

fn exhausted(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_send(1, 8)?;
    b.sends([send_only(SQ_PSN)])?;
    b.inject(Packet::ack(SQ_PSN).syndrome(0))?;
    b.succeeds(1)?;
    (2..=3).try_for_each(|wr_id| b.post_send(wr_id, 8))?;
    b.sends([send_only(SQ_PSN + 1)])?;
    b.silent()?;
    b.inject(Packet::ack(SQ_PSN + 1))?;
    b.sends([send_only(SQ_PSN + 2)])
}
