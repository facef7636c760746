// Ends that do not fit each other, or the device.
#include "scene.h"

// Under the mlx5 profile, index 0 is RoCE v1 on a link-local address. It needs two devices.
void wrong_gid_index(void)
{
	int index = fixed ? 3 : 0;
	struct scene scene = scene_open((struct plan){0});
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct device far = {.context = ibv_open_device(list[1])};
	CHECK(far.context && (far.pd = ibv_alloc_pd(far.context)));
	CHECK_EQ(ibv_query_gid(far.context, PORT, index, &far.gid), 0);
	// The link-local address of another machine.
	far.gid.raw[15] ^= !fixed;
	ibv_free_device_list(list);

	struct queue queue = queue_create(&far, 1, false, NULL);
	struct ibv_qp *qps[] = {scene.a.qp, ibv_create_qp(far.pd, &(struct ibv_qp_init_attr){
		.send_cq = queue.cq, .recv_cq = queue.cq, .qp_type = IBV_QPT_RC})};
	union ibv_gid gids[2] = {[1] = far.gid};
	CHECK_EQ(ibv_query_gid(scene.device.context, PORT, index, &gids[0]), 0);
	for (int i = 0; i < 2; i++) {
		struct ibv_qp_attr attributes;
		CHECK_EQ(ibv_query_qp(scene.b.qp, &attributes, 0, &(struct ibv_qp_init_attr){0}), 0);
		attributes.dest_qp_num = qps[!i]->qp_num;
		attributes.ah_attr.grh.dgid = gids[!i];
		attributes.ah_attr.grh.sgid_index = index;
		for (attributes.qp_state = IBV_QPS_RESET; attributes.qp_state <= IBV_QPS_RTS; attributes.qp_state++)
			CHECK_EQ(ibv_modify_qp(qps[i], &attributes, required_mask(IBV_QPT_RC, attributes.qp_state)), 0);
	}
	CHECK_EQ(post(&scene.a, 1, IBV_WR_RDMA_WRITE, 0, NULL), 0);
	expect_failure(&scene.a, 1, IBV_WC_RETRY_EXC_ERR);
	CHECK(!ibv_destroy_qp(qps[1]) && !ibv_destroy_cq(queue.cq));
	device_close(&far);
	scene_close(&scene);
}

void different_mtus(void)
{
	struct scene scene = scene_open((struct plan){.mtus = {IBV_MTU_4096, fixed ? IBV_MTU_4096 : IBV_MTU_1024}});
	CHECK_EQ(post(&scene.a, 1, IBV_WR_RDMA_WRITE, 1000, scene.b.mr), 0);
	queue_expect(&scene.a.queue, 1, IBV_WC_SUCCESS);
	CHECK_EQ(post(&scene.a, 2, IBV_WR_RDMA_WRITE, 8192, scene.b.mr), 0);
	expect_failure(&scene.a, 2, IBV_WC_REM_INV_REQ_ERR);
	scene_close(&scene);
}

static void write_unanswered(bool (*spoil)(struct ibv_qp_attr *))
{
	struct scene scene = scene_open((struct plan){.spoil = spoil});
	CHECK_EQ(post(&scene.a, 1, IBV_WR_RDMA_WRITE, 8, scene.b.mr), 0);
	expect_failure(&scene.a, 1, IBV_WC_RETRY_EXC_ERR);
	scene_close(&scene);
}

static bool stay_in_init(struct ibv_qp_attr *attributes)
{
	return attributes->qp_state == IBV_QPS_INIT;
}

void peer_left_in_init(void)
{
	write_unanswered(stay_in_init);
}

static bool expect_another_psn(struct ibv_qp_attr *attributes)
{
	attributes->rq_psn = 0xffff00;
	return true;
}

void different_psns(void)
{
	write_unanswered(expect_another_psn);
}

void no_receive(void)
{
	struct scene scene = scene_open((struct plan){0});
	if (fixed)
		receive(&scene.b, 2);
	CHECK_EQ(post(&scene.a, 1, IBV_WR_SEND, 8, NULL), 0);
	expect_failure(&scene.a, 1, IBV_WC_RNR_RETRY_EXC_ERR);
	scene_close(&scene);
}

static bool take_another_qkey(struct ibv_qp_attr *attributes)
{
	attributes->qkey = 0x2222;
	return true;
}

void different_qkeys(void)
{
	struct scene scene = scene_open((struct plan){.type = IBV_QPT_UD, .spoil = take_another_qkey});
	receive(&scene.b, 0);
	for (int wr_id = 1; wr_id <= 10; wr_id++) {
		if (fixed && wr_id > 1)
			receive(&scene.b, 0);
		CHECK_EQ(post(&scene.a, wr_id, IBV_WR_SEND, 8, NULL), 0);
		queue_expect(&scene.a.queue, wr_id, IBV_WC_SUCCESS);
		if (fixed)
			queue_expect(&scene.b.queue, 0, IBV_WC_SUCCESS);
	}
	struct ibv_port_attr port = {0};
	for (double start = now(); !fixed && port.qkey_viol_cntr < 10; CHECK(now() - start < TIMEOUT_SECONDS))
		CHECK_EQ(ibv_query_port(scene.device.context, PORT, &port), 0);
	scene_close(&scene);
}

// For the ionic profile.
void too_much_inline_data(void)
{
	struct scene scene = scene_open((struct plan){0});
	struct ibv_qp_init_attr attributes = {.send_cq = scene.a.queue.cq, .recv_cq = scene.a.queue.cq,
					      .cap = {1, 1, 1, 1, fixed ? 224 : 236}, .qp_type = IBV_QPT_RC};
	if (fixed)
		CHECK_EQ(ibv_destroy_qp(ibv_create_qp(scene.device.pd, &attributes)), 0);
	else
		CHECK_REFUSED(ibv_create_qp(scene.device.pd, &attributes), EINVAL);
	scene_close(&scene);
}

// For the ionic profile.
void too_many_reads(void)
{
	struct scene scene = scene_open((struct plan){0});
	struct ibv_qp_attr attributes;
	CHECK_EQ(ibv_query_qp(scene.a.qp, &attributes, 0, &(struct ibv_qp_init_attr){0}), 0);
	attributes.max_dest_rd_atomic = fixed ? 8 : 16;
	for (attributes.qp_state = IBV_QPS_RESET; attributes.qp_state <= IBV_QPS_RTR; attributes.qp_state++)
		CHECK_EQ(ibv_modify_qp(scene.a.qp, &attributes, required_mask(IBV_QPT_RC, attributes.qp_state)),
			 attributes.qp_state == IBV_QPS_RTR && !fixed ? EINVAL : 0);
	scene_close(&scene);
}
