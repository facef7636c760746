//! Receiver not ready.

use crate::bench::*;

const WAITS_IN_MS: [f64; 32] = [
    655.36, 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12, 0.16, 0.24, 0.32, 0.48, 0.64, 0.96, 1.28,
    1.92, 2.56, 3.84, 5.12, 7.68, 10.24, 15.36, 20.48, 30.72, 40.96, 61.44, 81.92, 122.88, 163.84,
    245.76, 327.68, 491.52,
];
const SHORTEST: Duration = Duration::from_micros(10);

#[test]
fn each_of_the_32_timer_codes_has_its_own_wait_and_rnr_retry_7_has_no_limit() {
    let bench = Bench::with(|setup| setup.connection.retry_cnt = 0);
    bench.send(1, 8);
    bench.skip();
    for (code, wait) in (0..).zip(WAITS_IN_MS) {
        bench.peer.send(Packet::nak(OURS, 0x20 | code));
        bench.peer.expect_after(Duration::from_micros((wait * 1000.0).round() as u64), only(OURS));
    }
    assert_eq!(bench.count(Counter::RnrNaks), 32);
}

#[test]
fn an_rnr_nak_carries_the_responders_min_rnr_timer_and_later_packets_are_ignored() {
    for code in 0..32 {
        let bench = Bench::with(|setup| setup.connection.min_rnr_timer = code);
        bench.answers(full(SendFirst, THEIRS, 1), [Packet::nak(THEIRS, 0x20 | code).msn(0)]);
        bench.answers(full(SendLast, THEIRS + 1, 1), []);
        bench.receive(1, 8);
        bench.answers(only(THEIRS), [Packet::ack(THEIRS).msn(1)]);
        assert_eq!(bench.count(Counter::OutOfBuffer), 1);
    }
}

#[test]
fn a_write_with_immediate_draws_its_rnr_nak_at_its_last_packet() {
    let bench = Bench::rc();
    bench.answers(full(WriteFirst, THEIRS, 1).reth((bench.memory.remote(0), MTU as u32 + 1)), []);
    let last = Packet::new(WriteLastImmediate, THEIRS + 1).payload(&[0xee]);
    bench.answers(last.clone(), [Packet::nak(THEIRS + 1, 0x20 | 12)]);
    assert_eq!(bench.bytes(MTU..MTU + 1), ours(MTU..MTU + 1));
    bench.receive(1, 0);
    bench.answers(last, [Packet::ack(THEIRS + 1)]);
    assert_eq!(bench.completion(1).byte_len, MTU as u32 + 1);
}

#[test]
fn rnr_retry_allows_one_more_transmission_than_its_value() {
    for count in 0..7 {
        let bench = Bench::with(|setup| setup.connection.rnr_retry = count);
        bench.send(1, 8);
        bench.skip();
        for _ in 0..count {
            bench.peer.send(Packet::nak(OURS, 0x21));
            bench.peer.expect_after(SHORTEST, only(OURS));
        }
        bench.completes([]);
        bench.peer.send(Packet::nak(OURS, 0x21));
        bench.completes([(1, Status::RnrRetryExceeded)]);
        assert_eq!(bench.qp.state(), QpState::Error);
    }
}

#[test]
fn during_the_wait_nothing_is_sent_and_no_retry_is_spent_and_progress_reloads_the_count() {
    let bench =
        Bench::with(|setup| (setup.connection.rnr_retry, setup.connection.retry_cnt) = (1, 0));
    bench.send(1, 8);
    bench.skip();
    [0x21, 0x3f, 0x60]
        .into_iter()
        .for_each(|syndrome| bench.answers(Packet::nak(OURS, syndrome), []));
    bench.send(2, 8);
    bench.peer.expect_after(SHORTEST, only(OURS));
    bench.skip();
    bench.peer.send(Packet::nak(OURS + 1, 0x21));
    bench.peer.expect_after(SHORTEST, only(OURS + 1));
    bench.completes([(1, Status::Success)]);
}
