// RLIMIT_MEMLOCK.
#define _GNU_SOURCE
#include <sys/resource.h>

#include "cases.h"

static void limit_to(rlim_t bytes)
{
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, RLIM_INFINITY}), 0);
}

static void check_limit(rlim_t soft, rlim_t hard)
{
	struct rlimit plain[2] = {0};
	struct rlimit64 large[2] = {0};
	CHECK(!getrlimit(RLIMIT_MEMLOCK, &plain[0]) && !prlimit(0, RLIMIT_MEMLOCK, NULL, &plain[1]));
	CHECK(!getrlimit64(RLIMIT_MEMLOCK, &large[0]) && !prlimit64(getpid(), RLIMIT_MEMLOCK, NULL, &large[1]));
	for (int i = 0; i < 2; i++) {
		CHECK(plain[i].rlim_cur == soft && plain[i].rlim_max == hard);
		CHECK(large[i].rlim_cur == soft && large[i].rlim_max == hard);
	}
}

// Registers `count` pages and deregisters them, and checks that one more is too many.
static void check_room(struct ibv_pd *pd, size_t count)
{
	uint8_t *pages = map_pages(count + 1, MAP_PRIVATE);
	CHECK_REFUSED(ibv_reg_mr(pd, pages, count * PAGE + 1, 0), ENOMEM);
	struct ibv_mr *mr = ibv_reg_mr(pd, pages, count * PAGE, 0);
	CHECK(mr && !ibv_dereg_mr(mr));
}

void every_call_reads_the_limit(void)
{
	check_limit(RLIM_INFINITY, RLIM_INFINITY);
	limit_to(1 << 30);
	check_limit(1 << 30, RLIM_INFINITY);
	CHECK_EQ(setrlimit64(RLIMIT_MEMLOCK, &(struct rlimit64){3, 1 << 30}), 0);
	check_limit(3, 1 << 30);
	struct rlimit before;
	CHECK_EQ(prlimit(0, RLIMIT_MEMLOCK, &(struct rlimit){4, 9}, &before), 0);
	CHECK_EQ(before.rlim_cur, 3);
	check_limit(4, 9);

	doing("that other limits are apart from it");
	CHECK(!getrlimit(RLIMIT_LOCKS, &before) && before.rlim_cur == RLIM_INFINITY);
	CHECK_EQ(setrlimit(RLIMIT_LOCKS, &(struct rlimit){1, 1}), 0);
	CHECK_EQ(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), 0);
	CHECK(!getrlimit(RLIMIT_CORE, &before) && before.rlim_max == 0);
	check_limit(4, 9);
}

void regions_add_up_in_pages(void)
{
	struct device one = device_open(), other = device_open();
	uint8_t *pages = map_pages(2, MAP_PRIVATE);
	limit_to(8 * PAGE + 100);
	check_room(one.pd, 8);

	doing("that two bytes can be two pages, and that a page counts again in each region");
	struct ibv_mr *first = ibv_reg_mr(one.pd, pages + PAGE - 1, 2, 0), *second = ibv_reg_mr(one.pd, pages, 1, 0);
	CHECK(first && second);
	check_room(other.pd, 5);
	CHECK_EQ(ibv_dereg_mr(first), 0);
	check_room(other.pd, 7);

	doing("that mlock has a count of its own");
	CHECK_EQ(mlock(pages, 2 * PAGE), 0);
	check_room(one.pd, 7);
}

void a_limit_of_zero_forbids_registering(void)
{
	struct device device = device_open();
	uint8_t *page = map_pages(1, MAP_PRIVATE);
	limit_to(0);
	CHECK_REFUSED(ibv_reg_mr(device.pd, page, 1, 0), EPERM);
	CHECK_REFUSED(ibv_reg_mr(device.pd, page, 0, 0), EPERM);
	CHECK_REFUSED(ibv_reg_mr(device.pd, page, 1, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	CHECK(mlock(page, 1) == -1 && errno == EPERM);
	limit_to(1);
	CHECK_REFUSED(ibv_reg_mr(device.pd, page, 1, 0), ENOMEM);
}

void the_limit_is_checked_before_the_pages(void)
{
	struct device device = device_open();
	limit_to(2 * PAGE);
	CHECK_REFUSED(ibv_reg_mr(device.pd, (void *)PAGE, 3 * PAGE, 0), ENOMEM);
	CHECK_REFUSED(ibv_reg_mr(device.pd, (void *)PAGE, 2 * PAGE, 0), EFAULT);
	check_room(device.pd, 2);
}

void a_child_counts_from_zero(void)
{
	struct device device = device_open();
	limit_to(4 * PAGE);
	struct ibv_mr *parents = ibv_reg_mr(device.pd, map_pages(3, MAP_PRIVATE), 3 * PAGE, 0);
	CHECK(parents);
	check_room(device.pd, 1);
	pid_t child = fork();
	if (child == 0) {
		check_room(device.pd, 4);
		CHECK_EQ(ibv_dereg_mr(parents), 0);
		check_room(device.pd, 4);
		_exit(0);
	}
	check_child_passed(child);
}

void only_a_soft_limit_can_be_raised_again(void)
{
	struct device device = device_open();
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){PAGE, 4 * PAGE}), 0);
	check_room(device.pd, 1);
	CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){5 * PAGE, 4 * PAGE}) == -1 && errno == EINVAL);
	CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){5 * PAGE, 5 * PAGE}) == -1 && errno == EPERM);
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4 * PAGE, 4 * PAGE}), 0);
	check_room(device.pd, 4);
}

void what_pins_nothing_is_free(void)
{
	struct device device = device_open();
	limit_to(PAGE);
	CHECK(ibv_reg_mr(device.pd, map_pages(8, MAP_PRIVATE), 8 * PAGE, IBV_ACCESS_ON_DEMAND));
	CHECK(ibv_alloc_null_mr(device.pd));
	struct ibv_dm *memory = ibv_alloc_dm(device.context, &(struct ibv_alloc_dm_attr){.length = 2 * PAGE});
	CHECK(memory && ibv_reg_dm_mr(device.pd, memory, 0, 2 * PAGE, IBV_ACCESS_ZERO_BASED));
	check_room(device.pd, 1);
}

void reregistering_charges_only_new_pages(void)
{
	struct device device = device_open();
	uint8_t *pages = map_pages(3, MAP_PRIVATE);
	limit_to(4 * PAGE);
	struct ibv_mr *mr = ibv_reg_mr(device.pd, pages, 3 * PAGE, IBV_ACCESS_LOCAL_WRITE);
	CHECK(mr && !ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
	check_room(device.pd, 1);

	doing("that the old pages are held until the new ones are");
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages, 2 * PAGE, 0), IBV_REREG_MR_ERR_CMD);
	CHECK_EQ(errno, ENOMEM);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages, PAGE, 0), 0);
	check_room(device.pd, 3);
}
