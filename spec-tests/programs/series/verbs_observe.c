// Waiting for the device, and printing what it has done.
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "verbs.h"

bool has_sent_unreliably;
struct ibv_wc last_datagram;
struct ibv_grh last_grh;

static uint32_t qp_nums[256];
static int qp_count;
static signed char statuses[4096];
static uint64_t wr_ids;
static uint64_t memory_hash;

// Two connected QPs of the series' own. rdma-emu gives consecutive QPs different pipelines.
static struct ibv_qp *probes[2];
static struct ibv_cq *probe_cq;

static uint64_t hash_memory(void)
{
	uint64_t hash = 0;
	for (size_t i = 0; i < MEMORY / 8; i++)
		hash = ((hash << 5 | hash >> 59) ^ ((const uint64_t *)memory)[i]) * 0x517cc1b727220a95;
	return hash;
}

void begin_observing(void)
{
	set_nonblocking(context->async_fd);
	memset(statuses, -1, sizeof statuses);
	memory_hash = hash_memory();
	if (kernel_device)
		return;
	struct ibv_pd *pd = ibv_alloc_pd(context);
	CHECK(pd && (probe_cq = ibv_create_cq(context, 4, NULL, NULL, 0)));
	struct ibv_qp_init_attr init = {.send_cq = probe_cq, .recv_cq = probe_cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	for (int i = 0; i < 2; i++)
		CHECK(probes[i] = ibv_create_qp(pd, &init));
	for (int i = 0; i < 2; i++)
		connect_plainly(probes[i], probes[!i]->qp_num, &(struct ibv_qp_attr){0});
}

// The probe queues behind the packets that are on their way, and so does its ACK behind their answers.
static void probe(struct ibv_qp *from)
{
	struct ibv_send_wr write = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED}, *bad;
	struct ibv_wc wc;
	CHECK_EQ(ibv_post_send(from, &write, &bad), 0);
	while (!ibv_poll_cq(probe_cq, 1, &wc))
		continue;
	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
}

static void probe_both_ways(int times)
{
	for (int i = 0; i < 2 * times; i++)
		probe(probes[i % 2]);
}

void settle(int round_trips)
{
	if (kernel_device)
		return await_idle_kernel();
	probe_both_ways(round_trips + 2);
	// A UC or UD packet that finds no receive is kept until the program has slept, or run for a while.
	if (has_sent_unreliably) {
		usleep(1500);
		probe_both_ways(2);
	}
	has_sent_unreliably = false;
}

void name_qp(const struct ibv_qp *qp)
{
	CHECK(qp_count < (int)COUNT(qp_nums));
	qp_nums[qp_count++] = qp->qp_num;
}

int qp_name(uint32_t qp_num)
{
	int name = qp_count - 1;
	while (name >= 0 && qp_nums[name] != qp_num)
		name--;
	return name;
}

// A failed completion does not say which queue it is from, so its identifier does: odd ones are receives.
uint64_t next_wr_id(bool is_receive)
{
	CHECK(2 * ++wr_ids < COUNT(statuses));
	return 2 * wr_ids + is_receive;
}

int status_of(uint64_t wr_id)
{
	return statuses[wr_id];
}

struct event {
	enum ibv_event_type type;
	int object;
};

static int by_type_and_object(const void *a, const void *b)
{
	const struct event *left = a, *right = b;
	return (int)left->type - (int)right->type ?: left->object - right->object;
}

static void print_async_events(void)
{
	struct event events[256];
	size_t count = 0;
	for (struct ibv_async_event event; !ibv_get_async_event(context, &event); ibv_ack_async_event(&event)) {
		int object = -1;
		if (event.event_type == IBV_EVENT_CQ_ERR) {
			object = INDEX(cqs, event.element.cq);
		} else if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
			object = INDEX(srqs, event.element.srq);
		} else if (INDEX(qps, event.element.qp) >= 0) {
			struct qp *qp = &qps[INDEX(qps, event.element.qp)];
			object = qp_name(qp->it->qp_num);
			if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED) {
				// Left out: repeated-last-wqe.
				if (qp->has_left_srq)
					continue;
				qp->has_left_srq = true;
			}
		}
		CHECK(count < COUNT(events));
		events[count++] = (struct event){event.event_type, object};
	}
	qsort(events, count, sizeof *events, by_type_and_object);
	for (size_t i = 0; i < count; i++)
		say("  event \"%s\" on %d", ibv_event_type_str(events[i].type), events[i].object);
}

static void print_cq_events(void)
{
	int counts[COUNT(cqs)] = {0};
	struct ibv_cq *cq;
	void *cq_context;
	for (size_t i = 0; i < COUNT(channels); i++) {
		while (channels[i] && !ibv_get_cq_event(channels[i], &cq, &cq_context)) {
			ibv_ack_cq_events(cq, 1);
			CHECK(cq_context == &cqs[INDEX(cqs, cq)]);
			counts[INDEX(cqs, cq)]++;
		}
	}
	for (size_t i = 0; i < COUNT(cqs); i++)
		if (counts[i])
			say("  cq%zu has events=%d", i, counts[i]);
}

