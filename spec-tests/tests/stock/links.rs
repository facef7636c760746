//! What sets shared memory apart from UDP within a host, and what does not.

use std::collections::BTreeMap;

use spec_tests::harness::{Hosts, Lab};

use crate::LINKS;

/// Each QP's packets, in order, but for ACKs. Memory addresses differ from run to run, so they are left
/// out, and the judge checks the ICRCs that cover them.
fn captured_sample(link: &str) -> BTreeMap<String, Vec<String>> {
    let flags = format!("{link} --addr 127.0.0.9 --seed 1 --pcap run.pcapng");
    let lab = Lab::new().with_c_program("bytes").with_run_flags(&flags);
    let lab = lab.with_file("wire/judge.py");
    lab.run("bytes wire_sample").prints("ok wire_sample");
    lab.spawn_shell("editcap -F pcap run.pcapng run.pcap && judge.py run.pcap").wait().success();
    let fields = "-e infiniband.bth.destqp -e infiniband.reth.va -e ip.src -e ip.dst -e ip.dsfield -e ip.ttl -e udp.payload";
    let tshark =
        format!("tshark -n -r run.pcapng -Y 'infiniband.bth.opcode != 17' -T fields {fields}");
    let mut packets = BTreeMap::<_, Vec<_>>::new();
    for line in lab.spawn_shell(&tshark).wait().success().stdout.lines() {
        let [qpn, address, packet] = line.splitn(3, '\t').collect::<Vec<_>>().try_into().unwrap();
        let packet = packet[..packet.len() - 8].replacen(address.trim_start_matches("0x"), "", 1);
        packets.entry(qpn.to_owned()).or_default().push(packet);
    }
    packets
}

#[test]
fn a_capture_has_the_same_packets_on_both() {
    let [shm, udp] = LINKS.map(captured_sample);
    assert!(shm.values().map(Vec::len).sum::<usize>() > 50);
    assert_eq!(shm, udp);
}

#[test]
fn only_udp_sends_a_datagram_for_each_message() {
    const MESSAGES: u64 = 2000;
    let [default, udp] = ["", "--link udp"].map(|link| {
        let lab = Lab::new().with_run_flags(link);
        let before = lab.sockets().udp_count("OutDatagrams");
        lab.pair(Hosts::One, &format!("ibv_rc_pingpong -g 0 -s 8 -n {MESSAGES}"));
        lab.sockets().udp_count("OutDatagrams") - before
    });
    assert!(default < MESSAGES / 10 && udp >= MESSAGES, "{default} and {udp}");
}

#[test]
fn the_packet_memory_of_processes_that_have_ended_is_freed() {
    let script = r#"file=$(find /proc/$PPID/fd -lname '*rdma-emu-packets*' | head -1)
        ib_write_bw -D 80 >/dev/null & server=$!; listening 18515; ib_write_bw -D 80 127.0.0.1 >/dev/null &
        eventually '[ $(stat -Lc %b $file) -gt 256 ]'
        kill -KILL $server $!
        eventually '[ $(stat -Lc %b $file) = 0 ]'"#;
    Lab::new().quiet().script(script);
}

#[test]
fn sixty_four_processes_reach_each_other_with_no_dev_shm() {
    let launcher = r#"unshare -Urm sh -c 'mount -t tmpfs -o ro none /dev/shm && exec "$@"' sh"#;
    let lab = Lab::new().with_c_program("crowds").with_launcher(launcher);
    lab.run("crowds all-to-all 64").prints("memory");
}

/// Credits must not turn a network that loses packets into a wait with no end.
#[test]
fn packets_that_the_kernel_drops_between_two_runs_spend_retries() {
    let script = "ip link set lo up
        tc qdisc add dev lo root handle 1: htb; tc class add dev lo parent 1: classid 1:1 htb rate 1gbit quantum 1500
        tc qdisc add dev lo parent 1:1 pfifo limit 0
        tc filter add dev lo parent 1: protocol ip u32 match ip protocol 17 0xff flowid 1:1
        rdma-emu run -- ib_write_bw -u 10 >/dev/null &
        until ss -Hltn sport = :18515 | grep -q .; do sleep 0.02; done
        rdma-emu run -- ib_write_bw -u 10 127.0.0.1";
    let lab = Lab::new();
    lab.spawn_shell(&format!("unshare -Urn sh -ec '{script}'")).wait().says(&["status 12"]);
}
