// Checks what follows from Linux's pinning of registered pages. Run one case at a time, without CAP_IPC_LOCK.
//
//   pinning [--list | CASE]
//   pinning --fits KIB       prints whether that much memory can be registered
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cases.h"

#define CASE(name) {#name, name},

static const struct test_case cases[] = {CASES(CASE)};

uint8_t *map_pages(size_t count, int kind)
{
	void *pages = mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS, -1, 0);
	CHECK(pages != MAP_FAILED);
	return pages;
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "--fits")) {
		size_t length = atol(argv[2]) * 1024;
		struct ibv_mr *mr = ibv_reg_mr(device_open().pd, map_pages(length / PAGE + 1, MAP_PRIVATE), length, 0);
		CHECK(mr || errno == ENOMEM);
		printf("%s %s\n", argv[2], mr ? "fits" : "is refused");
		return 0;
	}
	return run_cases(cases, COUNT(cases), argc, argv);
}
