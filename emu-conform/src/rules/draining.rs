//! SQD and SQE.

use super::prelude::*;

topic! { "SQD and SQE"
    "draining.sqd" sqd [Requester Write States Events Sqd], In("rxe_req.c"),
        "SQD finishes the requests that have started, starts none, and then raises its event."
    "draining.idle" idle [Write States Events Sqd], In("rxe_req.c"),
        "An idle send queue drains at once."
    "draining.sqe" sqe [Requester Responder Send Uc States], Unchecked,
        "A failed UC request flushes the other sends, but receives go on."
}

/// No attribute tells whether a device has SQD, so a refusal says that it has not.
fn drain(b: &mut Bench<'_>) -> Outcome {
    let attributes = Attributes {
        state: Some(State::Sqd),
        en_sqd_async_notify: Some(true),
        ..Attributes::default()
    };
    let outcome = b.attempt(&Order::ModifyQp { qpn: b.qpn, attributes })?;
    outcome.map(drop).map_err(|error| Stop::Unsupported(format!("the change to SQD gives {error}")))
}

fn sqd(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_write(1, 8)?;
    b.sends([write_only(SQ_PSN)])?;
    drain(b)?;
    b.post_write(2, 8)?;
    b.silent()?;
    b.does_not_raise(Event::Drained)?;
    b.finishes(SQ_PSN, 1)?;
    b.raises(Event::Drained)?;
    b.silent()?;
    b.move_to(State::Rts)?;
    b.sends([write_only(SQ_PSN + 1)])
}

fn idle(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    drain(b)?;
    b.raises(Event::Drained)?;
    b.move_to(State::Rts)?;
    b.carries_writes(RQ_PSN)
}

fn sqe(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Uc)?;
    b.post_receive(9, 0..8)?;
    b.post_send(1, 8)?;
    b.sends([send_only(SQ_PSN)])?;
    let beyond = b.memory.sge(b.memory.length - 1..b.memory.length + b.mtu - 1);
    b.post(b.work(Opcode::Send, 2, 0).sges(&[beyond]))?;
    b.post_send(3, 8)?;
    b.completes([(1, Status::Success), (2, Status::LocalProtection), (3, Status::Flushed)])?;
    b.is_in(State::Sqe)?;
    b.inject(send_only(RQ_PSN).payload(b"in"))?;
    b.succeeds(9)?;
    b.move_to(State::Rts)?;
    b.post_send(4, 8)?;
    b.sends([send_only(SQ_PSN + 1)])
}
