//! Programs on the stock librdmacm.

use std::fs;

use spec_tests::harness::perftest::rows;
use spec_tests::harness::{CM_LISTENS, Hosts, Job, Lab, Output, free_port};

/// A shell condition: one of the port's hardware counters has reached a value.
fn counted(name: &str, least: u32) -> String {
    format!("[ $(cat /sys/class/infiniband/emu0/ports/1/hw_counters/{name}) -ge {least} ]")
}

/// Runs a pair under one run and under two, and checks that so many bytes went through the device.
fn both_ways(lab: &Lab, server: &str, client: &str, bytes: u64) -> [Output; 2] {
    [Hosts::One, Hosts::Two].map(|hosts| {
        let output = lab.duet(hosts, (server, CM_LISTENS), client);
        let messages = lab.counter("cm_tx_packets") + lab.counter("cm_rx_packets");
        let data = lab.counter("tx_bytes") + lab.counter("rx_bytes") - 280 * messages;
        assert!(lab.counter("cm_rx_packets") > 0 && data >= bytes, "{data} bytes\n{output}");
        output
    })
}

#[test]
fn debians_own_rping() {
    let lab = Lab::new().with_c_flags("keep-channel", "-shared -fPIC");
    let rping = |side: &str| {
        format!("LD_PRELOAD=\"$LD_PRELOAD ./keep-channel\" /usr/bin/rping {side} -V -S 9000 -C 50")
    };
    both_ways(&lab, &rping("-s"), &rping("-c -a $SERVER"), 900_000);
}

#[test]
fn rping_by_every_name_of_this_host_and_under_every_profile() {
    let mut lab = Lab::new();
    for (listen, connect) in [
        ("::", "::1"),
        ("::", "127.0.0.1"),
        ("127.0.0.1", "$RDMA_EMU_ADDR"),
        ("127.0.1.1", "127.0.1.1"),
        ("$RDMA_EMU_ADDR", "localhost"),
    ] {
        lab.duet(
            Hosts::One,
            (&format!("rping -s -a {listen} -V -C 3"), CM_LISTENS),
            &format!("rping -c -a {connect} -V -v -C 3"),
        )
        .prints("rdma-ping-2");
    }
    for profile in ["ionic", "mlx5", "rxe", "infiniband"] {
        lab = lab.with_run_flags(&format!("--profile {profile}"));
        lab.duet(Hosts::One, ("rping -s -V -C 3", CM_LISTENS), "rping -c -a $SERVER -V -v -C 3")
            .prints("rdma-ping-2");
        lab.duet(Hosts::One, ("udaddy", CM_LISTENS), "udaddy -s $SERVER").prints("return status 0");
    }
}

#[test]
fn localhost_leads_to_a_device_only_where_linux_could_have_it_so() {
    let lab = Lab::new();
    let connect = |flags: &str, peer: &str| {
        let script = format!(
            "rping -s -C 1 & until {CM_LISTENS}; do sleep 0.02; done; rping -c -a {peer} -v -C 1 && wait $!"
        );
        lab.spawn_shell(&format!("exec rdma-emu run {flags} -- sh -c '{script}'")).wait()
    };
    for profile in ["ionic", "mlx5", "rxe"] {
        let output = connect(&format!("--profile {profile}"), "127.0.0.1");
        assert!(!output.says(&["rdma_resolve_route: No such device"]).status.unwrap().success());
    }
    connect("--profile infiniband --check=localhost", "127.0.0.1").clean().prints("rdma-ping-0");
    connect("--check=localhost", "$RDMA_EMU_ADDR").clean().prints("rdma-ping-0");
    connect("--check=localhost", "127.0.0.1").success().says(&[
        "warning",
        "ENODEV",
        "$RDMA_EMU_ADDR",
    ]);
}

#[test]
fn rping_survives_the_loss_of_its_handshake() {
    // The client's DREQ is spared: it is sent only once, and the server waits for it.
    let data = ["send", "write", "read", "read-response", "ack"]
        .map(|op| format!("--fault drop=5%,op={op}"));
    let lab =
        Lab::new().with_run_flags(&format!("{} --fault drop,op=cm,nth=1 --seed 3", data.join(" ")));
    for hosts in [Hosts::One, Hosts::Two] {
        lab.duet(hosts, ("rping -s -V -C 20", CM_LISTENS), "rping -c -a $SERVER -V -v -C 20")
            .prints("rdma-ping-19");
        assert!(lab.counter("injected_faults") > 2 && lab.counter("cm_tx_packets") >= 4);
    }
}

#[test]
fn ucmatose() {
    let lab = Lab::new();
    // -m moves every connection to a new channel.
    for flags in ["-c 20", "-c 20 -m -t 32"] {
        for output in both_ways(
            &lab,
            &format!("ucmatose {flags}"),
            &format!("ucmatose {flags} -s $SERVER"),
            40_000,
        ) {
            output.prints("data transfers complete").prints("return status 0");
        }
    }
}

