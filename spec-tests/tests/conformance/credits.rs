//! End-to-end credits.

use crate::bench::*;

const COUNTS: [u32; 31] = [
    0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536,
    2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768,
];

#[test]
fn an_ack_gives_the_number_of_posted_receives_rounded_down_to_a_credit_code() {
    let (bench, mut posted, mut psn) = (Bench::rc(), 0, THEIRS);
    for (code, count) in (0..).zip(COUNTS) {
        for (count, code) in [(count.max(1) - 1, code.max(1) - 1), (count, code)] {
            (posted..count).for_each(|_| bench.receive(0, 0));
            bench.answers(bench.their_write(psn, b""), [Packet::ack(psn).syndrome(code)]);
            (posted, psn) = (count, psn + 1);
        }
    }
}

#[test]
fn a_qp_on_an_srq_gives_no_credits() {
    let bench = Bench::with(|setup| setup.srq = true);
    bench.receive(1, 8);
    bench.answers(bench.their_write(THEIRS, b"x"), [Packet::ack(THEIRS).syndrome(31)]);
}

/// The peer has acknowledged one SEND, and given this code. The next PSN is `OURS + 1`.
fn granted(code: u8) -> Bench {
    let bench = Bench::rc();
    bench.send(0, 0);
    bench.skip();
    bench.answers(Packet::ack(OURS).syndrome(code), []);
    bench
}

#[test]
fn sends_go_freely_up_to_the_credits_and_then_one_at_a_time() {
    for (code, count) in (0..12).zip(COUNTS) {
        let bench = granted(code);
        (0..60).for_each(|wr_id| bench.send(wr_id, 0));
        // With real settings, a device expects so busy a program to poll, and takes two ticks to give up.
        bench.simulation.run_for(Duration::from_millis(2));
        assert_eq!(bench.skip() as u32, count + 1);
        bench.answers(Packet::ack(OURS + count + 1).syndrome(0), [only(OURS + count + 2)]);
        bench.peer.send(Packet::ack(OURS + count + 2).syndrome(31));
        assert_eq!(bench.skip() as u32, 58 - count);
    }
}

#[test]
fn a_send_with_no_credit_goes_no_further_than_its_first_packet() {
    let bench = granted(0);
    bench.send(1, 3 * MTU);
    bench.send(2, 0);
    bench.send(3, 0);
    bench.send(4, 0);
    let first = Packet::new(SendFirst, OURS + 1).ack_request(true);
    bench.sends([first.clone()]);
    bench.peer.expect_after(TIMEOUT, first);
    bench.answers(
        Packet::ack(OURS + 1).syndrome(1),
        [
            Packet::new(SendMiddle, OURS + 2),
            Packet::new(SendLast, OURS + 3),
            only(OURS + 4),
            only(OURS + 5),
        ],
    );
}

#[test]
fn only_what_takes_a_receive_needs_a_credit() {
    let bench = granted(0);
    bench.post(SendRequest::write(1, FAR), 0);
    bench.post(SendRequest::read(2, FAR), 0);
    bench.post(SendRequest::write(3, FAR).immediate(0), 2 * MTU);
    (4..7).for_each(|wr_id| bench.send(wr_id, 0));
    bench.sends(
        (OURS + 1..)
            .zip([WriteOnly, ReadRequest, WriteFirst, WriteLastImmediate])
            .map(|(psn, operation)| Packet::new(operation, psn)),
    );
    bench.answers(Packet::new(ReadResponseOnly, OURS + 2), []);
    // The WRITE has yet to take its receive, so of two credits one is left, and one more is tried.
    bench.answers(Packet::ack(OURS + 3).syndrome(2), [only(OURS + 5), only(OURS + 6)]);
}
