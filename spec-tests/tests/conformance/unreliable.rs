//! UC and UD.

use crate::bench::*;

#[test]
fn a_uc_send_completes_at_once_asks_for_no_ack_and_is_never_resent() {
    let bench = Bench::of(Service::Uc);
    bench.post(SendRequest::write(1, FAR), 20 * MTU);
    bench.completes([(1, Status::Success)]);
    let operation = |index| {
        [WriteFirst, WriteMiddle, WriteLast][usize::from(index > 0) + usize::from(index == 19)]
    };
    bench.sends((0..20).map(|index| {
        Packet::new(operation(index), OURS + index).service(Service::Uc).ack_request(false)
    }));
    bench.peer.expect_silence(AGES);
}

#[test]
fn uc_drops_a_broken_message_and_keeps_its_receive_for_the_next() {
    let bench = Bench::of(Service::Uc);
    (1..=2).for_each(|wr_id| bench.receive(wr_id, MEMORY));
    for packet in [
        full(SendFirst, THEIRS, 1),
        full(SendMiddle, THEIRS + 2, 1),
        full(SendLast, THEIRS + 1, 1),
        full(SendFirst, THEIRS + 9, 1),
    ] {
        bench.answers(packet, []);
    }
    bench.completes([]);
    bench.answers(full(SendFirst, THEIRS - 7, 2), []);
    bench.answers(Packet::new(SendLast, THEIRS - 6).payload(&[3]).ack_request(true), []);
    assert_eq!(
        (bench.completion(1).byte_len, bench.bytes(MTU - 1..MTU + 1)),
        (MTU as u32 + 1, vec![2, 3])
    );
    assert_eq!(bench.count(Counter::ReceiveDiscards), 2);
}

#[test]
fn uc_drops_what_rc_would_refuse_and_carries_on() {
    let bench = Bench::of(Service::Uc);
    bench.answers(only(THEIRS), []);
    bench.answers(Packet::new(WriteOnly, THEIRS + 1).reth((FAR, 1)).payload(b"x"), []);
    bench.answers(bench.their_write(THEIRS + 2, b"y"), []);
    assert_eq!(
        [Counter::OutOfBuffer, Counter::ReceiveDiscards].map(|counter| bench.count(counter)),
        [1, 1]
    );
    assert_eq!(
        (bench.qp.state(), bench.events(), bench.bytes(0..1)),
        (QpState::Rts, vec![], b"y".to_vec())
    );
}

#[test]
fn a_datagram_carries_the_q_key_of_its_request_or_the_qps_own_if_that_has_bit_31_set() {
    let bench = Bench::of(Service::Ud);
    let (address, psn) = (
        bench.pd.create_ah(&AddressVector::new(bench.peer.gid())).unwrap(),
        bench.qp.endpoint().psn.get(),
    );
    for (index, (given, sent)) in (0..).zip([(QKey(5), QKey(5)), (QKey(0x8000_0005), QKEY)]) {
        bench.post(SendRequest::send(1).to(&address, Qpn::new(77), given), 8);
        bench.sends([only(psn + index)
            .service(Service::Ud)
            .dest_qp(Qpn::new(77))
            .deth((sent, bench.qp.qpn()))
            .ack_request(false)]);
    }
    assert_eq!(
        bench.qp.modify(&QpChange::default().qkey(QKey(1 << 31))).unwrap_err().errno(),
        libc::EPERM
    );
}

#[test]
fn a_datagram_above_the_ports_mtu_is_a_length_error() {
    let bench = Bench::of(Service::Ud);
    let address = bench.pd.create_ah(&AddressVector::new(bench.peer.gid())).unwrap();
    for (wr_id, length) in [(1, 4096), (2, 4097)] {
        bench.post(SendRequest::send(wr_id).to(&address, Peer::QPN, QKEY), length);
    }
    bench.completes([(1, Status::Success), (2, Status::LocalLength)]);
    assert_eq!((bench.skip(), bench.qp.state()), (1, QpState::Sqe));
}

#[test]
fn a_datagram_arrives_behind_40_bytes_that_end_with_its_ipv4_header() {
    let bench = Bench::of(Service::Ud);
    bench.receive(1, 44);
    bench.answers(only(9).deth((QKEY, Qpn::new(77))).payload(b"data").traffic_class(0x20), []);
    let received = bench.completion(1);
    assert_eq!(
        (received.byte_len, received.sender.map(|sender| (sender.qpn, sender.ipv6))),
        (44, Some((Qpn::new(77), false)))
    );
    let bytes = bench.bytes(0..44);
    assert_eq!(
        (&bytes[..20], &bytes[20..24], &bytes[40..]),
        (&[0; 20][..], &[0x45, 0x20, 0, 56][..], &b"data"[..])
    );
    assert_eq!(
        bytes[32..40],
        [&bench.peer.gid().0[12..], &bench.qp.endpoint().gid.0[12..]].concat()
    );
    let sum: u32 =
        bytes[20..40].chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1])).sum();
    assert_eq!(sum % 0xffff, 0, "the header's checksum");
}

#[test]
fn a_datagram_that_has_a_wrong_q_key_or_is_longer_than_the_mtu_is_dropped() {
    let bench = Bench::of(Service::Ud);
    bench.receive(1, MEMORY);
    bench.answers(only(0).deth((QKey(QKEY.0 + 1), Peer::QPN)), []);
    bench.answers(only(0).deth((QKEY, Peer::QPN)).payload(&[0; 4097]), []);
    bench.completes([]);
    assert_eq!(
        [Counter::QKeyViolations, Counter::ReceiveDiscards].map(|counter| bench.count(counter)),
        [1, 1]
    );
}

#[test]
fn a_datagram_too_long_for_its_receive_fails_the_receive_and_the_qp() {
    let bench = Bench::of(Service::Ud);
    bench.receive(1, 43);
    bench.answers(only(0).deth((QKEY, Peer::QPN)).payload(b"data"), []);
    bench.completes([(1, Status::LocalLength)]);
    assert_eq!(bench.qp.state(), QpState::Error);
}
