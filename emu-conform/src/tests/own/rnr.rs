//! Receiver not ready.

use super::bench::*;

topic! { "Receiver not ready"
    "rnr.quiet-wait" quiet_wait, "hfi1/rc.c; ignoring a sequence NAK in the wait is Unchecked",
        "During the wait nothing is sent, and further NAKs are ignored."
}

const SHORTEST: Duration = Duration::from_micros(10);

fn quiet_wait() {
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
