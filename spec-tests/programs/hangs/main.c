// Small programs that each hang, and never end.
//
//   hangs CASE
#include "../mistakes/scene.c"

#include <unistd.h>

static void take_event(struct side *side)
{
	struct ibv_cq *cq;
	void *context;
	CHECK_EQ(ibv_get_cq_event(side->channel, &cq, &context), 0);
}

static void request_and_wait(struct side *from, enum ibv_wr_opcode opcode, struct side *to)
{
	CHECK_EQ(ibv_req_notify_cq(from->queue.cq, 0), 0);
	CHECK_EQ(post(from, 7, opcode, 8, to->mr), 0);
	take_event(from);
}

static void no_receive(void)
{
	struct scene scene = scene_open((struct plan){.channel = true, .rnr_retry = 7});
	request_and_wait(&scene.a, IBV_WR_SEND, &scene.b);
}

// It forgets to arm the CQ again.
static void lost_wakeup(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	request_and_wait(&scene.a, IBV_WR_RDMA_WRITE, &scene.b);
	ibv_ack_cq_events(scene.a.queue.cq, 1);
	next(&scene.a);
	CHECK_EQ(post(&scene.a, 8, IBV_WR_RDMA_WRITE, 8, scene.b.mr), 0);
	take_event(&scene.a);
}

static void unacknowledged_event(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	request_and_wait(&scene.a, IBV_WR_RDMA_WRITE, &scene.b);
	scene_close(&scene);
}

static bool no_timeout(struct ibv_qp_attr *attributes)
{
	attributes->timeout = 0;
	return true;
}

// It hangs only if its packet is lost.
static void timeout_zero(void)
{
	struct scene scene = scene_open((struct plan){.channel = true, .spoil = no_timeout});
	request_and_wait(&scene.b, IBV_WR_RDMA_WRITE, &scene.a);
}

// This has no bug that a device could see.
static void asleep(void)
{
	scene_open((struct plan){0});
	pause();
}

static const struct test_case cases[] = {
	{"no_receive", no_receive},
	{"lost_wakeup", lost_wakeup},
	{"unacknowledged_event", unacknowledged_event},
	{"timeout_zero", timeout_zero},
	{"asleep", asleep},
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
