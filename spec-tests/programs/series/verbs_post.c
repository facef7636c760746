// Steps that post work.
#include <arpa/inet.h>

#include "verbs.h"

#define MOST_REQUESTS 4
// The requests that may wait in SQD. They must not come round to the same buffers.
#define MOST_WAITING 8

// Cuts a buffer into so many entries. The first has room for a datagram's header, if the buffer does.
static void cut(struct ibv_sge *sges, int count, uint64_t address, uint32_t length, uint32_t lkey)
{
	for (int i = 0; i < count; i++) {
		uint32_t least = i == 0 && length >= 40 ? 40 : 0;
		uint32_t piece = i == count - 1 ? length : least + below(length - least + 1);
		sges[i] = (struct ibv_sge){address, piece, lkey};
		address += piece;
		length -= piece;
	}
}

// Makes the last entry one that its key does not open.
static void spoil_entry(struct ibv_sge *sge, const struct region *region)
{
	if (chance(50)) {
		put(" wrong-lkey");
		sge->lkey ^= 0x55;
	} else {
		put(" outside-region");
		sge->addr = region->iova + MEMORY;
	}
}

static int some_sge_count(uint32_t most)
{
	// Left out: entries-beyond-none.
	if (most && mistake())
		return most < MOST_SGES ? most + 1 : 0;
	return most ? 1 + below(most < MOST_SGES ? most : MOST_SGES) : 0;
}

static bool receive_into(struct qp *qp, struct srq *srq, int count)
{
	struct ibv_recv_wr wrs[MOST_REQUESTS], *bad = NULL;
	struct ibv_sge sges[MOST_REQUESTS][MOST_SGES];
	for (int i = 0; i < count; i++) {
		// Soft-RoCE looks for the key in the QP's domain, even if the receive is an SRQ's.
		struct region *region = some_region(srq && mistake() ? srq->it->pd : qp->it->pd);
		uint32_t length = mistake() ? PICK(0, 39, 64, 1024) : BUFFER;
		int entries = some_sge_count(srq ? srq->max_sge : qp->it->srq ? 1 : qp->cap.max_recv_sge);
		wrs[i] = (struct ibv_recv_wr){next_wr_id(true), i + 1 < count ? &wrs[i + 1] : NULL, sges[i], entries};
		cut(sges[i], entries, region->iova + next_buffer(INBOX), length, region->lkey);
		put("receive #%d mr%td length=%u sges=%d", (int)wrs[i].wr_id, region - regions, length, entries);
		if (entries && mistake())
			spoil_entry(&sges[i][entries - 1], region);
		say("%s", "");
	}
	int error = srq ? ibv_post_srq_recv(srq->it, wrs, &bad) : ibv_post_recv(qp->it, wrs, &bad);
	if (srq)
		put("post_srq_recv srq%td", srq - srqs);
	else
		put("post_recv qp%d", qp_name(qp->it->qp_num));
	if (!done(error))
		say("  bad_wr=%d", bad ? (int)bad->wr_id : 0);
	return !error;
}

bool post_receives(struct qp *qp, int count)
{
	return receive_into(qp, qp->it->srq ? &srqs[INDEX(srqs, qp->it->srq)] : NULL, count);
}

void step_receive(void)
{
	struct qp *qp = some_qp();
	int count = 1 + below(MOST_REQUESTS);
	// Left out: receive-in-error.
	if (qp->state == IBV_QPS_ERR && !qp->it->srq)
		return;
	if (mistake())
		receive_into(qp, NULL, count);
	else
		post_receives(qp, count);
	finish_traffic(0);
}

