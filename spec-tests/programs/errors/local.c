// Errors that stay on one side, and flushes that the program asks for.
#include "cases.h"
#include "scene.h"

#define GRH_LENGTH 40

static void check_responder_unharmed(struct scene *scene)
{
	CHECK_EQ(endpoint_state(&scene->pair.responder), IBV_QPS_RTS);
	queue_check_empty(&scene->pair.responder.receives);
}

void bad_send_key(void)
{
	for (int out_of_bounds = 0; out_of_bounds < 2; out_of_bounds++) {
		doing("%s", out_of_bounds ? "an SGE that runs past its region" : "a wrong lkey");
		struct scene scene;
		scene_open(&scene, (struct options){.type = IBV_QPT_RC}, 100);
		struct ibv_send_wr request = scene_request(&scene, IBV_WR_RDMA_WRITE);
		struct ibv_sge piece = *request.sg_list;
		if (out_of_bounds)
			piece.addr = (uintptr_t)scene.source.bytes + scene.source.size - piece.length + 1;
		else
			piece.lkey = ~piece.lkey;
		request.sg_list = &piece;
		scene_check_failure(&scene, request, IBV_WC_LOC_PROT_ERR);
		check_responder_unharmed(&scene);
		scene_close(&scene);
	}
}

void oversized_datagram(void)
{
	struct scene scene;
	scene_open(&scene, (struct options){.type = IBV_QPT_UD}, 4097);
	post_receive(&scene.pair.responder, FAILING, &scene.target);
	struct ibv_send_wr request = scene_request(&scene, IBV_WR_SEND);
	post_send(&scene.pair.requester, &request);
	queue_expect(&scene.pair.requester.sends, FAILING, IBV_WC_LOC_LEN_ERR);
	check_responder_unharmed(&scene);
	scene_close(&scene);
}

// The second datagram gets the only receive, which shows that the first was dropped.
void wrong_qkey(void)
{
	struct scene scene;
	scene_open(&scene, (struct options){.type = IBV_QPT_UD}, 100);
	struct area inbox = area_create(scene.far.pd, GRH_LENGTH + 100, 1, 3);
	post_receive(&scene.pair.responder, LATE, &inbox);
	struct ibv_send_wr wrong = scene_request(&scene, IBV_WR_SEND), right = wrong;
	wrong.wr.ud.remote_qkey++;
	wrong.next = &right;
	right.wr_id = LATE;
	right.num_sge = 0;
	post_send(&scene.pair.requester, &wrong);
	queue_expect(&scene.pair.requester.sends, FAILING, IBV_WC_SUCCESS);
	queue_expect(&scene.pair.requester.sends, LATE, IBV_WC_SUCCESS);
	CHECK_EQ(queue_expect(&scene.pair.responder.receives, LATE, IBV_WC_SUCCESS).byte_len, GRH_LENGTH);
	check_responder_unharmed(&scene);
	area_destroy(&inbox);
	scene_close(&scene);
}

void retries_exhausted(void)
{
	struct scene scene;
	scene_open(&scene, (struct options){.type = IBV_QPT_RC}, 100);
	struct endpoint *requester = &scene.pair.requester;
	endpoint_move(&scene.pair.responder, scene.pair.responder.peer, IBV_QPS_RESET);
	post_spare_receives(requester);
	struct ibv_send_wr request = scene_request(&scene, IBV_WR_RDMA_WRITE), behind = request;
	behind.wr_id = BEHIND;
	request.next = &behind;

	double start = now();
	post_send(requester, &request);
	queue_expect(&requester->sends, FAILING, IBV_WC_RETRY_EXC_ERR);
	// retry_cnt 7 allows eight transmissions, and timeout 14 gives each 67.1 ms.
	CHECK(now() - start >= 8 * 0.067);
	queue_expect(&requester->sends, BEHIND, IBV_WC_WR_FLUSH_ERR);
	check_receives_flushed(requester);
	scene_close(&scene);
}

void rnr_retries_exhausted(void)
{
	struct scene scene;
	scene_open(&scene, (struct options){IBV_QPT_RC, .no_rnr_retry = true}, 100);
	scene_check_failure(&scene, scene_request(&scene, IBV_WR_SEND), IBV_WC_RNR_RETRY_EXC_ERR);
	check_responder_unharmed(&scene);
	scene_close(&scene);
}

void flush_and_reuse(void)
{
	struct scene scene;
	scene_open(&scene, (struct options){.type = IBV_QPT_RC}, 3000);
	struct endpoint *requester = &scene.pair.requester, *responder = &scene.pair.responder;
	// The responder has no receive, so these wait.
	struct ibv_send_wr request = scene_request(&scene, IBV_WR_SEND);
	for (request.wr_id = 0; request.wr_id < 10; request.wr_id++)
		post_send(requester, &request);
	post_spare_receives(requester);
	endpoint_move(requester, requester->peer, IBV_QPS_ERR);
	for (int wr_id = 0; wr_id < 10; wr_id++)
		queue_expect(&requester->sends, wr_id, IBV_WC_WR_FLUSH_ERR);
	check_receives_flushed(requester);

	doing("the same QPs after RESET");
	endpoint_move(requester, requester->peer, IBV_QPS_RESET);
	endpoint_move(responder, responder->peer, IBV_QPS_RESET);
	device_check_no_event(&scene.far);
	// Old packets may still be on their way, and must look like duplicates.
	requester->psn_offset = 1000;
	pair_connect(&scene.pair);
	area_fill(&scene.source, 7);
	post_receive(responder, LATE, &scene.target);
	post_send(requester, &request);
	queue_expect(&requester->sends, request.wr_id, IBV_WC_SUCCESS);
	queue_expect(&responder->receives, LATE, IBV_WC_SUCCESS);
	area_expect_pattern(&scene.target, 0, 7, scene.target.length);
	scene_close(&scene);
}

// A shared receive belongs to no QP, so it is not flushed with one.
void last_wqe_reached(void)
{
	struct device device = device_open();
	struct ibv_srq *srq = ibv_create_srq(device.pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
	CHECK(srq);
	struct pair pair = pair_create(&device, (struct options){IBV_QPT_RC, .srq = srq});
	post_spare_receives(&pair.responder);
	endpoint_move(&pair.responder, pair.responder.peer, IBV_QPS_ERR);
	check_qp_event(&pair.responder, IBV_EVENT_QP_LAST_WQE_REACHED);
	device_check_no_event(&device);
	queue_check_empty(&pair.responder.receives);
	pair_destroy(&pair);
	CHECK_EQ(ibv_destroy_srq(srq), 0);
	device_close(&device);
}
