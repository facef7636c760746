// Checks that the device stays out of the way of a program's signals, descriptors, forks and exits.
// Run one case at a time. It builds on glibc 2.28.
//
//   runtime [--list | CASE]
#include <sys/socket.h>

#include "cases.h"

#define CASE(name) {#name, name},

static const struct test_case cases[] = {CASES(CASE)};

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
