//! The commands and files that the first release's manual shows still work.

use std::fs;

use spec_tests::harness::{CM_LISTENS, Lab, Output};

const EXAMPLES: &str = include_str!("../../first-release/commands.md");

fn example(name: &str) -> &'static str {
    let section = EXAMPLES.split_once(&format!("\n## {name}\n")).expect("an example's name").1;
    section.split("```").nth(1).unwrap().split_once('\n').unwrap().1
}

/// A lab in which the manual's placeholders are programs.
fn lab() -> Lab {
    let lab = Lab::new().with_sleep_until_listening().with_c_program("bytes");
    for name in ["PROGRAM", "COMMAND"] {
        lab.install(name, b"#!/bin/sh\nexec bytes --rc-only uneven_sges\n");
    }
    lab
}

/// Every command must succeed, and so must the last that went into the background.
#[track_caller]
fn run(lab: &Lab, name: &str) -> Output {
    lab.spawn_shell(&format!("set -e\n{}wait $!", example(name))).wait().success()
}

#[test]
fn every_example_has_a_test() {
    for name in EXAMPLES.lines().filter_map(|line| line.strip_prefix("## ")) {
        assert!(include_str!("first_release.rs").contains(&format!("\"{name}\")")), "{name}");
    }
}

#[test]
fn stock_programs() {
    let lab = lab().with_mpi_program("collectives");
    lab.spawn_shell("rdma-emu demo; mv collectives program").wait().clean();
    run(&lab, "headline").clean().prints("BW average");
    run(&lab, "connections").clean().prints("rdma-ping-2");
    run(&lab, "two hosts").clean().prints("1000 iters");
    run(&lab, "namespace").clean().prints("PORT_ACTIVE");
    run(&lab, "mpirun").clean().prints("8 ranks verified");
    lab.script(example("ports")).prints("LinkState:").prints("PortXmitPkts:");
}

#[test]
fn two_addresses() {
    let (server, client) = example("two addresses").split_once('\n').unwrap();
    let listens = CM_LISTENS.replace("status", "status --addr 192.0.2.1 2>/dev/null");
    let script = format!(
        "ip link set lo up; ip address add 192.0.2.1/32 dev lo; ip address add 192.0.2.2/32 dev lo
         {{ {server}\n}} & until {listens}; do sleep 0.02; done; {client}"
    );
    let lab = Lab::new();
    let mut job = lab.spawn_shell(&format!("exec unshare -Urn sh -ec '{script}'"));
    // The client pings for ever.
    job.wait_until("a ping", |output| {
        output.status.is_some() || output.stdout.contains("rdma-ping-")
    })
    .prints("rdma-ping-0");
}

#[test]
fn checks_faults_and_captures() {
    let lab = lab();
    assert_eq!(run(&lab, "debugging").stdout.matches("ok uneven_sges").count(), 3);
    run(&lab, "faults").prints("ok uneven_sges");
    assert!(lab.counter("injected_faults") > 0);
    run(&lab, "reading faults").prints("RoCEv2 packets").prints("Acknowledge");

    // The second command looks at QP 0x11, two seconds in.
    let lab = lab.with_file("captures/soft-roce/rc-send-multi-v4.pcap");
    let twice = "editcap -t 2.05 rc-send-multi-v4.pcap later; mergecap -w roce.pcap rc-send-multi-v4.pcap later";
    lab.spawn_shell(twice).wait().success();
    run(&lab, "captures").prints("QP 0x11");
}

#[test]
fn configuration_and_control() {
    let lab = Lab::new();
    let until_down = b"#!/bin/sh\nuntil ibv_devinfo | grep PORT_DOWN; do sleep 0.02; done\n";
    lab.install("client", until_down);
    lab.install("server", b"#!/bin/sh\nexec sleep 1000\n");
    run(&lab, "control").prints("PORT_DOWN");

    fs::write(lab.path("test_port.py"), example("pytest")).unwrap();
    lab.run("/usr/bin/python3 -m pytest test_port.py").prints("1 passed");

    fs::write(lab.path("host.toml"), example("configuration")).unwrap();
    let shown = lab.with_run_flags("--config host.toml").run("ibv_devinfo");
    shown.prints("active_mtu: 1024").prints("PORT_DOWN").prints("port_lid: 42");
}

#[test]
fn lessons_and_scenarios() {
    let lab = Lab::new();
    run(&lab, "lessons").prints("lost-packet").prints("RNR NAK");
    fs::write(lab.path("own.toml"), example("scenario")).unwrap();
    lab.spawn_shell("rdma-emu sim own.toml").wait().success().prints("NAK Sequence");

    let mut target = lab.spawn_shell(example("serve"));
    target
        .wait_until("its line", |output| output.stdout.ends_with('\n'))
        .prints(r#""address":"127.0.0.2""#);
}
