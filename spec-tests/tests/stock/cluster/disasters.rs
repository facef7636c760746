//! Partitions, crashes and unplugged devices.

use spec_tests::harness::Lab;

use super::{PINGPONG, script};

const FAILOVER: &str = r#"
backup='setsid -f replicas backup'
rdma-emu on node2 $backup; rdma-emu on node3 $backup
replicas primary node2 node3 \
    'rdma-emu partition node2' 'rdma-emu heal' \
    'rdma-emu node node3 crash' "rdma-emu node node3 start; rdma-emu on node3 $backup" \
    'rdma-emu on node2 rdma link del emu0' 'rdma-emu on node2 rdma link add emu0 type rxe netdev eth0'
"#;

#[test]
fn a_replicated_service_meets_each_disaster_and_recovers() {
    let lab = Lab::new().with_c_program("replicas");
    let exceeded = "transport retry counter exceeded";
    let output = script(&lab, "--nodes 3 --check --no-check leaks --pcap run.pcapng", FAILOVER)
        .prints(&format!(
            "node2 had 0 and has 1 node3 had 0 and has 1 \
             node2: {exceeded}, with no event node3 took it node2 had 1 and has 2 \
             node2 took it node3: {exceeded}, with no event node3 had 0 and has 3"
        ))
        .prints("node2: RDMA_CM_EVENT_DEVICE_REMOVAL")
        .prints("node2: IBV_EVENT_DEVICE_FATAL")
        .prints(&format!("node2: {exceeded}, with a DISCONNECTED event"))
        .prints("node2 had 3 and has 4")
        .says(&["node1: emu0 QP", "after 4 transmissions", "node2 is partitioned from node1"])
        .says(&["node3 has crashed", "the device at node2 has been unplugged"]);
    // A busy machine can only make a timer late.
    let waits =
        output.stderr.lines().filter_map(|line| line.strip_prefix("waited ")?.strip_suffix(" ms"));
    let waits: Vec<f64> = waits.map(|wait| wait.parse().unwrap()).collect();
    assert!(waits.len() == 3 && waits.iter().all(|&wait| wait >= 4.0 * 67.1), "{output}");

    let dreqs =
        "tshark -N n -r run.pcapng -Y infiniband.mad.attributeid==0x15 -T fields -e ip.src_host";
    let senders = lab.spawn_shell(dreqs).wait().success().prints("node2").stdout;
    assert!(!senders.contains("node3"), "a machine without power sends no DREQ: {senders}");
}

/// Starts an echo server on each node, and defines `reaches FROM TO [SECONDS]`.
const TCP: &str = r#"
for node in $RDMA_EMU_NODES; do rdma-emu on $node 'setsid -f busybox nc -ll -p 7000 -e cat'; done
reaches() { test "$(echo hello | rdma-emu on $1 -- busybox nc -w ${3:-20} $2 7000 2>/dev/null)" = hello; }
for node in $RDMA_EMU_NODES; do eventually "reaches node1 $node"; done
"#;

#[test]
fn a_partition_cuts_tcp_too_and_leaves_each_side_whole() {
    let lines = format!(
        "{TCP}{PINGPONG}
        rdma-emu partition node2,node3
        reaches node2 node3; reaches node4 node1; pingpong node3 node2
        fails 'reaches node1 node2 1'
        rdma-emu on node4 rdma-emu partition node3 node4
        rdma-emu status | grep partitioned
        rdma-emu node node3 crash; rdma-emu node node3 start
        fails 'reaches node3 node1 1'
        rdma-emu heal
        reaches node3 node1; pingpong node4 node2"
    );
    script(&Lab::new(), "--nodes 4", &lines)
        .clean()
        .prints("partitioned: node1 | node2 | node4 | node3");
}

#[test]
fn a_crash_resets_no_connection_and_the_node_comes_back_empty() {
    let lines = format!(
        "{TCP}
        mkfifo input; busybox nc node2 7000 <input >echoed & exec 3>input
        echo first >&3; eventually 'test -s echoed'
        rdma-emu on node2 'touch /dev/shm/kept; rdma-emu fault drop; rdma-emu on node3 -- sleep 300' &
        eventually 'rdma-emu on node3 -- pgrep -x sleep >/dev/null'
        rdma-emu node node2 crash
        wait $! || echo lost with $?
        rdma-emu node node2 start
        echo $(ss -Htn state established dst node2 | wc -l) connection
        echo $(rdma-emu on node3 -- pgrep -cx sleep) job
        echo [$(rdma-emu on node2 'ls /dev/shm; rdma-emu fault; pgrep busybox')]
        echo second >&3; eventually '! ss -Htn state established dst node2 | grep -q .'"
    );
    script(&Lab::new(), "--nodes 3", &lines).prints("lost with 255 1 connection 1 job []");
}

#[test]
fn a_command_that_dies_with_its_node_is_no_failure_of_each() {
    let lines = "test $RDMA_EMU_NODE = node1 || exec sleep 300; rdma-emu node node2 crash";
    script(&Lab::new(), "--nodes 2 --each", lines)
        .says(&["node2 has crashed, and its command with it"]);
}

#[test]
fn a_stopped_process_on_another_node_is_waited_for() {
    let lab = Lab::new().with_c_program("replicas");
    let lines = r#"
        for node in node2 node3; do rdma-emu on $node setsid -f replicas backup; done
        replicas primary node2 node3 'rdma-emu on node2 pkill -STOP replicas; sleep 0.2' true 2>messages &
        eventually 'grep -q "of node2" messages'
        rdma-emu on node2 pkill -CONT replicas; wait $!; cat messages >&2"#;
    script(&lab, "--nodes 3", lines)
        .prints("node2 took it")
        .says(&["the peer's process is stopped"]);
}

#[test]
fn partitions_and_healings_lose_no_datagram_within_a_side() {
    let lines = r#"
        rdma-emu on node2 -- ibv_ud_pingpong -g 0 -e -n 20000 >/dev/null &
        listening 18515 node2
        rdma-emu on node3 -- ibv_ud_pingpong -g 0 -e -n 20000 node2 &
        while kill -0 $! 2>/dev/null; do rdma-emu partition node2,node3; rdma-emu heal; done
        wait $!"#;
    script(&Lab::new(), "--nodes 3", lines).prints("20000 iters");
}

#[test]
fn a_partition_that_a_retry_has_missed_is_not_blamed() {
    let lab = Lab::new().with_c_program("replicas");
    let lines = r#"
        for node in node2 node3; do rdma-emu on $node setsid -f replicas backup; done
        replicas primary node2 node3 \
            'rdma-emu fault --node node2 drop,peer=node1; (sleep 0.1; rdma-emu partition node2; rdma-emu heal) &' \
            'rdma-emu fault --node node2 clear'"#;
    let output = script(&lab, "--nodes 3", lines).says(&["retries exceeded"]);
    assert!(!output.stderr.contains("healed too late"), "{output}");
}

#[test]
fn as_ssh_a_crash_is_noticed_only_once_the_node_has_started() {
    let lines = "
        rdma-emu-on node2 sleep 300 &
        eventually 'rdma-emu on node2 -- pgrep -x sleep >/dev/null'
        rdma-emu node node2 crash; sleep 0.2; kill -0 $!
        rdma-emu node node2 start; wait $! || echo lost with $?";
    script(&Lab::new(), "--nodes 2", lines).prints("lost with 255");
}
