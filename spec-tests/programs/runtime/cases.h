#pragma once
#include <unistd.h>

#include "../common/check.h"
#include "../common/post.h"

// Forks. Each side gets its end of a socket, and the child gets 0.
pid_t fork_with_socket(int *socket);

#define CASES(each) \
	each(a_handler_sees_the_programs_faults_and_none_of_ours) \
	each(a_thread_that_blocks_every_signal_survives_our_faults) \
	each(handlers_read_back_as_they_were_set) \
	each(a_slow_handler_holds_up_no_peer) \
	each(every_queued_signal_arrives_once) \
	each(queued_signals_keep_their_order) \
	each(files_can_be_put_on_any_number) \
	each(a_child_of_vfork_leaves_its_parent_alone) \
	each(a_bad_pointer_gives_efault) \
	each(paths_resolve_and_globs_match) \
	each(a_wrapper_leaves_errno_and_dlerror_alone) \
	each(what_a_program_finds_by_name_works) \
	each(verbs_work_in_fork_handlers) \
	each(posts_arrive_however_their_sender_leaves) \
	each(a_target_that_leaves_at_once_has_acknowledged) \
	each(a_handler_can_leave_from_inside_malloc) \
	each(a_handler_can_leave_from_inside_fork) \
	each(a_fork_keeps_the_signal_mask) \
	each(threads_hand_work_over_through_completions) \
	each(threads_race_beside_their_own_qps)

#define DECLARE(name) void name(void);
CASES(DECLARE)
