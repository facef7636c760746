//! Each bug in `programs/mistakes` is caught and named, and its corrected twin is silent.

use spec_tests::harness::{Lab, Output};

const FOUND: i32 = 66;

fn lab() -> Lab {
    Lab::new().with_c_program("mistakes")
}

fn run(lab: &Lab, flags: &str, arguments: &str) -> Output {
    lab.spawn_shell(&format!("exec rdma-emu run {flags} -- mistakes {arguments}")).wait()
}

fn code(output: &Output) -> Option<i32> {
    output.status.and_then(|status| status.code())
}

/// The corrected twin, with every check on.
fn is_silent(lab: &Lab, flags: &str, case: &str) {
    run(lab, &format!("{flags} --check"), &format!("--fixed {case}")).clean().prints("ok");
}

/// Declares the cases whose bug shows in every run: the flags, the exit code, and what is said.
macro_rules! caught {
    ($($case:ident [$flags:literal] $code:tt: $($text:literal),+;)*) => {
        const CAUGHT: &[(&str, &str)] = &[$((stringify!($case), $flags)),*];
        $(
            #[test]
            fn $case() {
                let (lab, case) = (lab(), stringify!($case));
                let output = run(&lab, $flags, case).prints("ok").says(&[$($text),+]);
                assert_eq!(code(&output), Some($code), "{output}");
                is_silent(&lab, $flags.trim_end_matches("--check"), case);
            }
        )*
    };
}

caught! {
    wrong_gid_index ["--profile mlx5 --devices 2"] 0:
        "status 12", "after 3 transmissions", "GID index 0, fe80::", "GID index 3 is RoCE v2";
    different_mtus [""] 0: "(wr_id 2) failed with status 9", "4096 here, and 1024 at the peer";
    peer_left_in_init [""] 0: "status 12", "the peer's QP was in INIT";
    different_psns [""] 0: "status 12", "sq_psn is 0x0 here, and rq_psn is 0xffff00 at the peer";
    no_receive [""] 0: "status 13", "the peer had no receive posted";
    different_qkeys [""] 0: "dropped a datagram", "0x11111111 was sent, and this QP has 0x2222", "9 more like this";
    too_much_inline_data ["--profile ionic"] 0:
        "ibv_create_qp failed with EINVAL", "236", "max_inline_data is 224 under the ionic profile";
    too_many_reads ["--profile ionic"] 0: "ibv_modify_qp failed with EINVAL", "max_res_rd_atomic, 16";
    lkey_as_rkey [""] 0:
        "WRITE (wr_id 7) failed with status 10", "is the lkey of the peer's region", "its rkey is",
        "2 more requests on this QP are flushed";
    past_the_end [""] 0: "status 10", "ends 8 bytes past the end of the peer's region";
    deregistered_key [""] 0: "status 10", "which was deregistered";
    unmapped [""] 0: "old pages", "stale registration";
    mapped_anew ["--check"] FOUND: "check stale-memory", "registered in write_after (memory.c:";
    remapped [""] 0: "old pages", "stale registration";
    detached [""] 0: "old pages", "stale registration";
    purged [""] 0: "old pages", "stale registration";
    freed [""] 0: "old pages", "stale registration";
    send_from_unmapped [""] 0: "old pages", "stale registration";
    buffer_reused ["--check"] FOUND:
        "check buffer-reuse", "WRITE (wr_id 2)", "from buffer_reused (memory.c:", "found 1 mistake";
    buffer_reused_before_the_peer_is_ready ["--check"] FOUND: "check buffer-reuse", "SEND (wr_id 2)";
    deregistered_under_a_receive ["--check"] FOUND:
        "check early-dereg", "receive (wr_id 5)", "deregistered in deregistered_under_a_receive", "posted in receive";
    nothing_signaled ["--check"] FOUND: "check unsignaled", "all 8 slots", "nothing_signaled (queues.c:";
    cq_too_small ["--check"] FOUND: "check cq-overrun", "CQ of 2 entries", "created in queue_create";
    event_not_acknowledged ["--check"] FOUND:
        "check unacked-events", "ibv_ack_cq_events", "destroyed in event_not_acknowledged";
    armed_after_the_completion ["--profile rxe --check"] FOUND:
        "check lost-wakeup", "armed after they arrived", "last armed in arm_late (wakeups.c:";
    armed_after_the_completion_beside_a_timer_thread ["--profile rxe --check"] FOUND: "check lost-wakeup";
    armed_after_the_completion_in_nested_epoll ["--check"] 0:
        "warning", "relies on an event for a completion that came before", "armed in arm_late";
    never_armed ["--check"] FOUND: "check lost-wakeup", "no CQ is armed";
    leak_under_mangled_names ["--check"] 0: "made in store::open(int) (queues.c:", "from app::start (queues.c:";
    nothing_destroyed ["--check"] 0: "warning", "8 in all", "1 QP made in side_create (scene.c:";
}

