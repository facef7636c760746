// Many processes, each with a QP to every other.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/post.h"
#include "crowds.h"

enum { MOST = 256, LENGTH = 65536 };

static struct {
	pthread_barrier_t barrier;
	struct address addresses[MOST][MOST];
	struct remote targets[MOST];
	long kibibytes[MOST];
} *all;

// Its share of the pages that it maps: one that two processes map counts half for each.
static long proportional_kibibytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	long size = 0;
	for (char line[256]; fgets(line, sizeof line, file);)
		sscanf(line, "Pss: %ld", &size);
	CHECK(size > 0);
	return size;
}

static void take_part(int rank, int count)
{
	struct device device = device_open();
	static struct endpoint endpoints[MOST];
	struct area source = area_create(device.pd, LENGTH, 1, 1), target = area_create(device.pd, LENGTH, 1, 2);
	struct endpoint *own = &endpoints[rank];
	*own = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	own->sends = queue_create(&device, MOST, false, NULL);
	struct ibv_qp_init_attr attributes = {.send_cq = own->sends.cq, .recv_cq = own->sends.cq,
					      .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	area_fill(&source, 7);
	all->targets[rank] = remote_of(&target);
	for (int peer = 0; peer < count; peer++) {
		endpoints[peer] = *own;
		CHECK(endpoints[peer].qp = ibv_create_qp(device.pd, &attributes));
		all->addresses[rank][peer] = endpoint_address(&endpoints[peer]);
	}
	pthread_barrier_wait(&all->barrier);
	for (int peer = 0; peer < count; peer++)
		endpoint_connect(&endpoints[peer], all->addresses[peer][rank]);
	pthread_barrier_wait(&all->barrier);
	for (int peer = 0; peer < count; peer++) {
		struct ibv_send_wr request = request_for(&endpoints[peer], 0, IBV_WR_RDMA_WRITE, &source, all->targets[peer]);
		post_send(&endpoints[peer], &request);
	}
	for (int peer = 0; peer < count; peer++)
		queue_expect(&own->sends, 0, IBV_WC_SUCCESS);
	pthread_barrier_wait(&all->barrier);
	area_expect_pattern(&target, 0, 7, LENGTH);
	area_check(&target);
	all->kibibytes[rank] = proportional_kibibytes();
	pthread_barrier_wait(&all->barrier);
}

double write_all_to_all(int count)
{
	CHECK(count <= MOST);
	all = mmap(NULL, sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t shared;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&all->barrier, &shared, count);
	for (int rank = 0; rank < count; rank++)
		if (!fork())
			take_part(rank, count), exit(0);
	for (int rank = 0, status; rank < count; rank++)
		CHECK(wait(&status) > 0 && status == 0);
	double total = 0;
	for (int rank = 0; rank < count; rank++)
		total += all->kibibytes[rank];
	return total / count / 1024;
}
