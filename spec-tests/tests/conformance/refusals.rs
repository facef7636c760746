//! Invalid requests, and receives that cannot take a message.

use crate::bench::*;

/// Sends packets from the first PSN on. The last must draw NAK 0x61 and QP_REQ_ERR.
#[track_caller]
fn is_invalid(bench: &Bench, packets: &[Packet]) {
    bench.receive(1, MEMORY);
    let mut psn = THEIRS;
    for (mut packet, next) in packets.iter().cloned().zip(THEIRS..) {
        (packet.psn, psn) = (Psn::new(next), next);
        bench.peer.send(packet);
    }
    bench.sends([Packet::nak(psn, 0x61)]);
    assert!(matches!(bench.events()[..], [QpEvent::RequestError(_)]));
    bench.completes([(1, Status::Flushed)]);
    assert_eq!((bench.qp.state(), bench.count(Counter::RefusedRequests)), (QpState::Error, 1));
}

fn sized(operation: Operation, length: usize) -> Packet {
    Packet::new(operation, 0).payload(&vec![0; length])
}

/// Every bench has the same keys and addresses.
fn write(operation: Operation, length: usize, whole: usize) -> Packet {
    sized(operation, length).reth((Bench::rc().memory.remote(0), whole as u32))
}

#[test]
fn an_opcode_that_cannot_follow_the_last_one_is_invalid() {
    let (send, write) = (sized(SendFirst, MTU), write(WriteFirst, MTU, 2 * MTU));
    for packets in [
        vec![sized(SendMiddle, MTU)],
        vec![sized(WriteLast, 1)],
        vec![send.clone(), send.clone()],
        vec![send.clone(), sized(WriteLast, MTU)],
        vec![send, sized(ReadRequest, 0)],
        vec![write.clone(), sized(SendLast, MTU)],
        vec![write, sized(SendOnly, 0)],
    ] {
        is_invalid(&Bench::rc(), &packets);
    }
}

#[test]
fn first_and_middle_packets_must_fill_the_mtu_and_a_last_packet_must_not_be_empty() {
    let first = sized(SendFirst, MTU);
    for packets in [
        vec![sized(SendFirst, MTU - 1)],
        vec![sized(SendFirst, MTU + 1)],
        vec![sized(SendOnly, MTU + 1)],
        vec![first.clone(), sized(SendMiddle, MTU - 1)],
        vec![first.clone(), sized(SendLast, 0)],
        vec![first, sized(SendLast, MTU + 1)],
    ] {
        is_invalid(&Bench::rc(), &packets);
    }
}

#[test]
fn a_writes_packets_must_add_up_to_its_length_which_is_at_most_2_gib() {
    for packets in [
        vec![write(WriteOnly, 8, 7)],
        vec![write(WriteOnly, 8, 9)],
        vec![write(WriteFirst, MTU, MTU)],
        vec![write(WriteFirst, MTU, MTU - 1)],
        vec![write(WriteFirst, MTU, MTU + 2), sized(WriteLast, 1)],
        vec![write(WriteFirst, MTU, MTU + 2), sized(WriteMiddle, MTU)],
        vec![write(WriteFirst, MTU, (1 << 31) + 1)],
        vec![write(ReadRequest, 0, (1 << 31) + 1)],
    ] {
        is_invalid(&Bench::rc(), &packets);
    }
}

#[test]
fn a_misaligned_atomic_is_invalid() {
    let bench = Bench::rc();
    is_invalid(&bench, &[sized(FetchAdd, 0).atomic((bench.memory.remote(4), 1, 0))]);
}

#[test]
fn an_operation_that_the_qps_access_flags_forbid_is_invalid() {
    let atomic = sized(CompareSwap, 0).atomic((Bench::rc().memory.remote(0), 0, 0));
    for (right, packet) in [
        (Access::REMOTE_WRITE, write(WriteOnly, 8, 8)),
        (Access::REMOTE_READ, write(ReadRequest, 0, 8)),
        (Access::REMOTE_ATOMIC, atomic),
    ] {
        is_invalid(&Bench::with(|setup| setup.connection.access = Access::FULL - right), &[packet]);
    }
}

#[test]
fn a_receive_that_is_too_small_fails_with_a_length_error_and_nak_0x61() {
    let bench = Bench::rc();
    [(1, 8), (2, MTU + 8), (3, 8)]
        .into_iter()
        .for_each(|(wr_id, length)| bench.receive(wr_id, length));
    bench.answers(only(THEIRS).payload(&[0; 8]), [Packet::ack(THEIRS)]);
    bench.answers(full(SendFirst, THEIRS + 1, 0), []);
    bench.answers(
        Packet::new(SendLast, THEIRS + 2).payload(&[0; 9]),
        [Packet::nak(THEIRS + 2, 0x61)],
    );
    bench.completes([(1, Status::Success), (2, Status::LocalLength), (3, Status::Flushed)]);
    assert_eq!(
        (bench.qp.state(), bench.events(), bench.bytes(MTU + 8..MTU + 9)),
        (QpState::Error, vec![], ours(MTU + 8..MTU + 9))
    );
}

#[test]
fn a_receive_with_a_bad_lkey_fails_with_a_protection_error_and_nak_0x63() {
    let bench = Bench::rc();
    let read_only = bench.pd.register(8, Access::empty()).unwrap();
    bench.qp.post_receive(1, &[read_only.sge(..)]).unwrap();
    bench.answers(only(THEIRS).payload(b"x"), [Packet::nak(THEIRS, 0x63)]);
    bench.completes([(1, Status::LocalProtection)]);
    assert_eq!((bench.qp.state(), bench.events()), (QpState::Error, vec![]));
}

#[test]
fn a_packet_that_is_too_short_for_its_opcode_is_counted_and_dropped() {
    let bench = Bench::rc();
    let stranger = Peer::facing(&bench.simulation, &bench.qp).unwrap();
    for (opcode, length) in
        (0..=u8::MAX).flat_map(|opcode| (0..=48).map(move |length| (opcode, length)))
    {
        let bytes = [
            &[opcode, 0, 0xff, 0xff][..],
            &bench.qp.qpn().get().to_be_bytes(),
            &THEIRS.to_be_bytes(),
            &[0; 36],
        ]
        .concat();
        // A stranger's packets may be well formed, but the peer's are too short to be.
        if length < 16 { &bench.peer } else { &stranger }.send_bytes(&bytes[..length], true);
    }
    bench.sends([]);
    assert_eq!(bench.count(Counter::Malformed) + bench.count(Counter::ReceiveDiscards), 256 * 49);
    bench.answers(bench.their_write(THEIRS, b"x"), [Packet::ack(THEIRS)]);
}

#[test]
fn a_packet_with_a_wrong_icrc_or_of_another_service_is_dropped() {
    let bench = Bench::rc();
    bench.receive(1, 8);
    let bytes = [
        &[0x04, 0, 0xff, 0xff][..],
        &bench.qp.qpn().get().to_be_bytes(),
        &THEIRS.to_be_bytes(),
        &[0; 4],
    ]
    .concat();
    bench.peer.send_bytes(&bytes, false);
    bench.answers(only(THEIRS).service(Service::Uc), []);
    assert_eq!(
        [Counter::IcrcErrors, Counter::ReceiveDiscards].map(|counter| bench.count(counter)),
        [1, 1]
    );
    bench.peer.send_bytes(&bytes, true);
    bench.sends([Packet::ack(THEIRS)]);
}
