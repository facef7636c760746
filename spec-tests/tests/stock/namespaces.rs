//! Two machines, made of network namespaces and a veth pair with an MTU of 1500. Needs root.

use spec_tests::harness::perftest::rows;
use spec_tests::harness::{Lab, Output};

use crate::middleware::MPIRUN;

fn on_two_machines(lab: &Lab, script: &str) -> Output {
    std::fs::write(lab.path("script"), script).unwrap();
    lab.spawn_shell("exec unshare --net --mount --uts two-machines '. ./script'").wait().clean()
}

fn lab() -> Lab {
    Lab::new().with_root().with_file("networks/two-machines")
}

#[test]
fn open_mpi_spans_them() {
    let lab = lab().with_mpi_program("collectives");
    // As in docs/machines.md.
    let script = format!(
        r#"printf '#!/bin/sh\nexec rdma-emu run --addr "$(hostname -i)" -- "$@"\n' >with-emu; chmod +x with-emu
           rdma-emu run --addr 10.78.0.1 --stats run.json -- {MPIRUN} --allow-run-as-root --host left:4,right:4 \
             --mca plm_rsh_agent on-right --launch-agent 'with-emu orted' --leave-session-attached collectives
           cat /proc/net/dev | grep wire"#
    );
    let output = on_two_machines(&lab, &script).prints("8 ranks verified");
    let crossed: u64 = output
        .stdout
        .split_once("wire:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    // In the largest alltoall, each of four ranks there sends to four here.
    assert!(crossed.min(lab.counter("rx_bytes")) > 16 * (8 << 16), "{output}");
    assert_eq!(lab.counter("rx_icrc_encapsulated"), 0);
}

#[test]
fn fi_pingpong_on_one_host_and_between_two() {
    let lab = lab();
    for endpoint in ["msg", "dgram"] {
        let program = format!("fi_pingpong -p verbs -e {endpoint} -c -I 20");
        let ready = "until ss -Hltn sport = :47592 | grep -q .; do sleep 0.05; done";
        let one = format!(
            "rdma-emu run --quiet --stats run.json -- sh -ec '{program} >&2 & {ready}; {program} 127.0.0.1; wait $!'"
        );
        let two = format!(
            "rdma-emu run --quiet --addr 10.78.0.1 --stats run.json -- {program} >&2 & {ready}
             on-right - rdma-emu run --quiet --addr 10.78.0.2 -- {program} 10.78.0.1; wait $!"
        );
        for script in [one, two] {
            on_two_machines(&lab, &script).prints("1k 20 =20");
            assert!(lab.counter("port_rcv_packets") >= 60);
            assert_eq!(lab.counter("cm_rx_packets") > 0, endpoint == "msg");
        }
    }
}

#[test]
fn the_machines_address_means_this_host_and_another_machine_needs_addr() {
    let script = "rdma-emu run -- sh -ec 'rping -s -a 10.78.0.1 -C 1 & until rdma-emu status | grep -q ^listening; do sleep 0.05; done
          rping -c -a 10.78.0.1 -v -V -C 1; wait $!; ! rping -c -a 10.78.0.2 2>said'; sed s/rdma-emu:// said";
    on_two_machines(&lab(), script).prints("rdma-ping-0").prints("no port of this host can reach 10.78.0.2; give it an address on that network, as with --addr").prints("rdma_resolve_addr: Network is unreachable");
}

#[test]
fn eight_thousand_busy_qps_share_a_window() {
    let run = "--socket-buffer 212992 -- ib_write_bw -q 8000 -n 5 -s 4096 -b";
    let script = format!(
        "rdma-emu run --addr 10.78.0.1 {run} >&2 &
         until ss -Hltn sport = :18515 | grep -q .; do sleep 0.05; done
         on-right - rdma-emu run --addr 10.78.0.2 {run} 10.78.0.1; wait $!"
    );
    assert_eq!(rows(&on_two_machines(&lab(), &script)).len(), 1);
}

/// The receiver is stopped now and then, so that its socket fills.
#[test]
fn lost_datagrams_are_reported_while_the_run_goes_on() {
    let run = "--socket-buffer 212992 -- ib_send_bw -c UD -s 1024 -D 80";
    let script = format!(
        "rdma-emu run --addr 10.78.0.1 {run} & until ss -Hltn sport = :18515 | grep -q .; do sleep 0.05; done
         server=$(ss -Hltnp sport = :18515 | grep -o 'pid=[0-9]*' | head -1 | cut -d= -f2)
         on-right - rdma-emu run --addr 10.78.0.2 {run} 10.78.0.1 &
         while kill -STOP $server; do sleep 0.05; kill -CONT $server; sleep 0.2; done"
    );
    let lab = lab();
    std::fs::write(lab.path("script"), script).unwrap();
    let mut job = lab.spawn_shell("exec unshare --net --mount --uts two-machines '. ./script'");
    let output = job.wait_until("the message", |output| {
        output.status.is_some() || output.stderr.contains("--socket-buffer")
    });
    assert!(output.status.is_none(), "{output}");
    output.says(&["a full socket buffer has lost datagrams"]);
}

#[test]
fn our_device_passes_the_conformance_suite_between_them_over_ipv6() {
    let script = "ip address add fd78::1/64 dev wire nodad; ip -n right address add fd78::2/64 dev wire nodad
        rdma-emu conform --agent './on-right right rdma-emu run --addr fd78::2 -- rdma-emu agent'";
    on_two_machines(&lab(), script).prints("at fd78::2 from fd78::1").prints("all 172 · · · ·");
}
