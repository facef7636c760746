//! RDMA READ, at both ends.

use crate::bench::*;

fn request(psn: u32, offset: usize, length: usize) -> Packet {
    Packet::new(ReadRequest, psn).reth((far(offset), length as u32)).ack_request(true)
}

#[test]
fn a_read_takes_one_psn_for_each_response_and_completes_with_the_last() {
    let bench = Bench::rc();
    bench.post(SendRequest::read(1, FAR), 2 * MTU + 1);
    bench.post(SendRequest::read(2, FAR), 0);
    bench.send(3, 0);
    bench.sends([request(OURS, 0, 2 * MTU + 1), request(OURS + 3, 0, 0), only(OURS + 4)]);
    bench.answers(full(ReadResponseFirst, OURS, 1), []);
    bench.answers(full(ReadResponseMiddle, OURS + 1, 2), []);
    bench.completes([]);
    bench.answers(Packet::new(ReadResponseLast, OURS + 2).payload(&[3]), []);
    let read = bench.completion(1);
    assert_eq!((read.kind, read.byte_len), (CompletionKind::Read, 513));
    assert_eq!(bench.bytes(0..514), [&[1; MTU][..], &[2; MTU], &[3], &ours(513..514)].concat());
    bench.answers(Packet::new(ReadResponseOnly, OURS + 3), []);
    bench.completes([(2, Status::Success)]);
}

#[test]
fn after_a_lost_response_the_requester_asks_for_the_rest_of_the_read() {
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

#[test]
fn no_ack_or_nak_completes_an_unanswered_read() {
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

#[test]
fn a_response_of_the_wrong_length_or_kind_is_a_local_error() {
    let last = |operation, length| Packet::new(operation, OURS).payload(&vec![0; length]);
    let (length, kind) = (Status::LocalLength, Status::LocalQpOperation);
    let cases = [
        (SendRequest::read(1, FAR), last(ReadResponseOnly, 7), length),
        (SendRequest::read(1, FAR), last(ReadResponseOnly, 9), length),
        (SendRequest::read(1, FAR), last(ReadResponseFirst, 8), length),
        (SendRequest::read(1, FAR), last(ReadResponseOnly, 8).syndrome(0x62), kind),
        (SendRequest::read(1, FAR), last(AtomicAck, 0), kind),
        (SendRequest::fetch_add(1, FAR, 1), last(ReadResponseOnly, 8), kind),
        (SendRequest::send(1), last(ReadResponseOnly, 8), kind),
    ];
    for (request, response, status) in cases {
        let bench = Bench::rc();
        bench.post(request, 8);
        bench.skip();
        bench.answers(response, []);
        bench.completes([(1, status)]);
        assert_eq!(bench.bytes(0..8), ours(0..8));
    }
}

#[test]
fn max_rd_atomic_holds_back_a_read_and_all_behind_it() {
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

#[test]
fn a_fence_waits_for_earlier_reads_but_not_for_earlier_sends() {
    let bench = Bench::rc();
    bench.send(1, 0);
    bench.post(SendRequest::read(2, FAR).fence(), MTU + 1);
    bench.post(SendRequest::send(3).fence(), 1);
    bench.sends([only(OURS), request(OURS + 1, 0, MTU + 1)]);
    bench.answers(full(ReadResponseFirst, OURS + 1, 0xaa), []);
    bench.answers(
        Packet::new(ReadResponseLast, OURS + 2).payload(&[0]),
        [only(OURS + 3).payload(&[0xaa])],
    );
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

#[test]
fn a_read_is_answered_in_order_with_no_ack_of_its_own() {
    let bench = Bench::rc();
    bench.answers(
        bench.their_read(THEIRS, 3, 20 * MTU + 1).ack_request(true),
        responses(THEIRS, 3..20 * MTU + 4),
    );
    bench.answers(bench.their_read(THEIRS + 21, 0, 4 * MTU), responses(THEIRS + 21, 0..4 * MTU));
    bench.answers(
        bench.their_read(THEIRS + 25, 0, MTU),
        [Packet::new(ReadResponseOnly, THEIRS + 25).msn(3).syndrome(0)],
    );
}

#[test]
fn a_duplicate_read_whole_or_partial_is_answered_from_the_memory_as_it_is_now() {
    let bench = Bench::rc();
    bench.answers(bench.their_read(THEIRS, 0, 3 * MTU), responses(THEIRS, 0..3 * MTU));
    bench.answers(bench.their_read(THEIRS + 1, MTU, 2 * MTU), responses(THEIRS + 1, MTU..3 * MTU));
    bench.memory.write(0, &[9; MTU]).unwrap();
    bench.answers(bench.their_read(THEIRS, 0, MTU), [full(ReadResponseOnly, THEIRS, 9)]);
    bench.answers(bench.their_write(THEIRS + 3, b"x"), [Packet::ack(THEIRS + 3).msn(2)]);
}

#[test]
fn a_duplicate_read_that_the_responder_no_longer_remembers_is_dropped() {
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

#[test]
fn more_reads_at_once_than_max_dest_rd_atomic_are_an_invalid_request() {
    let none = Bench::with(|setup| setup.connection.max_dest_rd_atomic = Some(0));
    none.answers(none.their_read(THEIRS, 0, 8), [Packet::nak(THEIRS, 0x61)]);

    let bench = Bench::with(|setup| setup.connection.max_dest_rd_atomic = Some(1));
    bench.slow_down();
    bench.answers(bench.their_read(THEIRS, 0, 2 * MTU), [Packet::new(ReadResponseFirst, THEIRS)]);
    bench.peer.send(bench.their_read(THEIRS + 2, 0, 8));
    bench.simulation.run_for(AGES);
    bench.sends([Packet::new(ReadResponseLast, THEIRS + 1), Packet::nak(THEIRS + 2, 0x61)]);
}

#[test]
fn a_read_that_is_being_answered_again_does_not_hold_its_resource() {
    let bench = Bench::with(|setup| setup.connection.max_dest_rd_atomic = Some(1));
    bench.answers(bench.their_read(THEIRS, 0, 2 * MTU), responses(THEIRS, 0..2 * MTU));
    bench.slow_down();
    bench.answers(bench.their_read(THEIRS, 0, 2 * MTU), [Packet::new(ReadResponseFirst, THEIRS)]);
    bench.peer.send(bench.their_read(THEIRS + 2, 0, 8));
    bench.simulation.run_for(AGES);
    bench.sends(responses(THEIRS + 2, 0..8));
}
