//! What a responder makes of a PSN.

use super::bench::*;

topic! { "PSNs at the responder"
    "sequence.unasked-acks" unasked_acks, "Ours",
        "The end of a message is acknowledged unasked, and a packet inside it is not."
    "sequence.coalescing" coalescing, "Ours",
        "ACKs wait behind a READ response, and are coalesced."
}

fn unasked_acks() {
    let bench = Bench::rc();
    bench.receive(1, MEMORY);
    bench.answers(full(SendFirst, THEIRS, 0).ack_request(true), [Packet::ack(THEIRS).msn(0)]);
    bench.answers(full(SendMiddle, THEIRS + 1, 0), []);
    bench.answers(full(SendLast, THEIRS + 2, 0), [Packet::ack(THEIRS + 2).msn(1)]);
}

fn coalescing() {
    let bench = Bench::rc();
    bench.slow_down();
    bench.answers(bench.their_read(THEIRS, 0, MTU + 1), [Packet::new(ReadResponseFirst, THEIRS)]);
    bench.answers(bench.their_write(THEIRS + 2, b"x"), []);
    bench.answers(full(WriteFirst, THEIRS + 3, 0).reth((bench.memory.remote(0), 1000)), []);
    bench.simulation.run_for(AGES);
    bench.sends([Packet::new(ReadResponseLast, THEIRS + 1), Packet::ack(THEIRS + 3).msn(2)]);
}
