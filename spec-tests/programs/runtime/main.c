// Checks that the device stays out of the way of a program's signals, descriptors, forks and exits.
// Run one case at a time. It builds on glibc 2.28.
//
//   runtime [--list | CASE]
#include <sys/socket.h>

#include "cases.h"

#define CASE(name) {#name, name},

static const struct test_case cases[] = {CASES(CASE)};

void check_pair_works(struct pair *pair)
{
	struct ibv_pd *pd = pair->requester.device->pd;
	struct area from = area_create(pd, 5000, 2, 1), to = area_create(pd, 5000, 3, 2);
	area_fill(&from, 3);
	post_receive(&pair->responder, 1, &to);
	struct ibv_send_wr request = request_for(&pair->requester, 2, IBV_WR_SEND, &from, (struct remote){0});
	post_send(&pair->requester, &request);
	queue_expect(&pair->requester.sends, 2, IBV_WC_SUCCESS);
	queue_expect(&pair->responder.receives, 1, IBV_WC_SUCCESS);
	area_expect_pattern(&to, 0, 3, 5000);
	area_check(&to);
	area_destroy(&from);
	area_destroy(&to);
}

struct pair working_pair(struct device *device)
{
	struct pair pair = pair_create(device, (struct options){.type = IBV_QPT_RC});
	check_pair_works(&pair);
	return pair;
}

pid_t fork_with_socket(int *socket)
{
	int ends[2];
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	pid_t child = fork();
	CHECK(child >= 0);
	close(ends[child != 0]);
	*socket = ends[child == 0];
	return child;
}

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
