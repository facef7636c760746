//! What a responder makes of a PSN.

use crate::bench::*;

#[test]
fn a_gap_draws_one_nak_until_the_expected_psn_arrives() {
    let bench = Bench::rc();
    bench.answers(bench.their_write(THEIRS + 1, b"x"), [Packet::nak(THEIRS, 0x60).msn(0)]);
    bench.answers(bench.their_write(THEIRS + 2, b"x"), []);
    assert_eq!(bench.bytes(0..1), ours(0..1));
    bench.answers(bench.their_write(THEIRS, b"x"), [Packet::ack(THEIRS)]);
    bench.answers(bench.their_write(THEIRS + 2, b"x"), [Packet::nak(THEIRS + 1, 0x60).msn(1)]);
    assert_eq!(
        [Counter::OutOfSequence, Counter::ReceiveDiscards].map(|counter| bench.count(counter)),
        [2, 1]
    );
}

#[test]
fn half_of_the_psn_space_counts_as_duplicates_and_the_rest_as_ahead() {
    for expected in [0, THEIRS, 0xff_ffff] {
        for (distance, duplicate) in
            [(1, false), (0x7f_ffff, false), (0x80_0000, true), (0xff_ffff, true)]
        {
            let bench = Bench::with(|setup| setup.theirs = expected);
            let answer = if duplicate {
                Packet::ack(expected + 0xff_ffff)
            } else {
                Packet::nak(expected, 0x60)
            };
            bench.answers(bench.their_write(expected + distance, b"x"), [answer]);
        }
    }
}

#[test]
fn the_responders_psn_wraps_at_24_bits() {
    let bench = Bench::with(|setup| setup.theirs = 0xff_ffff);
    bench.answers(
        bench.their_read(0xff_ffff, 0, MTU + 1),
        [Packet::new(ReadResponseFirst, 0xff_ffff), Packet::new(ReadResponseLast, 0)],
    );
    bench.answers(bench.their_write(1, b"x"), [Packet::ack(1)]);
}

#[test]
fn a_duplicate_send_or_write_is_acknowledged_with_the_latest_psn_and_not_executed() {
    let bench = Bench::rc();
    (1..=2).for_each(|wr_id| bench.receive(wr_id, 8));
    bench.answers(only(THEIRS), [Packet::ack(THEIRS)]);
    bench.answers(bench.their_write(THEIRS + 1, b"a"), [Packet::ack(THEIRS + 1)]);
    bench.answers(only(THEIRS), [Packet::ack(THEIRS + 1).msn(2)]);
    bench.answers(bench.their_write(THEIRS + 1, b"b"), [Packet::ack(THEIRS + 1).msn(2)]);
    bench.completes([(1, Status::Success)]);
    assert_eq!((bench.bytes(0..1), bench.count(Counter::DuplicateRequests)), (b"a".to_vec(), 2));
}

#[test]
fn a_packet_inside_a_message_is_acknowledged_only_if_it_asks() {
    let bench = Bench::rc();
    bench.receive(1, MEMORY);
    bench.answers(full(SendFirst, THEIRS, 0).ack_request(true), [Packet::ack(THEIRS).msn(0)]);
    bench.answers(full(SendMiddle, THEIRS + 1, 0), []);
}

#[test]
fn acks_wait_behind_a_read_response_and_are_coalesced() {
    let bench = Bench::rc();
    bench.slow_down();
    bench.answers(bench.their_read(THEIRS, 0, MTU + 1), [Packet::new(ReadResponseFirst, THEIRS)]);
    bench.answers(bench.their_write(THEIRS + 2, b"x"), []);
    bench.answers(full(WriteFirst, THEIRS + 3, 0).reth((bench.memory.remote(0), 1000)), []);
    bench.simulation.run_for(AGES);
    bench.sends([Packet::new(ReadResponseLast, THEIRS + 1), Packet::ack(THEIRS + 3).msn(2)]);
}
