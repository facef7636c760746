//! Bursts far larger than a socket of Linux's stock size can hold.
//!
//! A UC or UD server counts its receives, so one lost packet keeps it from finishing. RC would
//! recover, but an overflow is reported on a `rdma-emu:` line, and that fails the test.

use spec_tests::harness::perftest::rows;
use spec_tests::harness::{Hosts, Lab};

fn lab() -> Lab {
    Lab::new().with_run_flags("--socket-buffer 212992")
}

macro_rules! bursts {
    ($($name:ident: $hosts:ident, $command:literal, $size:literal;)*) => {$(
        #[test]
        fn $name() {
            let output = lab().pair(Hosts::$hosts, concat!($command, " -s ", $size));
            assert_eq!(rows(&output)[0].size(), $size, "{output}");
        }
    )*};
}

// The UC and UD counts are small enough for perftest to post every receive before the first send.
// Between runs the ACK timeout is 4 s: the windows resent to a peer without a core would overflow.
bursts! {
    full_datagrams: One, "ib_send_bw -c UD -n 10000", 4096;
    tiny_datagrams: One, "ib_send_bw -c UD -n 10000", 8;
    uc_sends: One, "ib_send_bw -c UC -n 5000", 65536;
    rc_writes_under_one_run: One, "ib_write_bw", 65536;
    rc_reads_under_one_run: One, "ib_read_bw -n 300", 1048576;
    rc_writes_between_two_runs: Two, "ib_write_bw -u 20", 65536;
    rc_reads_between_two_runs: Two, "ib_read_bw -u 20 -n 300", 1048576;
}

#[test]
fn large_messages_arrive_whole() {
    lab().with_c_program("bytes").run("bytes large_messages").prints("ok large_messages");
}