#[test]
fn udaddy() {
    for output in both_ways(&Lab::new(), "udaddy -c 3", "udaddy -c 3 -s $SERVER", 6000) {
        output.prints("data transfers complete").prints("return status 0");
    }
}

#[test]
fn mckey_reaches_every_member() {
    let lab = Lab::new().with_run_flags("--devices 2 --stats run.json --pcap run.pcapng");
    lab.script(
        "mckey='mckey -m 239.1.2.3 -b 127.0.0.1 -C 1000'
         $mckey & first=$!; $mckey -c 2 & second=$!
         eventually '[ $(rdma-emu status | grep -c \" UD  *RTS .* 1000 \") = 3 ]'
         $mckey -s -o; wait $first; wait $second",
    );
    assert_eq!(
        [lab.counter("multicast_xmit_packets"), lab.counter("multicast_rcv_packets")],
        [1000, 3000]
    );
    let seen = lab.spawn_shell("tshark -r run.pcapng -Y 'ip.dst == 239.1.2.3 && infiniband.bth.destqp == 0xffffff' | wc -l").wait();
    assert_eq!(seen.stdout, "1000\n");
}

#[test]
fn rdma_server_and_client() {
    for output in both_ways(&Lab::new(), "rdma_server", "rdma_client -s $SERVER", 32) {
        output.prints("rdma_client: end 0");
    }
}

#[test]
fn rdma_xserver_and_client() {
    both_ways(&Lab::new(), "rdma_xserver", "rdma_xclient -s $SERVER", 16);
}

#[test]
fn rstream() {
    let flags = "-T v -S 100000 -C 5 -I 5";
    for output in both_ways(
        &Lab::new(),
        &format!("rstream {flags}"),
        &format!("rstream {flags} -s $SERVER"),
        5_000_000,
    ) {
        assert!(!output.stdout.contains("verification failed"), "{output}");
    }
}

#[test]
fn rcopy() {
    let lab = Lab::new();
    let bytes: Vec<_> =
        (0..3_000_000u32).map(|index| (index.wrapping_mul(0x9e37_79b1) >> 24) as u8).collect();
    fs::write(lab.path("in"), bytes).unwrap();
    // The server never ends by itself.
    let server = "rcopy & eventually \"[ -e copied ]\"; kill $!; rm copied out";
    both_ways(&lab, server, "rcopy in $SERVER:out; cmp in out; touch copied", 3_000_000);
}

#[test]
fn perftest() {
    let lab = Lab::new();
    for program in [
        "send_bw",
        "write_bw",
        "read_bw",
        "atomic_bw",
        "send_lat",
        "write_lat",
        "read_lat",
        "atomic_lat",
        "send_lat -c UD",
    ] {
        let command = format!("ib_{program} -R -n 100");
        for output in both_ways(&lab, &command, &format!("{command} $SERVER"), 2000) {
            assert_eq!(rows(&output).len(), 1, "{output}");
        }
    }
}

#[test]
fn qperf() {
    let (lab, port) = (Lab::new().quiet(), free_port());
    for hosts in [Hosts::One, Hosts::Two] {
        let (server, ready) =
            (format!("qperf -lp {port} || [ $? = 143 ]"), format!("listening {port}"));
        let client = format!("qperf $SERVER -lp {port} -cm1 -t 1 rc_lat rc_rdma_read_bw quit");
        lab.duet(hosts, (&server, &ready), &client)
            .prints("rc_lat: latency =")
            .prints("rc_rdma_read_bw: bw =");
        assert!(lab.counter("cm_rx_packets") >= 2 && lab.counter("rx_bytes") > 1 << 20);
    }
}

#[test]
fn tshark_reads_the_handshake() {
    let lab = Lab::new().with_run_flags("--pcap run.pcapng");
    lab.duet(
        Hosts::One,
        ("rping -s -p 7000 -C 1", CM_LISTENS),
        "rping -c -a 127.0.0.1 -p 7000 -C 1",
    );
    let fields = "-e _ws.col.Info -e infiniband.cm.req.serviceid.dport -e infiniband.cm.req.ip_cm.dip4 -e infiniband.cm.req.pppmtu";
    lab.spawn_shell(&format!("tshark -r run.pcapng -Y infiniband.mad -T fields {fields}")).wait()
        .prints("CM: ConnectRequest 0x1b58 127.0.0.1 0x05 CM: ConnectReply CM: ReadyToUse CM: DisconnectRequest")
        .prints("CM: DisconnectReply");
}

