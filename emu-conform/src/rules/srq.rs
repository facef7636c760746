//! Shared receive queues.

use super::prelude::*;

topic! { "Shared receive queues"
    "srq.order" order [Responder Send Srq], In("rxe_resp.c"),
        "QPs take an SRQ's receives in their order, and an empty SRQ draws an RNR NAK."
    "srq.limit" limit [Responder Send Srq Events], In("ibv_modify_srq(3), rxe_resp.c"),
        "An SRQ that falls below its limit raises one event."
    "srq.last-wqe" last_wqe [Responder Send Srq States Events], In("rdmavt/qp.c, rxe_resp.c"),
        "A QP that goes to ERR raises LAST_WQE_REACHED, and leaves the SRQ's other receives there."
    "srq.domain" domain [Responder Send Srq Pd], In("Hardware"),
        "An SRQ's buffers are checked against its own protection domain."
}

fn with_receives(b: &mut Bench<'_>, count: u64) -> Outcome {
    b.with(|setup| setup.srq = Some(0))?;
    (1..=count).try_for_each(|wr_id| b.post_receive(wr_id, 0..2 * b.mtu))
}

fn takes(b: &mut Bench<'_>, psn: u32, wr_id: u64) -> Outcome {
    b.acks(send_only(psn).payload(b"data"))?;
    b.succeeds(wr_id).map(drop)
}

fn order(b: &mut Bench<'_>) -> Outcome {
    with_receives(b, 2)?;
    takes(b, RQ_PSN, 1)?;
    b.create_qp()?;
    b.bring_up()?;
    takes(b, RQ_PSN, 2)?;
    b.naks(send_only(RQ_PSN + 1), &[RNR | 12])
}

fn limit(b: &mut Bench<'_>) -> Outcome {
    with_receives(b, 8)?;
    b.order(Order::ModifySrq { limit: 4 })?;
    // Whether the event comes at the limit or just below it is left open.
    (0..3).try_for_each(|index| takes(b, RQ_PSN + index, u64::from(index) + 1))?;
    b.does_not_raise(Event::SrqLimit)?;
    takes(b, RQ_PSN + 3, 4)?;
    b.ours(Bench::raises_nothing)?;
    takes(b, RQ_PSN + 4, 5)?;
    b.raises(Event::SrqLimit)?;
    takes(b, RQ_PSN + 5, 6)?;
    b.does_not_raise(Event::SrqLimit)
}

fn last_wqe(b: &mut Bench<'_>) -> Outcome {
    with_receives(b, 2)?;
    takes(b, RQ_PSN, 1)?;
    b.move_to(State::Error)?;
    b.raises(Event::LastWqeReached)?;
    b.no_completion()?;
    b.create_qp()?;
    b.bring_up()?;
    takes(b, RQ_PSN, 2)
}

fn domain(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| setup.srq = Some(1))?;
    let own = b.register(8, &[Right::LocalWrite], 1)?;
    b.post_scatter(1, &[own.sge(0..8)])?;
    b.post_receive(2, 0..8)?;
    takes(b, RQ_PSN, 1)?;
    b.inject(send_only(RQ_PSN + 1).payload(b"data"))?;
    b.fails(2, Status::LocalProtection)?;
    b.untouched(0..8)
}
