// Processes that die, stop, exec, close everything, or come in crowds.
//
//   survival [--list | CASE...]
#include "cases.h"

#define CASE(name) {#name, name}

static const struct test_case cases[] = {
	CASE(a_peer_is_killed_at_any_moment),
	CASE(a_peer_is_stopped_at_any_moment),
	CASE(a_peer_is_killed_while_it_is_stopped),
	CASE(the_target_of_another_run),
	CASE(a_peer_in_another_run_is_stopped_continued_and_killed),
	CASE(a_peer_never_answers),
	CASE(a_prompt_receiver_loses_no_datagram),
	CASE(a_sleeping_receiver_loses_what_finds_no_receive),
	CASE(a_peer_execs_or_exits_with_live_objects),
	CASE(the_host_is_stopped),
	CASE(the_host_is_killed),
	CASE(every_descriptor_is_closed),
	CASE(every_descriptor_is_closed_behind_our_back),
	CASE(garbage_in_the_packet_memory_crashes_no_one),
	CASE(a_thousand_short_processes),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
