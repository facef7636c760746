//! The device stays out of a program's way. The cases are in `programs/runtime`.

use spec_tests::harness::Lab;

c_cases! { "runtime" quiet:
    a_handler_sees_the_programs_faults_and_none_of_ours,
    a_thread_that_blocks_every_signal_survives_our_faults,
    handlers_read_back_as_they_were_set,
    a_slow_handler_holds_up_no_peer,
    every_queued_signal_arrives_once,
    queued_signals_keep_their_order,
    files_can_be_put_on_any_number,
    a_child_of_vfork_leaves_its_parent_alone,
    a_bad_pointer_gives_efault,
    paths_resolve_and_globs_match,
    a_wrapper_leaves_errno_and_dlerror_alone,
    what_a_program_finds_by_name_works,
    verbs_work_in_fork_handlers,
    posts_arrive_however_their_sender_leaves,
    a_target_that_leaves_at_once_has_acknowledged,
    a_handler_can_leave_from_inside_malloc,
    a_handler_can_leave_from_inside_fork,
    a_fork_keeps_the_signal_mask,
    threads_hand_work_over_through_completions;
    besides threads_race_beside_their_own_qps
}

#[test]
fn thread_sanitizer_reports_a_programs_race_and_nothing_else() {
    let lab =
        Lab::new().quiet().with_c_flags("runtime", "-fsanitize=thread -fno-builtin -libverbs");
    // gcc 12's runtime cannot start where the kernel randomizes addresses by 32 bits.
    let lab = lab.with_launcher("env TSAN_OPTIONS=atexit_sleep_ms=0 setarch -R");
    for case in [
        "threads_hand_work_over_through_completions",
        "a_thread_that_blocks_every_signal_survives_our_faults",
    ] {
        let output = lab.run(&format!("runtime {case}"));
        assert_eq!(output.stderr, "");
    }
    let output = lab.spawn("runtime threads_race_beside_their_own_qps").wait();
    output.says(&["data race", "unguarded_total", "reported 1 warnings"]);
}
