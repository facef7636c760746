#include "queue.h"

#include <sched.h>

#include "check.h"

struct queue queue_create(struct device *device, int capacity, bool extended, struct ibv_comp_channel *channel)
{
	struct queue queue = {0};
	if (extended) {
		struct ibv_cq_init_attr_ex attributes = {
			.cqe = capacity,
			.cq_context = device,
			.channel = channel,
			.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM |
				    IBV_WC_EX_WITH_SRC_QP,
		};
		CHECK(queue.extended = ibv_create_cq_ex(device->context, &attributes));
		queue.cq = ibv_cq_ex_to_cq(queue.extended);
	} else {
		CHECK(queue.cq = ibv_create_cq(device->context, capacity, device, channel, 0));
	}
	CHECK(queue.cq->cqe >= capacity);
	return queue;
}

static bool poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *completion)
{
	int result = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
	if (result == ENOENT)
		return false;
	CHECK_EQ(result, 0);
	*completion = (struct ibv_wc){.wr_id = cq->wr_id, .status = cq->status, .qp_num = ibv_wc_read_qp_num(cq)};
	if (cq->status == IBV_WC_SUCCESS) {
		completion->opcode = ibv_wc_read_opcode(cq);
		completion->byte_len = ibv_wc_read_byte_len(cq);
		completion->wc_flags = ibv_wc_read_wc_flags(cq);
		completion->src_qp = ibv_wc_read_src_qp(cq);
		if (completion->wc_flags & IBV_WC_WITH_IMM)
			completion->imm_data = ibv_wc_read_imm_data(cq);
	}
	ibv_end_poll(cq);
	return true;
}

bool queue_poll(struct queue *queue, struct ibv_wc *completion)
{
	if (queue->extended)
		return poll_extended(queue->extended, completion);
	int polled = ibv_poll_cq(queue->cq, 1, completion);
	CHECK(polled == 0 || polled == 1);
	return polled;
}

struct ibv_wc queue_expect(struct queue *queue, uint64_t wr_id, enum ibv_wc_status status)
{
	struct ibv_wc completion;
	for (double start = now(); !queue_poll(queue, &completion); sched_yield())
		if (now() - start > TIMEOUT_SECONDS)
			FAIL("request %lu never completed", wr_id);
	if (completion.wr_id != wr_id || completion.status != status)
		FAIL("got request %lu with \"%s\", expected request %lu with \"%s\"", completion.wr_id,
		     ibv_wc_status_str(completion.status), wr_id, ibv_wc_status_str(status));
	return completion;
}

void queue_check_empty(struct queue *queue)
{
	struct ibv_wc completion;
	if (queue_poll(queue, &completion))
		FAIL("unexpected completion of request %lu: %s", completion.wr_id, ibv_wc_status_str(completion.status));
}
