#include "scene.h"

void scene_open(struct scene *scene, struct options options, uint32_t length)
{
	scene->near = device_open();
	scene->far = device_open();
	scene->pair = (struct pair){endpoint_create(&scene->near, options), endpoint_create(&scene->far, options)};
	pair_connect(&scene->pair);
	scene->source = area_create(scene->near.pd, length, 1, 1);
	scene->target = area_create(scene->far.pd, length, 1, 2);
}

void scene_close(struct scene *scene)
{
	area_check(&scene->source);
	area_check(&scene->target);
	device_check_no_event(&scene->near);
	device_check_no_event(&scene->far);
	pair_destroy(&scene->pair);
	area_destroy(&scene->source);
	area_destroy(&scene->target);
	device_close(&scene->near);
	device_close(&scene->far);
}

struct ibv_send_wr scene_request(struct scene *scene, enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr request =
		request_for(&scene->pair.requester, FAILING, opcode, &scene->source, remote_of(&scene->target));
	if (is_atomic(opcode))
		request.wr.atomic.compare_add = 1;
	return request;
}

void scene_check_failure(struct scene *scene, struct ibv_send_wr request, enum ibv_wc_status status)
{
	struct endpoint *requester = &scene->pair.requester;
	struct ibv_send_wr before = request_for(requester, BEFORE, IBV_WR_RDMA_WRITE, &(struct area){0}, (struct remote){0});
	// These would change `target` if they ran.
	struct ibv_send_wr behind = scene_request(scene, IBV_WR_RDMA_WRITE), last = behind, late = behind;
	behind.wr_id = BEHIND;
	last.wr_id = LAST_BEHIND;
	late.wr_id = LATE;
	request.send_flags = behind.send_flags = 0;
	before.next = &request;
	request.next = &behind;
	behind.next = &last;
	post_spare_receives(requester);
	post_send(requester, &before);

	queue_expect(&requester->sends, BEFORE, IBV_WC_SUCCESS);
	CHECK_EQ(queue_expect(&requester->sends, FAILING, status).qp_num, requester->qp->qp_num);
	queue_expect(&requester->sends, BEHIND, IBV_WC_WR_FLUSH_ERR);
	queue_expect(&requester->sends, LAST_BEHIND, IBV_WC_WR_FLUSH_ERR);
	check_receives_flushed(requester);
	post_send(requester, &late);
	queue_expect(&requester->sends, LATE, IBV_WC_WR_FLUSH_ERR);
	queue_check_empty(&requester->sends);
}

void post_spare_receives(struct endpoint *endpoint)
{
	post_receive(endpoint, BEHIND, &(struct area){0});
	post_receive(endpoint, LAST_BEHIND, &(struct area){0});
}

void check_receives_flushed(struct endpoint *endpoint)
{
	queue_expect(&endpoint->receives, BEHIND, IBV_WC_WR_FLUSH_ERR);
	queue_expect(&endpoint->receives, LAST_BEHIND, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(endpoint_state(endpoint), IBV_QPS_ERR);
	// rxe's provider does not tell the kernel of a receive, so one that is posted in ERR stays there.
	if (!ON_SOFT_ROCE) {
		post_receive(endpoint, LATE, &(struct area){0});
		queue_expect(&endpoint->receives, LATE, IBV_WC_WR_FLUSH_ERR);
	}
	queue_check_empty(&endpoint->receives);
}

void check_qp_event(struct endpoint *endpoint, enum ibv_event_type type)
{
	struct ibv_async_event event = device_next_event(endpoint->device);
	CHECK_EQ(event.event_type, type);
	CHECK(event.element.qp == endpoint->qp);
}
