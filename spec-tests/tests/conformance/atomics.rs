//! Atomics, at both ends.

use crate::bench::*;

#[test]
fn an_atomic_carries_its_operands_and_its_requester_stores_the_old_value() {
    let bench = Bench::rc();
    bench.post(SendRequest::fetch_add(1, FAR, 5), 8);
    bench.post(SendRequest::compare_swap(2, FAR, 6, 7), 8);
    bench.sends([
        Packet::new(FetchAdd, OURS).atomic((FAR, 5, 0)),
        Packet::new(CompareSwap, OURS + 1).atomic((FAR, 7, 6)),
    ]);
    for (wr_id, kind) in [(1, CompletionKind::FetchAdd), (2, CompletionKind::CompareSwap)] {
        bench.answers(Packet::new(AtomicAck, OURS + wr_id as u32 - 1).original(wr_id << 40), []);
        let done = bench.completion(wr_id);
        assert_eq!(
            (done.kind, done.byte_len, bench.bytes(0..8)),
            (kind, 8, (wr_id << 40).to_ne_bytes().to_vec())
        );
    }
}

#[test]
fn an_atomic_needs_a_local_buffer_of_8_bytes() {
    for length in [0, 7, 9] {
        let bench = Bench::rc();
        bench.post(SendRequest::fetch_add(1, FAR, 5), length);
        bench.sends([]);
        bench.completes([(1, Status::LocalLength)]);
    }
}

#[test]
fn the_responder_adds_with_wrapping_and_swaps_only_on_a_match() {
    let bench = Bench::rc();
    bench.memory.write(8, &u64::MAX.to_ne_bytes()).unwrap();
    let steps = [
        (FetchAdd, 3, 0, u64::MAX),
        (CompareSwap, 9, 3, 2),
        (CompareSwap, 9, 2, 2),
        (FetchAdd, 0, 0, 9),
    ];
    for (index, (operation, operand, compare, original)) in (0..).zip(steps) {
        let request = Packet::new(operation, THEIRS + index).atomic((
            bench.memory.remote(8),
            operand,
            compare,
        ));
        bench.answers(
            request,
            [Packet::new(AtomicAck, THEIRS + index).original(original).msn(index + 1)],
        );
    }
}

#[test]
fn a_duplicate_atomic_gets_its_saved_result_and_is_not_executed() {
    let bench = Bench::rc();
    bench.memory.write(0, &[0; 8]).unwrap();
    for index in [0, 1, 0, 1] {
        let request = Packet::new(FetchAdd, THEIRS + index).atomic((bench.memory.remote(0), 1, 0));
        bench.answers(request, [Packet::new(AtomicAck, THEIRS + index).original(index.into())]);
    }
    assert_eq!(bench.bytes(0..8), 2u64.to_ne_bytes());
}
