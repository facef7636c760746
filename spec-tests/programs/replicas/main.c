// A small replicated service that prints what it sees of each disaster.
//
//   replicas backup
//   replicas primary NODE NODE [DISASTER CURE]...   each of those is a line of shell
#include <stdio.h>
#include <string.h>

#include "replicas.h"

uint64_t entries[ENTRIES];

void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}, .sq_sig_all = 1};
	CHECK_EQ(rdma_create_qp(id, NULL, &init), 0);
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	setlinebuf(stdout);
	return strcmp(argv[1], "backup") ? primary(argc - 2, argv + 2) : backup();
}
