//! The pingpong programs of ibverbs-utils.

use spec_tests::harness::{Hosts, Lab};

fn passes(hosts: Hosts, command: &str) {
    Lab::new().pair(hosts, command).prints("1000 iters in");
}

macro_rules! pingpongs {
    ($($name:ident: $command:literal,)*) => {$(
        mod $name {
            #[test]
            fn under_one_run() {
                super::passes(super::Hosts::One, $command);
            }

            #[test]
            fn between_two_runs() {
                super::passes(super::Hosts::Two, $command);
            }
        }
    )*};
}

pingpongs! {
    rc: "ibv_rc_pingpong -g 0",
    rc_with_events: "ibv_rc_pingpong -g 0 -e",
    rc_with_ibv_wr: "ibv_rc_pingpong -g 0 -N",
    uc: "ibv_uc_pingpong -g 0",
    ud: "ibv_ud_pingpong -g 0",
    srq: "ibv_srq_pingpong -g 0",
}

#[test]
fn the_other_gid_indexes_reach_the_peer_too() {
    for index in 1..4 {
        passes(Hosts::Two, &format!("ibv_rc_pingpong -g {index}"));
    }
}
