//! What a requester makes of ACKs and NAKs.

use super::bench::*;

topic! { "ACKs and NAKs at the requester"
    "acks.window" window, "Ours",
        "At most 1024 packets are unacknowledged, and the last asks for an ACK."
}

fn window() {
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
