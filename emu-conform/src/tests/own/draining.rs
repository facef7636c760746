//! SQD.

use super::bench::*;

topic! { "SQD and SQE"
    "draining.while-draining" while_draining, "rxe_req.c",
        "While it drains, a QP resends, executes requests and refuses changes."
    "draining.unasked-event" unasked_event, "rxe_req.c, mlx4/qp.c",
        "The event of SQD is raised only if it was asked for."
}

fn while_draining() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench.qp.modify(&QpChange::to(QpState::Sqd).en_sqd_async_notify(true)).unwrap();
    bench.send(2, 8);
    bench.sends([only(OURS)]);
    let attr = bench.qp.query().unwrap();
    assert!(attr.sq_draining && attr.en_sqd_async_notify && bench.events().is_empty());
    assert!(matches!(
        bench.qp.modify(&QpChange::default().timeout(1)),
        Err(Error::Modify(ModifyError::Draining))
    ));

    bench.peer.expect_after(TIMEOUT, only(OURS));
    bench.answers(Packet::ack(OURS), []);
    assert_eq!(
        (bench.events(), bench.qp.query().unwrap().sq_draining),
        (vec![QpEvent::Drained], false)
    );
    bench.answers(bench.their_write(THEIRS, b"x"), [Packet::ack(THEIRS)]);

    bench.qp.modify(&QpChange::to(QpState::Rts)).unwrap();
    bench.sends([only(OURS + 1)]);
    assert!(!bench.qp.query().unwrap().en_sqd_async_notify);
}

fn unasked_event() {
    let bench = Bench::rc();
    for (notify, events) in [(true, vec![QpEvent::Drained]), (false, vec![])] {
        bench.qp.modify(&QpChange::to(QpState::Sqd).en_sqd_async_notify(notify)).unwrap();
        bench.qp.modify(&QpChange::default().timeout(3)).unwrap();
        assert_eq!(bench.events(), events);
        bench.qp.modify(&QpChange::to(QpState::Rts)).unwrap();
    }
}
