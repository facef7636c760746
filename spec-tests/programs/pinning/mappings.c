// Regions whose addresses the program changes. A NIC stays on the pages that were registered.
#define _GNU_SOURCE
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "cases.h"

enum { OLD = 'o', NEW = 'n' };

static struct ibv_mr *register_old(struct device *device, uint8_t *pages, size_t count)
{
	struct ibv_mr *mr = ibv_reg_mr(device->pd, memset(pages, OLD, count * PAGE), count * PAGE, FULL_ACCESS);
	CHECK(mr);
	return mr;
}

// Checks that a peer reads OLD at an address, and then what it has written there.
static void check_region_works(struct device *device, struct ibv_mr *mr, uint8_t *address)
{
	uint8_t seen;
	CHECK(transfer(device, IBV_WR_RDMA_READ, true, mr, address, &seen) && seen == OLD);
	CHECK(transfer(device, IBV_WR_RDMA_WRITE, true, mr, address, &seen));
	CHECK(transfer(device, IBV_WR_RDMA_READ, true, mr, address + 4, &seen) && seen == PEERS);
}

static uint8_t *map_over(uint8_t *page, int flags, int fd)
{
	return mmap(page, PAGE, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | flags, fd, 0);
}

void a_region_keeps_its_pages_through_any_number_of_holes(void)
{
	enum { HOLES = 300 };
	struct device device = device_open();
	uint8_t *pages = map_pages(2 * HOLES, MAP_PRIVATE);
	struct ibv_mr *mr = register_old(&device, pages, 2 * HOLES);
	for (int hole = 0; hole < HOLES; hole++) {
		uint8_t *page = pages + 2 * hole * PAGE;
		if (hole % 3 == 0)
			CHECK(map_over(page, MAP_ANONYMOUS, -1) == page);
		else
			CHECK_EQ(hole % 3 == 1 ? madvise(page, PAGE, MADV_DONTNEED) : syscall(SYS_madvise, page, PAGE, MADV_DONTNEED), 0);
		memset(page, NEW, PAGE);
	}
	for (int hole = HOLES - 3; hole < HOLES; hole++) {
		uint8_t *page = pages + 2 * hole * PAGE;
		// These bytes lie on both sides of the hole's end.
		check_region_works(&device, mr, page + PAGE - 4);
		CHECK(page[PAGE - 1] == NEW && page[PAGE] == PEERS);
	}
	CHECK_EQ(ibv_dereg_mr(mr), 0);
}

