//! The state machine. The lists of attributes are written from the sources, not from the device's own.

use super::prelude::*;

topic! { "States"
    "states.order" order [Write States], In("core/verbs.c"),
        "A QP goes from RESET to RTS by way of INIT and RTR, and in no other way."
    "states.required" required [Write States], In("core/verbs.c"),
        "A change of state that lacks one of its attributes is refused."
    "states.forbidden" forbidden [Write States], In("core/verbs.c"),
        "A change of state with an attribute that is not its own is refused."
    "states.read-back" read_back [Write States], In("ibv_query_qp(3)"),
        "A QP's attributes read back as they were set."
    "states.early-post" early_post [Requester Write States], In("rxe_verbs.c"),
        "Nothing is sent before RTS."
    "states.not-ready" not_ready [Responder Write States], In("rxe_recv.c, rxe_resp.c"),
        "Requests are dropped before RTR, and in ERR."
    "states.rtr" rtr [Responder Write States], In("rxe_recv.c"),
        "A QP in RTR executes requests, and answers them."
    "states.established" established [Responder Write States Events], In("hfi1/rc.c, rdmavt/qp.c"),
        "The first request in RTR raises COMM_EST, and no other does."
    "states.flush" flush [Requester Responder Write Send States Flags], In("rxe_comp.c, rxe_resp.c"),
        "ERR flushes all work in order, even unsignaled work."
    "states.late-post" late_post [Requester Responder Write Send States], In("rxe_verbs.c, rxe_req.c"),
        "Work that is posted in ERR is flushed."
    "states.reset" reset [Requester Responder Write Send States], In("rxe_qp.c"),
        "RESET discards work, and the QP can be used again."
}

fn refuses(b: &mut Bench<'_>, case: &str, attributes: Attributes) -> Outcome {
    b.case(case);
    b.is_refused(Order::ModifyQp { qpn: b.qpn, attributes })
}

fn order(b: &mut Bench<'_>) -> Outcome {
    b.create(|_| {})?;
    let [init, rtr, rts] = b.steps();
    refuses(b, "RESET to RTR", rtr.clone())?;
    refuses(b, "RESET to RTS", rts.clone())?;
    b.modify(init.clone())?;
    refuses(b, "INIT to RTS", rts.clone())?;
    b.modify(rtr.clone())?;
    refuses(b, "RTR to INIT", init)?;
    b.modify(rts)?;
    refuses(b, "RTS to RTR", rtr)?;
    b.case = None;
    b.carries_writes(RQ_PSN)
}

/// Each attribute of a change but its state and the parts of its path, with the change that lacks it.
fn without_each(step: &Attributes) -> Vec<(String, Attributes)> {
    let serde_json::Value::Object(all) = serde_json::json!(step) else { return Vec::new() };
    let without = |name: &String| {
        let rest = all.clone().into_iter().filter(|(key, _)| key != name).collect();
        Some((name.clone(), serde_json::from_value(serde_json::Value::Object(rest)).ok()?))
    };
    all.keys()
        .filter(|name| !["state", "traffic_class"].contains(&name.as_str()))
        .filter_map(without)
        .collect()
}

fn required(b: &mut Bench<'_>) -> Outcome {
    b.create(|_| {})?;
    for step in b.steps() {
        for (name, lacking) in without_each(&step) {
            refuses(b, &format!("a change without {name}"), lacking)?;
        }
        b.case = None;
        b.modify(step)?;
    }
    b.carries_writes(RQ_PSN)
}

fn forbidden(b: &mut Bench<'_>) -> Outcome {
    b.create(|_| {})?;
    let [init, rtr, rts] = b.steps();
    let wrongs = [
        ("a Q_Key for RC", Attributes { qkey: Some(QKEY.0), ..init.clone() }),
        ("sq_psn on the way to RTR", Attributes { sq_psn: Some(SQ_PSN), ..rtr.clone() }),
        ("rq_psn on the way to RTS", Attributes { rq_psn: Some(RQ_PSN), ..rts.clone() }),
    ];
    for (step, (case, wrong)) in [init, rtr, rts].into_iter().zip(wrongs) {
        refuses(b, case, wrong)?;
        b.case = None;
        b.modify(step)?;
    }
    b.carries_writes(RQ_PSN)
}

