//! Packets that cannot be read.

use super::bench::*;

topic! { "Invalid requests"
    "refusals.any-opcode" any_opcode, "rxe_recv.c; the counting is Ours",
        "Whatever its opcode, a short packet or a stranger's is counted and dropped."
}

fn any_opcode() {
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
