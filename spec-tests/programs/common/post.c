#include "post.h"

#include "check.h"

struct remote remote_of(const struct area *area)
{
	// A zero-length access checks no key, so it is given none.
	return area->length ? (struct remote){area->pieces[0].addr, area->mr->rkey} : (struct remote){0};
}

bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

struct ibv_send_wr request_for(const struct endpoint *endpoint, uint64_t wr_id, enum ibv_wr_opcode opcode,
			       struct area *local, struct remote remote)
{
	struct ibv_send_wr request = {
		.wr_id = wr_id,
		.sg_list = local->pieces,
		.num_sge = local->piece_count,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
	};
	if (endpoint->options.type == IBV_QPT_UD) {
		request.wr.ud.ah = endpoint->ah;
		request.wr.ud.remote_qpn = endpoint->peer.qpn;
		request.wr.ud.remote_qkey = QKEY;
	} else if (is_atomic(opcode)) {
		request.wr.atomic.remote_addr = remote.address;
		request.wr.atomic.rkey = remote.rkey;
	} else {
		request.wr.rdma.remote_addr = remote.address;
		request.wr.rdma.rkey = remote.rkey;
	}
	return request;
}

static void build_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *request)
{
	switch (request->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, request->imm_data);
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, request->wr.rdma.rkey, request->wr.rdma.remote_addr, request->imm_data);
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, request->wr.atomic.rkey, request->wr.atomic.remote_addr,
					request->wr.atomic.compare_add);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, request->wr.atomic.rkey, request->wr.atomic.remote_addr,
				      request->wr.atomic.compare_add, request->wr.atomic.swap);
		break;
	default:
		FAIL("no builder for opcode %d", request->opcode);
	}
}

static void build_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *request)
{
	const struct ibv_sge *pieces = request->sg_list;
	if (request->send_flags & IBV_SEND_INLINE) {
		struct ibv_data_buf buffers[MAX_SGE];
		for (int i = 0; i < request->num_sge; i++)
			buffers[i] = (struct ibv_data_buf){(void *)pieces[i].addr, pieces[i].length};
		if (request->num_sge == 1)
			ibv_wr_set_inline_data(qp, buffers[0].addr, buffers[0].length);
		else
			ibv_wr_set_inline_data_list(qp, request->num_sge, buffers);
	} else if (request->num_sge == 1) {
		ibv_wr_set_sge(qp, pieces->lkey, pieces->addr, pieces->length);
	} else {
		ibv_wr_set_sge_list(qp, request->num_sge, pieces);
	}
}

static void post_extended(struct endpoint *endpoint, const struct ibv_send_wr *chain)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(endpoint->qp);
	CHECK(qp);
	ibv_wr_start(qp);
	for (const struct ibv_send_wr *request = chain; request; request = request->next) {
		qp->wr_id = request->wr_id;
		// In this style the setter makes a request inline, and the flag has no part in it, except to rxe's provider.
		qp->wr_flags = request->send_flags & (ON_SOFT_ROCE ? ~0 : ~IBV_SEND_INLINE);
		build_operation(qp, request);
		if (endpoint->options.type == IBV_QPT_UD)
			ibv_wr_set_ud_addr(qp, request->wr.ud.ah, request->wr.ud.remote_qpn, request->wr.ud.remote_qkey);
		build_data(qp, request);
	}
	CHECK_EQ(ibv_wr_complete(qp), 0);
}

void post_send(struct endpoint *endpoint, struct ibv_send_wr *chain)
{
	struct ibv_send_wr *refused;
	if (endpoint->options.extended_post)
		post_extended(endpoint, chain);
	else
		CHECK_EQ(ibv_post_send(endpoint->qp, chain, &refused), 0);
}

void post_receive(struct endpoint *endpoint, uint64_t wr_id, struct area *area)
{
	struct ibv_recv_wr request = {.wr_id = wr_id, .sg_list = area->pieces, .num_sge = area->piece_count}, *refused;
	if (endpoint->options.srq)
		CHECK_EQ(ibv_post_srq_recv(endpoint->options.srq, &request, &refused), 0);
	else
		CHECK_EQ(ibv_post_recv(endpoint->qp, &request, &refused), 0);
}

void check_pair_works(struct pair *pair)
{
	struct ibv_pd *pd = pair->requester.device->pd;
	struct area from = area_create(pd, 5000, 2, 1), to = area_create(pd, 5000, 3, 2);
	area_fill(&from, 3);
	post_receive(&pair->responder, 1, &to);
	struct ibv_send_wr request = request_for(&pair->requester, 2, IBV_WR_SEND, &from, (struct remote){0});
	post_send(&pair->requester, &request);
	queue_expect(&pair->requester.sends, 2, IBV_WC_SUCCESS);
	queue_expect(&pair->responder.receives, 1, IBV_WC_SUCCESS);
	area_expect_pattern(&to, 0, 3, 5000);
	area_check(&to);
	area_destroy(&from);
	area_destroy(&to);
}

struct pair working_pair(struct device *device)
{
	struct pair pair = pair_create(device, (struct options){.type = IBV_QPT_RC});
	check_pair_works(&pair);
	return pair;
}