const BY_CHAOS: [(&str, &[&str]); 2] = [
    (
        "reply_frees_the_slot",
        &["ibv_post_send failed with ENOMEM", "a slot is freed when its completion"],
    ),
    (
        "wait_without_polling_again",
        &["check lost-wakeup", "poll again after ibv_req_notify_cq", "last armed in wait_"],
    ),
];

#[test]
fn chaos_shows_a_legal_ordering_within_ten_seeds_and_again_by_that_seed() {
    let lab = lab();
    for (case, texts) in BY_CHAOS {
        let flags = |seed| format!("--chaos --seed {seed}");
        let seed =
            (1..=10).find(|&seed| code(&run(&lab, &flags(seed), case)) != Some(0)).expect(case);
        for _ in 0..2 {
            assert_ne!(code(&run(&lab, &flags(seed), case).says(texts)), Some(0));
        }
        (1..=10).for_each(|seed| is_silent(&lab, &flags(seed), case));
    }
}

/// Runs a case with reports, and returns each message's check and its suppressions.
fn reported(lab: &Lab, flags: &str, case: &str) -> (Output, Vec<(String, Vec<String>)>) {
    let output = run(lab, &format!("{flags} --report {case}.json --junit {case}.xml"), case);
    let messages = lab.json(&format!("{case}.json"))["messages"].take();
    let parts = |message: &serde_json::Value| {
        serde_json::json!([message["check"], message["suppressions"]])
    };
    (
        output,
        serde_json::from_value(messages.as_array().unwrap().iter().map(parts).collect()).unwrap(),
    )
}

#[test]
fn both_reports_name_each_check_and_its_suppression_silences_no_other_case() {
    let lab = lab();
    let mut cases: Vec<_> = CAUGHT.iter().map(|&(case, flags)| (case, flags.to_owned())).collect();
    for (case, _) in BY_CHAOS {
        let mut flags = (1..=10).map(|seed| format!("--chaos --seed {seed}"));
        cases.push((
            case,
            flags.find(|flags| code(&run(&lab, flags, case)) != Some(0)).expect(case),
        ));
    }
    let found = std::sync::Mutex::new(std::collections::BTreeMap::new());
    crate::overlapped(3, &cases, |(case, flags)| {
        let (output, messages) = reported(&lab, flags, case);
        assert!(!messages.is_empty(), "{output}");
        let junit = crate::results::junit_cases(&lab, &format!("{case}.xml"));
        let lines: Vec<_> = messages.iter().flat_map(|(_, lines)| lines.clone()).collect();
        assert!(
            messages
                .iter()
                .all(|(check, _)| junit.stdout.contains(&format!("{check} in mistakes"))),
            "{junit}"
        );
        assert!(
            lines.iter().all(|line| output.stderr.contains(&format!("to suppress: {line}\n"))),
            "{output}"
        );
        std::fs::write(lab.path(case), lines.join("\n")).unwrap();
        let (output, left) = reported(&lab, &format!("{flags} --suppressions {case}"), case);
        assert!(left.is_empty() && code(&output) != Some(FOUND), "{output}");
        output.says(&["rdma-emu: suppressed"]);
        found.lock().unwrap().insert(*case, lines);
    });
    let found = found.into_inner().unwrap();
    crate::overlapped(3, &cases, |(case, flags)| {
        // That case only calls the other, and so has the very same mistake.
        let is_other = |other: &str| {
            other != *case && case.strip_suffix("_beside_a_timer_thread") != Some(other)
        };
        let others =
            found.iter().filter(|(other, _)| is_other(other)).flat_map(|(_, lines)| lines.clone());
        std::fs::write(lab.path(case), others.collect::<Vec<_>>().join("\n")).unwrap();
        let (output, messages) = reported(&lab, &format!("{flags} --suppressions {case}"), case);
        assert!(
            !messages.is_empty() && !output.stderr.contains("rdma-emu: suppressed"),
            "{output}"
        );
    });
}

