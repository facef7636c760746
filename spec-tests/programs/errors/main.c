// Checks what a C program sees when things go wrong: errno values, statuses, events and flushes.
//
//   errors [--list | CASE...]
#include "../common/check.h"
#include "cases.h"

#define CASE(name) {#name, name}

static const struct test_case cases[] = {
	CASE(bad_queries),
	CASE(bad_creations),
	CASE(bad_transitions),
	CASE(objects_in_use),
	CASE(early_posts),
	CASE(bad_requests),
	CASE(full_queues),
	CASE(remote_access_errors),
	CASE(invalid_requests),
	CASE(receive_too_small),
	CASE(bad_receive_key),
	CASE(bad_send_key),
	CASE(oversized_datagram),
	CASE(wrong_qkey),
	CASE(retries_exhausted),
	CASE(rnr_retries_exhausted),
	CASE(flush_and_reuse),
	CASE(last_wqe_reached),
	CASE(cancel_cq_wait),
	CASE(cancel_event_wait),
	CASE(waits_outlast_their_objects),
	CASE(receiver_exits_at_once),
	CASE(close_stops_what_is_left),
	CASE(receiver_stops_after_its_completion),
	CASE(fork_among_busy_threads),
	CASE(packet_lost_in_the_kernel),
	CASE(path_migration),
	CASE(outlive_the_run), // last, because it ends the run
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
