// Send slots, completions and events.
#include <poll.h>

#include "scene.h"

enum { REQUEST = 1, REPLY, ROUNDS = 60 };

// One slot, and a request as soon as the last has been answered.
void reply_frees_the_slot(void)
{
	struct scene scene = scene_open((struct plan){.send_depth = 1});
	bool sending = false;
	for (int round = 0; round < ROUNDS; round++) {
		receive(&scene.a, REPLY);
		receive(&scene.b, REQUEST);
		int error = post(&scene.a, REQUEST, IBV_WR_SEND, 8, NULL);
		if (error)
			FAIL("round %d: ibv_post_send gave %d", round, error);
		queue_expect(&scene.b.queue, REQUEST, IBV_WC_SUCCESS);
		CHECK_EQ(post(&scene.b, REPLY, IBV_WR_SEND, 8, NULL), 0);
		sending = true;
		for (bool answered = false; !answered || (fixed && sending);)
			if (next(&scene.a).wr_id == REPLY)
				answered = true;
			else
				sending = false;
		queue_expect(&scene.b.queue, REPLY, IBV_WC_SUCCESS);
	}
	scene_close(&scene);
}

static void take_event(struct side *side)
{
	struct ibv_cq *cq;
	void *context;
	CHECK_EQ(ibv_get_cq_event(side->channel, &cq, &context), 0);
}

void wait_without_polling_again(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	struct ibv_wc completion;
	for (int round = 0; round < 3; round++) {
		CHECK_EQ(post(&scene.a, round, IBV_WR_RDMA_WRITE, 8, scene.b.mr), 0);
		while (!queue_poll(&scene.a.queue, &completion)) {
			CHECK_EQ(ibv_req_notify_cq(scene.a.queue.cq, 0), 0);
			if (fixed && queue_poll(&scene.a.queue, &completion))
				break;
			take_event(&scene.a);
			ibv_ack_cq_events(scene.a.queue.cq, 1);
		}
	}
	scene_close(&scene);
}

void nothing_signaled(void)
{
	struct scene scene = scene_open((struct plan){.send_depth = 8});
	for (int wr_id = 1; wr_id <= 9; wr_id++) {
		int flags = fixed && wr_id % 8 == 0 ? IBV_SEND_SIGNALED : 0;
		CHECK_EQ(post_flagged(&scene.a, wr_id, IBV_WR_RDMA_WRITE, 8, scene.b.mr, flags), wr_id == 9 && !fixed ? ENOMEM : 0);
		if (flags)
			queue_expect(&scene.a.queue, wr_id, IBV_WC_SUCCESS);
	}
	CHECK_EQ(ibv_destroy_qp(scene.a.qp), 0);
	scene.a.qp = NULL;
	scene_close(&scene);
}

void cq_too_small(void)
{
	struct scene scene = scene_open((struct plan){.cq_size = fixed ? 3 : 2});
	for (int wr_id = 0; wr_id < 3; wr_id++)
		CHECK_EQ(post(&scene.a, wr_id, IBV_WR_RDMA_WRITE, 8, scene.b.mr), 0);
	if (!fixed)
		CHECK_EQ(device_next_event(&scene.device).event_type, IBV_EVENT_CQ_ERR);
	for (int wr_id = 0; fixed && wr_id < 3; wr_id++)
		queue_expect(&scene.a.queue, wr_id, IBV_WC_SUCCESS);
	scene_close(&scene);
}

// For --check, without which it hangs.
void event_not_acknowledged(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	CHECK_EQ(ibv_req_notify_cq(scene.a.queue.cq, 0), 0);
	CHECK_EQ(post(&scene.a, 1, IBV_WR_RDMA_WRITE, 8, scene.b.mr), 0);
	take_event(&scene.a);
	CHECK_EQ(ibv_destroy_qp(scene.a.qp), 0);
	scene.a.qp = NULL;
	if (!fixed)
		CHECK_EQ(ibv_destroy_cq(scene.a.queue.cq), EBUSY);
	ibv_ack_cq_events(scene.a.queue.cq, 1);
	scene_close(&scene);
}

void nothing_destroyed(void)
{
	struct scene scene = scene_open((struct plan){0});
	if (fixed)
		scene_close(&scene);
}

// These have the symbols that C++ and Rust would give them.
__attribute__((noinline)) struct ibv_pd *in_cpp(struct ibv_context *) __asm__("_ZN5store4openEi");
__attribute__((noinline)) struct ibv_pd *in_rust(struct ibv_context *) __asm__("_ZN3app5start17h0123456789abcdefE");

struct ibv_pd *in_cpp(struct ibv_context *context)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);
	CHECK(pd);
	return pd;
}

struct ibv_pd *in_rust(struct ibv_context *context)
{
	struct ibv_pd *pd = in_cpp(context);
	CHECK(pd->context == context);
	return pd;
}

void leak_under_mangled_names(void)
{
	struct device device = device_open();
	struct ibv_pd *pd = in_rust(device.context);
	if (fixed) {
		CHECK_EQ(ibv_dealloc_pd(pd), 0);
		device_close(&device);
	}
}

// For a rule that fails the third. The corrected twin is the same program with no rule.
void five_cqs(void)
{
	struct device device = device_open();
	for (int count = 1; count <= 5; count++)
		if (count == 3 && !fixed)
			CHECK_REFUSED(ibv_create_cq(device.context, 1, NULL, NULL, 0), ENOSPC);
		else
			CHECK_EQ(ibv_destroy_cq(ibv_create_cq(device.context, 1, NULL, NULL, 0)), 0);
	device_close(&device);
}

// This has no bug. It waits on two channels, and one's CQ is not armed since its completions can wait.
void sends_reaped_lazily(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	CHECK_EQ(post(&scene.a, 1, IBV_WR_RDMA_WRITE, 8, scene.b.mr), 0);
	CHECK_EQ(ibv_req_notify_cq(scene.b.queue.cq, 0), 0);
	struct pollfd channels[] = {{scene.a.channel->fd, POLLIN, 0}, {scene.b.channel->fd, POLLIN, 0}};
	CHECK_EQ(poll(channels, 2, 1000), 0);
	queue_expect(&scene.a.queue, 1, IBV_WC_SUCCESS);
	scene_close(&scene);
}
