#pragma once
#include <stdlib.h>

#include "../common/check.h"
#include "../common/post.h"

#define RUN(command) CHECK_EQ(system(command), 0)

void all_views_agree(void);
void extended_speeds_follow_the_modifier(void);
void a_flap_raises_both_events(void);
void a_short_flap_loses_nothing(void);
void a_mad_is_sent_though_its_sender_leaves_at_once(void);
