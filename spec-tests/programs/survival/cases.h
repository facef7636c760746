#pragma once

#include "../common/check.h"
#include "../common/post.h"

void a_peer_is_killed_at_any_moment(void);
void a_peer_is_stopped_at_any_moment(void);
void a_peer_execs_or_exits_with_live_objects(void);

// These need to be the command of their run, whose process is the host.
void the_host_is_stopped(void);
void the_host_is_killed(void);
void a_thousand_short_processes(void);

void every_descriptor_is_closed(void);
void every_descriptor_is_closed_behind_our_back(void);
