//! Processes that die or stop, and crowds of them. The cases are in `programs/survival`.

use spec_tests::harness::Lab;

c_cases! { "survival" quiet:
    a_peer_is_killed_at_any_moment,
    a_peer_is_stopped_at_any_moment,
    a_peer_is_killed_while_it_is_stopped,
    a_sleeping_receiver_loses_what_finds_no_receive,
    a_peer_execs_or_exits_with_live_objects,
    the_host_is_stopped,
    every_descriptor_is_closed,
    every_descriptor_is_closed_behind_our_back,
    garbage_in_the_packet_memory_crashes_no_one,
    a_thousand_short_processes;
    besides the_host_is_killed, the_target_of_another_run, a_peer_never_answers,
        a_peer_in_another_run_is_stopped_continued_and_killed, a_prompt_receiver_loses_no_datagram
}

#[test]
fn peers_are_killed_and_stopped_over_udp() {
    let lab = lab().with_run_flags("--link udp");
    let cases = [
        "a_peer_is_killed_at_any_moment",
        "a_peer_is_stopped_at_any_moment",
        "a_peer_is_killed_while_it_is_stopped",
        "a_peer_execs_or_exits_with_live_objects",
        "the_host_is_stopped",
    ];
    for case in cases {
        lab.run(&format!("survival {case}")).prints(&format!("ok {case}"));
    }
}

#[test]
fn a_killed_host_fails_its_devices_and_the_next_run_takes_its_address() {
    let lab = lab();
    let mut job = lab.spawn("sh -c 'echo $RDMA_EMU_ADDR; exec survival the_host_is_killed'");
    let output = job.wait_until("the verdict", |output| {
        output.stdout.contains("ok ") || output.stderr.contains("FAILED")
    });
    let output = output.prints("ok the_host_is_killed");
    job.wait();
    let flags = format!("--addr {}", output.stdout.lines().next().unwrap());
    lab.with_run_flags(&flags).run("survival every_descriptor_is_closed").prints("ok ");
}

#[test]
fn a_stopped_peer_in_another_run_is_waited_for_and_named() {
    let lab = Lab::new().with_c_program("survival");
    let mut target = lab.spawn("survival the_target_of_another_run");
    let mut job = lab.spawn("survival a_peer_in_another_run_is_stopped_continued_and_killed");
    job.wait_until("the message", |output| output.stderr.contains("no retry is spent"));
    std::fs::write(lab.path("explained"), "").unwrap();
    job.wait().success().says(&["has waited 3s for process", "is stopped", "status 12"]);
    target.wait();
}

/// With no ACK timer, it is the wait for room at the peer that finds the peer stopped.
#[test]
fn a_sender_that_is_paused_behind_a_stopped_peer_names_it() {
    let stream = "ib_write_bw -u 0 -D 80";
    let lab = Lab::new();
    let mut job = lab.spawn_script(&format!(
        "{stream} >/dev/null & server=$!; listening 18515; {stream} 127.0.0.1 >/dev/null &
         eventually '[ $(cat /sys/class/infiniband/emu0/ports/1/counters/port_rcv_packets) -gt 100 ]'
         echo $server; freeze $server; wait"
    ));
    let output =
        job.wait_until("the message", |output| output.stderr.contains("no retry is spent"));
    let wait = format!("has waited 3s for process {}", output.stdout.trim());
    output.says(&[&wait, "is stopped"]);
}

/// The default, and sockets with Linux's stock `rmem_max`.
const LINKS: [&str; 2] = ["", "--link udp --socket-buffer 212992"];

/// Starts a command this many times at once, and fails if any does. Each of the two processes of
/// `bytes two_processes` is busy, and verifies every RC, UC and UD message.
fn crowd(count: u32, command: &str) -> String {
    format!(
        "for i in $(seq {count}); do {command} & all=\"$all $!\"; done; for pid in $all; do wait $pid || exit; done"
    )
}

#[test]
fn thirty_two_busy_processes_lose_nothing() {
    let mut lab = Lab::new().with_c_program("bytes");
    for link in LINKS {
        lab = lab.with_run_flags(&format!("--stats run.json {link}"));
        assert_eq!(lab.script(&crowd(16, "bytes two_processes")).stdout.matches("ok ").count(), 16);
        assert_eq!(
            lab.counter("packet_seq_err") + lab.counter("excessive_buffer_overrun_errors"),
            0
        );
    }
}

/// Each receiver has 8 receives for a burst of 3,000, and posts each again at once.
#[test]
fn thirty_two_busy_processes_lose_no_datagram_for_want_of_a_core() {
    let lab = Lab::new().with_c_program("survival").with_run_flags("--stats run.json");
    let output = lab.script(&crowd(16, "survival a_prompt_receiver_loses_no_datagram"));
    assert_eq!((output.stdout.matches("ok ").count(), lab.counter("out_of_buffer")), (16, 0));
}

#[test]
fn twenty_runs_at_once_lose_nothing() {
    let lab = Lab::new().with_c_program("bytes");
    for link in LINKS {
        let script = crowd(20, &format!("rdma-emu run {link} -- bytes two_processes"));
        assert_eq!(lab.spawn_shell(&script).wait().clean().stdout.matches("ok ").count(), 20);
    }
}

#[test]
fn joining_a_stopped_host_says_so_and_can_be_interrupted() {
    Lab::new().script(
        r#"trap 'kill -CONT $PPID' EXIT; freeze $PPID
        rdma-emu run --join $RDMA_EMU_ADDR --quiet true 2>said &
        eventually 'grep -q "is it stopped" said'
        kill -TERM $!; { wait $!; } 2>/dev/null && exit 1
        [ $? = 143 ]"#,
    );
}