static void print_states(void)
{
	for (struct qp *qp = qps; qp < qps + COUNT(qps); qp++) {
		struct ibv_qp_attr attr;
		struct ibv_qp_init_attr init;
		if (!qp->it)
			continue;
		CHECK_EQ(ibv_query_qp(qp->it, &attr, IBV_QP_STATE, &init), 0);
		if (attr.qp_state != qp->state)
			say("  qp%d is in state %d", qp_name(qp->it->qp_num), qp->state = attr.qp_state);
	}
}

// Prints the IP header of each datagram that has come, and wipes it: its addresses and ID are accidents.
static void print_ip_headers(void)
{
	for (int i = 0; i < BUFFERS; i++) {
		uint8_t *grh = memory + (INBOX * BUFFERS + i) * BUFFER;
		const struct iphdr *ip = (const void *)(grh + 20);
		if (memcmp(&ip->saddr, own_gid.raw + 12, 4) || ip->daddr != ip->saddr)
			continue;
		say("  header in inbox %d: version=%d tos=%#x ttl=%d protocol=%d", i, ip->version, ip->tos, ip->ttl, ip->protocol);
		memcpy(&last_grh, grh, sizeof last_grh);
		memset(grh, 0, sizeof last_grh);
	}
}

void observe(void)
{
	print_async_events();
	print_cq_events();
	print_states();
	print_ip_headers();
	uint64_t hash = hash_memory();
	if (hash != memory_hash)
		say("  memory %08x", (unsigned)((memory_hash = hash) >> 32));
}

static int poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *wcs)
{
	int count = 0, error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
	for (; !error; error = ibv_next_poll(cq)) {
		wcs[count++] = (struct ibv_wc){
			.wr_id = cq->wr_id,
			.status = cq->status,
			.opcode = ibv_wc_read_opcode(cq),
			.byte_len = ibv_wc_read_byte_len(cq),
			.imm_data = ibv_wc_read_imm_data(cq),
			.qp_num = ibv_wc_read_qp_num(cq),
			.src_qp = ibv_wc_read_src_qp(cq),
			.wc_flags = ibv_wc_read_wc_flags(cq),
			.slid = ibv_wc_read_slid(cq),
			.sl = ibv_wc_read_sl(cq),
		};
	}
	if (count)
		ibv_end_poll(cq);
	CHECK_EQ(error, ENOENT);
	return count;
}

static void print_success(const struct ibv_wc *wc)
{
	bool is_receive = wc->opcode & IBV_WC_RECV;
	put(" opcode=%d flags=%#x", wc->opcode, wc->wc_flags);
	if (is_receive || wc->opcode == IBV_WC_RDMA_READ || wc->opcode == IBV_WC_COMP_SWAP || wc->opcode == IBV_WC_FETCH_ADD)
		put(" bytes=%u", wc->byte_len);
	if (is_receive && wc->wc_flags & IBV_WC_WITH_IMM)
		put(" imm=%u", ntohl(wc->imm_data));
	for (size_t i = 0; wc->wc_flags & IBV_WC_WITH_INV && i < COUNT(windows); i++)
		if (windows[i].it && windows[i].it->rkey == wc->invalidated_rkey)
			put(" invalidated=mw%zu", i);
	for (struct qp *qp = qps; is_receive && qp < qps + COUNT(qps); qp++) {
		if (qp->it && qp->it->qp_num == wc->qp_num && qp->it->qp_type == IBV_QPT_UD) {
			put(" from=qp%d slid=%d sl=%d", qp_name(wc->src_qp), wc->slid, wc->sl);
			last_datagram = *wc;
		}
	}
}

void drain(struct cq *cq)
{
	static struct ibv_wc wcs[ROOMY_CQ];
	int count = cq->extended ? poll_extended(cq->extended, wcs) : ibv_poll_cq(cq->it, COUNT(wcs), wcs);
	CHECK(count >= 0);
	// Only the completions of one work queue have an order.
	for (int queue = 0; count && queue < 2 * qp_count; queue++) {
		for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
			CHECK(qp_name(wc->qp_num) >= 0 && wc->wr_id < COUNT(statuses));
			if (wc->qp_num != qp_nums[queue / 2] || wc->wr_id % 2 != (unsigned)queue % 2)
				continue;
			statuses[wc->wr_id] = wc->status;
			put("  cq%td: qp%d %s #%d status=%d", cq - cqs, queue / 2, queue % 2 ? "receive" : "send", (int)wc->wr_id, wc->status);
			if (wc->status == IBV_WC_SUCCESS)
				print_success(wc);
			say("%s", "");
		}
	}
}

void drain_all(void)
{
	for (struct cq *cq = cqs; cq < cqs + COUNT(cqs); cq++)
		if (cq->it)
			drain(cq);
}

void finish_traffic(int round_trips)
{
	settle(round_trips);
	if (chance(80))
		drain_all();
	observe();
}
