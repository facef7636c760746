//! FLUSH and ATOMIC WRITE.

use crate::bench::*;

fn bench(region: Access) -> Bench {
    let mut bench = Bench::with(|setup| setup.connection.access = Access::FULL | Access::FLUSH);
    bench.memory.reregister(&bench.pd, Access::FULL | region).unwrap();
    bench
}

fn done(psn: u32) -> Packet {
    Packet::new(ReadResponseOnly, psn).payload(&[])
}

#[test]
fn a_flush_or_atomic_write_is_one_packet_which_only_an_empty_read_response_completes() {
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

#[test]
fn an_atomic_write_stores_eight_aligned_bytes_once() {
    let write = |bench: &Bench, offset, data: &[u8]| {
        Packet::new(AtomicWrite, THEIRS)
            .reth((bench.memory.remote(offset), data.len() as u32))
            .payload(data)
    };
    let bench = Bench::rc();
    bench.answers(write(&bench, 8, b"12345678"), [done(THEIRS).msn(1)]);
    bench.answers(write(&bench, 8, b"repeated"), [done(THEIRS).msn(1)]);
    assert_eq!(bench.bytes(8..16), b"12345678");
    for (offset, data) in [(4, &b"12345678"[..]), (8, b"1234")] {
        let bench = Bench::rc();
        bench.answers(write(&bench, offset, data), [Packet::nak(THEIRS, 0x61)]);
    }
}

#[test]
fn a_flush_needs_its_right_on_the_region_and_on_the_qp() {
    let flush = |bench: &Bench, feth, length| {
        Packet::new(Flush, THEIRS).feth(feth).reth((bench.memory.remote(0), length))
    };
    let beyond = MEMORY as u32 + 1;
    for (bench, feth, length, answer) in [
        (bench(Access::FLUSH), (0, 3), 9000, done(THEIRS)),
        (bench(Access::FLUSH), (1, 2), beyond, done(THEIRS)),
        (bench(Access::FLUSH), (0, 1), beyond, Packet::nak(THEIRS, 0x62)),
        (bench(Access::FLUSH_GLOBAL), (0, 2), 8, Packet::nak(THEIRS, 0x62)),
        (bench(Access::FLUSH), (2, 1), 8, Packet::nak(THEIRS, 0x61)),
        (Bench::rc(), (0, 1), 8, Packet::nak(THEIRS, 0x61)),
    ] {
        bench.answers(flush(&bench, feth, length), [answer.clone()]);
        if answer.syndrome.is_none() {
            bench.answers(flush(&bench, feth, length), [answer]);
        }
    }
}

#[test]
fn a_flush_of_no_bytes_needs_its_key() {
    let bench = bench(Access::FLUSH);
    let flush = |psn, place| Packet::new(Flush, psn).feth((0, 1)).reth((place, 0));
    bench.answers(flush(THEIRS, bench.memory.remote(0)), [done(THEIRS)]);
    bench.answers(flush(THEIRS + 1, FAR), [Packet::nak(THEIRS + 1, 0x62)]);
}
