//! Resizing queues, SRQ limits, timestamps, and what becomes of completions.

use emu_verbs::conformance::take_events;

use super::bench::*;

topic! { "Changing queues"
    "queues.resize-cq" resize_cq, "ibv_resize_cq(3), rxe_queue.c; the exact size is Ours",
        "A resized CQ keeps its completions in order, and holds exactly its new size."
    "queues.resize-srq" resize_srq, "ibv_modify_srq(3), rxe_queue.c; the exact size is Ours",
        "A resized SRQ keeps its receives in order, and holds exactly its new size."
    "queues.slots" slots, "mlx5's provider",
        "A receive's slot is free once its completion is polled."
    "queues.limit-reads-back" limit_reads_back, "ibv_modify_srq(3)",
        "An SRQ's limit is at most its size, and reads as 0 once it has been reached."
    "queues.timestamps" timestamps, "ibv_create_cq_ex(3)",
        "A completion is stamped with the time at which its work ended."
    "queues.purging" purging, "mlx5/qp.c, mlx5/cq.c",
        "Resetting or destroying a QP takes its completions out, and leaves the others in order."
}

/// Has a receive complete for each of these numbers, which count the peer's messages.
fn deliver(bench: &Bench, numbers: std::ops::Range<u32>) {
    for number in numbers {
        bench.receive(number.into(), 0);
        bench.answers(only(THEIRS + number), [Packet::ack(THEIRS + number)]);
    }
}

fn resize_cq() {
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

fn resize_srq() {
    let bench = Bench::with(|setup| setup.srq = true);
    let srq = bench.srq.as_ref().unwrap();
    (0..16).for_each(|wr_id| bench.receive(wr_id, 0));
    assert!(srq.post_receive(16, &[]).is_err() && srq.modify(Some(15), None).is_err());
    srq.modify(Some(17), None).unwrap();
    assert!(srq.post_receive(16, &[]).is_ok() && srq.post_receive(17, &[]).is_err());
    (0..17).for_each(|index| bench.peer.send(only(THEIRS + index)));
    bench.completes((0..17).map(|wr_id| (wr_id, Status::Success)));
}

fn slots() {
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

fn limit_reads_back() {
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

fn timestamps() {
    let bench = Bench::rc();
    bench.simulation.run_for(TIMEOUT);
    deliver(&bench, 0..1);
    bench.simulation.run_for(TIMEOUT);
    assert_eq!((bench.completion(0).timestamp, bench.context.clock()), (TIMEOUT, 2 * TIMEOUT));
}

fn purging() {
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
