//! What a C program sees when things go wrong. The cases are in `programs/errors`.

use spec_tests::harness::Lab;

c_cases! { "errors":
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
    receiver_exits_at_once;
    besides outlive_the_run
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
