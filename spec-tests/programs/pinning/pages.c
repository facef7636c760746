// Pages that cannot be pinned.
#define _GNU_SOURCE
#include <stdio.h>

#include "cases.h"

// Four pages, of which the third has these rights.
static uint8_t *with_third_page(int rights)
{
	uint8_t *pages = map_pages(4, MAP_PRIVATE);
	CHECK_EQ(mprotect(pages + 2 * PAGE, PAGE, rights), 0);
	return pages;
}

// Prints the address of the third page, which the refusal must name.
static void check_refused(struct ibv_pd *pd, uint8_t *pages, int access)
{
	CHECK_REFUSED(ibv_reg_mr(pd, pages + 8, 4 * PAGE - 8, access), EFAULT);
	printf("%p\n", pages + 2 * PAGE);
}

void bad_pages_are_refused(void)
{
	struct device device = device_open();
	check_refused(device.pd, with_third_page(PROT_READ), IBV_ACCESS_LOCAL_WRITE);
	check_refused(device.pd, with_third_page(PROT_READ), IBV_ACCESS_MW_BIND);
	check_refused(device.pd, with_third_page(PROT_NONE), 0);
	check_refused(device.pd, with_third_page(PROT_WRITE), 0);

	int file = memfd_create("short", 0);
	CHECK_EQ(ftruncate(file, PAGE + 1), 0);
	check_refused(device.pd, mmap(NULL, 4 * PAGE, PROT_READ, MAP_SHARED, file, 0), 0);

	uint8_t *pages = map_pages(4, MAP_PRIVATE);
	CHECK_EQ(munmap(pages + 2 * PAGE, PAGE), 0);
	check_refused(device.pd, pages, 0);
}

void read_only_pages_can_be_read(void)
{
	CHECK(ibv_reg_mr(device_open().pd, with_third_page(PROT_READ), 4 * PAGE, IBV_ACCESS_REMOTE_READ));
}

void an_empty_region_is_refused(void)
{
	struct device device = device_open();
	uint8_t *page = map_pages(1, MAP_PRIVATE);
	CHECK_REFUSED(ibv_reg_mr(device.pd, page, 0, 0), EINVAL);
	CHECK_REFUSED(ibv_reg_mr(device.pd, NULL, 0, 0), EINVAL);
	doing("that Linux counts the page around an address");
	CHECK(ibv_reg_mr(device.pd, page + 1, 0, 0));
}

void a_region_pinned_for_reading_stays_so(void)
{
	uint8_t *page = map_pages(1, MAP_PRIVATE);
	struct ibv_mr *mr = ibv_reg_mr(device_open().pd, page, PAGE, IBV_ACCESS_REMOTE_READ);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS), IBV_REREG_MR_ERR_CMD);
	CHECK_EQ(errno, EACCES);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS | IBV_REREG_MR_CHANGE_TRANSLATION, NULL, page, PAGE, FULL_ACCESS), 0);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), 0);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS), 0);
}
