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

/// A counter of a node's first port, after a cluster with `--stats run.json`.
#[track_caller]
fn counter(lab: &Lab, node: u8, name: &str) -> u64 {
    let stats = lab.json("run.json");
    let port = &stats["nodes"][format!("node{node}")]["devices"]["emu0"]["ports"]["1"];
    let value = port["counters"][name].as_u64().or(port["hw_counters"][name].as_u64());
    value.unwrap_or_else(|| panic!("no {name} in {stats}"))
}

/// Defines `pingpong SERVER CLIENT FLAG...`, whose status is the client's.
const PINGPONG: &str = r#"
pingpong() {
    server=$1 client=$2; shift 2
    rdma-emu on $server -- ibv_rc_pingpong -g 0 -n 5 "$@" >/dev/null &
    eventually "rdma-emu on $server -- ss -Hltn sport = :18515 | grep -q ."
    rdma-emu on $client -- ibv_rc_pingpong -g 0 -n 5 "$@" $server >/dev/null && wait $!
}
"#;
