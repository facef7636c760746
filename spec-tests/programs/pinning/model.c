// Threads map, unmap, move, protect, purge, register and transfer at random, against a model of pinned pages.
//
// Each has its own addresses. SEED picks another series.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "cases.h"

enum { SIZE = 4096, THREADS = 3, SLOTS = 24, FILE_PAGES = 8, REGIONS = 6, LONGEST = 4, STEPS = ON_SOFT_ROCE ? 400 : 3000 };
#define READ_WRITE (PROT_READ | PROT_WRITE)
// The kernel hands out addresses from the top, so nothing else comes into the holes here.
#define ARENAS ((uint8_t *)0x200000000000)

// What a page of physical memory holds.
struct page {
	uint8_t bytes[SIZE];
	bool is_shared;
};

// A page of the thread's addresses. It has no page if it is unmapped.
struct slot {
	struct page *page;
	int rights;
};

struct region {
	struct ibv_mr *mr;
	struct page *pages[LONGEST];
};

struct world {
	uint64_t random;
	struct device *device;
	struct pair pair;
	uint8_t *arena, *buffer;
	struct ibv_mr *buffer_mr;
	int file;
	struct slot slots[SLOTS];
	struct region regions[REGIONS];
	struct page file_pages[FILE_PAGES];
	// Private pages are never reused.
	struct page *unused_pages;
};

// Some slots in a row.
struct run {
	int first, count;
	uint8_t *start;
	size_t length;
};

static int below(struct world *world, int bound)
{
	return mix(world->random++) % bound;
}

static struct run some_run(struct world *world, int most)
{
	int count = 1 + below(world, most), first = below(world, SLOTS - count + 1);
	return (struct run){first, count, world->arena + first * SIZE, count * SIZE};
}

static bool all_have(struct world *world, struct run run, int rights)
{
	for (struct slot *slot = world->slots + run.first; run.count--; slot++)
		if (!slot->page || (slot->rights & rights) != rights)
			return false;
	return true;
}

static void map(struct world *world)
{
	struct run run = some_run(world, LONGEST);
	bool is_shared = below(world, 3) == 0;
	int offset = is_shared ? below(world, FILE_PAGES - run.count + 1) : 0;
	int flags = MAP_FIXED | (is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS);
	CHECK(mmap(run.start, run.length, READ_WRITE, flags, is_shared ? world->file : -1, offset * SIZE) == run.start);
	for (int i = 0; i < run.count; i++)
		world->slots[run.first + i] = (struct slot){is_shared ? &world->file_pages[offset + i] : world->unused_pages++, READ_WRITE};
}

static void unmap(struct world *world)
{
	struct run run = some_run(world, 3);
	CHECK_EQ(munmap(run.start, run.length), 0);
	memset(world->slots + run.first, 0, run.count * sizeof(struct slot));
}

static void move(struct world *world)
{
	struct run from = some_run(world, 1), to = some_run(world, 1);
	if (from.first == to.first || !all_have(world, from, 0))
		return;
	CHECK(mremap(from.start, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, to.start) == to.start);
	world->slots[to.first] = world->slots[from.first];
	world->slots[from.first].page = NULL;
}

static void protect(struct world *world)
{
	struct run run = some_run(world, LONGEST);
	int rights = (int[]){PROT_NONE, PROT_READ, READ_WRITE, READ_WRITE}[below(world, 4)];
	if (!all_have(world, run, 0))
		return;
	CHECK_EQ(mprotect(run.start, run.length, rights), 0);
	for (int i = 0; i < run.count; i++)
		world->slots[run.first + i].rights = rights;
}

static void purge(struct world *world)
{
	struct run run = some_run(world, LONGEST);
	if (!all_have(world, run, 0))
		return;
	CHECK_EQ(madvise(run.start, run.length, MADV_DONTNEED), 0);
	for (struct slot *slot = world->slots + run.first; run.count--; slot++)
		slot->page = slot->page->is_shared ? slot->page : world->unused_pages++;
}

static void change_addresses(struct world *world)
{
	(void (*[])(struct world *)){map, map, map, unmap, move, protect, purge}[below(world, 7)](world);
}

