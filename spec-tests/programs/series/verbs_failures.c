// Steps that wait for a timer, or break a CQ. Each has two QPs of its own.
#include <unistd.h>

#include "verbs.h"

struct ends {
	struct ibv_cq *cqs[2];
	struct ibv_qp *qps[2];
};

static struct ends create_ends(int cqe)
{
	struct ends ends;
	struct ibv_pd *pd = some_pd();
	for (int i = 0; i < 2; i++) {
		CHECK(ends.cqs[i] = ibv_create_cq(context, cqe, NULL, NULL, 0));
		struct ibv_qp_init_attr init = {.send_cq = ends.cqs[i], .recv_cq = ends.cqs[i], .cap = {8, 8, 1, 1, 0}, .qp_type = IBV_QPT_RC};
		CHECK(ends.qps[i] = ibv_create_qp(pd, &init));
	}
	return ends;
}

static void destroy_ends(struct ends *ends)
{
	settle(0);
	observe();
	for (int i = 0; i < 2; i++) {
		struct ibv_qp_attr attr;
		struct ibv_qp_init_attr init;
		CHECK_EQ(ibv_query_qp(ends->qps[i], &attr, IBV_QP_STATE, &init), 0);
		say("  the %s is in state %d", i ? "responder" : "requester", attr.qp_state);
		CHECK_EQ(ibv_destroy_qp(ends->qps[i]), 0);
		CHECK_EQ(ibv_destroy_cq(ends->cqs[i]), 0);
	}
}

static void post_empty(struct ibv_qp *qp, enum ibv_wr_opcode opcode, int flags)
{
	struct ibv_send_wr wr = {.opcode = opcode, .send_flags = flags}, *bad;
	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
}

static void await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(1000);
	say("  status=%d", wc.status);
}

void step_unanswered(void)
{
	struct ends ends = create_ends(8);
	struct ibv_qp_attr retries = {.timeout = 8, .retry_cnt = below(3)};
	enum ibv_wr_opcode opcode = PICK(IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
	say("opcode %d, unsignaled, to a QP in RESET with retry_cnt=%d", opcode, retries.retry_cnt);
	connect_plainly(ends.qps[0], ends.qps[1]->qp_num, &retries);
	post_empty(ends.qps[0], opcode, 0);
	await_completion(ends.cqs[0]);
	destroy_ends(&ends);
}

void step_not_ready(void)
{
	struct ends ends = create_ends(8);
	struct ibv_qp_attr retries = {.rnr_retry = PICK(1, 2, 7)};
	enum ibv_wr_opcode opcode = PICK(IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM);
	say("opcode %d before any receive, with rnr_retry=%d", opcode, retries.rnr_retry);
	for (int i = 0; i < 2; i++)
		connect_plainly(ends.qps[i], ends.qps[!i]->qp_num, &retries);
	post_empty(ends.qps[0], opcode, IBV_SEND_SIGNALED);
	if (retries.rnr_retry == 7) {
		struct ibv_recv_wr receive = {0}, *bad;
		settle(1);
		CHECK_EQ(ibv_post_recv(ends.qps[1], &receive, &bad), 0);
		await_completion(ends.cqs[1]);
	}
	await_completion(ends.cqs[0]);
	destroy_ends(&ends);
}

void step_overrun(void)
{
	struct ends ends = create_ends(3);
	int extra = below(2);
	say("%d completions on a CQ of %d", ends.cqs[0]->cqe + extra, ends.cqs[0]->cqe);
	for (int i = 0; i < 2; i++)
		connect_plainly(ends.qps[i], ends.qps[!i]->qp_num, &(struct ibv_qp_attr){0});
	for (int i = 0; i < ends.cqs[0]->cqe + extra; i++)
		post_empty(ends.qps[0], IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED);
	settle(1);
	struct ibv_wc wcs[8];
	say("  polled %d", ibv_poll_cq(ends.cqs[0], COUNT(wcs), wcs));
	destroy_ends(&ends);
}
