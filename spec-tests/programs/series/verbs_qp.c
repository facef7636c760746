// Steps that make, change and destroy QPs.
#include <string.h>

#include "verbs.h"

#define INIT_MASK (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define RTR_MASK (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER_MASK (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define REQUESTER_MASK (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
// Soft-RoCE takes any value for these, so only a QP that is then destroyed gets a wrong one.
#define UNCHECKED (IBV_QP_CUR_STATE | IBV_QP_PKEY_INDEX | IBV_QP_RETRY_CNT | IBV_QP_MIN_RNR_TIMER)
#define NO_SUCH_QP 0xfffff0

static uint64_t operations_of(enum ibv_qp_type type)
{
	uint64_t sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	uint64_t writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_BIND_MW;
	uint64_t reliable = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
			    IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE;
	return sends | (type == IBV_QPT_UD ? 0 : writes) | (type == IBV_QPT_RC ? reliable : 0);
}

static struct ibv_qp_cap some_capacity(void)
{
	struct ibv_qp_cap cap;
	cap.max_send_wr = PICK(3, 4, 7, 12);
	cap.max_recv_wr = PICK(3, 4, 7, 12);
	cap.max_send_sge = PICK(1, 2, 3);
	cap.max_recv_sge = PICK(1, 2, 3);
	cap.max_inline_data = PICK(0, 0, 20, 64);
	if (mistake()) {
		uint32_t *size = (uint32_t *[]){&cap.max_send_wr, &cap.max_recv_wr, &cap.max_send_sge, &cap.max_recv_sge, &cap.max_inline_data}[below(5)];
		*size = PICK(0, 1 << 21);
	}
	return cap;
}

static void put_capacity(const struct ibv_qp_cap *cap)
{
	put(" wr=%u,%u sge=%u,%u inline=%u", cap->max_send_wr, cap->max_recv_wr, cap->max_send_sge, cap->max_recv_sge, cap->max_inline_data);
}

static struct qp *create_qp(enum ibv_qp_type type)
{
	struct qp *qp = VACANT(qps);
	if (!qp)
		return NULL;
	struct ibv_qp_init_attr_ex init = {.qp_type = type, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = some_pd()};
	init.send_cq = some_cq()->it;
	init.recv_cq = some_cq()->it;
	bool is_offered = type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_UD;
	init.srq = is_offered && chance(20) ? some_srq()->it : NULL;
	init.sq_sig_all = chance(20);
	init.cap = is_offered ? some_capacity() : (struct ibv_qp_cap){1, 1, 1, 1, 0};
	put("create_qp type=%d pd%d cq%d cq%d srq=%d sig_all=%d", type, INDEX(pds, init.pd), INDEX(cqs, init.send_cq), INDEX(cqs, init.recv_cq),
	    INDEX(srqs, init.srq), init.sq_sig_all);
	put_capacity(&init.cap);
	if (is_offered && chance(50)) {
		init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		init.send_ops_flags = operations_of(type);
		if (chance(4))
			init.send_ops_flags |= PICK(IBV_QP_EX_WITH_RDMA_READ, IBV_QP_EX_WITH_RDMA_WRITE, IBV_QP_EX_WITH_LOCAL_INV, IBV_QP_EX_WITH_TSO);
		put(" send_ops=%#x", (unsigned)init.send_ops_flags);
	}
	// The plain struct is the start of the extended one.
	*qp = (struct qp){.it = init.send_ops_flags ? ibv_create_qp_ex(context, &init) : ibv_create_qp(init.pd, (void *)&init)};
	if (!made(qp->it))
		return NULL;
	name_qp(qp->it);
	qp->extended = ibv_qp_to_qp_ex(qp->it);
	qp->send_ops = init.send_ops_flags;
	qp->cap = init.cap;
	qp->mtu = PICK(IBV_MTU_256, IBV_MTU_1024, IBV_MTU_1024, IBV_MTU_4096);
	qp->first_psn = PICK(0, 0x123456, 0xfffffd);
	// Beside an SRQ the sizes of the receive queue mean nothing.
	if (init.srq)
		init.cap.max_recv_wr = init.cap.max_recv_sge = 0;
	put("  qp%d extended=%d", qp_name(qp->it->qp_num), qp->extended != NULL);
	put_capacity(&init.cap);
	say("%s", "");
	return qp;
}

