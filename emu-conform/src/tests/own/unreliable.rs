//! UD.

use super::bench::*;

topic! { "UC and UD"
    "unreliable.ud-over-mtu" ud_over_mtu, "Unchecked",
        "A datagram that is longer than the MTU is dropped."
}

fn ud_over_mtu() {
    let bench = Bench::of(Service::Ud);
    bench.receive(1, MEMORY);
    bench.answers(only(0).deth((QKEY, Peer::QPN)).payload(&[0; 4097]), []);
    bench.completes([]);
    assert_eq!(bench.count(Counter::ReceiveDiscards), 1);
}
