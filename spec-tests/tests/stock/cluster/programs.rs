//! Stock programs, and verified traffic, between nodes.

use std::time::Duration;

use spec_tests::harness::Lab;

use super::{PINGPONG, script};

/// In the largest alltoall, a rank gets this much from each other.
const BLOCK: u64 = 8 << 16;

fn mpi_crosses_the_devices(lab: &Lab, mpirun: &str, ranks: u64) {
    let lines =
        format!("{mpirun} -np {ranks} hostname | sort | uniq -c; {mpirun} -np {ranks} collectives");
    let mut output = script(lab, "--nodes 4 --stats run.json", &lines)
        .prints(&format!("{ranks} ranks verified"));
    let here = ranks / 4;
    for node in 1..=4 {
        output = output.prints(&format!("{here} node{node}"));
        assert!(lab.node_counter(node, "rx_bytes") > here * (ranks - here) * BLOCK, "{output}");
        assert_eq!(lab.node_counter(node, "rx_icrc_encapsulated"), 0);
    }
}

#[test]
fn open_mpi_spreads_its_ranks_and_uses_the_devices_with_no_flag() {
    mpi_crosses_the_devices(&Lab::new().with_mpi_program("collectives"), "mpirun", 8);
}

/// `spec-tests/run` leaves it out by this name, where conda-forge cannot be had.
mod mpich {
    use super::*;

    #[test]
    fn does_the_same() {
        let prefix = std::env::var("MPICH").expect("spec-tests/run sets MPICH");
        let flags =
            format!("-isystem {prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -lmpi");
        let lab =
            Lab::new().with_c_flags("collectives", &flags).with_deadline(Duration::from_secs(300));
        mpi_crosses_the_devices(&lab, &format!("{prefix}/bin/mpirun"), 4);
    }
}

#[test]
fn fi_pingpong_needs_only_a_hostname() {
    let lab = Lab::new();
    let both = "rdma-emu on node2 -- fi_pingpong -p verbs -e msg -c -I 10 >&2 &
                listening 47592 node2
                fi_pingpong -p verbs -e msg -c -I 10 node2; wait $!";
    script(&lab, "--nodes 2 --stats run.json", both).prints("1m 10 =10");
    assert!(lab.node_counter(2, "rx_bytes") > 10 << 20);
}

/// It is a Go program, and so makes its own system calls.
#[test]
fn node_exporter_reads_live_counters() {
    let lines = format!(
        r#"{PINGPONG}
        rdma-emu on node2 -- prometheus-node-exporter --collector.disable-defaults --collector.infiniband 2>/dev/null &
        metric() {{ busybox wget -qO- http://node2:9100/metrics 2>/dev/null | sed -n "s/^node_infiniband_$1{{.*}} //p"; }}
        eventually 'test "$(metric port_packets_received_total)" = 0'
        pingpong node2 node1
        counted=$(rdma-emu on node2 -- cat /sys/class/infiniband/emu0/ports/1/counters/port_rcv_packets)
        test $counted -ge 20
        eventually 'test $(metric port_packets_received_total) -ge $counted'
        rdma-emu port --node node2 emu0 down; echo state $(metric state_id)
        rdma-emu on node2 -- rdma link del emu0; echo gone [$(metric state_id)]
        rdma-emu on node2 -- rdma link add emu0 type rxe netdev eth0
        echo back $(metric state_id) $(metric port_packets_received_total)"#
    );
    script(&Lab::new(), "--nodes 2", &lines).prints("state 1 gone [] back 4 0");
}

fn verify(lab: &Lab, nodes: usize, flags: &str, case: &str) {
    let flags = format!("--nodes {nodes} --each --stats run.json {flags}");
    let output = script(lab, &flags, &format!("exec nodes {case}")).clean();
    assert_eq!(output.stdout.matches(": verified\n").count(), nodes, "{output}");
}

#[test]
fn sixty_four_nodes_exchange_verified_messages_all_to_all() {
    let lab = Lab::new().with_c_program("nodes").with_deadline(Duration::from_secs(300));
    verify(&lab, 64, "", "all-to-all");
    for node in [1, 64] {
        assert!(lab.node_counter(node, "rx_bytes") > 63 * 20_000);
        assert_eq!(lab.node_counter(node, "packet_seq_err"), 0);
    }
}

#[test]
fn a_multicast_group_spans_the_nodes() {
    verify(&Lab::new().with_c_program("nodes"), 3, "", "multicast");
}

#[test]
fn an_incast_of_datagrams_loses_none_even_after_a_partition() {
    verify(&Lab::new().with_c_program("nodes"), 4, "--socket-buffer 65536", "flood");
}