#[test]
fn a_killed_process_is_disconnected_from_its_peer() {
    let client = "rping -c -a $SERVER -v >pings & eventually '[ -s pings ]'; kill -KILL $!; wait $! || rm pings";
    let lab = Lab::new();
    // The server sees either the disconnection or a failed transfer first, and ends in its own way.
    lab.duet(Hosts::Two, ("rping -s 2>server.log || [ $? = 255 ]", CM_LISTENS), client);
    assert!(
        fs::read_to_string(lab.path("server.log")).unwrap().contains("server DISCONNECT EVENT")
    );
}

#[test]
fn a_killed_host_is_disconnected_from_its_peer() {
    let lab = Lab::new();
    let (mut server, address) = rping_server(&lab, "echo $RDMA_EMU_ADDR; wait $SERVER_PID || true");
    // The client is stopped, so that it has no last word either.
    lab.spawn_script(&format!(
        "rping -c -v -a {address} >pings & eventually '[ -s pings ]'; freeze $!; kill -KILL $PPID $!"
    ))
    .wait();
    server.wait();
    assert!(
        fs::read_to_string(lab.path("server.log")).unwrap().contains("server DISCONNECT EVENT")
    );
}

/// Starts a run that has an rping server in `$SERVER_PID`, and then runs `then` in it. Returns its address too.
fn rping_server(lab: &Lab, then: &str) -> (Job, String) {
    let mut server = lab.spawn_script(&format!(
        "rping -s 2>server.log & SERVER_PID=$!; eventually '{CM_LISTENS}'; {then}"
    ));
    let told = server.wait_until("the server", |output| output.stdout.ends_with('\n'));
    (server, told.stdout.trim().into())
}

#[test]
fn a_request_to_a_host_that_is_then_killed_is_rejected() {
    let (lab, asked) = (Lab::new(), counted("cm_rx_packets", 1));
    let (mut server, address) = rping_server(
        &lab,
        &format!(
            "freeze $SERVER_PID; echo $RDMA_EMU_ADDR; eventually '{asked}'; kill -KILL $PPID $SERVER_PID"
        ),
    );
    let output = lab.spawn(&format!("rping -c -a {address}")).wait();
    assert!(output.stderr.contains("RDMA_CM_EVENT_REJECTED"), "{output}");
    server.wait();
}

/// Runs a client that is heard only once, and kills its host when `ready` holds.
fn request_and_die(lab: &Lab, address: &str, ready: &str) {
    lab.spawn_script(&format!(
        "rdma-emu fault add drop,op=cm,nth=2.. drop,op=send
        rping -c -a {address} & eventually '{ready}'; kill -KILL $PPID $!"
    ))
    .wait();
}

#[test]
fn a_reply_to_a_host_that_is_then_killed_is_rejected() {
    let lab = Lab::new();
    let (mut server, address) = rping_server(&lab, "echo $RDMA_EMU_ADDR; wait $SERVER_PID || true");
    request_and_die(&lab, &address, &counted("cm_rx_packets", 1));
    server.wait();
    let log = fs::read_to_string(lab.path("server.log")).unwrap();
    assert!(log.contains("RDMA_CM_EVENT_REJECTED"), "{log}");
}

#[test]
fn an_unanswered_request_from_a_host_that_is_then_killed_is_not_left_to_time_out() {
    let (lab, asked) = (Lab::new(), counted("cm_rx_packets", 1));
    // By the time that the host has answered a command, it has finished with the request.
    let (mut server, address) = rping_server(
        &lab,
        &format!(
            "freeze $SERVER_PID; echo $RDMA_EMU_ADDR; eventually '{asked}'
            rdma-emu fault clear; : >heard; read killed
            kill -CONT $SERVER_PID; wait $SERVER_PID || true"
        ),
    );
    request_and_die(&lab, &address, "[ -e heard ]");
    server.send_line("");
    server.wait();
    let log = fs::read_to_string(lab.path("server.log")).unwrap();
    assert!(log.contains("rdma_accept") || log.contains("RDMA_CM_EVENT_REJECTED"), "{log}");
}

#[test]
fn a_host_is_not_taken_for_the_dead_one_whose_address_it_has() {
    let lab = Lab::new();
    let mut server = lab.spawn_script(&format!(
        "rping -s -P & eventually '{CM_LISTENS}'; echo $RDMA_EMU_ADDR $PPID; read finished; kill $!"
    ));
    let told = server.wait_until("the server", |output| output.stdout.ends_with('\n')).stdout;
    let (address, host) = told.trim().split_once(' ').unwrap();
    // The stopped host will find a DREQ, the end of its sender, and a request from the next host.
    // The first client stalls in mid-ping, so that the server has nothing to send again to that host.
    let (stalled, asked) = (counted("injected_faults", 2), counted("cm_tx_packets", 1));
    let first = lab.script(&format!(
        "echo $RDMA_EMU_ADDR; rdma-emu fault add drop,op=send,nth=2..
        rping -c -a {address} & eventually '{stalled}'
        freeze {host}; kill -KILL $!"
    ));
    let lab = lab.with_run_flags(&format!("--addr {}", first.stdout.trim()));
    lab.script(&format!(
        "rping -c -v -C 3 -a {address} & eventually '{asked}'
        kill -CONT {host}; wait $!"
    ))
    .prints("rdma-ping-2");
    server.send_line("");
    server.wait();
}

