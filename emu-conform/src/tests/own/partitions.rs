//! P_Keys, and whom a connected QP listens to.

use super::bench::*;

topic! { "Partitions and addresses"
    "partitions.members" members, "rxe_recv.c, rxe_verbs.h",
        "Sender and receiver must be in one partition, and one of them a full member."
    "partitions.strangers" strangers, "rxe_recv.c",
        "A connected QP takes packets only from its peer, and only on its own port."
}

fn members() {
    let table = [0xffff, 0x8001, 0x0001, 0x8000].map(PKey);
    let cases = [
        (1, 0x8001, true),
        (1, 0x0001, true),
        (2, 0x8001, true),
        (2, 0x0001, false),
        (1, 0xffff, false),
        (0, 0x7fff, true),
        (3, 0x8000, false),
    ];
    for (index, theirs, admitted) in cases {
        let bench = Bench::with(|setup| setup.host = Host::builder().pkeys(&table));
        bench.change_in_sqd(QpChange::default().pkey_index(index));
        let answer = Packet::ack(THEIRS).pkey(table[usize::from(index)]);
        bench.answers(
            bench.their_write(THEIRS, b"x").pkey(PKey(theirs)),
            admitted.then_some(answer),
        );
        assert_eq!(bench.count(Counter::PKeyViolations), u64::from(!admitted));
    }
}

fn strangers() {
    let bench = Bench::with(|setup| setup.host = Host::builder().ports(2));
    let stranger = Peer::facing(&bench.simulation, &bench.qp).unwrap();
    stranger.send(bench.their_write(THEIRS, b"x"));
    let elsewhere = Peer::new(
        &bench.simulation,
        Service::Rc,
        bench.context.gid(2, 0).unwrap().unwrap().gid,
        bench.qp.qpn(),
    )
    .unwrap();
    bench.change_in_sqd(QpChange::default());
    bench.sends([]);
    bench.change_in_sqd(QpChange::default().path(AddressVector::new(elsewhere.gid())));
    elsewhere.send(bench.their_write(THEIRS, b"x"));
    elsewhere.expect_silence(NOW);
    let discards = [1, 2].map(|port| {
        bench.context.device().port(port).unwrap().counters()[Counter::PacketsReceived]
    });
    assert_eq!(
        (discards, bench.count(Counter::ReceiveDiscards), bench.bytes(0..1)),
        ([1, 1], 2, ours(0..1))
    );
}
