//! The locked-memory limit, pages that cannot be pinned or are given up, and regions after a fork. The
//! cases are in `programs/pinning`.

c_cases! { "pinning" quiet:
    every_call_reads_the_limit,
    regions_add_up_in_pages,
    a_limit_of_zero_forbids_registering,
    the_limit_is_checked_before_the_pages,
    a_child_counts_from_zero,
    only_a_soft_limit_can_be_raised_again,
    what_pins_nothing_is_free,
    reregistering_charges_only_new_pages,
    read_only_pages_can_be_read,
    an_empty_region_is_refused,
    a_region_pinned_for_reading_stays_so,
    shared_pages_are_the_region_in_a_child,
    a_child_can_register_its_copy,
    a_child_shares_device_memory,
    a_region_keeps_its_pages_through_any_number_of_holes,
    a_call_that_fails_takes_no_page,
    a_purge_ends_at_the_first_locked_page,
    a_region_keeps_its_pages_when_a_hole_is_unmapped_with_them,
    a_protected_page_is_reached_after_privileges_are_dropped,
    a_protected_page_takes_every_operation,
    lazily_freed_pages_stay_the_region,
    a_trimmed_heap_is_not_the_region,
    a_trimmed_thread_heap_is_not_the_region,
    a_heap_trimmed_as_its_thread_ends_is_not_the_region,
    a_block_that_malloc_trim_drops_is_not_the_region,
    a_purged_block_is_not_the_region,
    a_block_that_stays_in_the_heap_stays_the_region,
    a_reallocated_block_takes_its_pages_along,
    a_lowered_break_is_not_the_region,
    a_live_region_is_never_stale,
    random_changes_match_a_model;
    besides bad_pages_are_refused, a_peer_does_not_reach_a_childs_copy,
    a_childs_own_work_does_not_reach_its_copy, a_child_deregisters_its_parents_region,
    a_child_destroys_its_parents_qp
}

fn explaining_lab() -> spec_tests::harness::Lab {
    spec_tests::harness::Lab::new().with_c_program("pinning")
}

#[test]
fn bad_pages_are_refused() {
    let mut output = explaining_lab().spawn("pinning bad_pages_are_refused").wait().success();
    let addresses: Vec<_> = output.stdout.lines().map(str::to_owned).collect();
    let causes = [
        "is read-only",
        "is read-only",
        "is a guard page",
        "is write-only",
        "is past the end of the file /memfd:short",
        "is not mapped",
    ];
    let offset = 2 * 4096 - 8;
    for (index, cause) in causes.into_iter().enumerate() {
        let text =
            format!("the page at {}, {offset} bytes into the memory, {cause}", addresses[index]);
        output = output.says(&["ibv_reg_mr failed with EFAULT", &text]);
    }
}

#[test]
fn a_childs_copy_is_not_the_region() {
    let lab = explaining_lab();
    for (case, status) in [
        ("a_peer_does_not_reach_a_childs_copy", "status 10"),
        ("a_childs_own_work_does_not_reach_its_copy", "status 4"),
    ] {
        let output = lab.spawn(&format!("pinning {case}")).wait().success();
        output.says(&[status, "was registered before a fork"]);
    }
}

#[test]
fn what_a_child_destroys_is_gone_for_its_parent() {
    let lab = explaining_lab();
    for case in ["a_child_deregisters_its_parents_region", "a_child_destroys_its_parents_qp"] {
        let output = lab.spawn(&format!("pinning {case}")).wait().success();
        output.says(&["a forked child destroyed it", "_exit", "ENOENT"]);
    }
}

#[test]
fn other_allocators_give_their_pages_up_as_safely() {
    let lab = explaining_lab();
    for (library, purge_at_once) in [
        ("libjemalloc.so.2", "MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0"),
        ("libmimalloc.so.2", "MIMALLOC_DECOMMIT_DELAY=0"),
        ("libtcmalloc_minimal.so.4", "TCMALLOC_AGGRESSIVE_DECOMMIT=true"),
    ] {
        for preload in [format!("$LD_PRELOAD:{library}"), format!("{library}:$LD_PRELOAD")] {
            let run = |case| {
                lab.spawn_script(&format!("LD_PRELOAD={preload} {purge_at_once} pinning {case}"))
            };
            run("a_purged_block_is_not_the_region").wait().success().says(&["stale registration"]);
            run("a_live_region_is_never_stale").wait().clean();
        }
    }
}

