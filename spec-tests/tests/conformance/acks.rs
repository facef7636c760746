//! What a requester makes of ACKs and NAKs.

use crate::bench::*;

#[test]
fn an_ack_completes_every_send_that_ends_at_or_before_its_psn() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench.post(SendRequest::send(2).unsignaled(), 8);
    bench.send(3, 8);
    bench.send(4, 2 * MTU);
    bench.skip();
    bench.answers(Packet::ack(OURS + 3), []);
    bench.completes([(1, Status::Success), (3, Status::Success)]);
    bench.answers(Packet::ack(OURS + 4), []);
    bench.completes([(4, Status::Success)]);
    bench.peer.expect_silence(AGES);
}

#[test]
fn an_answer_to_a_psn_that_is_not_outstanding_is_dropped() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench.skip();
    for psn in [OURS - 1, OURS + 1, OURS + (1 << 23)] {
        bench.answers(Packet::ack(psn), []);
        bench.answers(Packet::nak(psn, 0x62), []);
    }
    bench.completes([]);
    assert_eq!(bench.count(Counter::ReceiveDiscards), 6);
}

#[test]
fn a_fatal_nak_completes_the_earlier_sends_fails_the_one_that_it_names_and_flushes_the_rest() {
    for (syndrome, status) in [
        (0x61, Status::RemoteInvalidRequest),
        (0x62, Status::RemoteAccess),
        (0x63, Status::RemoteOperation),
    ] {
        let bench = Bench::rc();
        bench.receive(4, 8);
        bench.send(1, 8);
        bench.post(SendRequest::send(2).unsignaled(), 8);
        bench.send(3, 8);
        bench.skip();
        bench.answers(Packet::nak(OURS + 1, syndrome), []);
        bench.completes([
            (1, Status::Success),
            (2, status),
            (3, Status::Flushed),
            (4, Status::Flushed),
        ]);
        assert_eq!((bench.qp.state(), bench.events()), (QpState::Error, vec![]));
        bench.peer.expect_silence(AGES);
    }
}

#[test]
fn a_reserved_syndrome_is_dropped() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench.skip();
    (0x40..=0x5f)
        .chain(0x64..=0xff)
        .for_each(|syndrome| bench.answers(Packet::nak(OURS, syndrome), []));
    bench.completes([]);
    assert_eq!(bench.count(Counter::Malformed), 188);
}

#[test]
fn the_requesters_psn_wraps_at_24_bits() {
    let bench = Bench::with(|setup| setup.connection.sq_psn = Some(Psn::new(0xff_fffe)));
    bench.send(1, 5 * MTU);
    let packets = [
        (SendFirst, 0xff_fffe),
        (SendMiddle, 0xff_ffff),
        (SendMiddle, 0),
        (SendMiddle, 1),
        (SendLast, 2),
    ]
    .map(|(operation, psn)| Packet::new(operation, psn));
    bench.sends(packets.clone());
    bench.answers(Packet::nak(0, 0x60), packets[2..].to_vec());
    bench.answers(Packet::ack(2), []);
    bench.completes([(1, Status::Success)]);
}

#[test]
fn at_most_1024_packets_are_unacknowledged_and_the_last_asks_for_an_ack() {
    let bench = Bench::rc();
    bench.send(1, 3 * MTU);
    bench.qp.post_send(&SendRequest::write(2, FAR).sges(&[bench.memory.sge(..); 32])).unwrap();
    let burst = || {
        std::iter::from_fn(|| bench.peer.receive(NOW))
            .last()
            .map(|(_, last)| (last.psn.get() - OURS, last.ack_request))
    };
    assert_eq!(burst(), Some((1023, Some(true))));
    bench.peer.send(Packet::ack(OURS + 99));
    assert_eq!(burst(), Some((1123, Some(true))));

    // Short of the window's end, only one packet in each interval asks.
    bench.peer.send(Packet::ack(OURS + 1123));
    let asking = std::iter::from_fn(|| bench.peer.receive(NOW))
        .filter(|(_, packet)| packet.ack_request == Some(true));
    let expected = (2..=2050).step_by(ack_interval()).filter(|&psn| psn > 1123);
    assert!(asking.map(|(_, packet)| packet.psn.get() - OURS).eq(expected));
}
