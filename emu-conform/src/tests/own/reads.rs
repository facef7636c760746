//! RDMA READ, at both ends.

use super::bench::*;

topic! { "READ"
    "reads.exact-rest" exact_rest, "hfi1/rc.c",
        "A gap in the responses is seen at once, and just the rest of the READ is asked for."
    "reads.implied-nak" implied_nak, "hfi1/rc.c",
        "An ACK or NAK beyond an unanswered READ spends a retry on asking again."
    "reads.stray-response" stray_response, "hfi1/rc.c",
        "A READ response to an atomic or a SEND is a local error."
    "reads.held-back" held_back, "rxe_req.c; the 0 is Ours",
        "A READ that is held back holds back all behind it, and `max_rd_atomic` 0 acts as 1."
    "reads.fence-on-sends" fence_on_sends, "rxe_req.c",
        "A fence does not wait for earlier SENDs."
    "reads.forgotten" forgotten, "rxe_resp.c",
        "A duplicate READ that the responder no longer remembers is dropped."
    "reads.too-many" too_many, "Unchecked",
        "More READs at once than `max_dest_rd_atomic` are an invalid request."
    "reads.replay-resource" replay_resource, "Ours",
        "A READ that is being answered again does not hold its resource."
}

fn request(psn: u32, offset: usize, length: usize) -> Packet {
    Packet::new(ReadRequest, psn).reth((far(offset), length as u32)).ack_request(true)
}

fn exact_rest() {
    let bench = Bench::rc();
    bench.send(1, 0);
    bench.post(SendRequest::read(2, FAR), 3 * MTU + 5);
    bench.skip();
    bench.answers(full(ReadResponseFirst, OURS + 1, 1), []);
    bench.completes([(1, Status::Success)]);
    bench.answers(full(ReadResponseMiddle, OURS + 2, 2), []);
    bench.answers(
        Packet::new(ReadResponseLast, OURS + 4).payload(&[4; 5]),
        [request(OURS + 3, 2 * MTU, MTU + 5)],
    );
    bench.answers(full(ReadResponseFirst, OURS + 3, 3), []);
    bench.peer.expect_after(TIMEOUT, request(OURS + 4, 3 * MTU, 5));
    bench.answers(Packet::new(ReadResponseOnly, OURS + 4).payload(&[4; 5]), []);
    bench.completes([(2, Status::Success)]);
    assert_eq!(
        (bench.bytes(3 * MTU - 1..3 * MTU + 1), bench.count(Counter::ImpliedNaks)),
        (vec![3, 4], 1)
    );
}

fn implied_nak() {
    for answer in [
        Packet::ack(OURS),
        Packet::ack(OURS + 1),
        Packet::nak(OURS + 1, 0x60),
        Packet::nak(OURS + 1, 0x62),
    ] {
        let bench = Bench::with(|setup| setup.connection.retry_cnt = 1);
        bench.post(SendRequest::read(1, FAR), 8);
        bench.send(2, 8);
        bench.skip();
        bench.answers(answer, [request(OURS, 0, 8), only(OURS + 1)]);
        bench.completes([]);
        bench.peer.expect_silence(TIMEOUT);
        bench.completes([(1, Status::RetryExceeded), (2, Status::Flushed)]);
    }
}

fn stray_response() {
    for request in [SendRequest::fetch_add(1, FAR, 1), SendRequest::send(1)] {
        let bench = Bench::rc();
        bench.post(request, 8);
        bench.skip();
        bench.answers(Packet::new(ReadResponseOnly, OURS).payload(&[0xff; 8]), []);
        bench.completes([(1, Status::LocalQpOperation)]);
        assert_eq!(bench.bytes(0..8), ours(0..8));
    }
}

fn held_back() {
    for (limit, outstanding) in [(0, 1), (1, 1), (3, 3)] {
        let bench = Bench::with(|setup| setup.connection.max_rd_atomic = Some(limit));
        (0..=outstanding).for_each(|wr_id| bench.post(SendRequest::read(wr_id.into(), FAR), 0));
        bench.send(9, 0);
        bench.sends((0..outstanding).map(|index| request(OURS + index, 0, 0)));
        bench.answers(
            Packet::new(ReadResponseOnly, OURS),
            [request(OURS + outstanding, 0, 0), only(OURS + outstanding + 1)],
        );
    }
}

fn fence_on_sends() {
    let bench = Bench::rc();
    bench.send(1, 0);
    bench.post(SendRequest::read(2, FAR).fence(), MTU + 1);
    bench.sends([only(OURS), request(OURS + 1, 0, MTU + 1)]);
}

fn responses(psn: u32, range: std::ops::Range<usize>) -> impl Iterator<Item = Packet> {
    let (start, end) = (range.start, range.end);
    (psn..).zip(range.step_by(MTU)).map(move |(psn, at)| {
        let operation =
            [[ReadResponseMiddle, ReadResponseLast], [ReadResponseFirst, ReadResponseOnly]]
                [usize::from(at == start)][usize::from(at + MTU >= end)];
        Packet::new(operation, psn).payload(&ours(at..end.min(at + MTU)))
    })
}

fn forgotten() {
    let bench = Bench::with(|setup| setup.connection.max_dest_rd_atomic = Some(2));
    for psn in THEIRS..THEIRS + 3 {
        bench.answers(bench.their_read(psn, 0, 8), responses(psn, 0..8));
    }
    bench.answers(bench.their_read(THEIRS + 1, 0, 8), responses(THEIRS + 1, 0..8));
    bench.answers(bench.their_read(THEIRS, 0, 8), []);
    bench.answers(bench.their_read(THEIRS + 2, 0, MTU + 1), []);
    bench.answers(Packet::new(FetchAdd, THEIRS + 2).atomic((bench.memory.remote(0), 1, 0)), []);
    assert_eq!(bench.count(Counter::ReceiveDiscards), 3);
}

fn too_many() {
    let none = Bench::with(|setup| setup.connection.max_dest_rd_atomic = Some(0));
    none.answers(none.their_read(THEIRS, 0, 8), [Packet::nak(THEIRS, 0x61)]);

    let bench = Bench::with(|setup| setup.connection.max_dest_rd_atomic = Some(1));
    bench.slow_down();
    bench.answers(bench.their_read(THEIRS, 0, 2 * MTU), [Packet::new(ReadResponseFirst, THEIRS)]);
    bench.peer.send(bench.their_read(THEIRS + 2, 0, 8));
    bench.simulation.run_for(AGES);
    bench.sends([Packet::new(ReadResponseLast, THEIRS + 1), Packet::nak(THEIRS + 2, 0x61)]);
}

fn replay_resource() {
    let bench = Bench::with(|setup| setup.connection.max_dest_rd_atomic = Some(1));
    bench.answers(bench.their_read(THEIRS, 0, 2 * MTU), responses(THEIRS, 0..2 * MTU));
    bench.slow_down();
    bench.answers(bench.their_read(THEIRS, 0, 2 * MTU), [Packet::new(ReadResponseFirst, THEIRS)]);
    bench.peer.send(bench.their_read(THEIRS + 2, 0, 8));
    bench.simulation.run_for(AGES);
    bench.sends(responses(THEIRS + 2, 0..8));
}
