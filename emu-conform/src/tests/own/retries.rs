//! The ACK timer, and sequence NAKs.

use super::bench::*;

topic! { "Timeouts and retries"
    "retries.timer-start" timer_start, "Ours",
        "The ACK timer runs from the oldest send, and restarts on progress."
    "retries.repeated-naks" repeated_naks, "rxe_comp.c",
        "More NAKs for the same loss are ignored until the timer fires."
    "retries.nak-progress" nak_progress, "Ours",
        "A sequence NAK that shows progress reloads the retry count."
    "retries.late-ack" late_ack, "Ours",
        "Packets that a late ACK covers are not resent."
}

fn timer_start() {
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

fn repeated_naks() {
    let bench = Bench::with(|setup| setup.connection.retry_cnt = 2);
    bench.send(1, 8);
    bench.skip();
    bench.answers(Packet::nak(OURS, 0x60), [only(OURS)]);
    bench.answers(Packet::nak(OURS, 0x60), []);
    bench.peer.expect_after(TIMEOUT, only(OURS));
    bench.peer.expect_silence(TIMEOUT);
    bench.completes([(1, Status::RetryExceeded)]);
}

fn nak_progress() {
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

fn late_ack() {
    let bench = Bench::rc();
    bench.slow_down();
    (1..=3).for_each(|wr_id| bench.send(wr_id, 8));
    bench.simulation.run_for(TIMEOUT / 2);
    assert_eq!(bench.skip(), 3);
    bench.peer.expect_after(TIMEOUT / 2, only(OURS));
    bench.peer.send(Packet::ack(OURS + 1));
    bench.peer.expect_after(Duration::from_micros(192), only(OURS + 2));
}