static enum ibv_qp_type some_type(void)
{
	return PICK(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
}

void step_create_qp(void)
{
	create_qp(chance(10) ? PICK(0, IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND) : some_type());
}

struct qp *some_qp(void)
{
	while (!LIVE(qps))
		create_qp(some_type());
	return LIVE(qps);
}

void destroy_qp(struct qp *qp)
{
	put("destroy_qp qp%d", qp_name(qp->it->qp_num));
	if (!done(ibv_destroy_qp(qp->it)))
		return;
	if (qp->peer)
		qp->peer->peer = NULL;
	*qp = (struct qp){0};
}

void step_destroy_qp(void)
{
	struct qp *qp = LIVE(qps);
	if (qp)
		destroy_qp(qp);
}

// Values that are right for this QP, for every attribute but the path.
// No timer is to fire in mid-series, so there is no short ACK timeout, and no RNR retry.
static struct ibv_qp_attr right_values(const struct qp *qp)
{
	struct ibv_qp_attr attr = {
		.cur_qp_state = qp->state,
		.path_mtu = qp->mtu,
		.qkey = QKEY,
		.rq_psn = qp->peer ? qp->peer->first_psn : 0,
		.sq_psn = qp->first_psn,
		.dest_qp_num = qp->peer ? qp->peer->it->qp_num : NO_SUCH_QP,
		.qp_access_flags = REMOTE_RIGHTS | IBV_ACCESS_FLUSH_GLOBAL,
		.cap = qp->cap,
		.port_num = 1,
		.alt_port_num = 1,
		.alt_ah_attr = {.grh = {.dgid = own_gid, .sgid_index = GID}, .is_global = 1, .port_num = 1},
	};
	attr.max_rd_atomic = PICK(1, 3, 4);
	attr.max_dest_rd_atomic = PICK(4, 5, 16);
	attr.min_rnr_timer = below(32);
	attr.timeout = PICK(0, 25, 31);
	attr.retry_cnt = PICK(0, 3, 7);
	attr.en_sqd_async_notify = chance(80);
	return attr;
}

// Gets one of the attributes in the mask wrong, if it draws one.
static void spoil(struct ibv_qp_attr *attr, int mask)
{
	int bit = 1 << below(21);
	for (int tries = 0; tries < 21 && !(bit & mask & ~IBV_QP_STATE); tries++)
		bit = 1 << below(21);
	switch (bit & mask) {
	case IBV_QP_CUR_STATE:
		put(" cur_qp_state=%d", attr->cur_qp_state = PICK(IBV_QPS_INIT, 9));
		break;
	case IBV_QP_ACCESS_FLAGS:
		put(" access=%#x", attr->qp_access_flags = PICK(0, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE, ALL_RIGHTS));
		break;
	case IBV_QP_PKEY_INDEX:
		put(" pkey_index=%d", attr->pkey_index = PICK(1, 0xffff));
		break;
	case IBV_QP_PORT:
		put(" port=%d", attr->port_num = PICK(0, 2));
		break;
	case IBV_QP_QKEY:
		put(" qkey=%#x", attr->qkey = PICK(0x1234, 0x80001234));
		break;
	case IBV_QP_PATH_MTU:
		put(" path_mtu=%d", attr->path_mtu = PICK(IBV_MTU_512, IBV_MTU_2048, 6));
		break;
	case IBV_QP_TIMEOUT:
		put(" timeout=%d", attr->timeout = 32);
		break;
	case IBV_QP_RETRY_CNT:
		put(" retry_cnt=%d", attr->retry_cnt = 8);
		break;
	case IBV_QP_MIN_RNR_TIMER:
		put(" min_rnr_timer=%d", attr->min_rnr_timer = 32);
		break;
	case IBV_QP_RQ_PSN:
		put(" rq_psn=%#x", attr->rq_psn += PICK(-100, 100, 1 << 24));
		break;
	case IBV_QP_SQ_PSN:
		put(" sq_psn=%#x", attr->sq_psn += PICK(-100, 100, 1 << 24));
		break;
	case IBV_QP_MAX_QP_RD_ATOMIC:
		put(" max_rd_atomic=%d", attr->max_rd_atomic = PICK(0, 129));
		break;
	case IBV_QP_MAX_DEST_RD_ATOMIC:
		put(" max_dest_rd_atomic=%d", attr->max_dest_rd_atomic = mask == IBV_QP_MAX_DEST_RD_ATOMIC ? 129 : PICK(0, 1));
		break;
	case IBV_QP_DEST_QPN:
		put(" no-such-qp");
		attr->dest_qp_num = NO_SUCH_QP;
	}
}

// Left out: leaving-sqd. Soft-RoCE looks at its send queue even after a post that it refuses.
static void ring_doorbell(struct qp *qp)
{
	struct ibv_sge sges[64] = {0};
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .sg_list = sges, .num_sge = COUNT(sges)}, *bad;
	CHECK_EQ(ibv_post_send(qp->it, &wr, &bad), EINVAL);
}

