//! SQD and SQE.

use crate::bench::*;

#[test]
fn sqd_finishes_started_sends_starts_none_and_then_raises_its_event() {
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

#[test]
fn an_idle_send_queue_drains_at_once_and_raises_the_event_only_if_that_was_asked_for() {
    let bench = Bench::rc();
    for (notify, events) in [(true, vec![QpEvent::Drained]), (false, vec![])] {
        bench.qp.modify(&QpChange::to(QpState::Sqd).en_sqd_async_notify(notify)).unwrap();
        bench.qp.modify(&QpChange::default().timeout(3)).unwrap();
        assert_eq!(bench.events(), events);
        bench.qp.modify(&QpChange::to(QpState::Rts)).unwrap();
    }
}

#[test]
fn a_failed_uc_or_ud_send_flushes_the_other_sends_but_receives_go_on() {
    let bench = Bench::of(Service::Uc);
    bench.receive(9, 8);
    bench.send(1, 8);
    bench.post(SendRequest::send(2), 0);
    bench
        .qp
        .post_send(
            &SendRequest::send(3).sges(&[bench.memory.sge(MEMORY - 1..MEMORY + 1)]).unsignaled(),
        )
        .unwrap();
    bench.send(4, 8);
    bench.sends([only(OURS), only(OURS + 1)]);
    bench.completes([
        (1, Status::Success),
        (2, Status::Success),
        (3, Status::LocalProtection),
        (4, Status::Flushed),
    ]);
    assert_eq!(bench.qp.state(), QpState::Sqe);

    bench.answers(only(THEIRS).payload(b"in"), []);
    bench.completes([(9, Status::Success)]);
    bench.qp.modify(&QpChange::to(QpState::Rts)).unwrap();
    bench.send(5, 8);
    bench.sends([only(OURS + 2)]);
}
