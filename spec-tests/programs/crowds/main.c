// What a crowd of connections or of processes costs.
//
//   crowds connections COUNT   prints the milliseconds that each takes, when all are made at once through rdma_cm
//   crowds all-to-all COUNT    prints the MiB of each process, once each has written to every other
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/check.h"
#include "crowds.h"

int main(int argc, char **argv)
{
	CHECK(argc == 3 && atoi(argv[2]) > 0);
	if (!strcmp(argv[1], "connections"))
		printf("connection %f\n", connect_at_once(atoi(argv[2])));
	else if (!strcmp(argv[1], "all-to-all"))
		printf("memory %f\n", write_all_to_all(atoi(argv[2])));
	else
		FAIL("no crowd is called %s", argv[1]);
}
