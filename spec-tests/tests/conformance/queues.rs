//! Resizing queues, SRQ limits, timestamps, and what becomes of completions.

use emu_verbs::conformance::take_events;

use crate::bench::*;

/// Has a receive complete for each of these numbers, which count the peer's messages.
fn deliver(bench: &Bench, numbers: std::ops::Range<u32>) {
    for number in numbers {
        bench.receive(number.into(), 0);
        bench.answers(only(THEIRS + number), [Packet::ack(THEIRS + number)]);
    }
}

#[test]
fn a_resized_cq_keeps_its_completions_in_order_and_holds_exactly_its_new_size() {
    let bench = Bench::rc();
    deliver(&bench, 0..3);
    assert!(bench.cq.resize(2).is_err() && bench.cq.capacity() == 256);
    bench.cq.resize(300).unwrap();
    deliver(&bench, 3..300);
    bench.completes((0..300).map(|wr_id| (wr_id, Status::Success)));
    bench.cq.resize(2).unwrap();
    deliver(&bench, 300..303);
    assert!(take_events(&bench.context).contains(&AsyncEvent::CqOverrun(bench.cq.id())));
}

#[test]
fn a_resized_srq_keeps_its_receives_in_order_and_holds_exactly_its_new_size() {
    let bench = Bench::with(|setup| setup.srq = true);
    let srq = bench.srq.as_ref().unwrap();
    (0..16).for_each(|wr_id| bench.receive(wr_id, 0));
    assert!(srq.post_receive(16, &[]).is_err() && srq.modify(Some(15), None).is_err());
    srq.modify(Some(17), None).unwrap();
    assert!(srq.post_receive(16, &[]).is_ok() && srq.post_receive(17, &[]).is_err());
    (0..17).for_each(|index| bench.peer.send(only(THEIRS + index)));
    bench.completes((0..17).map(|wr_id| (wr_id, Status::Success)));
}

#[test]
fn a_receives_slot_is_free_once_its_completion_is_polled() {
    let bench = Bench::with(|setup| setup.srq = true);
    let srq = bench.srq.as_ref().unwrap();
    deliver(&bench, 0..16);
    // A full queue is the error even for a list that is too long.
    for sges in [&[][..], &[Sge::default(); 5]] {
        assert_eq!(srq.post_receive(16, sges).unwrap_err().errno(), libc::ENOMEM);
    }
    bench.completion(0);
    assert!(srq.post_receive(16, &[]).is_ok() && srq.post_receive(17, &[]).is_err());
}

#[test]
fn an_srq_that_falls_below_its_limit_raises_one_event() {
    let bench = Bench::with(|setup| setup.srq = true);
    let srq = bench.srq.as_ref().unwrap();
    (0..4).for_each(|wr_id| bench.receive(wr_id, 0));
    assert!(srq.modify(None, Some(17)).is_err() && srq.modify(None, Some(3)).is_ok());
    let after = |index| {
        bench.answers(only(THEIRS + index), [Packet::ack(THEIRS + index)]);
        (take_events(&bench.context), srq.limit())
    };
    assert_eq!(
        [0, 1, 2].map(after),
        [(vec![], 3), (vec![AsyncEvent::SrqLimit(srq.id())], 0), (vec![], 0)]
    );
}

#[test]
fn a_completion_is_stamped_with_the_time_at_which_its_work_ended() {
    let bench = Bench::rc();
    bench.simulation.run_for(TIMEOUT);
    deliver(&bench, 0..1);
    bench.simulation.run_for(TIMEOUT);
    assert_eq!((bench.completion(0).timestamp, bench.context.clock()), (TIMEOUT, 2 * TIMEOUT));
}

#[test]
fn resetting_or_destroying_a_qp_takes_its_completions_out_and_leaves_the_others_in_order() {
    let bench = Bench::rc();
    let failed = [(); 4].map(|()| {
        let qp = bench.pd.create_qp(&QpInit::new(Service::Ud, &bench.cq)).unwrap();
        qp.activate(QKEY).and(qp.modify(&QpChange::to(QpState::Error))).unwrap();
        qp
    });
    for number in 0..3 {
        failed.iter().for_each(|qp| qp.post_receive(99, &[]).unwrap());
        deliver(&bench, number..number + 1);
    }
    failed[..2].iter().for_each(|qp| qp.modify(&QpChange::to(QpState::Reset)).unwrap());
    let [_first, _second, third, fourth] = failed;
    drop((third, fourth));
    bench.completes((0..3).map(|wr_id| (wr_id, Status::Success)));
}
