#include "scene.h"

#include <sched.h>
#include <stdlib.h>

bool fixed;

static struct side side_create(struct device *device, const struct plan *plan)
{
	struct side side = {0};
	if (plan->channel)
		CHECK(side.channel = ibv_create_comp_channel(device->context));
	side.queue = queue_create(device, plan->cq_size ?: 64, false, side.channel);
	struct ibv_qp_init_attr attributes = {
		.send_cq = side.queue.cq,
		.recv_cq = side.queue.cq,
		.cap = {plan->send_depth ?: 16, 16, 1, 1, 64},
		.qp_type = plan->type,
	};
	CHECK(side.qp = ibv_create_qp(device->pd, &attributes));
	CHECK(side.mr = ibv_reg_mr(device->pd, calloc(1, ROOM), ROOM, FULL_ACCESS));
	return side;
}

static void side_connect(struct scene *scene, const struct plan *plan, int index)
{
	struct side *own = index ? &scene->b : &scene->a, *peer = index ? &scene->a : &scene->b;
	struct ibv_qp_attr attributes = {
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = FULL_ACCESS,
		.ah_attr = {.is_global = 1, .port_num = PORT, .grh = {.sgid_index = plan->gid_index, .hop_limit = 64}},
		.path_mtu = plan->mtus[index] ?: IBV_MTU_1024,
		.dest_qp_num = peer->qp->qp_num,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 2,
		.rnr_retry = plan->rnr_retry,
	};
	CHECK_EQ(ibv_query_gid(scene->device.context, PORT, plan->gid_index, &attributes.ah_attr.grh.dgid), 0);
	for (attributes.qp_state = IBV_QPS_INIT; attributes.qp_state <= IBV_QPS_RTS; attributes.qp_state++) {
		if (index && plan->spoil && !fixed && !plan->spoil(&attributes))
			return;
		CHECK_EQ(ibv_modify_qp(own->qp, &attributes, required_mask(plan->type, attributes.qp_state)), 0);
	}
	if (plan->type == IBV_QPT_UD)
		CHECK(own->ah = ibv_create_ah(scene->device.pd, &attributes.ah_attr));
	// For `post`, which addresses datagrams.
	own->qp->qp_context = (void *)(uintptr_t)peer->qp->qp_num;
}

struct scene scene_open(struct plan plan)
{
	struct scene scene = {.device = device_open()};
	plan.type = plan.type ?: IBV_QPT_RC;
	scene.a = side_create(&scene.device, &plan);
	scene.b = side_create(&scene.device, &plan);
	side_connect(&scene, &plan, 0);
	side_connect(&scene, &plan, 1);
	return scene;
}

static void side_destroy(struct side *side)
{
	CHECK(!side->qp || !ibv_destroy_qp(side->qp));
	CHECK(!side->ah || !ibv_destroy_ah(side->ah));
	CHECK(!side->queue.cq || !ibv_destroy_cq(side->queue.cq));
	CHECK(!side->channel || !ibv_destroy_comp_channel(side->channel));
	CHECK(!side->mr || !ibv_dereg_mr(side->mr));
}

void scene_close(struct scene *scene)
{
	side_destroy(&scene->a);
	side_destroy(&scene->b);
	device_close(&scene->device);
}

int post_flagged(struct side *side, uint64_t wr_id, enum ibv_wr_opcode opcode, uint32_t length,
		 const struct ibv_mr *remote, int flags)
{
	struct ibv_sge piece = {(uintptr_t)side->mr->addr, length, side->mr->lkey};
	struct ibv_send_wr *refused, request = {
		.wr_id = wr_id, .sg_list = &piece, .num_sge = 1, .opcode = opcode, .send_flags = flags};
	if (side->ah) {
		request.wr.ud.ah = side->ah;
		request.wr.ud.remote_qpn = (uintptr_t)side->qp->qp_context;
		request.wr.ud.remote_qkey = QKEY;
	} else if (remote) {
		request.wr.rdma.remote_addr = (uintptr_t)remote->addr;
		request.wr.rdma.rkey = remote->rkey;
	}
	return ibv_post_send(side->qp, &request, &refused);
}

int post(struct side *side, uint64_t wr_id, enum ibv_wr_opcode opcode, uint32_t length, const struct ibv_mr *remote)
{
	return post_flagged(side, wr_id, opcode, length, remote, IBV_SEND_SIGNALED);
}

void receive(struct side *side, uint64_t wr_id)
{
	// The second half, which no send reads.
	struct ibv_sge piece = {(uintptr_t)side->mr->addr + ROOM / 2, ROOM / 2, side->mr->lkey};
	struct ibv_recv_wr *refused, request = {.wr_id = wr_id, .sg_list = &piece, .num_sge = 1};
	CHECK_EQ(ibv_post_recv(side->qp, &request, &refused), 0);
}

struct ibv_wc next(struct side *side)
{
	struct ibv_wc completion;
	for (double start = now(); !queue_poll(&side->queue, &completion); sched_yield())
		CHECK(now() - start < TIMEOUT_SECONDS);
	return completion;
}

void expect_failure(struct side *side, uint64_t wr_id, enum ibv_wc_status status)
{
	queue_expect(&side->queue, wr_id, fixed ? IBV_WC_SUCCESS : status);
}
