// Regions that were registered before a fork. On Linux they stay on the parent's pages.
#include <string.h>

#include "cases.h"

enum { PARENTS = 'p', CHILDS = 'c' };

// Two pages that hold PARENTS: a private one, and then a shared one.
static struct ibv_mr *register_mixed(struct device *device)
{
	uint8_t *pages = map_pages(2, MAP_PRIVATE);
	CHECK(mmap(pages + PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	struct ibv_mr *mr = ibv_reg_mr(device->pd, memset(pages, PARENTS, 2 * PAGE), 2 * PAGE, FULL_ACCESS);
	CHECK(mr);
	return mr;
}

// Forks. The child must end with `_exit`, and the parent returns once it has passed.
static bool is_child(void)
{
	pid_t child = fork();
	if (child != 0)
		check_child_passed(child);
	return child == 0;
}

static void check_copy_untouched(bool is_remote)
{
	struct device device = device_open();
	struct ibv_mr *mr = register_mixed(&device);
	uint8_t *private = mr->addr, seen;
	if (is_child()) {
		memset(private, CHILDS, 8);
		for (int reads = 0; reads < 2; reads++) {
			doing(reads ? "a READ" : "a WRITE");
			// Linux uses the parent's pages. The emulator cannot reach them, and fails the request.
			transfer(&device, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, is_remote, mr, private, &seen);
			CHECK(*private == CHILDS && seen != CHILDS);
		}
		_exit(0);
	}
	doing("the parent's use of the region");
	CHECK(transfer(&device, IBV_WR_RDMA_WRITE, true, mr, private + 8, &seen) && private[8] == PEERS);
}

void a_peer_does_not_reach_a_childs_copy(void)
{
	check_copy_untouched(true);
}

void a_childs_own_work_does_not_reach_its_copy(void)
{
	check_copy_untouched(false);
}

void shared_pages_are_the_region_in_a_child(void)
{
	struct device device = device_open();
	struct ibv_mr *mr = register_mixed(&device);
	uint8_t *shared = (uint8_t *)mr->addr + PAGE, seen;
	if (is_child()) {
		CHECK(transfer(&device, IBV_WR_RDMA_READ, true, mr, shared, &seen) && seen == PARENTS);
		CHECK(transfer(&device, IBV_WR_RDMA_WRITE, true, mr, shared, &seen) && *shared == PEERS);
		_exit(0);
	}
	CHECK_EQ(*shared, PEERS);
}

void a_child_can_register_its_copy(void)
{
	struct device device = device_open();
	uint8_t *private = register_mixed(&device)->addr, seen;
	if (is_child()) {
		struct ibv_mr *mr = ibv_reg_mr(device.pd, private, PAGE, FULL_ACCESS);
		CHECK(mr && transfer(&device, IBV_WR_RDMA_WRITE, true, mr, private, &seen) && *private == PEERS);
		_exit(0);
	}
	CHECK_EQ(*private, PARENTS);
}

void a_child_shares_device_memory(void)
{
	struct device device = device_open();
	struct ibv_dm *memory = ibv_alloc_dm(device.context, &(struct ibv_alloc_dm_attr){.length = 8});
	CHECK(memory);
	struct ibv_mr *mr = ibv_reg_dm_mr(device.pd, memory, 0, 8, FULL_ACCESS | IBV_ACCESS_ZERO_BASED);
	uint8_t bytes[8];
	if (is_child()) {
		CHECK(mr && transfer(&device, IBV_WR_RDMA_WRITE, true, mr, NULL, bytes));
		_exit(0);
	}
	CHECK(!ibv_memcpy_from_dm(bytes, memory, 0, 8) && *bytes == PEERS);
}

void a_child_deregisters_its_parents_region(void)
{
	struct device device = device_open();
	struct ibv_mr *mr = register_mixed(&device), *other = register_mixed(&device);
	uint8_t *private = mr->addr, seen;
	if (is_child())
		_exit(ibv_dereg_mr(mr));
	CHECK(!transfer(&device, IBV_WR_RDMA_WRITE, true, mr, private, &seen) && *private == PARENTS);
	CHECK(transfer(&device, IBV_WR_RDMA_WRITE, true, other, other->addr, &seen));
	// Linux gives EINVAL if another object has taken the handle since, and otherwise ENOENT.
	CHECK(ibv_dereg_mr(mr) != 0);
	CHECK_EQ(ibv_dereg_mr(other), 0);
}

void a_child_destroys_its_parents_qp(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_UC});
	struct pair other = pair_create(&device, (struct options){.type = IBV_QPT_UC});
	post_receive(&pair.responder, 1, &(struct area){0});
	post_receive(&other.responder, 2, &(struct area){0});
	if (is_child())
		_exit(ibv_destroy_qp(pair.responder.qp));
	post_send(&pair.requester, &(struct ibv_send_wr){.opcode = IBV_WR_SEND});
	post_send(&other.requester, &(struct ibv_send_wr){.opcode = IBV_WR_SEND});
	queue_expect(&other.responder.receives, 2, IBV_WC_SUCCESS);
	struct ibv_wc completion;
	CHECK(!queue_poll(&pair.responder.receives, &completion) || completion.status == IBV_WC_WR_FLUSH_ERR);
	CHECK(ibv_destroy_qp(pair.responder.qp) != 0);
	pair_destroy(&other);
}
