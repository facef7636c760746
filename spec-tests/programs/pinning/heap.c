// Regions in blocks that the program frees, and blocks that it never registers.
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "cases.h"

enum { OLD = 'o', NEW = 'n', BLOCKS = 40, SMALL = 100000, HUGE = 40 << 20 };

static bool is_in_memory(uint8_t *byte)
{
	unsigned char answer;
	return mincore((void *)((uintptr_t)byte & -PAGE), PAGE, &answer) == 0 && answer & 1;
}

static uint8_t *filled(size_t size, int byte)
{
	uint8_t *block = malloc(size);
	CHECK(block);
	return memset(block, byte, size);
}

// Registers one of some blocks, frees them all, and checks that a peer cannot reach the blocks that come next.
// With `keeps_last`, the last block stays, so that the heap cannot shrink.
static void reuse_freed_block(size_t size, int count, bool keeps_last)
{
	struct device device = device_open();
	uint8_t *volatile blocks[BLOCKS], seen;
	// What a registration allocates then lies below the blocks.
	CHECK_EQ(ibv_dereg_mr(ibv_reg_mr(device.pd, &seen, 1, 0)), 0);
	for (int i = 0; i < count; i++)
		blocks[i] = filled(size, OLD);
	uint8_t *target = blocks[count - 2] + size / 2;
	struct ibv_mr *mr = ibv_reg_mr(device.pd, target, 8, FULL_ACCESS);
	CHECK(mr);
	for (int i = count - keeps_last; i--;)
		free(blocks[i]);
	if (keeps_last)
		malloc_trim(0);
	doing("that the allocator has given the page up");
	CHECK(!is_in_memory(target));
	for (int i = 0; i < count; i++)
		blocks[i] = filled(size, NEW);
	doing("the new blocks");
	// Where the old page could not be kept, this fails.
	transfer(&device, IBV_WR_RDMA_WRITE, true, mr, target, &seen);
	for (int i = 0; i < count; i++)
		CHECK(!memchr(blocks[i], PEERS, size));
}

void a_trimmed_heap_is_not_the_region(void)
{
	reuse_freed_block(SMALL, BLOCKS, false);
}

static void *trim_own_heap(void *unused)
{
	reuse_freed_block(SMALL, BLOCKS, false);
	return unused;
}

void a_trimmed_thread_heap_is_not_the_region(void)
{
	pthread_t thread;
	CHECK_EQ(pthread_create(&thread, NULL, trim_own_heap, NULL), 0);
	CHECK_EQ(pthread_join(thread, NULL), 0);
}

static uint8_t *freed_target;
static pthread_barrier_t registering;

// The last block stays in the thread's cache, and keeps the heap from shrinking until the thread ends.
static void *leave_a_cached_block(void *unused)
{
	uint8_t *volatile blocks[4];
	for (size_t i = 0; i < COUNT(blocks); i++)
		blocks[i] = filled(SMALL, OLD);
	uint8_t *volatile last = filled(1000, OLD);
	freed_target = blocks[3] + SMALL / 2;
	pthread_barrier_wait(&registering);
	pthread_barrier_wait(&registering);
	free(last);
	for (size_t i = 0; i < COUNT(blocks); i++)
		free(blocks[i]);
	return unused;
}

static void *regrow_the_heap(void *unused)
{
	for (int i = 0; i < 5; i++)
		freed_target = filled(SMALL, NEW);
	return unused;
}

void a_heap_trimmed_as_its_thread_ends_is_not_the_region(void)
{
	struct device device = device_open();
	pthread_t thread;
	CHECK(mallopt(M_TRIM_THRESHOLD, SMALL));
	CHECK_EQ(pthread_barrier_init(&registering, NULL, 2), 0);
	CHECK_EQ(pthread_create(&thread, NULL, leave_a_cached_block, NULL), 0);
	pthread_barrier_wait(&registering);
	uint8_t *target = freed_target, seen;
	struct ibv_mr *mr = ibv_reg_mr(device.pd, target, 8, FULL_ACCESS);
	pthread_barrier_wait(&registering);
	CHECK(mr && pthread_join(thread, NULL) == 0);
	CHECK(!is_in_memory(target));
	CHECK(pthread_create(&thread, NULL, regrow_the_heap, NULL) == 0 && pthread_join(thread, NULL) == 0);
	transfer(&device, IBV_WR_RDMA_WRITE, true, mr, target, &seen);
	CHECK_EQ(*target, NEW);
}

// These are large enough for every allocator to give back at once.
void a_purged_block_is_not_the_region(void)
{
	reuse_freed_block(HUGE, 2, false);
}

void a_block_that_malloc_trim_drops_is_not_the_region(void)
{
	reuse_freed_block(SMALL, BLOCKS, true);
}

// Registration caches count on this.
void a_block_that_stays_in_the_heap_stays_the_region(void)
{
	struct device device = device_open();
	CHECK(mallopt(M_TRIM_THRESHOLD, -1));
	uint8_t *volatile block = filled(SMALL, OLD), *volatile target = block + SMALL / 2, seen;
	struct ibv_mr *mr = ibv_reg_mr(device.pd, block, SMALL, FULL_ACCESS);
	CHECK(mr);
	free(block);
	CHECK(filled(SMALL, NEW) <= target);
	CHECK(transfer(&device, IBV_WR_RDMA_WRITE, true, mr, target, &seen) && *target == PEERS);
}

void a_reallocated_block_takes_its_pages_along(void)
{
	struct device device = device_open();
	uint8_t *volatile block = malloc(HUGE), seen;
	struct ibv_mr *mr = ibv_reg_mr(device.pd, block, 64, FULL_ACCESS);
	uint8_t *grown = realloc(block, 8 * HUGE);
	CHECK(mr && grown && grown != mr->addr);
	CHECK(transfer(&device, IBV_WR_RDMA_WRITE, true, mr, mr->addr, &seen) && *grown == PEERS);
	free(grown);
	CHECK(transfer(&device, IBV_WR_RDMA_READ, true, mr, mr->addr, &seen) && seen == PEERS);
}

static atomic_bool stop;

static void *reallocate_for_ever(void *unused)
{
	while (!stop) {
		uint8_t *volatile block = malloc(HUGE);
		CHECK(block = realloc(block, HUGE + PAGE));
		CHECK(block = realloc(block, 2 * HUGE));
		free(block);
	}
	return unused;
}

// Other threads give up the very addresses that this one then gets and registers.
void a_live_region_is_never_stale(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	struct area source = area_create(device.pd, 8, 1, 0);
	pthread_t threads[2];
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK_EQ(pthread_create(&threads[i], NULL, reallocate_for_ever, NULL), 0);
	for (double end = now() + 1; now() < end;) {
		uint8_t *block = malloc(HUGE);
		struct ibv_mr *mr = ibv_reg_mr(device.pd, block, 64, FULL_ACCESS);
		CHECK(mr);
		struct remote place = {(uintptr_t)block, mr->rkey};
		struct ibv_send_wr write = request_for(&pair.requester, 1, IBV_WR_RDMA_WRITE, &source, place);
		post_send(&pair.requester, &write);
		queue_expect(&pair.requester.sends, 1, IBV_WC_SUCCESS);
		CHECK(!memcmp(block, (void *)source.pieces[0].addr, 8) && ibv_dereg_mr(mr) == 0);
		free(block);
	}
	stop = true;
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK_EQ(pthread_join(threads[i], NULL), 0);
}