fn read_back(b: &mut Bench<'_>) -> Outcome {
    b.with(|setup| {
        (setup.retry_cnt, setup.rnr_retry, setup.min_rnr_timer) = (2, 3, 4);
        (setup.max_rd_atomic, setup.max_dest_rd_atomic) = (1, 1);
    })?;
    let ([_, rtr, rts], found) = (b.steps(), b.query()?);
    same("state", Some("rts"), found.state.map(State::name))?;
    same("peer", rtr.peer, found.peer)?;
    same("path_mtu", rtr.path_mtu, found.path_mtu)?;
    same("dest_qpn", rtr.dest_qpn, found.dest_qpn)?;
    same("min_rnr_timer", rtr.min_rnr_timer, found.min_rnr_timer)?;
    same("max_dest_rd_atomic", rtr.max_dest_rd_atomic, found.max_dest_rd_atomic)?;
    same("timeout", rts.timeout, found.timeout)?;
    same("retry_cnt", rts.retry_cnt, found.retry_cnt)?;
    same("rnr_retry", rts.rnr_retry, found.rnr_retry)?;
    same("max_rd_atomic", rts.max_rd_atomic, found.max_rd_atomic)?;
    b.carries_writes(RQ_PSN)
}

fn early_post(b: &mut Bench<'_>) -> Outcome {
    reach_rtr(b)?;
    // Soft-RoCE refuses the post, and mlx5 takes it.
    let _ = b.attempt(&Order::PostSend { qpn: b.qpn, work: b.work(Opcode::Write, 1, 8) })?;
    b.silent()?;
    b.rc()?;
    b.carries_writes(RQ_PSN)
}

fn not_ready(b: &mut Bench<'_>) -> Outcome {
    for (state, steps) in
        [(State::Reset, 0), (State::Init, 1), (State::Error, 3), (State::Reset, 3)]
    {
        b.case(format!("a QP in {state}"));
        b.create(|_| {})?;
        b.steps().into_iter().take(steps).try_for_each(|step| b.modify(step))?;
        (steps == 3).then(|| b.move_to(state)).transpose()?;
        b.ignores(b.write_to(RQ_PSN, 0, b"bad!"))?;
        b.counts([(Counter::ReceiveDiscards, 1)])?;
        b.create_qp()?;
        b.bring_up()?;
        b.is_unmoved()?;
    }
    Ok(())
}

fn reach_rtr(b: &mut Bench<'_>) -> Outcome {
    b.create(|_| {})?;
    b.steps().into_iter().take(2).try_for_each(|step| b.modify(step))
}

fn rtr(b: &mut Bench<'_>) -> Outcome {
    reach_rtr(b)?;
    b.is_unmoved()
}

fn established(b: &mut Bench<'_>) -> Outcome {
    reach_rtr(b)?;
    b.acks(b.write_to(RQ_PSN, 0, b"x"))?;
    b.raises(Event::Established)?;
    b.acks(b.write_to(RQ_PSN + 1, 0, b"x"))?;
    b.does_not_raise(Event::Established)?;
    b.rc()?;
    b.acks(b.write_to(RQ_PSN, 0, b"x"))?;
    b.does_not_raise(Event::Established)
}

fn flush(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_write(1, 8)?;
    b.sends([write_only(SQ_PSN)])?;
    b.post(b.work(Opcode::Write, 2, 8).unsignaled())?;
    (3..=4).try_for_each(|wr_id| b.post_receive(wr_id, 0..2 * b.mtu))?;
    b.allow(write_only(SQ_PSN + 1));
    b.ours(Bench::skip)?;
    b.acks(b.full(SendFirst, RQ_PSN, 1))?;
    b.move_to(State::Error)?;
    b.completes([1, 2, 3, 4].map(|wr_id| (wr_id, Status::Flushed)))?;
    b.counts([(Counter::SendErrors, 2), (Counter::ReceiveErrors, 2)])?;
    b.ours(Bench::stays_silent)?;
    b.ours_has_failed(None)
}

fn late_post(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.carries_writes(RQ_PSN)?;
    b.move_to(State::Error)?;
    b.post_write(1, 8)?;
    b.post_receive(2, 0..8)?;
    b.completes([1, 2].map(|wr_id| (wr_id, Status::Flushed)))?;
    b.silent()
}

fn reset(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_write(1, 8)?;
    b.post_receive(2, 0..8)?;
    b.sends([write_only(SQ_PSN)])?;
    b.acks(b.write_to(RQ_PSN, 64, b"x"))?;
    b.move_to(State::Reset)?;
    b.ours(Bench::stays_silent)?;
    b.forget_connection();
    b.bring_up()?;
    b.naks(send_only(RQ_PSN), &[RNR | 12])?;
    b.post_write(3, 8)?;
    b.sends([write_only(SQ_PSN)])?;
    b.finishes(SQ_PSN, 3)
}
