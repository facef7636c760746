//! The ACK timer, sequence NAKs and `retry_cnt`.

use crate::bench::*;

#[test]
fn the_ack_timeout_is_4096_ns_times_two_to_the_power_of_timeout() {
    for code in 1..=31 {
        let bench = Bench::with(|setup| setup.connection.timeout = code);
        bench.send(1, 8);
        bench.sends([only(OURS)]);
        bench.peer.expect_after(Duration::from_nanos(4096 * 2u64.pow(code.into())), only(OURS));
    }
}

#[test]
fn with_timeout_0_a_requester_waits_for_ever() {
    let bench = Bench::with(|setup| setup.connection.timeout = 0);
    bench.send(1, 8);
    bench.skip();
    assert!(matches!(bench.cq.wait(Duration::MAX), Err(Error::Stalled)));
}

#[test]
fn retry_cnt_allows_one_more_transmission_than_its_value_even_at_7() {
    for count in 0..=7 {
        let bench = Bench::with(|setup| setup.connection.retry_cnt = count);
        bench.send(1, 8);
        bench.send(2, 8);
        bench.sends([only(OURS), only(OURS + 1)]);
        for _ in 0..count {
            bench.peer.expect_after(TIMEOUT, only(OURS));
            bench.sends([only(OURS + 1)]);
        }
        bench.peer.expect_silence(TIMEOUT - Duration::from_nanos(1));
        bench.completes([]);
        bench.peer.expect_silence(Duration::from_nanos(1));
        bench.completes([(1, Status::RetryExceeded), (2, Status::Flushed)]);
        assert_eq!(
            (bench.qp.state(), bench.count(Counter::AckTimeouts)),
            (QpState::Error, u64::from(count) + 1)
        );
    }
}

#[test]
fn the_ack_timer_runs_from_the_oldest_send_and_restarts_on_progress() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench.skip();
    bench.peer.expect_silence(TIMEOUT / 2);
    bench.send(2, 8);
    bench.skip();
    bench.peer.expect_after(TIMEOUT / 2, only(OURS));
    bench.skip();
    bench.peer.expect_silence(TIMEOUT / 2);
    bench.peer.send(Packet::ack(OURS));
    bench.peer.expect_after(TIMEOUT, only(OURS + 1));
}

#[test]
fn a_sequence_nak_acknowledges_what_is_before_it_and_the_resend_may_start_inside_a_message() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench.post(SendRequest::write(2, FAR), 3 * MTU);
    bench.send(3, 8);
    bench.skip();
    bench.answers(
        Packet::nak(OURS + 2, 0x60),
        [
            Packet::new(WriteMiddle, OURS + 2).payload(&ours(MTU..2 * MTU)),
            Packet::new(WriteLast, OURS + 3),
            only(OURS + 4),
        ],
    );
    bench.completes([(1, Status::Success)]);
    assert_eq!(bench.count(Counter::SequenceNaks), 1);
}

#[test]
fn more_naks_for_the_same_loss_are_ignored_until_the_timer_fires() {
    let bench = Bench::with(|setup| setup.connection.retry_cnt = 2);
    bench.send(1, 8);
    bench.skip();
    bench.answers(Packet::nak(OURS, 0x60), [only(OURS)]);
    bench.answers(Packet::nak(OURS, 0x60), []);
    bench.peer.expect_after(TIMEOUT, only(OURS));
    bench.peer.expect_silence(TIMEOUT);
    bench.completes([(1, Status::RetryExceeded)]);
}

#[test]
fn progress_reloads_the_retry_count() {
    let bench = Bench::with(|setup| setup.connection.retry_cnt = 1);
    bench.send(1, 4 * MTU);
    for resent in 0..4 {
        bench.skip();
        bench.peer.send(Packet::nak(OURS + resent, 0x60));
        assert_eq!(bench.skip(), 4 - resent as usize);
    }
    bench.peer.send(Packet::ack(OURS + 3));
    bench.completes([(1, Status::Success)]);
}

#[test]
fn packets_that_a_late_ack_covers_are_not_resent() {
    let bench = Bench::rc();
    bench.slow_down();
    (1..=3).for_each(|wr_id| bench.send(wr_id, 8));
    bench.simulation.run_for(TIMEOUT / 2);
    assert_eq!(bench.skip(), 3);
    bench.peer.expect_after(TIMEOUT / 2, only(OURS));
    bench.peer.send(Packet::ack(OURS + 1));
    bench.peer.expect_after(Duration::from_micros(192), only(OURS + 2));
}