static bool is_atomic_opcode(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool takes_receive(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool only_builds(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_FLUSH || opcode == IBV_WR_ATOMIC_WRITE;
}

static enum ibv_wr_opcode some_opcode(const struct qp *qp)
{
	switch (qp->it->qp_type) {
	case IBV_QPT_UD:
		return PICK(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM);
	case IBV_QPT_UC:
		return PICK(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM);
	default:
		if (qp->extended && chance(12)) {
			enum ibv_wr_opcode placement = qp->may_flush && chance(50) ? IBV_WR_FLUSH : IBV_WR_ATOMIC_WRITE;
			// Left out: placement-without-entries.
			return qp->cap.max_send_sge ? placement : IBV_WR_SEND;
		}
		return PICK(IBV_WR_SEND, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
			    IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD);
	}
}

// Chooses the peer's memory: through a region or a window, and at times with a wrong key or address.
static void aim(struct ibv_send_wr *wr, const struct qp *qp, const struct region *region, uint32_t length)
{
	const struct window *window = chance(40) ? LIVE(windows) : NULL;
	size_t offset = next_buffer(TARGET) + (is_atomic_opcode(wr->opcode) || length == 8 ? 8 * below(2) : below(16));
	bool is_windows = false;
	uint64_t iova = region->iova;
	uint32_t rkey = region->rkey;
	if (window && qp->peer && (window->is_bound && window->it->pd == qp->peer->it->pd ? true : mistake())) {
		put(" to mw%td", window - windows);
		iova = window->iova;
		rkey = window->it->rkey;
		is_windows = true;
	} else {
		put(" to mr%td", region - regions);
	}
	if (mistake()) {
		// Left out: window-bounds.
		int wrong = is_windows ? PICK(0, 3) : below(4);
		put(" %s", (const char *[]){"wrong-rkey", "past-the-end", "before-the-start", "misaligned"}[wrong]);
		rkey ^= wrong == 0 ? 0x55 : 0;
		offset = (size_t[]){offset, MEMORY - length + 8, -8, offset | 4}[wrong];
	}
	if (is_atomic_opcode(wr->opcode)) {
		wr->wr.atomic.remote_addr = iova + offset;
		wr->wr.atomic.rkey = rkey;
		wr->wr.atomic.compare_add = chance(50) && offset <= MEMORY - 8 && offset % 8 == 0 ? *(uint64_t *)(memory + offset) : 5;
		wr->wr.atomic.swap = wr->wr_id;
	} else {
		wr->wr.rdma.remote_addr = iova + offset;
		wr->wr.rdma.rkey = rkey;
	}
}

static void address_datagram(struct ibv_send_wr *wr, const struct qp *qp, struct ibv_ah *ah)
{
	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = qp->peer && !mistake() ? qp->peer->it->qp_num : 0xfffff0;
	wr->wr.ud.remote_qkey = mistake() ? PICK(0x1234, 0x80000000) : QKEY;
	put(" to ah%d qp%d qkey=%#x", INDEX(ahs, ah), qp_name(wr->wr.ud.remote_qpn), wr->wr.ud.remote_qkey);
}

// Left out: local-error-in-a-list. So only a request that `is_alone` fails on its own side.
static void describe(struct request *request, struct qp *qp, struct ibv_ah *ah, bool is_alone)
{
	struct region *local = is_alone ? some_region(qp->it->pd) : usual_region(qp->it->pd);
	struct region *remote = qp->peer ? some_region(qp->peer->it->pd) : local;
	*request = (struct request){.wr = {.wr_id = next_wr_id(false), .sg_list = request->sges}};
	struct ibv_send_wr *wr = &request->wr;
	wr->opcode = is_alone && mistake() ? PICK(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD) : some_opcode(qp);
	wr->imm_data = htonl(wr->wr_id);
	wr->send_flags = chance(75) ? IBV_SEND_SIGNALED : 0;
	wr->send_flags |= chance(20) ? IBV_SEND_SOLICITED : 0;
	wr->send_flags |= chance(15) ? IBV_SEND_FENCE : 0;

	bool is_word = is_atomic_opcode(wr->opcode) || wr->opcode == IBV_WR_ATOMIC_WRITE;
	bool stores = is_atomic_opcode(wr->opcode) || wr->opcode == IBV_WR_RDMA_READ;
	uint32_t length = is_word ? 8 : PICK(0, 1, 8, 16, 61, 256, 257, 1024, 1025, 3000, 4096);
	if (is_alone && wr->opcode != IBV_WR_ATOMIC_WRITE && mistake())
		length = is_word ? PICK(4, 16) : 4097;
	// Left out: read-at-another-mtu.
	if (wr->opcode == IBV_WR_RDMA_READ && qp->has_other_mtu && length > 256)
		length = 256;
	if (!stores && !only_builds(wr->opcode) && chance(25) && (length <= qp->cap.max_inline_data || mistake()))
		wr->send_flags |= IBV_SEND_INLINE;
	if (only_builds(wr->opcode)) {
		request->flush_level = below(2);
	} else {
		wr->num_sge = length == 0 && chance(50) ? 0 : some_sge_count(qp->cap.max_send_sge);
		uint64_t base = wr->send_flags & IBV_SEND_INLINE ? (uintptr_t)memory : local->iova;
		cut(request->sges, wr->num_sge, base + next_buffer(stores ? RESULT : SOURCE), length, local->lkey);
	}
	request->length = wr->num_sge || only_builds(wr->opcode) ? length : 0;
	put("request #%d opcode=%d flags=%#x mr%td length=%u sges=%d", (int)wr->wr_id, wr->opcode, wr->send_flags, local - regions, length, wr->num_sge);
	if (is_alone && wr->num_sge && !(wr->send_flags & IBV_SEND_INLINE) && mistake())
		spoil_entry(&request->sges[wr->num_sge - 1], local);
	if (qp->it->qp_type == IBV_QPT_UD)
		address_datagram(wr, qp, ah);
	else if (wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM)
		aim(wr, qp, remote, length);
	say("%s", "");
}

// The bit of send_ops_flags that allows an opcode.
static uint64_t operation_flag(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_FLUSH ? IBV_QP_EX_WITH_FLUSH : opcode == IBV_WR_ATOMIC_WRITE ? IBV_QP_EX_WITH_ATOMIC_WRITE : 1u << opcode;
}

static void build_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	struct ibv_data_buf pieces[MOST_SGES];
	const struct ibv_sge *sges = wr->sg_list;
	for (int i = 0; i < wr->num_sge; i++)
		pieces[i] = (struct ibv_data_buf){(void *)(uintptr_t)sges[i].addr, sges[i].length};
	if (wr->send_flags & IBV_SEND_INLINE && wr->num_sge == 1)
		ibv_wr_set_inline_data(qp, pieces->addr, pieces->length);
	else if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces);
	else if (wr->num_sge == 1)
		ibv_wr_set_sge(qp, sges->lkey, sges->addr, sges->length);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, sges);
}

