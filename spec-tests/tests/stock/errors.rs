//! What a C program sees when things go wrong. The cases are in `programs/errors`.

use spec_tests::harness::Lab;

c_cases! { "errors" quiet:
    bad_queries,
    bad_creations,
    bad_transitions,
    objects_in_use,
    early_posts,
    bad_requests,
    full_queues,
    remote_access_errors,
    invalid_requests,
    receive_too_small,
    bad_receive_key,
    bad_send_key,
    oversized_datagram,
    wrong_qkey,
    retries_exhausted,
    rnr_retries_exhausted,
    flush_and_reuse,
    last_wqe_reached,
    cancel_cq_wait,
    cancel_event_wait,
    waits_outlast_their_objects,
    receiver_exits_at_once,
    close_stops_what_is_left,
    receiver_stops_after_its_completion,
    fork_among_busy_threads;
    besides packet_lost_in_the_kernel, path_migration, outlive_the_run
}

#[test]
fn a_process_that_outlives_its_run_gets_device_fatal() {
    let lab = Lab::new().with_c_program("errors");
    let mut job = lab.spawn("errors outlive_the_run");
    job.wait().success();
    job.wait_until("the orphan's verdict", |output| {
        output.stdout.contains("ok ") || output.stderr.contains("FAILED")
    })
    .prints("ok outlive_the_run");
}

#[test]
fn rc_resends_a_packet_that_the_kernel_lost() {
    let script = "ip link set lo up && IN_OWN_NAMESPACE=1 rdma-emu run --link udp -- errors packet_lost_in_the_kernel";
    let lab = Lab::new().with_c_program("errors");
    lab.spawn_shell(&format!("unshare -Urn sh -c '{script}'"))
        .wait()
        .clean()
        .prints("ok packet_lost");
}

#[test]
fn a_connection_migrates_when_its_retries_run_out() {
    let lab = Lab::new()
        .quiet()
        .with_run_flags("--ports 2 --pkeys 0xffff,0x8001 --fault drop,port=1,op=write,nth=2..");
    lab.with_c_program("errors").run("errors path_migration").prints("ok path_migration");
}