static void store(struct world *world)
{
	struct run run = some_run(world, 1);
	int byte = below(world, 256);
	if (!all_have(world, run, READ_WRITE))
		return;
	memset(run.start, byte, SIZE);
	memset(world->slots[run.first].page->bytes, byte, SIZE);
}

static void register_anew(struct world *world)
{
	struct region *region = &world->regions[below(world, REGIONS)];
	struct run run = some_run(world, LONGEST);
	if (!all_have(world, run, READ_WRITE))
		return;
	CHECK(!region->mr || ibv_dereg_mr(region->mr) == 0);
	CHECK(region->mr = ibv_reg_mr(world->device->pd, run.start, run.length, FULL_ACCESS));
	for (int i = 0; i < run.count; i++)
		region->pages[i] = world->slots[run.first + i].page;
}

// Moves bytes between the buffer and a region, which is either end of the request. The addresses change meanwhile.
static void move_bytes(struct world *world)
{
	struct region *region = &world->regions[below(world, REGIONS)];
	if (!region->mr)
		return;
	bool into_region = below(world, 2), is_remote = below(world, 2);
	int offset = below(world, region->mr->length), length = 1 + below(world, region->mr->length - offset);
	uint8_t *noise = pattern(world->random++, length);
	memcpy(world->buffer, noise, length);
	struct ibv_sge local = {(uintptr_t)world->buffer, length, world->buffer_mr->lkey};
	struct remote remote = {(uintptr_t)region->mr->addr + offset, region->mr->rkey};
	if (!is_remote) {
		local = (struct ibv_sge){remote.address, length, region->mr->lkey};
		remote = (struct remote){(uintptr_t)world->buffer, world->buffer_mr->rkey};
	}
	struct ibv_send_wr request = {.sg_list = &local, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {remote.address, remote.rkey}};
	request.opcode = into_region == is_remote ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	post_send(&world->pair.requester, &request);
	change_addresses(world);
	queue_expect(&world->pair.requester.sends, 0, IBV_WC_SUCCESS);
	for (int i = 0; i < length; i++) {
		uint8_t *byte = &region->pages[(offset + i) / SIZE]->bytes[(offset + i) % SIZE];
		if (into_region)
			*byte = noise[i];
		else
			CHECK_EQ(world->buffer[i], *byte);
	}
	free(noise);
}

static void *live(void *argument)
{
	struct world *world = argument;
	uint64_t seed = world->random;
	for (int step = 0; step < STEPS; step++) {
		doing("step %d from %#lx", step, seed);
		(void (*[])(struct world *)){change_addresses, store, register_anew, move_bytes}[below(world, 4)](world);
		for (int i = 0; i < SLOTS; i++)
			if (world->slots[i].page && world->slots[i].rights & PROT_READ)
				CHECK(!memcmp(world->arena + i * SIZE, world->slots[i].page->bytes, SIZE));
	}
	return NULL;
}

// As Docker's default filter does.
static void refuse_userfaultfd(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	CHECK_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(steps), steps}), 0);
}

void random_changes_match_a_model(void)
{
	static struct world worlds[THREADS];
	pthread_t threads[THREADS];
	CHECK_EQ(PAGE, SIZE);
	refuse_userfaultfd();
	struct device device = device_open();
	for (int i = 0; i < THREADS; i++) {
		struct world *world = &worlds[i];
		world->random = (uint64_t)(atoi(getenv("SEED") ?: "0") * THREADS + i) << 32;
		world->device = &device;
		world->pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
		world->arena = ARENAS + i * SLOTS * SIZE;
		world->buffer = map_pages(LONGEST, MAP_PRIVATE);
		CHECK(world->buffer_mr = ibv_reg_mr(device.pd, world->buffer, LONGEST * SIZE, FULL_ACCESS));
		CHECK(world->unused_pages = calloc(STEPS * LONGEST, sizeof(struct page)));
		world->file = memfd_create("pages", 0);
		CHECK_EQ(ftruncate(world->file, FILE_PAGES * SIZE), 0);
		for (int page = 0; page < FILE_PAGES; page++)
			world->file_pages[page].is_shared = true;
		CHECK_EQ(pthread_create(&threads[i], NULL, live, world), 0);
	}
	for (int i = 0; i < THREADS; i++)
		CHECK_EQ(pthread_join(threads[i], NULL), 0);
}