#[test]
fn only_the_chosen_call_fails() {
    let lab = lab();
    run(&lab, "--fault fail=ibv_create_cq,nth=3,errno=ENOSPC", "five_cqs")
        .success()
        .says(&["ibv_create_cq failed with ENOSPC", "the fault rule fail=ibv_create_cq,nth=3"]);
    is_silent(&lab, "", "five_cqs");
}

#[test]
fn every_case_has_a_test() {
    let listed = lab().run("mistakes --list").stdout;
    let tested = |case: &&str| {
        CAUGHT.iter().any(|(name, _)| name == case)
            || SLOW_BUT_RIGHT.contains(case)
            || BY_CHAOS.iter().any(|(name, _)| name == case)
    };
    assert_eq!(
        listed.lines().filter(|case| !tested(case)).collect::<Vec<_>>(),
        ["event_acknowledged_slowly", "event_handed_to_a_slow_worker", "five_cqs"]
    );
}

#[test]
fn quiet_silences_explanations_and_a_check_can_be_left_out() {
    let lab = lab();
    run(&lab, "--quiet", "lkey_as_rkey unmapped").clean();
    run(&lab, "--check --no-check buffer-reuse", "buffer_reused").clean();
    run(&lab, "--check=leaks,unsignaled", "buffer_reused").clean();
    assert_eq!(
        code(&run(&lab, "--quiet --check", "buffer_reused").says(&["buffer-reuse"])),
        Some(FOUND)
    );
    run(&lab, "--check leaks", "buffer_reused").says(&["write --check=leaks"]);
    run(&lab, "--no-check leaks", "buffer_reused").says(&["give that too"]);
    run(&lab, "--check=leeks", "buffer_reused")
        .says(&["the choices are buffer-reuse, early-dereg"]);
}

#[test]
fn a_programs_own_allocator_and_fault_handler_keep_working() {
    let lab = Lab::new().with_c_program("own-runtime");
    lab.run("own-runtime handled").prints("caught my own fault");
    let output = lab.spawn("own-runtime unhandled").wait();
    let signal = std::os::unix::process::ExitStatusExt::signal(&output.status.unwrap());
    assert_eq!(signal, Some(11), "{output}");
}

/// Each leaves completions unpolled for a second, beside a thread that waits on their channel.
const SLOW_BUT_RIGHT: [&str; 5] = [
    "sends_reaped_lazily",
    "slow_worker",
    "slow_worker_and_rearming_dispatcher",
    "unsolicited_completions_wait",
    "event_loop_with_other_input",
];

#[test]
fn completions_that_a_thread_will_poll_later_are_no_lost_wake_up() {
    let lab = lab();
    let start = |flags, case| {
        lab.spawn_shell(&format!("exec rdma-emu run --check {flags} -- mistakes {case}"))
    };
    for flags in ["", "--chaos"] {
        for mut job in SLOW_BUT_RIGHT.map(|case| start(flags, case)) {
            job.wait().clean().prints("ok");
        }
    }
}

#[test]
fn an_event_that_another_thread_acknowledges_late_is_no_mistake() {
    is_silent(&lab(), "--quiet", "event_acknowledged_slowly");
    is_silent(&lab(), "--quiet", "event_handed_to_a_slow_worker");
}

#[test]
fn a_program_built_with_address_sanitizer_runs() {
    let lab = Lab::new().with_c_flags("idle", "-fsanitize=address -libverbs");
    lab.run("env LSAN_OPTIONS=detect_leaks=0 idle").prints("memory");
}
