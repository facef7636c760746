//! Watching and changing a running host, from inside its run and from outside.

use serde_json::{Value, json};
use spec_tests::harness::{Lab, free_port};

#[test]
fn status_shows_the_qps_of_every_process_and_names_a_stopped_one() {
    let (lab, port) = (Lab::new(), free_port());
    let output = lab.script(&format!(
        "ibv_rc_pingpong -g 0 -e -n 1000000000 -p {port} >/dev/null & server=$!
         listening {port}; ibv_rc_pingpong -g 0 -e -n 1000000000 -p {port} 127.0.0.1 >/dev/null 2>&1 & client=$!
         eventually '[ $(rdma-emu status | grep -c \"RC  *RTS\") = 2 ]'
         rdma-emu status --json >both.json
         freeze $server; rdma-emu status; kill -KILL $server $client 2>/dev/null || true
         echo $server >server"
    ));
    let read =
        |name| serde_json::from_slice::<Value>(&std::fs::read(lab.path(name)).unwrap()).unwrap();
    let (status, server) = (read("both.json"), read("server"));
    let qps = &status["devices"]["emu0"]["qps"];
    assert_eq!((&qps[1]["pid"], &qps[0]["peer"]["qpn"]), (&server, &qps[1]["qpn"]));
    assert_eq!((&qps[0]["pipeline"], &qps[1]["pipeline"]), (&json!(1), &json!(0)));
    assert_eq!(status["devices"]["emu0"]["ports"]["1"]["state"], "ACTIVE");
    output.prints("port 1: ACTIVE (LinkUp)").prints(&format!("process {server} did not answer"));
}

#[test]
fn a_host_is_changed_and_joined_from_outside() {
    let lab = Lab::new().with_run_flags("--ports 2");
    let mut host = lab.spawn(
        "sh -c 'echo $RDMA_EMU_ADDR; read -r _; cat /sys/class/infiniband/emu0/ports/2/rate'",
    );
    let address = host.wait_until("its address", |output| output.stdout.ends_with('\n')).stdout;
    let outside = format!(
        "set -e; at={address}
         rdma-emu port --addr $at EMU0:2 speed 1xQDR
         rdma-emu fault --addr $at drop,op=ack delay=1ms; rdma-emu fault remove DROP,op=ack --addr $at
         rdma-emu run --join $at -- sh -c 'ibstatus emu0:2; rdma-emu fault; rdma-emu fault clear; rdma-emu fault list; echo end'"
    );
    lab.spawn_shell(&outside)
        .wait()
        .clean()
        .prints("rate: 10 Gb/sec (1X QDR) link_layer: Ethernet delay=1ms end");
    host.send_line("");
    host.wait().clean().prints("10 Gb/sec (1X QDR)");
}

#[test]
fn a_rule_that_is_added_live_breaks_a_running_connection() {
    let port = free_port();
    // Both ends keep sending, so one of them has a request unanswered whenever the rule comes.
    let stream = format!("ib_write_bw -b -s 64 -D 80 -p {port}");
    for rule in ["drop", "stall,pipeline=0"] {
        Lab::new().script(&format!(
            "{stream} >log 2>&1 & server=$!
             listening {port}; {stream} 127.0.0.1 >>log 2>&1 & client=$!
             eventually '[ $(cat /sys/class/infiniband/emu0/ports/1/counters/port_rcv_packets) -gt 100 ]'
             rdma-emu fault {rule}; eventually 'grep -q \"Failed status 12\" log'
             kill $server $client 2>/dev/null || true"
        ));
    }
}
