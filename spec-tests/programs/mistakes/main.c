// Small programs that each have one bug, and with --fixed do not.
//
//   mistakes [--fixed] [--list | CASE...]
#include <string.h>

#include "scene.h"

#define CASES(each) \
	each(wrong_gid_index) \
	each(different_mtus) \
	each(peer_left_in_init) \
	each(different_psns) \
	each(no_receive) \
	each(different_qkeys) \
	each(too_much_inline_data) \
	each(too_many_reads) \
	each(lkey_as_rkey) \
	each(past_the_end) \
	each(deregistered_key) \
	each(unmapped) \
	each(mapped_anew) \
	each(remapped) \
	each(detached) \
	each(purged) \
	each(freed) \
	each(send_from_unmapped) \
	each(buffer_reused) \
	each(buffer_reused_before_the_peer_is_ready) \
	each(deregistered_under_a_receive) \
	each(reply_frees_the_slot) \
	each(wait_without_polling_again) \
	each(nothing_signaled) \
	each(cq_too_small) \
	each(event_not_acknowledged) \
	each(nothing_destroyed) \
	each(leak_under_mangled_names) \
	each(event_acknowledged_slowly) \
	each(event_handed_to_a_slow_worker) \
	each(five_cqs) \
	each(sends_reaped_lazily) \
	each(armed_after_the_completion) \
	each(armed_after_the_completion_beside_a_timer_thread) \
	each(armed_after_the_completion_in_nested_epoll) \
	each(never_armed) \
	each(slow_worker) \
	each(slow_worker_and_rearming_dispatcher) \
	each(unsolicited_completions_wait) \
	each(event_loop_with_other_input)

#define DECLARE(name) void name(void);
#define CASE(name) {#name, name},

CASES(DECLARE)

static const struct test_case cases[] = {CASES(CASE)};

int main(int argc, char **argv)
{
	fixed = argc > 1 && !strcmp(argv[1], "--fixed");
	return run_cases(cases, COUNT(cases), argc - fixed, argv + fixed);
}