static bool modify(struct qp *qp, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = right_values(qp);
	attr.qp_state = state;
	// Left out: draining-a-used-queue.
	if (state == IBV_QPS_SQD && (qp->is_stuck || qp->sends > qp->cap.max_send_wr))
		return false;
	// Left out: reset-with-sends.
	while (state == IBV_QPS_RESET && qp->state != IBV_QPS_ERR && (qp->is_stuck || qp->waiting))
		modify(qp, IBV_QPS_ERR, IBV_QP_STATE);
	if (mask & IBV_QP_STATE && mistake())
		mask ^= 2 << below(20);
	put("modify_qp qp%d from %d to %d mask=%#x", qp_name(qp->it->qp_num), qp->state, state, mask);
	// Which of two wrong values gives the error number is an accident.
	bool spoils = mistake() || mistake();
	if (mask & IBV_QP_AV)
		attr.ah_attr = some_path(!spoils);
	if (spoils)
		spoil(&attr, mask & ~UNCHECKED);
	if (!done(ibv_modify_qp(qp->it, &attr, mask)))
		return false;
	if (!(mask & IBV_QP_STATE))
		return true;
	int released = qp->waiting;
	qp->state = state;
	if (state != IBV_QPS_SQD)
		qp->waiting = 0;
	if (state == IBV_QPS_RTS && released) {
		has_sent_unreliably = qp->it->qp_type != IBV_QPT_RC;
		ring_doorbell(qp);
	}
	if (state == IBV_QPS_RESET) {
		qp->has_left_srq = qp->is_stuck = false;
		qp->sends = 0;
	}
	if (state >= IBV_QPS_SQD || released)
		finish_traffic(released);
	return true;
}

