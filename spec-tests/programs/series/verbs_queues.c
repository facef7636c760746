// Steps on completion channels, CQs and SRQs.
#include "verbs.h"

void step_create_channel(void)
{
	struct ibv_comp_channel **channel = VACANT(channels);
	if (!channel)
		return;
	put("create_comp_channel channel%td", channel - channels);
	if (made(*channel = ibv_create_comp_channel(context)))
		set_nonblocking((*channel)->fd);
}

void step_destroy_channel(void)
{
	struct ibv_comp_channel **channel = LIVE(channels);
	if (!channel)
		return;
	put("destroy_comp_channel channel%td", channel - channels);
	if (done(ibv_destroy_comp_channel(*channel)))
		*channel = NULL;
}

void step_create_cq(void)
{
	struct cq *cq = VACANT(cqs);
	if (!cq)
		return;
	struct ibv_cq_init_attr_ex attr = {.cqe = ROOMY_CQ, .cq_context = cq, .wc_flags = IBV_WC_STANDARD_FLAGS};
	if (chance(70)) {
		if (!LIVE(channels))
			step_create_channel();
		attr.channel = *LIVE(channels);
	}
	if (mistake())
		attr.cqe = PICK(0, -1, 32768);
	else if (mistake())
		attr.comp_vector = PICK(-1, 1000);
	put("create_cq cq%td cqe=%d channel=%d vector=%d", cq - cqs, attr.cqe, INDEX(channels, attr.channel), attr.comp_vector);
	if (chance(60)) {
		*cq = (struct cq){.it = ibv_create_cq(context, attr.cqe, cq, attr.channel, attr.comp_vector)};
	} else {
		if (chance(20))
			attr.wc_flags |= PICK(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, IBV_WC_EX_WITH_CVLAN, IBV_WC_EX_WITH_FLOW_TAG,
					      IBV_WC_EX_WITH_TM_INFO);
		if (!attr.comp_vector && attr.cqe == ROOMY_CQ && chance(20)) {
			attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
			attr.flags = PICK(0, IBV_CREATE_CQ_ATTR_SINGLE_THREADED, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
		}
		put(" extended wc_flags=%#x flags=%#x", (unsigned)attr.wc_flags, attr.flags);
		cq->extended = ibv_create_cq_ex(context, &attr);
		cq->it = cq->extended ? ibv_cq_ex_to_cq(cq->extended) : NULL;
	}
	if (made(cq->it))
		say("  cqe=%d", cq->it->cqe);
}

struct cq *some_cq(void)
{
	while (!LIVE(cqs))
		step_create_cq();
	return LIVE(cqs);
}

void step_destroy_cq(void)
{
	struct cq *cq = LIVE(cqs);
	if (!cq)
		return;
	put("destroy_cq cq%td", cq - cqs);
	if (done(ibv_destroy_cq(cq->it)))
		*cq = (struct cq){0};
}

static void resize(struct cq *cq, int cqe)
{
	put("resize_cq cq%td cqe=%d", cq - cqs, cqe);
	if (done(ibv_resize_cq(cq->it, cqe)))
		say("  cqe=%d", cq->it->cqe);
}

void step_resize_cq(void)
{
	struct cq *cq = some_cq();
	resize(cq, PICK(0, 1, 2, 5, 64, 32768));
	resize(cq, ROOMY_CQ);
}

void step_arm(void)
{
	struct cq *cq = some_cq();
	int solicited_only = chance(40);
	put("req_notify_cq cq%td solicited_only=%d", cq - cqs, solicited_only);
	done(ibv_req_notify_cq(cq->it, solicited_only));
	settle(0);
	observe();
}

// Reads a field of an extended completion that the CQ was not made for.
void step_unrequested_field(void)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 1, .wc_flags = IBV_WC_EX_WITH_QP_NUM});
	CHECK(cq);
	struct ibv_qp_init_attr init = {.send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq), .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	struct ibv_qp *qp = ibv_create_qp(some_pd(), &init);
	CHECK(qp);
	connect_plainly(qp, qp->qp_num, &(struct ibv_qp_attr){0});
	struct ibv_send_wr write = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED}, *bad;
	CHECK_EQ(ibv_post_send(qp, &write, &bad), 0);
	settle(1);
	CHECK_EQ(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}), 0);
	put("read byte_len, which was not in wc_flags -> ");
	say("%u", ibv_wc_read_byte_len(cq));
	ibv_end_poll(cq);
	CHECK_EQ(ibv_destroy_qp(qp), 0);
}

static void query_srq(struct srq *srq)
{
	struct ibv_srq_attr attr;
	CHECK_EQ(ibv_query_srq(srq->it, &attr), 0);
	say("  srq%td has max_wr=%u max_sge=%u limit=%u", srq - srqs, attr.max_wr, srq->max_sge = attr.max_sge, attr.srq_limit);
}

void step_create_srq(void)
{
	struct srq *srq = VACANT(srqs);
	if (!srq)
		return;
	struct ibv_srq_init_attr_ex init = {.comp_mask = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE, .pd = some_pd()};
	init.attr.max_wr = mistake() ? PICK(0, 1 << 21) : PICK(1, 4, 7, 10);
	init.attr.max_sge = mistake() ? PICK(0, 28) : PICK(1, 2, 3);
	init.attr.srq_limit = PICK(0, 0, 0, 0, 2);
	put("create_srq srq%td pd%d max_wr=%u max_sge=%u limit=%u", srq - srqs, INDEX(pds, init.pd), init.attr.max_wr, init.attr.max_sge,
	    init.attr.srq_limit);
	if (chance(30)) {
		put(" extended");
		srq->it = ibv_create_srq_ex(context, &init);
	} else {
		struct ibv_srq_init_attr plain = {.attr = init.attr};
		srq->it = ibv_create_srq(init.pd, &plain);
		init.attr = plain.attr;
	}
	if (made(srq->it)) {
		say("  granted max_wr=%u max_sge=%u", init.attr.max_wr, init.attr.max_sge);
		query_srq(srq);
		// Soft-RoCE has armed the limit.
		CHECK_EQ(ibv_modify_srq(srq->it, &(struct ibv_srq_attr){0}, IBV_SRQ_LIMIT), 0);
	}
}

struct srq *some_srq(void)
{
	while (!LIVE(srqs))
		step_create_srq();
	return LIVE(srqs);
}

void step_destroy_srq(void)
{
	struct srq *srq = LIVE(srqs);
	if (!srq)
		return;
	put("destroy_srq srq%td", srq - srqs);
	if (done(ibv_destroy_srq(srq->it)))
		srq->it = NULL;
}

void step_modify_srq(void)
{
	struct srq *srq = some_srq();
	int mask = PICK(IBV_SRQ_LIMIT, IBV_SRQ_LIMIT, IBV_SRQ_MAX_WR, IBV_SRQ_LIMIT | IBV_SRQ_MAX_WR, 0);
	struct ibv_srq_attr attr = {0};
	attr.max_wr = PICK(0, 1, 3, 8, 15, 1 << 21);
	attr.srq_limit = PICK(0, 1, 1, 2, 3, 100);
	// Left out: srq-limit-while-resizing.
	if (mask == (IBV_SRQ_LIMIT | IBV_SRQ_MAX_WR) && attr.srq_limit < 100)
		attr.srq_limit = 1;
	put("modify_srq srq%td mask=%d max_wr=%u limit=%u", srq - srqs, mask, attr.max_wr, attr.srq_limit);
	done(ibv_modify_srq(srq->it, &attr, mask));
	query_srq(srq);
	observe();
}
