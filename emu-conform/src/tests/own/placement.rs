//! FLUSH and ATOMIC WRITE.

use super::bench::*;

topic! { "FLUSH and ATOMIC WRITE"
    "placement.requests" requests, "rxe_req.c, rxe_resp.c; that an ACK does not complete it is Unchecked",
        "A FLUSH or ATOMIC WRITE is one packet, which only an empty READ response completes."
    "placement.persistence" persistence, "rxe_resp.c",
        "A FLUSH for persistence needs a right of its own."
}

fn bench(region: Access) -> Bench {
    let mut bench = Bench::with(|setup| setup.connection.access = Access::FULL | Access::FLUSH);
    bench.memory.reregister(&bench.pd, Access::FULL | region).unwrap();
    bench
}

fn done(psn: u32) -> Packet {
    Packet::new(ReadResponseOnly, psn).payload(&[])
}

fn requests() {
    let bench = Bench::rc();
    for request in [
        SendRequest::atomic_write(1, FAR, 7),
        SendRequest::flush(2, FAR, Some(9000), Access::FLUSH_PERSISTENT),
        SendRequest::flush(3, FAR, None, Access::FLUSH),
    ] {
        bench.qp.post_send(&request).unwrap();
    }
    bench.sends([
        Packet::new(AtomicWrite, OURS).reth((FAR, 8)).payload(&7u64.to_ne_bytes()),
        Packet::new(Flush, OURS + 1).reth((FAR, 9000)).feth((0, 2)),
        Packet::new(Flush, OURS + 2).feth((1, 3)),
    ]);
    bench.peer.send(Packet::ack(OURS));
    assert_eq!(bench.skip(), 3);
    (0..3).for_each(|index| bench.peer.send(done(OURS + index)));
    assert_eq!(
        [1, 2, 3].map(|wr_id| bench.completion(wr_id).kind),
        [CompletionKind::AtomicWrite, CompletionKind::Flush, CompletionKind::Flush]
    );
}

fn persistence() {
    for (region, answer) in
        [(Access::FLUSH, done(THEIRS)), (Access::FLUSH_GLOBAL, Packet::nak(THEIRS, 0x62))]
    {
        let bench = bench(region);
        bench.answers(
            Packet::new(Flush, THEIRS).feth((0, 2)).reth((bench.memory.remote(0), 8)),
            [answer],
        );
    }
}
