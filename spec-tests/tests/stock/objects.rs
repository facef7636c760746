//! The rules on objects, as a C program meets them. The cases are in `programs/objects`.

c_cases! { "objects" quiet:
    damaged_handles_are_refused,
    objects_of_another_context_are_refused,
    what_others_rest_on_is_busy,
    an_xrc_qp_lives_until_its_last_opening_ends,
    a_hole_in_an_on_demand_region_fails_only_while_it_is_one,
    a_parent_domain_lends_the_memory_of_its_queues,
    the_limit_event_names_its_srq,
    timestamps_lie_between_readings_of_their_clocks,
    a_send_with_immediate_data_says_so_in_its_completion,
    reading_a_field_that_was_not_asked_for_crashes
}
