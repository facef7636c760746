#pragma once

#include "../common/check.h"
#include "../common/post.h"

void a_peer_is_killed_at_any_moment(void);
void a_peer_is_stopped_at_any_moment(void);
void a_peer_is_killed_while_it_is_stopped(void);
void the_target_of_another_run(void);
void a_peer_in_another_run_is_stopped_continued_and_killed(void);
void a_peer_never_answers(void);
void a_prompt_receiver_loses_no_datagram(void);
void a_sleeping_receiver_loses_what_finds_no_receive(void);
void a_peer_execs_or_exits_with_live_objects(void);
void garbage_in_the_packet_memory_crashes_no_one(void);

// These need to be the command of their run, whose process is the host.
void the_host_is_stopped(void);
void the_host_is_killed(void);
void a_thousand_short_processes(void);

void every_descriptor_is_closed(void);
void every_descriptor_is_closed_behind_our_back(void);

// Returns once the process has stopped.
void stop_process(pid_t process);
