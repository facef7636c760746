//! Bursts far larger than a socket of Linux's stock size can hold.
//!
//! A UC or UD server counts its receives, so one lost packet keeps it from finishing. RC would
//! recover, so the tests look at the count of overflows too.

use spec_tests::harness::perftest::rows;
use spec_tests::harness::{Hosts, Lab};

use crate::LINKS;

const STOCK_BUFFER: &str = "--socket-buffer 212992";

/// Runs a test in a network of its own, whose kernel must then have dropped no datagram.
fn loses_nothing(flags: &str, test: impl FnOnce(&Lab)) {
    let lab = Lab::new().with_c_program("bytes").with_c_program("crowds");
    let lab = lab.with_run_flags(&format!("{STOCK_BUFFER} {flags}"));
    let before = lab.sockets().udp_count("RcvbufErrors");
    test(&lab);
    assert_eq!(lab.sockets().udp_count("RcvbufErrors"), before, "with `{flags}`");
}

fn burst(command: &str, size: u64) {
    let places = LINKS.map(|link| (Hosts::One, link)).into_iter().chain([(Hosts::Two, "")]);
    for (hosts, link) in places {
        loses_nothing(link, |lab| {
            let output = lab.pair(hosts, &format!("{command} -s {size}"));
            assert_eq!(rows(&output)[0].size(), size, "{output}");
        });
    }
}

macro_rules! bursts {
    ($($name:ident: $command:literal, $size:literal;)*) => {$(
        #[test]
        fn $name() {
            burst($command, $size);
        }
    )*};
}

// The UC and UD counts are small enough for perftest to post every receive before the first send.
bursts! {
    full_datagrams: "ib_send_bw -c UD -n 10000", 4096;
    tiny_datagrams: "ib_send_bw -c UD -n 10000", 8;
    uc_sends: "ib_send_bw -c UC -n 2000", 65536;
    rc_writes: "ib_write_bw -n 2000", 65536;
    rc_reads: "ib_read_bw -n 150", 1048576;
}

#[test]
fn large_messages_arrive_whole() {
    loses_nothing("--link udp", |lab| {
        _ = lab.run("bytes large_messages").prints("ok large_messages")
    });
}

#[test]
fn eight_thousand_busy_qps_between_two_runs() {
    loses_nothing("", |lab| {
        assert_eq!(rows(&lab.pair(Hosts::Two, "ib_write_bw -q 8000 -n 5 -s 4096 -b")).len(), 1);
    });
}

#[test]
fn two_thousand_connections_at_once() {
    loses_nothing("", |lab| _ = lab.run("crowds connections 2000").prints("connection"));
}
