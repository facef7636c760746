// Work requests that are refused at the post.
#include "../common/check.h"
#include "../common/post.h"
#include "cases.h"

static const struct ibv_send_wr empty_send = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};

static void check_send_refused(struct endpoint *endpoint, struct ibv_send_wr request, int code)
{
	struct ibv_send_wr *refused = NULL;
	CHECK_EQ(ibv_post_send(endpoint->qp, &request, &refused), code);
	CHECK(refused == &request);
}

static void check_receive_refused(struct endpoint *endpoint, struct ibv_recv_wr request, int code)
{
	struct ibv_recv_wr *refused = NULL;
	CHECK_EQ(ibv_post_recv(endpoint->qp, &request, &refused), code);
	CHECK(refused == &request);
}

void early_posts(void)
{
	struct device device = device_open();
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	check_receive_refused(&endpoint, (struct ibv_recv_wr){0}, EINVAL);
	check_send_refused(&endpoint, empty_send, EINVAL);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTR; state++) {
		doing("state %d", state);
		endpoint_move(&endpoint, endpoint_address(&endpoint), state);
		post_receive(&endpoint, state, &(struct area){0});
		check_send_refused(&endpoint, empty_send, EINVAL);
	}
	queue_check_empty(&endpoint.sends);
	endpoint_destroy(&endpoint);
	device_close(&device);
}

static void check_opcode_refused(struct device *device, enum ibv_qp_type type, enum ibv_wr_opcode opcode, struct area *area)
{
	doing("opcode %d on QP type %d", opcode, type);
	struct pair pair = pair_create(device, (struct options){.type = type});
	check_send_refused(&pair.requester, request_for(&pair.requester, 1, opcode, area, remote_of(area)), EINVAL);
	pair_destroy(&pair);
}

// The requests before the bad one go out. It and those behind it do not.
static void check_chain_stops(struct pair *pair, struct ibv_send_wr bad)
{
	struct ibv_send_wr first = empty_send, last = empty_send, *refused = NULL;
	first.wr_id = 1;
	first.next = &bad;
	bad.next = &last;
	post_receive(&pair->responder, 1, &(struct area){0});
	CHECK_EQ(ibv_post_send(pair->requester.qp, &first, &refused), EINVAL);
	CHECK(refused == &bad);

	last.wr_id = 2;
	post_receive(&pair->responder, 2, &(struct area){0});
	post_send(&pair->requester, &last);
	for (int wr_id = 1; wr_id <= 2; wr_id++) {
		queue_expect(&pair->requester.sends, wr_id, IBV_WC_SUCCESS);
		queue_expect(&pair->responder.receives, wr_id, IBV_WC_SUCCESS);
	}
}

void bad_requests(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	struct area word = area_create(device.pd, 8, 1, 0);
	struct area beyond_inline = area_create(device.pd, pair.requester.capacity.max_inline_data + 1, 1, 0);

	doing("too many SGEs");
	struct ibv_sge pieces[MAX_SGE + 1];
	for (size_t i = 0; i < COUNT(pieces); i++)
		pieces[i] = word.pieces[0];
	check_chain_stops(&pair, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = pieces, .num_sge = COUNT(pieces)});
	check_receive_refused(&pair.responder, (struct ibv_recv_wr){.sg_list = pieces, .num_sge = COUNT(pieces)}, EINVAL);

	doing("too much inline data");
	struct ibv_send_wr request = request_for(&pair.requester, 0, IBV_WR_SEND, &beyond_inline, (struct remote){0});
	request.send_flags |= IBV_SEND_INLINE;
	check_chain_stops(&pair, request);
	pair_destroy(&pair);

	check_opcode_refused(&device, IBV_QPT_UC, IBV_WR_RDMA_READ, &word);
	check_opcode_refused(&device, IBV_QPT_UC, IBV_WR_ATOMIC_FETCH_AND_ADD, &word);
	check_opcode_refused(&device, IBV_QPT_UD, IBV_WR_RDMA_WRITE, &word);
	area_destroy(&word);
	area_destroy(&beyond_inline);
	device_close(&device);
}

// The responder posts no receive, so the sends stay queued.
void full_queues(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	struct endpoint *endpoint = &pair.requester;
	for (uint32_t i = 0; i < endpoint->capacity.max_recv_wr; i++)
		post_receive(endpoint, i, &(struct area){0});
	check_receive_refused(endpoint, (struct ibv_recv_wr){0}, ENOMEM);

	struct ibv_send_wr request = empty_send;
	for (uint32_t i = 0; i < endpoint->capacity.max_send_wr; i++)
		post_send(endpoint, &request);
	check_send_refused(endpoint, request, ENOMEM);
	pair_destroy(&pair);
	device_close(&device);
}