void a_call_that_fails_takes_no_page(void)
{
	struct device device = device_open();
	uint8_t *pages = map_pages(3, MAP_PRIVATE);
	struct ibv_mr *mr = register_old(&device, pages, 2);
	CHECK(map_over(pages, 0, -1) == MAP_FAILED && errno == EBADF);
	CHECK(munmap(pages + 1, PAGE) == -1 && errno == EINVAL);
	CHECK(mremap(pages, 2 * PAGE, 4 * PAGE, 0) == MAP_FAILED && errno == ENOMEM);
	CHECK(mremap(pages, 2 * PAGE, PAGE, MREMAP_FIXED, pages + 2 * PAGE) == MAP_FAILED && errno == EINVAL);
	CHECK_EQ(munmap(pages + 2 * PAGE, PAGE), 0);
	CHECK(mremap(pages + 2 * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == MAP_FAILED && errno == EFAULT);
	CHECK_EQ(mlock(pages, PAGE), 0);
	CHECK(madvise(pages, 2 * PAGE, MADV_DONTNEED) == -1 && errno == EINVAL);
	check_region_works(&device, mr, pages + PAGE - 4);
	CHECK(pages[0] == OLD && pages[PAGE - 1] == PEERS && pages[PAGE] == PEERS);
}

void a_purge_ends_at_the_first_locked_page(void)
{
	struct device device = device_open();
	uint8_t *pages = map_pages(4, MAP_PRIVATE);
	struct ibv_mr *first = register_old(&device, pages, 2), *last = register_old(&device, pages + 3 * PAGE, 1);
	CHECK_EQ(mlock(pages + PAGE, PAGE), 0);
	CHECK(madvise(pages, 4 * PAGE, MADV_DONTNEED) == -1 && errno == EINVAL);
	check_region_works(&device, first, pages);
	check_region_works(&device, last, pages + 3 * PAGE);
	CHECK(pages[0] == 0 && pages[3 * PAGE] == PEERS);
}

// The hole is where the kernel would put a new mapping of that size.
void a_region_keeps_its_pages_when_a_hole_is_unmapped_with_them(void)
{
	enum { PAGES = 700 };
	struct device device = device_open();
	uint8_t *pages = map_pages(3 * PAGES, MAP_PRIVATE);
	struct ibv_mr *mr = register_old(&device, pages, PAGES);
	CHECK(munmap(pages + PAGES * PAGE, 2 * PAGES * PAGE) == 0 && munmap(pages, 3 * PAGES * PAGE) == 0);
	check_region_works(&device, mr, pages);
}

void a_protected_page_is_reached_after_privileges_are_dropped(void)
{
	struct device device = device_open();
	uint8_t *page = map_pages(1, MAP_PRIVATE);
	struct ibv_mr *mr = register_old(&device, page, 1);
	// `setuid` does this too.
	CHECK(prctl(PR_SET_DUMPABLE, 0) == 0 && mprotect(page, PAGE, PROT_NONE) == 0);
	check_region_works(&device, mr, page);
}

void a_protected_page_takes_every_operation(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	struct area result = area_create(device.pd, 8, 1, 0);
	for (int round = 0; round < 4; round++) {
		doing("round %d", round);
		uint8_t *page = map_pages(1, round & 1 ? MAP_SHARED : MAP_PRIVATE);
		struct ibv_mr *mr = register_old(&device, page, 1);
		CHECK_EQ(mprotect(page, PAGE, round & 2 ? PROT_READ : PROT_NONE), 0);
		check_region_works(&device, mr, page);
		struct remote word = {(uintptr_t)page + 64, mr->rkey};
		struct ibv_send_wr add = request_for(&pair.requester, 1, IBV_WR_ATOMIC_FETCH_AND_ADD, &result, word);
		add.wr.atomic.compare_add = 0x0101010101010101;
		post_send(&pair.requester, &add);
		queue_expect(&pair.requester.sends, 1, IBV_WC_SUCCESS);
		CHECK_EQ(mprotect(page, PAGE, PROT_READ), 0);
		CHECK(*(uint8_t *)result.pieces[0].addr == OLD && page[64] == OLD + 1 && page[0] == PEERS);
	}
}

void lazily_freed_pages_stay_the_region(void)
{
	struct device device = device_open();
	uint8_t *page = map_pages(1, MAP_PRIVATE), seen;
	struct ibv_mr *mr = register_old(&device, page, 1);
	CHECK_EQ(madvise(page, PAGE, MADV_FREE), 0);
	// This is MADV_PAGEOUT, which would take the page if it were not pinned.
	CHECK_EQ(madvise(page, PAGE, 21), 0);
	CHECK(transfer(&device, IBV_WR_RDMA_READ, true, mr, page, &seen) && seen == OLD);
}

void a_lowered_break_is_not_the_region(void)
{
	struct device device = device_open();
	// The heap must not grow meanwhile, so it is given room first.
	struct ibv_mr *mr = register_old(&device, map_pages(1, MAP_PRIVATE), 1);
	CHECK_EQ(ibv_dereg_mr(mr), 0);
	uint8_t *page = (uint8_t *)(((uintptr_t)sbrk(2 * PAGE) + PAGE - 1) & -PAGE), *end = sbrk(0);
	mr = register_old(&device, page, 1);
	CHECK(sbrk(-2 * PAGE) == end && sbrk(2 * PAGE) != (void *)-1);
	memset(page, NEW, PAGE);
	check_region_works(&device, mr, page);
	CHECK_EQ(*page, NEW);
}
