//! Messages as packets, in both directions.

use crate::bench::*;

#[test]
fn a_send_is_cut_at_every_path_mtu() {
    for mtu in Mtu::ALL {
        let (bench, size) =
            (Bench::with(|setup| setup.connection.path_mtu = Some(mtu)), mtu.bytes() as usize);
        bench.send(1, 2 * size + 1);
        bench.send(2, size);
        bench.send(3, 0);
        bench.sends([
            Packet::new(SendFirst, OURS)
                .payload(&ours(0..size))
                .ack_request(false)
                .dest_qp(Peer::QPN),
            Packet::new(SendMiddle, OURS + 1).payload(&ours(size..2 * size)).ack_request(false),
            Packet::new(SendLast, OURS + 2)
                .payload(&ours(2 * size..2 * size + 1))
                .ack_request(true),
            only(OURS + 3)
                .payload(&ours(0..size))
                .ack_request(true)
                .service(Service::Rc)
                .migrated(true),
            only(OURS + 4).payload(b""),
        ]);
    }
}

#[test]
fn a_write_has_its_reth_in_its_first_packet_and_its_immediate_data_in_its_last() {
    let bench = Bench::rc();
    bench.post(SendRequest::write(1, FAR).immediate(7), MTU + 3);
    bench.post(SendRequest::write(2, FAR), 5);
    bench.post(SendRequest::send(3).immediate(8), 5);
    bench.sends([
        Packet::new(WriteFirst, OURS).reth((FAR, MTU as u32 + 3)),
        Packet::new(WriteLastImmediate, OURS + 1).immediate(7).payload(&ours(MTU..MTU + 3)),
        Packet::new(WriteOnly, OURS + 2).reth((FAR, 5)),
        Packet::new(SendOnlyImmediate, OURS + 3).immediate(8),
    ]);
    bench.peer.send(Packet::ack(OURS + 3));
    let ended = [1, 2, 3]
        .map(|wr_id| bench.completion(wr_id))
        .map(|completion| (completion.kind, completion.byte_len));
    assert_eq!(
        ended,
        [
            (CompletionKind::Write, MTU as u32 + 3),
            (CompletionKind::Write, 5),
            (CompletionKind::Send, 5)
        ]
    );
}

#[test]
fn a_long_message_asks_for_an_ack_at_a_fixed_interval() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench.skip();
    bench.post(SendRequest::write(2, FAR), 40 * MTU);
    bench.sends((0..40).map(|index| {
        let operation =
            [WriteFirst, WriteMiddle, WriteLast][usize::from(index > 0) + usize::from(index == 39)];
        let payload = ours(index * MTU..(index + 1) * MTU);
        Packet::new(operation, OURS + 1 + index as u32)
            .payload(&payload)
            .ack_request((index + 1) % ack_interval() == 0 || index == 39)
    }));
}

#[test]
fn inline_data_is_copied_at_the_post_and_cut_into_packets_like_any_other() {
    let bench = Bench::rc();
    bench.qp.post_send(&SendRequest::send(1).inline(&ours(0..4 * MTU))).unwrap();
    let packets = || {
        (0..4).zip([SendFirst, SendMiddle, SendMiddle, SendLast]).map(|(index, operation)| {
            Packet::new(operation, OURS + index as u32)
                .payload(&ours(index * MTU..(index + 1) * MTU))
        })
    };
    bench.sends(packets());
    bench.answers(Packet::nak(OURS, 0x60), packets());
}

#[test]
fn the_solicited_bit_is_only_on_a_last_packet_that_takes_a_receive() {
    let bench = Bench::rc();
    bench.post(SendRequest::send(1).solicited(), MTU + 1);
    bench.post(SendRequest::write(2, FAR).solicited(), 1);
    bench.post(SendRequest::write(3, FAR).solicited().immediate(0), 1);
    bench.send(4, 1);
    let expected = [
        (SendFirst, false),
        (SendLast, true),
        (WriteOnly, false),
        (WriteOnlyImmediate, true),
        (SendOnly, false),
    ];
    bench.sends(
        (OURS..)
            .zip(expected)
            .map(|(psn, (operation, solicited))| Packet::new(operation, psn).solicited(solicited)),
    );
}

#[test]
fn the_traffic_class_and_the_routes_hop_limit_are_on_requests_and_responses() {
    let bench = Bench::rc();
    let mut path = AddressVector::new(bench.peer.gid());
    (path.traffic_class, path.hop_limit) = (0x6a, 5);
    bench.change_in_sqd(QpChange::default().path(path));
    bench.send(1, 8);
    bench.sends([only(OURS).traffic_class(0x6a).hop_limit(64)]);
    bench.answers(
        bench.their_write(THEIRS, b"x"),
        [Packet::ack(THEIRS).traffic_class(0x6a).hop_limit(64)],
    );
}

#[test]
fn a_send_is_put_together_across_scatter_entries() {
    let bench = Bench::rc();
    bench
        .qp
        .post_receive(
            1,
            &[bench.memory.sge(1000..1100), bench.memory.sge(0..0), bench.memory.sge(0..413)],
        )
        .unwrap();
    bench.answers(full(SendFirst, THEIRS, 1), []);
    bench.answers(full(SendMiddle, THEIRS + 1, 2), []);
    bench.completes([]);
    bench.answers(
        Packet::new(SendLastImmediate, THEIRS + 2).payload(&[3]).immediate(9),
        [Packet::ack(THEIRS + 2).msn(1)],
    );
    let received = bench.completion(1);
    assert_eq!(
        (received.kind, received.byte_len, received.immediate, received.sender),
        (CompletionKind::Receive, 513, Some(9), None)
    );
    assert_eq!(bench.bytes(1000..1101), [&[1; 100][..], &ours(1100..1101)].concat());
    assert_eq!(bench.bytes(0..414), [&[1; 156][..], &[2; 256], &[3], &ours(413..414)].concat());
}

#[test]
fn only_a_write_with_immediate_takes_a_receive() {
    let bench = Bench::rc();
    bench.receive(1, 0);
    bench.answers(bench.their_write(THEIRS, b"x"), [Packet::ack(THEIRS).msn(1)]);
    bench.answers(
        full(WriteFirst, THEIRS + 1, 1).reth((bench.memory.remote(8), 2 * MTU as u32 + 2)),
        [],
    );
    bench.answers(full(WriteMiddle, THEIRS + 2, 2), []);
    bench.completes([]);
    bench.answers(
        Packet::new(WriteLastImmediate, THEIRS + 3).payload(&[3, 3]).immediate(5),
        [Packet::ack(THEIRS + 3).msn(2)],
    );
    let received = bench.completion(1);
    assert_eq!(
        (received.kind, received.byte_len, received.immediate),
        (CompletionKind::ReceiveWriteImmediate, 514, Some(5))
    );
    assert_eq!(
        bench.bytes(7..523),
        [&ours(7..8)[..], &[1; MTU], &[2; MTU], &[3, 3], &ours(522..523)].concat()
    );
}
