// Checks ports through libibverbs, sysfs and the stock libibmad.
//
//   ports [--list | CASE...]
#include "../common/check.h"
#include "cases.h"

#define CASE(name) {#name, name}

static const struct test_case cases[] = {
	CASE(a_flap_raises_both_events),
	CASE(a_short_flap_loses_nothing),
	CASE(a_mad_is_sent_though_its_sender_leaves_at_once),
	CASE(extended_speeds_follow_the_modifier),
	CASE(all_views_agree),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
