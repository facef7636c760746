//! One view of a cluster: its status, explanations, capture, counters and reports.

use spec_tests::harness::Lab;

use super::{PINGPONG, script};

#[test]
fn one_capture_has_each_packet_once_and_names_the_nodes() {
    let lab = Lab::new();
    let lines = format!(
        "{PINGPONG} pingpong node2 node3; rdma-emu node node2 crash; rdma-emu node node2 start; pingpong node2 node1"
    );
    script(&lab, "--nodes 3 --pcap run.pcapng --stats run.json", &lines).clean();
    let sent: u64 = (1..=3).map(|node| lab.node_counter(node, "port_xmit_packets")).sum();
    assert!(lab.node_counter(2, "port_xmit_packets") >= 2 * 20, "both of its lives count");
    let shown = lab.spawn_shell("rdma-emu show run.pcapng").wait().success();
    let shown =
        shown.prints(&format!("{sent} RoCEv2 packets")).prints("node3 QP").prints("node1 QP");
    assert!(!shown.stdout.contains("10.42."), "{shown}");
    lab.spawn_shell("capinfos -o run.pcapng").wait().prints("order: True");
}

#[test]
fn an_explanation_uses_what_the_other_node_saw() {
    let lab = Lab::new();
    for (setup, server, client, cause) in [
        ("", "-m 1024", "-m 4096", "the path MTUs differ: 4096 here, and 1024 at the peer"),
        (
            "rdma-emu fault --node node2 drop,peer=node1",
            "",
            "",
            "the peer's fault rules were at work",
        ),
        ("rdma-emu port --node node2 emu0 down", "", "", "the peer dropped it"),
    ] {
        let lines = format!(
            "{setup}\nrdma-emu on node2 -- ibv_rc_pingpong -g 0 {server} >/dev/null 2>&1 &
             listening 18515 node2
             ibv_rc_pingpong -g 0 {client} node2"
        );
        let flags = "--nodes 2 --report report.json --junit report.xml";
        lab.spawn_cluster(flags, &lines).wait().exits(1).says(&["rdma-emu: node1: emu0 QP", cause]);
        let message = &lab.json("report.json")["messages"][0];
        assert_eq!(message["process"]["node"], "node1");
        assert!(message["message"].as_str().unwrap().contains(cause), "{message}");
        lab.spawn_shell("cat report.xml").wait().prints("node1: emu0 QP");
    }
}

#[test]
fn a_peer_filter_spares_the_other_nodes() {
    let lab = Lab::new();
    let lines = format!("{PINGPONG} pingpong node2 node1; pingpong node3 node2");
    script(&lab, "--nodes 3 --fault duplicate,op=send,peer=node3 --stats run.json", &lines).clean();
    let duplicates = [1, 2, 3].map(|node| lab.node_counter(node, "duplicate_request"));
    assert!(duplicates[..2] == [0, 0] && duplicates[2] > 0, "{duplicates:?}");
}

#[test]
fn status_and_a_timeout_cover_the_whole_cluster() {
    let lab = Lab::new();
    let lines = "rdma-emu on node2 -- rping -s -S 65535 & eventually 'rdma-emu status | grep -q listening'
                 rping -c -a node2 -C 100000000 2>/dev/null & eventually 'test $(rdma-emu status | grep -c RTS) -ge 2'
                 rdma-emu node node3 crash; rdma-emu status; rdma-emu status --json >status.json";
    script(&lab, "--nodes 3", lines)
        .prints("cluster of 3 nodes node1 at 10.42.0.1")
        .prints("at node2 node2 at 10.42.0.2")
        .prints("node3 has crashed");
    let nodes = &lab.json("status.json")["nodes"];
    assert_eq!([&nodes["node2"]["state"], &nodes["node3"]["state"]], ["up", "crashed"]);
    assert_eq!(nodes["node2"]["devices"]["emu0"]["qps"][0]["state"], "RTS");

    let hangs = "rdma-emu partition node2; rping -c -a node2";
    lab.spawn_cluster("--nodes 2 --timeout 5", hangs).wait().exits(124).says(&[
        "the likeliest cause: process",
        "(rping) of node1: the rdma_cm identifier on node1:",
        "node2 is partitioned from node1",
        "partitioned: node1 | node2",
    ]);
}

#[test]
fn a_finding_on_any_node_fails_the_cluster_and_seeds_restart_it() {
    let lab = Lab::new().with_c_program("mistakes");
    let mistake = "test $RDMA_EMU_NODE = node1 || mistakes buffer_reused";
    let output = lab.spawn_cluster("--nodes 2 --each --check", mistake).wait().exits(66);
    assert_eq!(output.stderr.matches("node2: check ").count(), 1, "{output}");
    lab.spawn_cluster("--nodes 2 --expect-traffic 1", "true").wait().exits(67);

    let lines = "rdma-emu node node2 crash; rdma-emu status | grep seed";
    script(&lab, "--nodes 2 --seeds 4..5 --fault drop=1%", lines).prints("seed 4").prints("seed 5");
}
