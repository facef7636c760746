// What 10,000 connected QPs cost, with queues of one entry, once each has carried a message.
//
// Prints the memory of each in KiB, and the milliseconds of CPU that all take in an idle second.
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/post.h"

#define QPS 10000

static double cpu_milliseconds(void)
{
	struct timespec time;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int main(void)
{
	struct device device = device_open();
	struct pair model = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	struct ibv_qp_init_attr attributes = {.send_cq = model.requester.sends.cq, .recv_cq = model.requester.sends.cq,
					      .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	double before = memory_of(getpid()).resident;
	for (int i = 0; i < QPS; i += 2) {
		struct pair pair = model;
		CHECK(pair.requester.qp = ibv_create_qp(device.pd, &attributes));
		CHECK(pair.responder.qp = ibv_create_qp(device.pd, &attributes));
		pair_connect(&pair);
		struct ibv_send_wr request = request_for(&pair.requester, i, IBV_WR_RDMA_WRITE, &(struct area){0}, (struct remote){0});
		post_send(&pair.requester, &request);
		queue_expect(&pair.requester.sends, i, IBV_WC_SUCCESS);
	}
	printf("memory %f\n", (memory_of(getpid()).resident - before) / QPS);
	// Past the last ACK timer.
	usleep(200000);
	before = cpu_milliseconds();
	sleep(1);
	printf("cpu %f\n", cpu_milliseconds() - before);
}
