//! Keys, bounds, rights and protection domains.

use super::bench::*;
use emu_verbs::diagnosis::Refusal;

topic! { "Protection"
    "protection.read-in-flight" read_in_flight, "rxe_resp.c",
        "Deregistration stops a READ that is being answered."
    "protection.later-entry" later_entry, "Unchecked",
        "A send is cut short at its first entry with a bad lkey."
    "protection.local-huge" local_huge, "Unchecked",
        "A message of more than 2 GiB is a length error."
}

fn read_in_flight() {
    let bench = Bench::rc();
    bench.slow_down();
    let region = bench.pd.register(3 * MTU, Access::FULL).unwrap();
    let read = Packet::new(ReadRequest, THEIRS).reth((region.remote(0), 3 * MTU as u32));
    bench.answers(read, [Packet::new(ReadResponseFirst, THEIRS)]);
    drop(region);
    bench.simulation.run_for(AGES);
    bench.sends([Packet::nak(THEIRS + 1, 0x62)]);
    assert!(matches!(bench.events()[..], [QpEvent::AccessError(Refusal::Key(_))]));
    assert_eq!(bench.qp.state(), QpState::Error);
}

fn later_entry() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench
        .qp
        .post_send(
            &SendRequest::send(2)
                .sges(&[
                    bench.memory.sge(..3 * MTU),
                    Sge { length: 2 * MTU as u32, ..Sge::default() },
                ])
                .unsignaled(),
        )
        .unwrap();
    bench.send(3, 8);
    bench.sends([
        only(OURS),
        Packet::new(SendFirst, OURS + 1),
        Packet::new(SendMiddle, OURS + 2),
        Packet::new(SendMiddle, OURS + 3),
    ]);
    bench.completes([]);
    bench.answers(Packet::ack(OURS), []);
    bench.completes([(1, Status::Success), (2, Status::LocalProtection), (3, Status::Flushed)]);
}

fn local_huge() {
    for (length, sent) in [(1 << 31, true), ((1 << 31) + 1, false)] {
        let bench = Bench::rc();
        bench.post(SendRequest::read(1, FAR), length);
        assert_eq!(bench.skip() > 0, sent);
        bench.completes((!sent).then_some((1, Status::LocalLength)));
    }
}
