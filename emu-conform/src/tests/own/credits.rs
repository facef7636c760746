//! End-to-end credits.

use super::bench::*;

topic! { "End-to-end credits"
    "credits.codes" codes, "rdmavt/rc.c",
        "An ACK gives the number of posted receives, rounded down to a credit code."
    "credits.free-sends" free_sends, "Unchecked",
        "Sends go freely up to the credits, and then one at a time."
    "credits.first-packet" first_packet, "Unchecked",
        "A send with no credit goes no further than its first packet."
    "credits.exempt" exempt, "hfi1/rc.c",
        "Only what takes a receive needs a credit."
}

const COUNTS: [u32; 31] = [
    0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536,
    2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768,
];

fn codes() {
    let (bench, mut posted, mut psn) = (Bench::rc(), 0, THEIRS);
    for (code, count) in (0..).zip(COUNTS) {
        for (count, code) in [(count.max(1) - 1, code.max(1) - 1), (count, code)] {
            (posted..count).for_each(|_| bench.receive(0, 0));
            bench.answers(bench.their_write(psn, b""), [Packet::ack(psn).syndrome(code)]);
            (posted, psn) = (count, psn + 1);
        }
    }
}

/// The peer has acknowledged one SEND, and given this code. The next PSN is `OURS + 1`.
fn granted(code: u8) -> Bench {
    let bench = Bench::rc();
    bench.send(0, 0);
    bench.skip();
    bench.answers(Packet::ack(OURS).syndrome(code), []);
    bench
}

fn free_sends() {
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

fn first_packet() {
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

fn exempt() {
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
