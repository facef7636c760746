// Moves data through libibverbs in every way that a program can, and verifies each byte.
//
//   bytes [--rc-only] [--list | CASE...]     --rc-only suits a lossy network
//   bytes -p PORT [SERVER]     one side of an exchange, arranged over TCP on 127.0.0.1
//   bytes --soak SECONDS
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/check.h"
#include "cases.h"
#include "workload.h"

#define CASE(name) {#name, name}

static const struct test_case cases[] = {
	CASE(rc_operations),
	CASE(uc_operations),
	CASE(ud_operations),
	CASE(path_mtus),
	CASE(zero_length),
	CASE(uneven_sges),
	CASE(large_messages),
	CASE(mixed_batches),
	CASE(inline_data),
	CASE(inline_resent),
	CASE(fence),
	CASE(unsignaled),
	CASE(solicited_events),
	CASE(blocking_events),
	CASE(shared_receives),
	CASE(threads_own_qps),
	CASE(threads_one_qp),
	CASE(two_processes),
	CASE(fork_in_traffic),
	CASE(wire_sample),
};

int main(int argc, char **argv)
{
	if (argc >= 3 && !strcmp(argv[1], "-p")) {
		two_instances(atoi(argv[2]), argv[3]);
		puts("ok two_instances");
		return 0;
	}
	if (argc == 3 && !strcmp(argv[1], "--soak")) {
		soak(atof(argv[2]));
		puts("ok soak");
		return 0;
	}
	if (argc >= 2 && !strcmp(argv[1], "--rc-only")) {
		all_types[1] = all_types[2] = IBV_QPT_RC;
		argc--, argv++;
	}
	return run_cases(cases, COUNT(cases), argc, argv);
}
