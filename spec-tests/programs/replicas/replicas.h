// A replicated log. The primary appends to each backup's copy by RDMA WRITE.
#pragma once
#include <rdma/rdma_cma.h>

#include "../common/check.h"

#define SERVICE "7000"
#define ENTRIES 16

// What a backup tells the primary when it accepts.
struct grant {
	uint64_t address;
	uint32_t rkey;
};

// The log. An entry that has not been written is 0.
extern uint64_t entries[ENTRIES];

void give_qp(struct rdma_cm_id *id);
int primary(int count, char **arguments);
int backup(void);