#[test]
fn a_host_that_hangs_up_for_want_of_descriptors_is_not_taken_for_dead() {
    let lab = Lab::new();
    // With the server stopped, its host has no new caller but the client's host.
    let (mut server, address) = rping_server(
        &lab,
        r#"freeze $SERVER_PID
        use_up() {
            free=0; while [ -e /proc/$PPID/fd/$free ]; do free=$((free + 1)); done
            prlimit --pid $PPID --nofile=$free:
        }
        eventually 'use_up; ! rdma-emu fault list 2>/dev/null'; echo $RDMA_EMU_ADDR
        eventually '[ -e refused ]'
        prlimit --pid $PPID --nofile=1024:; kill -CONT $SERVER_PID; wait $SERVER_PID || true"#,
    );
    // A host answers its callers in order, so each command shows that it has dealt with what came before.
    let asked = counted("cm_tx_packets", 1);
    lab.script(&format!(
        "rping -c -v -C 3 -a {address} & eventually '{asked}'; rdma-emu fault list
        rdma-emu fault list --addr {address} 2>/dev/null && exit 1
        rdma-emu fault list; : >refused; wait $!"
    ))
    .prints("rdma-ping-2");
    server.wait().success();
}

#[test]
fn a_listener_in_another_run_is_named() {
    let (lab, port) = (Lab::new(), free_port());
    let mut server = lab.spawn_script(&format!(
        "rping -s -p {port} & eventually '{CM_LISTENS}'; echo $RDMA_EMU_ADDR; wait"
    ));
    let address = server.wait_until("the server", |output| output.stdout.ends_with('\n')).stdout;
    let said = lab.spawn(&format!("rping -c -a 127.0.0.1 -p {port}")).wait().stderr;
    assert!(said.contains("RDMA_CM_EVENT_REJECTED, error 8"), "{said}");
    assert!(said.contains(&format!("nothing listens on port {port}; to reach the listener of another run, connect to {address}")), "{said}");
}

#[test]
fn an_ordinary_user_leaves_nothing_behind() {
    let lab = Lab::new();
    let script = format!(
        "grep CapEff /proc/self/status; rping -s -C 1 & eventually '{CM_LISTENS}'; rping -c -a 127.0.0.1 -C 1; wait $!; echo $RDMA_EMU_ROOT $RDMA_EMU_ADDR $PPID"
    );
    let output = lab.script(&script).prints("CapEff: 0000000000000000");
    let [root, address, run] =
        output.stdout.lines().last().unwrap().split(' ').collect::<Vec<_>>()[..]
    else {
        panic!("{output}")
    };
    assert!(!fs::exists(root).unwrap() && !fs::exists(format!("/proc/{run}")).unwrap());
    assert!(lab.sockets().read("unix").starts_with("Num"));
    assert!(!lab.sockets().read("unix").contains(&format!("/{address}")));
    assert_eq!(
        fs::read_dir(lab.path(""))
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
            .collect::<Vec<_>>(),
        ["rdma-emu"]
    );
}

#[test]
fn two_jobs_have_their_own_devices_and_ports() {
    let lab = Lab::new();
    let mut jobs = [("a", "b", 3), ("b", "a", 4)].map(|(own, other, count)| {
        lab.spawn_script(&format!(
            "ibv_devices | tail -n +3; rping -s -p 7174 -C {count} -v & eventually '{CM_LISTENS}'
             touch {own}; eventually '[ -e {other} ]'; rping -c -a 127.0.0.1 -p 7174 -V -C {count}; wait $!"
        ))
    });
    let outputs = jobs.each_mut().map(|job| job.wait().clean().stdout);
    assert_eq!(
        outputs
            .each_ref()
            .map(|text| (text.matches("emu").count(), text.matches("server ping data").count())),
        [(1, 3), (1, 4)]
    );
    assert_ne!(outputs[0].lines().next(), outputs[1].lines().next());
}

#[test]
fn rping_under_valgrind_which_finds_nothing() {
    let [server, client] = ["-s", "-c -a $SERVER"]
        .map(|side| format!("valgrind -q --error-exitcode=9 rping {side} -V -v -C 3"));
    Lab::new()
        .with_run_flags("--timeout-scale 100")
        .duet(Hosts::One, (&server, CM_LISTENS), &client)
        .prints("rdma-ping-2");
}