// Takes the usual next step, from wherever the QP is.
static bool advance(struct qp *qp)
{
	bool is_rc = qp->it->qp_type == IBV_QPT_RC, is_ud = qp->it->qp_type == IBV_QPT_UD;
	switch (qp->state) {
	case IBV_QPS_RESET:
		return modify(qp, IBV_QPS_INIT, INIT_MASK | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
	case IBV_QPS_INIT:
		return modify(qp, IBV_QPS_RTR, is_ud ? IBV_QP_STATE : RTR_MASK | (is_rc ? RESPONDER_MASK : 0));
	case IBV_QPS_RTR:
		return modify(qp, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN | (is_rc ? REQUESTER_MASK : 0));
	case IBV_QPS_RTS:
		return modify(qp, IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
	case IBV_QPS_ERR:
		return modify(qp, IBV_QPS_RESET, IBV_QP_STATE);
	default:
		return modify(qp, IBV_QPS_RTS, IBV_QP_STATE);
	}
}

void step_advance(void)
{
	advance(some_qp());
}

void step_change_qp(void)
{
	struct qp *qp = some_qp();
	if (chance(40)) {
		modify(qp, PICK(IBV_QPS_ERR, IBV_QPS_ERR, IBV_QPS_RESET), IBV_QP_STATE);
		return;
	}
	if (qp->state == IBV_QPS_RTS && chance(30)) {
		modify(qp, qp->state, qp->it->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
		return;
	}
	enum ibv_qp_state state = chance(70) ? qp->state : below(8);
	int mask = IBV_QP_STATE;
	for (int bits = below(3); bits; bits--)
		mask |= 2 << below(20);
	modify(qp, state, mask);
}

// A change with no state in its mask, or with a value that Soft-RoCE does not check, on a QP of its own.
void step_unchecked_change(void)
{
	struct qp *qp = create_qp(IBV_QPT_RC);
	if (!qp)
		return;
	for (int moves = below(5); moves; moves--)
		advance(qp);
	struct ibv_qp_attr attr = right_values(qp);
	attr.qp_state = qp->state;
	bool has_state = chance(50);
	int mask = has_state ? PICK(IBV_QP_CUR_STATE, IBV_QP_PKEY_INDEX, IBV_QP_RETRY_CNT, IBV_QP_MIN_RNR_TIMER, IBV_QP_MAX_DEST_RD_ATOMIC)
			     : (2 << below(20)) & ~IBV_QP_AV;
	put("modify_qp qp%d in %d %s mask=%#x", qp_name(qp->it->qp_num), qp->state, has_state ? "with a wrong value," : "with no state,", mask);
	if (has_state)
		spoil(&attr, mask);
	done(ibv_modify_qp(qp->it, &attr, mask | has_state));
	destroy_qp(qp);
}

static void bring_up(struct qp *qp)
{
	for (int tries = 0; tries < 5 && qp->state != IBV_QPS_RTS; tries++)
		advance(qp);
}

static bool is_working(const struct qp *qp)
{
	return qp->it && qp->state == IBV_QPS_RTS && !qp->is_stuck && qp->peer && qp->peer->state == IBV_QPS_RTS;
}

// Makes a pair, or resets one that no longer works, and connects it.
static struct qp *connect_pair(enum ibv_qp_type type)
{
	struct qp *qp = LIVE(qps);
	if (qp && qp->peer && !is_working(qp) && qp->it->qp_type == type) {
		modify(qp, IBV_QPS_RESET, IBV_QP_STATE);
		modify(qp->peer, IBV_QPS_RESET, IBV_QP_STATE);
	} else {
		for (struct qp *old = qps; old < qps + COUNT(qps); old++)
			if (old->it && !is_working(old) && chance(70))
				destroy_qp(old);
		if (!(qp = create_qp(type)) || !(qp->peer = create_qp(type)))
			return NULL;
		qp->peer->peer = qp;
		qp->peer->mtu = qp->mtu;
	}
	bring_up(qp);
	if (!mistake())
		bring_up(qp->peer);
	return qp;
}

void step_connect(void)
{
	connect_pair(some_type());
}

struct qp *ready_qp(enum ibv_qp_type type)
{
	struct qp *qp = LIVE(qps);
	if (qp && !type && qp->state >= IBV_QPS_RTS && chance(qp->state == IBV_QPS_SQD ? 80 : 20))
		return qp;
	for (size_t first = below(COUNT(qps)), i = first; i < first + COUNT(qps); i++) {
		qp = &qps[i % COUNT(qps)];
		if (is_working(qp) && (!type || qp->it->qp_type == type))
			return qp;
	}
	qp = connect_pair(type ?: some_type());
	return qp && qp->state >= IBV_QPS_RTS ? qp : NULL;
}

void connect_plainly(struct ibv_qp *qp, uint32_t peer, const struct ibv_qp_attr *retries)
{
	struct ibv_qp_attr attr = *retries;
	attr.port_num = attr.max_rd_atomic = attr.max_dest_rd_atomic = attr.min_rnr_timer = 1;
	attr.qp_access_flags = REMOTE_RIGHTS;
	attr.path_mtu = IBV_MTU_1024;
	attr.dest_qp_num = peer;
	attr.ah_attr = (struct ibv_ah_attr){.grh = {.dgid = own_gid, .sgid_index = GID}, .is_global = 1, .port_num = 1};
	const int masks[] = {INIT_MASK | IBV_QP_ACCESS_FLAGS, RTR_MASK | RESPONDER_MASK, IBV_QP_STATE | IBV_QP_SQ_PSN | REQUESTER_MASK};
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		CHECK_EQ(ibv_modify_qp(qp, &attr, masks[attr.qp_state - IBV_QPS_INIT]), 0);
}

// Prints the attributes that the QP's type and state give a meaning.
void step_query_qp(void)
{
	struct qp *qp = some_qp();
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	put("query_qp qp%d", qp_name(qp->it->qp_num));
	if (!done(ibv_query_qp(qp->it, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init)))
		return;
	put("  state=%d type=%d sig_all=%d cq%d cq%d srq=%d", attr.qp_state, init.qp_type, init.sq_sig_all, INDEX(cqs, init.send_cq),
	    INDEX(cqs, init.recv_cq), INDEX(srqs, init.srq));
	put_capacity(&init.cap);
	say("%s", "");
	if (attr.qp_state == IBV_QPS_RESET || attr.qp_state == IBV_QPS_ERR)
		return;
	bool is_rc = init.qp_type == IBV_QPT_RC, is_ud = init.qp_type == IBV_QPT_UD;
	say("  port=%d pkey_index=%d qkey=%#x access=%#x", attr.port_num, attr.pkey_index, is_ud ? attr.qkey : 0,
	    is_ud ? 0 : attr.qp_access_flags & REMOTE_RIGHTS);
	const struct ibv_global_route *grh = &attr.ah_attr.grh;
	if (attr.qp_state >= IBV_QPS_RTR && !is_ud)
		say("  path_mtu=%d peer=qp%d rq_psn=%#x own_gid=%d sgid_index=%d hop_limit=%d tclass=%#x flow=%#x", attr.path_mtu,
		    qp_name(attr.dest_qp_num), attr.rq_psn, !memcmp(&grh->dgid, &own_gid, 16), grh->sgid_index, grh->hop_limit,
		    grh->traffic_class, grh->flow_label);
	if (attr.qp_state >= IBV_QPS_RTR && is_rc)
		say("  max_dest_rd_atomic=%d min_rnr_timer=%d", attr.max_dest_rd_atomic, attr.min_rnr_timer);
	// A QP that waits for an answer may have gone back to resend.
	if (attr.qp_state >= IBV_QPS_RTS && !qp->is_stuck)
		say("  sq_psn=%#x", attr.sq_psn);
	if (attr.qp_state >= IBV_QPS_RTS && is_rc)
		say("  max_rd_atomic=%d timeout=%d retry_cnt=%d rnr_retry=%d", attr.max_rd_atomic, attr.timeout, attr.retry_cnt, attr.rnr_retry);
	if (attr.qp_state == IBV_QPS_SQD)
		say("  sq_draining=%d", attr.sq_draining);
}

// Left out: multicast-traffic.
void step_multicast(void)
{
	struct qp *qp = chance(80) ? ready_qp(IBV_QPT_UD) : some_qp();
	if (!qp)
		return;
	union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1 + below(2)}};
	bool is_unicast = mistake(), attaches = chance(55);
	put("%s_mcast qp%d group=%d", attaches ? "attach" : "detach", qp_name(qp->it->qp_num), is_unicast ? 0 : group.raw[15]);
	done((attaches ? ibv_attach_mcast : ibv_detach_mcast)(qp->it, is_unicast ? &own_gid : &group, 0));
}
