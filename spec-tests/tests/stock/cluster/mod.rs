//! `rdma-emu cluster`, as an ordinary user.

mod disasters;
mod nodes;
mod programs;
mod results;

use spec_tests::harness::{Lab, Output};

/// Runs a script on node1, and asserts that it succeeds.
#[track_caller]
fn script(lab: &Lab, flags: &str, script: &str) -> Output {
    lab.spawn_cluster(flags, script).wait().success()
}

/// Defines `pingpong SERVER CLIENT FLAG...`, whose status is the client's.
const PINGPONG: &str = r#"
pingpong() {
    server=$1 client=$2; shift 2
    rdma-emu on $server -- ibv_rc_pingpong -g 0 -n 5 "$@" >/dev/null &
    listening 18515 $server
    rdma-emu on $client -- ibv_rc_pingpong -g 0 -n 5 "$@" $server >/dev/null && wait $!
}
"#;
