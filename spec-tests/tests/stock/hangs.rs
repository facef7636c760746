//! `--timeout` and `status` name the cause of a hang.

use spec_tests::harness::{Lab, Output};

/// Waits until `status` gives this cause first, and then lets a run on the same host time out.
fn explained(flags: &str, command: &str, cause: &str) -> Output {
    let lab = Lab::new().with_c_program("hangs").with_run_flags(flags).quiet();
    let script = format!(
        r#"{command} >/dev/null & hung=$!
        eventually 'rdma-emu status --json | grep -m1 "\"cause\":" | grep -q {cause}'
        rdma-emu status; rdma-emu run --join $RDMA_EMU_ADDR --timeout 10ms -- sleep 80 || echo "exit code $?"
        kill -KILL $hung"#
    );
    let output = lab.spawn_script(&script).wait().success().prints("exit code 124");
    let lead =
        output.stderr.lines().find_map(|line| line.strip_prefix("rdma-emu: the likeliest cause: "));
    let lead = lead.unwrap_or_else(|| panic!("no cause\n{output}")).to_owned();
    output.prints(&format!("if the run is stuck, the likeliest cause: {lead}"))
}

#[test]
fn no_receive() {
    explained("", "hangs no_receive", "no-receive").says(&[
        "the likeliest cause",
        "(hangs)",
        "SEND (wr_id 7) waits for the peer to post a receive",
        "(hangs) waits for a completion event",
        "is in RTS, with 0 receives and 1 unfinished send",
        "has had an RNR NAK",
        "is armed, and holds 0",
    ]);
}

#[test]
fn a_lost_wake_up() {
    explained("", "hangs lost_wakeup", "lost-wakeup").says(&[
        "a lost wake-up",
        "it is not armed",
        "holds 1 unpolled completion",
    ]);
}

#[test]
fn an_unacknowledged_event() {
    explained("", "hangs unacknowledged_event", "unacked-events").says(&[
        "ibv_destroy_cq blocks",
        "ibv_ack_cq_events",
        "waits for its own acknowledgement",
    ]);
}

#[test]
fn a_peer_that_never_connected() {
    explained("", "rping -s -p 7471", "never-connected")
        .says(&["0.0.0.0:7471 is listening, and its peer never connected"]);
    explained("", "ibv_rc_pingpong -g 0", "never-connected")
        .says(&["is still in INIT: its peer never connected"]);
}

#[test]
fn timeout_zero_under_loss() {
    explained("--fault drop,nth=1", "hangs timeout_zero", "no-timeout")
        .says(&["WRITE (wr_id 7) has had no answer, and with timeout 0"]);
}

#[test]
fn a_program_that_is_busy_or_asleep_is_not_blamed() {
    let pingpong = "ibv_rc_pingpong -g 0 -e -n 2000000000";
    let both = format!("{pingpong} >/dev/null & listening 18515; {pingpong} localhost");
    Lab::new().script(&format!(
        r#"{both} & eventually 'rdma-emu status --json | grep -m1 "\"cause\":" | grep -q busy'; kill -KILL $(rdma -j resource show ctx | grep -o '"pid":[0-9]*' | cut -d: -f2) 2>/dev/null"#
    ).replace("& eventually", "2>/dev/null & eventually"));
    let script = "hangs asleep & eventually '[ $(rdma-emu status | grep -c \"in RTS\") = 2 ]'
        rdma-emu run --join $RDMA_EMU_ADDR --timeout 10ms -- sleep 80 || kill $!";
    Lab::new()
        .with_c_program("hangs")
        .spawn_script(script)
        .wait()
        .says(&["the device sees no cause", "(sleep) has no device open"]);
}

#[test]
fn the_timeout_ends_every_process_of_the_run_and_no_other() {
    let lab = Lab::new();
    let stubborn =
        r#"setsid -f sh -c 'trap \"\" TERM; echo \$\$ >daemon; exec sleep 80'; sleep 80"#;
    let script = format!(
        r#"sleep 80 & echo $! >outsider; exec rdma-emu run --timeout 2 --report run.json -- sh -c "{stubborn}""#
    );
    let mut job = lab.spawn_shell(&script);
    job.wait().exits(124).says(&["still running after 2s"]);
    lab.spawn_shell("kill -0 $(cat outsider) && ! kill -0 $(cat daemon)").wait().success();
    let report = lab.json("run.json");
    assert_eq!(
        (&report["exit_code"], &report["failures"][0]["reason"]),
        (&124.into(), &"timeout".into())
    );

    lab.spawn_shell("rdma-emu run --timeout 1.5h -- true").wait().clean();
    lab.spawn_shell("rdma-emu run --timeout 0 -- true").wait().exits(2).says(&["above zero"]);
}

#[test]
fn a_lost_datagram_and_a_port_that_is_down() {
    let pingpong = "ibv_ud_pingpong -g 0 -e";
    let both = format!("{pingpong} >/dev/null & listening 18515; {pingpong} localhost");
    explained("--fault drop", &both, "dropped-messages")
        .says(&["faults, overflows or dead routes have met 1 packet"]);
    explained("", &format!("rdma-emu port emu0 down; {pingpong}"), "port-down")
        .says(&["its port is DOWN"]);
}
