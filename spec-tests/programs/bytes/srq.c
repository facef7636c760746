// Several QPs that take their receives from one queue.
#include <arpa/inet.h>
#include <sched.h>

#include "cases.h"
#include "workload.h"

enum { PAIRS = 4, EACH = 8, MESSAGES = PAIRS * EACH, ROOM = 100000 };

static uint32_t length_of(uint32_t message)
{
	return mix(message) % ROOM;
}

// All QPs send at once, so their packets interleave and any message may get any receive.
static void check_interleaved(struct pair *pairs)
{
	struct ibv_pd *pd = pairs->requester.device->pd;
	struct area sources[MESSAGES], targets[MESSAGES];
	for (int i = 0; i < MESSAGES; i++) {
		sources[i] = area_create(pd, length_of(i), 2, i);
		area_fill(&sources[i], i);
		targets[i] = area_create(pd, ROOM, 3, MESSAGES + i);
		post_receive(&pairs->responder, i, &targets[i]);
	}
	for (int i = 0; i < MESSAGES; i++) {
		struct endpoint *sender = &pairs[i % PAIRS].requester;
		struct ibv_send_wr request = request_for(sender, i, IBV_WR_SEND_WITH_IMM, &sources[i], (struct remote){0});
		request.imm_data = htonl(i);
		post_send(sender, &request);
	}

	bool taken[MESSAGES] = {0};
	for (int i = 0; i < MESSAGES; i++) {
		doing("interleaved message %d", i);
		struct pair *pair = &pairs[i % PAIRS];
		queue_expect(&pair->requester.sends, i, IBV_WC_SUCCESS);
		struct ibv_wc completion;
		for (double start = now(); !queue_poll(&pair->responder.receives, &completion); sched_yield())
			CHECK(now() - start < TIMEOUT_SECONDS);
		CHECK_EQ(completion.status, IBV_WC_SUCCESS);
		CHECK_EQ(completion.qp_num, pair->responder.qp->qp_num);
		CHECK_EQ(ntohl(completion.imm_data), i);
		CHECK_EQ(completion.byte_len, length_of(i));
		CHECK(completion.wr_id < MESSAGES && !taken[completion.wr_id]);
		taken[completion.wr_id] = true;
		area_expect_pattern(&targets[completion.wr_id], 0, i, length_of(i));
	}
	for (int i = 0; i < MESSAGES; i++) {
		doing("shared receive %d", i);
		area_check(&targets[i]);
		area_destroy(&targets[i]);
		area_destroy(&sources[i]);
	}
}

void shared_receives(void)
{
	struct device device = device_open();
	struct ibv_srq *srq = ibv_create_srq(device.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 8, 0}});
	CHECK(srq);
	struct pair pairs[PAIRS + 1];
	for (int i = 0; i <= PAIRS; i++)
		pairs[i] = pair_create(&device, (struct options){i < PAIRS ? IBV_QPT_RC : all_types[2], .srq = srq});
	for (int round = 0; round < 4 * (PAIRS + 1); round++)
		run_random_batches(&pairs[round % (PAIRS + 1)], 1, round);
	check_interleaved(pairs);
	for (int i = 0; i <= PAIRS; i++)
		pair_destroy(&pairs[i]);
	CHECK_EQ(ibv_destroy_srq(srq), 0);
	device_close(&device);
}
