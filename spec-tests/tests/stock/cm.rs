//! What a C program sees of the connection manager. The cases are in `programs/cm`.

c_cases! { "cm" quiet:
    terms_and_private_data_cross,
    a_rejection_has_its_reason_and_data,
    binds_conflict_as_in_linux,
    a_channel_is_readable_exactly_while_it_has_events,
    a_wait_can_be_cancelled,
    a_wait_outlasts_its_channel,
    a_destroy_drops_the_events_of_a_reader_that_has_gone,
    an_attached_qp_cannot_be_destroyed;
    besides a_destroy_lets_a_reader_take_what_it_has_polled
}

#[test]
fn a_destroy_lets_a_reader_take_what_it_has_polled() {
    let lab = lab().with_run_flags("--timeout-scale 100");
    lab.run("cm a_destroy_lets_a_reader_take_what_it_has_polled").prints("ok ");
}
