// A process that writes at random into the memory which carries a host's packets.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cases.h"

// Short messages keep to the first segments.
enum { ROUNDS = 200, DAMAGED_BYTES = 3 * 32768 };

static atomic_bool enough;

static volatile uint8_t *packet_memory(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	while (fgets(line, sizeof line, maps))
		if (strstr(line, "rdma-emu-packets"))
			return fclose(maps), (uint8_t *)strtoul(line, NULL, 16);
	FAIL("no packet memory is mapped");
}

// A frame starts on a cache line, with the headers that matter most.
static void *scribble(void *unused)
{
	volatile uint8_t *memory = packet_memory();
	for (uint64_t step = 0; !enough; step++) {
		uint64_t random = mix(step);
		memory[(random >> 16) % DAMAGED_BYTES & ~0x10] = random & 0x100 ? random : random & 1;
	}
	return unused;
}

// They may end in any way.
static void try_some_requests(struct device *device, int round)
{
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND};
	struct pair pair = pair_create(device, (struct options){.type = IBV_QPT_RC, .mtu = IBV_MTU_256, .timeout = 8});
	struct area near = area_create(device->pd, 1 + mix(round) % 2000, 1, 1), far = area_create(device->pd, near.length, 1, 2);
	for (int i = 0; i < DEPTH; i++) {
		struct ibv_send_wr request = request_for(&pair.requester, i, opcodes[i % 3], &near, remote_of(&far));
		post_receive(&pair.responder, i, &far);
		post_send(&pair.requester, &request);
	}
	struct ibv_wc completion;
	int successes = 0;
	for (double start = now(); successes < DEPTH && now() - start < 0.005;)
		successes += queue_poll(&pair.requester.sends, &completion) && completion.status == IBV_WC_SUCCESS;
	pair_destroy(&pair);
	area_destroy(&near), area_destroy(&far);
}

static long malformed_packets(void)
{
	FILE *counter = fopen("/sys/class/infiniband/emu0/ports/1/counters/port_rcv_errors", "r");
	long count;
	CHECK(counter && fscanf(counter, "%ld", &count) == 1);
	fclose(counter);
	return count;
}

void garbage_in_the_packet_memory_crashes_no_one(void)
{
	struct device device = device_open();
	struct pair bystander = working_pair(&device);
	pthread_t thread;
	CHECK_EQ(pthread_create(&thread, NULL, scribble, NULL), 0);
	double start = now();
	for (int round = 0; round < ROUNDS || malformed_packets() < 20; round++) {
		CHECK(now() - start < 3 * TIMEOUT_SECONDS);
		try_some_requests(&device, round);
	}
	enough = true;
	CHECK_EQ(pthread_join(thread, NULL), 0);
	// A damaged packet may have named any QP, and failed it.
	pair_destroy(&bystander);
	working_pair(&device);
}