static void build(struct ibv_qp_ex *qp, const struct request *request)
{
	const struct ibv_send_wr *wr = &request->wr;
	uint32_t rkey = wr->wr.rdma.rkey;
	uint64_t address = wr->wr.rdma.remote_addr;
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags;
	switch (wr->opcode) {
	case IBV_WR_BIND_MW:
		return ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	case IBV_WR_LOCAL_INV:
		return ibv_wr_local_inv(qp, wr->invalidate_rkey);
	case IBV_WR_FLUSH:
		return ibv_wr_flush(qp, rkey, address, request->length, IBV_FLUSH_GLOBAL, request->flush_level);
	case IBV_WR_ATOMIC_WRITE:
		return ibv_wr_atomic_write(qp, rkey, address, &wr->wr_id);
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		break;
	case IBV_WR_SEND_WITH_INV:
		ibv_wr_send_inv(qp, wr->invalidate_rkey);
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, rkey, address);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, rkey, address, wr->imm_data);
		break;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, rkey, address);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add, wr->wr.atomic.swap);
		break;
	default:
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add);
	}
	if (qp->qp_base.qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	build_data(qp, wr);
}

static int post_built(struct qp *qp, struct request *requests, int count)
{
	bool aborts = chance(3);
	put("%s qp%d", aborts ? "wr_abort" : "wr_complete", qp_name(qp->it->qp_num));
	ibv_wr_start(qp->extended);
	for (int i = 0; i < count; i++)
		build(qp->extended, &requests[i]);
	if (!aborts)
		return done(ibv_wr_complete(qp->extended)) ? count : 0;
	ibv_wr_abort(qp->extended);
	say("%s", "");
	return 0;
}

static int post_list(struct qp *qp, struct request *requests, int count)
{
	struct ibv_send_wr *bad = NULL;
	for (int i = 1; i < count; i++)
		requests[i - 1].wr.next = &requests[i].wr;
	put("post_send qp%d", qp_name(qp->it->qp_num));
	if (done(ibv_post_send(qp->it, &requests->wr, &bad)))
		return count;
	say("  bad_wr=%d", bad ? (int)bad->wr_id : 0);
	return bad ? (struct request *)bad - requests : 0;
}

int post_requests(struct qp *qp, struct request *requests, int count)
{
	bool can_build = qp->extended, must_build = false;
	for (int i = 0; i < count; i++) {
		can_build &= (qp->send_ops & operation_flag(requests[i].wr.opcode)) != 0;
		// Left out: short-atomic-built.
		can_build &= !is_atomic_opcode(requests[i].wr.opcode) || requests[i].length >= 8;
		must_build |= only_builds(requests[i].wr.opcode);
	}
	int posted = (must_build || (can_build && chance(70)) ? post_built : post_list)(qp, requests, count);
	has_sent_unreliably = qp->it->qp_type != IBV_QPT_RC;
	qp->sends += posted;
	if (qp->state == IBV_QPS_SQD)
		qp->waiting += posted;
	return posted;
}

