// Keys, and the lives of registered memory and of buffers.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "scene.h"

#define LARGE (1 << 20)

// WRITEs to the start of a region that `spoil` has changed, but for the corrected twin.
static void write_with(void (*spoil)(struct scene *, struct ibv_mr *))
{
	struct scene scene = scene_open((struct plan){0});
	struct ibv_mr told = *scene.b.mr;
	if (!fixed)
		spoil(&scene, &told);
	// One list, so that the others are queued by the time the first fails.
	struct ibv_sge piece = {(uintptr_t)scene.a.mr->addr, 16, scene.a.mr->lkey};
	struct ibv_send_wr *refused, requests[3];
	for (int i = 0; i < 3; i++)
		requests[i] = (struct ibv_send_wr){
			.wr_id = 7 + i, .next = i < 2 ? &requests[i + 1] : NULL, .sg_list = &piece, .num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = {(uintptr_t)told.addr, told.rkey}};
	CHECK_EQ(ibv_post_send(scene.a.qp, requests, &refused), 0);
	expect_failure(&scene.a, 7, IBV_WC_REM_ACCESS_ERR);
	expect_failure(&scene.a, 8, IBV_WC_WR_FLUSH_ERR);
	expect_failure(&scene.a, 9, IBV_WC_WR_FLUSH_ERR);
	scene_close(&scene);
}

static void swap_keys(struct scene *scene, struct ibv_mr *told)
{
	told->rkey = scene->b.mr->lkey;
}

void lkey_as_rkey(void)
{
	write_with(swap_keys);
}

static void aim_at_the_end(struct scene *scene, struct ibv_mr *told)
{
	told->addr = (char *)scene->b.mr->addr + ROOM - 8;
}

void past_the_end(void)
{
	write_with(aim_at_the_end);
}

static void deregister(struct scene *scene, struct ibv_mr *told)
{
	CHECK_EQ(told->rkey, scene->b.mr->rkey);
	CHECK_EQ(ibv_dereg_mr(scene->b.mr), 0);
	scene->b.mr = NULL;
}

void deregistered_key(void)
{
	write_with(deregister);
}

static void *map_at(void *place)
{
	void *memory = mmap(place, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

// Registers `memory`, lets `replace` take it away, and has the peer write to the old key. The corrected twin
// registers what `replace` returns instead, or does nothing if that is NULL.
static void write_after(void *memory, void *(*replace)(void *))
{
	struct scene scene = scene_open((struct plan){0});
	struct ibv_mr *region = ibv_reg_mr(scene.device.pd, memory, LARGE, FULL_ACCESS);
	CHECK(region);
	if (fixed)
		CHECK_EQ(ibv_dereg_mr(region), 0);
	unsigned char *fresh = replace(memory);
	if (fresh)
		*fresh = 1;
	if (fixed)
		CHECK(region = ibv_reg_mr(scene.device.pd, fresh ?: map_at(NULL), LARGE, FULL_ACCESS));
	CHECK_EQ(post(&scene.a, 1, IBV_WR_RDMA_WRITE, ROOM, region), 0);
	queue_expect(&scene.a.queue, 1, IBV_WC_SUCCESS);
	CHECK(!fresh || *(volatile unsigned char *)fresh == !fixed);
	CHECK_EQ(ibv_dereg_mr(region), 0);
	scene_close(&scene);
}

static void *unmap(void *memory)
{
	CHECK_EQ(munmap(memory, LARGE), 0);
	return NULL;
}

void unmapped(void)
{
	write_after(map_at(NULL), unmap);
}

static void *unmap_and_map(void *memory)
{
	unmap(memory);
	return map_at(memory);
}

void mapped_anew(void)
{
	write_after(map_at(NULL), unmap_and_map);
}

static void *move_away(void *memory)
{
	CHECK(mremap(memory, LARGE, LARGE, MREMAP_MAYMOVE | MREMAP_FIXED, map_at(NULL)) != MAP_FAILED);
	return NULL;
}

void remapped(void)
{
	write_after(map_at(NULL), move_away);
}

static void *attach_at(void *place)
{
	int segment = shmget(IPC_PRIVATE, LARGE, 0600);
	void *memory = shmat(segment, place, 0);
	CHECK(memory != (void *)-1 && shmctl(segment, IPC_RMID, NULL) == 0);
	return memory;
}

static void *detach_and_attach(void *memory)
{
	CHECK_EQ(shmdt(memory), 0);
	return attach_at(memory);
}

void detached(void)
{
	write_after(attach_at(NULL), detach_and_attach);
}

static void *purge(void *memory)
{
	CHECK_EQ(madvise(memory, LARGE, MADV_DONTNEED), 0);
	return memory;
}

void purged(void)
{
	write_after(map_at(NULL), purge);
}

// glibc maps a block this large by itself, and is likely to put the next one in its place.
static void *free_and_allocate(void *memory)
{
	free(memory);
	return malloc(64 * LARGE);
}

void freed(void)
{
	write_after(malloc(64 * LARGE), free_and_allocate);
}

void send_from_unmapped(void)
{
	struct scene scene = scene_open((struct plan){0});
	CHECK_EQ(ibv_dereg_mr(scene.a.mr), 0);
	CHECK(scene.a.mr = ibv_reg_mr(scene.device.pd, map_at(NULL), LARGE, FULL_ACCESS));
	if (!fixed)
		unmap(scene.a.mr->addr);
	CHECK_EQ(post(&scene.a, 1, IBV_WR_RDMA_WRITE, ROOM, scene.b.mr), 0);
	queue_expect(&scene.a.queue, 1, IBV_WC_SUCCESS);
	scene_close(&scene);
}

void buffer_reused(void)
{
	struct scene scene = scene_open((struct plan){0});
	CHECK_EQ(post_flagged(&scene.a, 1, IBV_WR_RDMA_WRITE, 64, scene.b.mr, IBV_SEND_INLINE), 0);
	strcpy(scene.a.mr->addr, "an inline send has been copied");
	CHECK_EQ(post(&scene.a, 2, IBV_WR_RDMA_WRITE, 64, scene.b.mr), 0);
	if (!fixed)
		strcpy(scene.a.mr->addr, "too soon");
	queue_expect(&scene.a.queue, 2, IBV_WC_SUCCESS);
	strcpy(scene.a.mr->addr, "in good time");
	scene_close(&scene);
}

// The message that comes meanwhile is no reply: the peer has not taken the SEND.
void buffer_reused_before_the_peer_is_ready(void)
{
	struct scene scene = scene_open((struct plan){.rnr_retry = 7});
	receive(&scene.a, 1);
	CHECK_EQ(post(&scene.a, 2, IBV_WR_SEND, 64, NULL), 0);
	usleep(5000);
	CHECK_EQ(post(&scene.b, 3, IBV_WR_SEND, 64, NULL), 0);
	queue_expect(&scene.a.queue, 1, IBV_WC_SUCCESS);
	if (!fixed)
		strcpy(scene.a.mr->addr, "too soon");
	usleep(20000);
	receive(&scene.b, 4);
	queue_expect(&scene.a.queue, 2, IBV_WC_SUCCESS);
	scene_close(&scene);
}

void deregistered_under_a_receive(void)
{
	struct scene scene = scene_open((struct plan){0});
	receive(&scene.b, 5);
	if (fixed)
		CHECK_EQ(ibv_modify_qp(scene.b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), 0);
	CHECK_EQ(ibv_dereg_mr(scene.b.mr), 0);
	scene.b.mr = NULL;
	scene_close(&scene);
}
