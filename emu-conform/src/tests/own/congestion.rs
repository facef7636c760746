//! ECN, CNPs and the sender's rate.

use super::bench::*;

topic! { "Congestion"
    "congestion.interval" interval, "ns3-rdma, and scapy's roce.py for the packet",
        "A marked packet draws a CNP at most every 50 us."
    "congestion.datagrams" datagrams, "Unchecked",
        "A marked datagram draws no CNP, and a CNP does not slow a UD QP."
    "congestion.cuts" cuts, "Unchecked",
        "Each CNP of a burst halves the rate."
    "congestion.recovery" recovery, "ns3-rdma; the constants are Unchecked",
        "The rate recovers by halves and then by additions, until it is back."
    "congestion.static-rate" static_rate, "Ours",
        "A static rate paces data but not ACKs."
}

const MARKED: u8 = 0b11;
/// The 272 bytes of a full SEND at 100 Gb/s.
const AT_LINE_RATE: f64 = 21.76;

fn cnp() -> Packet {
    Packet::new(Cnp, 0).becn(true)
}

/// The nanoseconds between two full packets that are posted now.
fn gap(bench: &Bench) -> u128 {
    bench.simulation.run_for(NOW);
    bench.send(0, 2 * MTU);
    let [first, second] = [(); 2].map(|()| bench.peer.receive(AGES).unwrap().0);
    bench.completion(0);
    (second - first).as_nanos()
}

/// A UC QP whose last packet left long ago, so that it has nothing to catch up on.
fn idle() -> Bench {
    let bench = Bench::of(Service::Uc);
    bench.simulation.run_for(AGES);
    bench
}

fn interval() {
    let bench = Bench::rc();
    let marked = |psn| bench.their_write(psn, b"").traffic_class(MARKED);
    bench.answers(bench.their_write(THEIRS, b"").traffic_class(0b10), [Packet::ack(THEIRS)]);
    bench.answers(
        marked(THEIRS + 1),
        [cnp().dest_qp(Peer::QPN).pkey(PKey(0xffff)), Packet::ack(THEIRS + 1)],
    );
    bench.peer.expect_silence(Duration::from_nanos(49_999));
    bench.answers(marked(THEIRS + 2), [Packet::ack(THEIRS + 2)]);
    bench.peer.expect_silence(Duration::from_nanos(1));
    bench.answers(marked(THEIRS + 3), [cnp(), Packet::ack(THEIRS + 3)]);
    assert_eq!([Counter::EcnMarked, Counter::CnpsSent].map(|counter| bench.count(counter)), [3, 2]);
}

fn datagrams() {
    let datagrams = Bench::of(Service::Ud);
    datagrams.answers(only(0).deth((QKEY, Peer::QPN)).traffic_class(MARKED), []);
    datagrams.answers(cnp(), []);
    assert_eq!(
        [Counter::EcnMarked, Counter::CnpsSent, Counter::CnpsHandled]
            .map(|counter| datagrams.count(counter)),
        [1, 0, 0]
    );
}

fn cuts() {
    for cuts in 0..8 {
        let bench = idle();
        (0..cuts).for_each(|_| bench.peer.send(cnp()));
        assert_eq!(
            gap(&bench),
            if cuts == 0 { 0 } else { (AT_LINE_RATE * f64::from(1 << cuts)) as u128 }
        );
        assert_eq!(bench.count(Counter::CnpsHandled), cuts);
    }
}

fn recovery() {
    // Ten cuts leave the rate at 1/1024 of the line's, and its target at twice that.
    let target = 100e9 / 512.0;
    for (periods, rate) in
        [(1, target * 0.75), (2, target * 0.875), (6, target * (1.0 - 1.0 / 128.0) + 20e6)]
    {
        let bench = idle();
        (0..10).for_each(|_| bench.peer.send(cnp()));
        bench.simulation.run_for(periods * Duration::from_micros(55));
        assert_eq!(gap(&bench), (272.0 * 8e9 / rate) as u128);
        bench.simulation.run_for(Duration::from_millis(150));
        assert_eq!(gap(&bench), 0);
    }
}

fn static_rate() {
    let bench = Bench::rc();
    bench.slow_down();
    bench.send(1, 3 * MTU);
    bench.sends([Packet::new(SendFirst, OURS)]);
    bench.answers(bench.their_write(THEIRS, b""), [Packet::ack(THEIRS)]);
    bench.peer.expect_after(Duration::from_micros(272 * 8), Packet::new(SendMiddle, OURS + 1));
    bench.peer.expect_after(Duration::from_micros(272 * 8), Packet::new(SendLast, OURS + 2));
}
