//! Messages as packets.

use super::bench::*;

topic! { "Messages as packets"
    "segmentation.ack-interval" interval, "Ours: 16 packets, or 256 on a real link that loses nothing",
        "A long message asks for an ACK at a fixed interval."
    "segmentation.long-inline" long_inline, "ibv_post_send(3), rxe_req.c",
        "Inline data is cut into packets like any other, and resent from its copy."
}

fn interval() {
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

fn long_inline() {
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