// An RC request that has had no answer holds up those behind it, until its QP is reset.
bool may_send(struct qp *qp)
{
	struct ibv_qp_attr own, peers = {0};
	struct ibv_qp_init_attr init;
	if (qp->it->qp_type != IBV_QPT_RC)
		return true;
	CHECK_EQ(ibv_query_qp(qp->it, &own, IBV_QP_SQ_PSN | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_MAX_QP_RD_ATOMIC, &init), 0);
	if (qp->peer)
		CHECK_EQ(ibv_query_qp(qp->peer->it, &peers, IBV_QP_STATE | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_RQ_PSN | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN, &init), 0);
	qp->is_stuck |= !qp->peer || qp->peer->state < IBV_QPS_RTR || qp->peer->state == IBV_QPS_ERR || own.sq_psn != peers.rq_psn ||
			own.dest_qp_num != qp->peer->it->qp_num || peers.dest_qp_num != qp->it->qp_num || !own.max_rd_atomic;
	qp->has_other_mtu = peers.qp_state >= IBV_QPS_RTR && peers.qp_state != IBV_QPS_ERR && own.path_mtu != peers.path_mtu;
	// Left out: flush-without-resources.
	qp->may_flush = !qp->is_stuck && qp->state == IBV_QPS_RTS && peers.max_dest_rd_atomic;
	// Left out: psn-behind.
	uint32_t behind = (peers.rq_psn - own.sq_psn) & 0xffffff;
	return !qp->peer || !behind || behind >= 0x800000 || qp->peer->state < IBV_QPS_RTR;
}

void step_send(void)
{
	struct qp *qp = ready_qp(0);
	if (!qp || qp->waiting + MOST_REQUESTS > MOST_WAITING)
		return;
	struct ibv_ah *ah = qp->it->qp_type == IBV_QPT_UD ? some_ah(qp->it->pd) : NULL;
	if ((qp->it->qp_type == IBV_QPT_UD && !ah) || !may_send(qp))
		return;
	struct request requests[MOST_REQUESTS];
	int count = chance(60) ? 1 : 2 + below(MOST_REQUESTS - 1), receives = 0;
	bool may_break_off = false;
	for (int i = 0; i < count; i++) {
		describe(&requests[i], qp, ah, count == 1 && qp->state != IBV_QPS_SQD && !qp->is_stuck);
		receives += takes_receive(requests[i].wr.opcode);
		may_break_off |= qp->it->qp_type == IBV_QPT_UC && requests[i].wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM && requests[i].length > 256;
	}
	// Left out: receive-in-error.
	bool has_receives = receives && qp->peer && qp->peer->state != IBV_QPS_ERR && !mistake() && post_receives(qp->peer, receives);
	// Left out: broken-uc-message.
	if (may_break_off && !has_receives)
		return;
	post_requests(qp, requests, count);
	finish_traffic(count);
}

// Posts empty requests, one at a time and with no poll, until one is refused.
void step_fill_queue(void)
{
	enum { ENOUGH = 20 };
	struct qp *qp = ready_qp(PICK(IBV_QPT_RC, IBV_QPT_UC));
	if (!qp || !may_send(qp))
		return;
	bool fills_receives = !qp->it->srq && qp->state != IBV_QPS_ERR && chance(30);
	int flags = PICK(0, IBV_SEND_SIGNALED), taken = 0, error = 0;
	for (; !error && taken < ENOUGH; taken += !error) {
		struct ibv_send_wr send = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = flags}, *bad_send;
		struct ibv_recv_wr receive = {0}, *bad_receive;
		send.wr_id = receive.wr_id = next_wr_id(fills_receives);
		error = fills_receives ? ibv_post_recv(qp->it, &receive, &bad_receive) : ibv_post_send(qp->it, &send, &bad_send);
		qp->sends += !fills_receives;
		settle(0);
	}
	say("fill the %s queue of qp%d flags=%#x -> %d, then %s", fills_receives ? "receive" : "send", qp_name(qp->it->qp_num), flags, taken,
	    outcome(error));
	finish_traffic(0);
}

void step_early_send(void)
{
	struct qp *qp = some_qp();
	if (qp->state >= IBV_QPS_RTS || qp->it->qp_type == IBV_QPT_UD)
		return;
	struct request request = {.wr = {.wr_id = next_wr_id(false), .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}};
	put("in state %d, ", qp->state);
	post_requests(qp, &request, 1);
	finish_traffic(0);
	// Left out: refused-send-stays-posted.
	destroy_qp(qp);
}