#[test]
fn glibcs_debugging_allocator_gets_its_own_blocks_back() {
    let preload = "MALLOC_CHECK_=3 LD_PRELOAD=$LD_PRELOAD:libc_malloc_debug.so.0";
    let script = format!("{preload} bash -c 'for i in $(seq 99); do all+=$i; done; echo done'");
    lab().script(&script).prints("done");
}

#[test]
fn only_a_registration_whose_pages_have_left_their_addresses_is_called_stale() {
    let lab = explaining_lab().with_run_flags("--check=stale-memory");
    for case in [
        "a_call_that_fails_takes_no_page",
        "a_protected_page_takes_every_operation",
        "lazily_freed_pages_stay_the_region",
        "a_block_that_stays_in_the_heap_stays_the_region",
        "a_live_region_is_never_stale",
    ] {
        lab.run(&format!("pinning {case}"));
    }
    for case in [
        "a_region_keeps_its_pages_through_any_number_of_holes",
        "a_trimmed_heap_is_not_the_region",
        "a_trimmed_thread_heap_is_not_the_region",
        "a_purged_block_is_not_the_region",
        "a_block_that_malloc_trim_drops_is_not_the_region",
        "a_lowered_break_is_not_the_region",
    ] {
        let output = lab.spawn(&format!("pinning {case}")).wait();
        let output = output.prints("ok").says(&["check stale-memory", "registered in"]);
        assert_eq!(output.status.unwrap().code(), Some(66), "{output}");
    }
}

#[test]
fn the_runners_limit_does_not_count_and_a_process_is_held_to_its_own() {
    // The limits where the value is kept may themselves be set on the runner.
    for runner in ["--memlock=65536", "--memlock=0 --locks=9"] {
        let lab = lab().with_launcher(&format!("prlimit {runner}"));
        lab.script(
            "ulimit -l; pinning --fits 16384
             (ulimit -l 1024; pinning --fits 1024; pinning --fits 1025)
             (ulimit -l 64; env sh -c 'ulimit -l; pinning --fits 64; pinning --fits 65')
             prlimit --pid $$ --memlock=8192; pinning --fits 9",
        )
        .prints(
            "unlimited 16384 fits 1024 fits 1025 is refused 64 64 fits 65 is refused 9 is refused",
        );
    }
}

#[test]
fn a_host_can_set_the_limit_for_all_and_a_refusal_gives_the_sum() {
    let mut lab = explaining_lab();
    std::fs::write(lab.path("host.toml"), "memlock = \"32K\"").unwrap();
    for flags in ["--memlock 32k", "--config host.toml"] {
        lab = lab.with_run_flags(flags);
        let script = "ulimit -H -l; pinning --fits 32
                      rdma-emu run --join $RDMA_EMU_ADDR -- sh -c 'ulimit -l; pinning --fits 33'";
        let output = lab.spawn_script(script).wait().success();
        output.prints("32 32 fits 32 33 is refused").says(&["ENOMEM", "limit of 32 KiB"]);
    }
    let output = lab.with_run_flags("").spawn("pinning a_child_counts_from_zero").wait().success();
    output.says(&["8 KiB more would make 20 KiB", "limit of 16 KiB", "ulimit -l"]);
}

/// These need root.
mod confinement {
    #[test]
    fn cap_ipc_lock_lifts_the_limit_but_not_in_a_user_namespace() {
        let lab = super::lab().with_root().with_run_flags("--memlock 4k");
        let has_it = "setpriv --dump --dump | grep -q '^Effective.*ipc_lock' && echo fits || echo is refused";
        let expected = lab.script(&format!("echo 8 $({has_it})")).stdout;
        assert_eq!(lab.run("pinning --fits 8").stdout, expected);
        lab.run("setpriv --bounding-set -ipc_lock pinning --fits 8").prints("is refused");
        lab.with_launcher("unshare -Ur").run("pinning --fits 8").prints("is refused");
    }
}
