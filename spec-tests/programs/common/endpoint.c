#include "endpoint.h"

#include "check.h"

static uint64_t operations_of(enum ibv_qp_type type)
{
	uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	if (type != IBV_QPT_UD)
		operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	if (type == IBV_QPT_RC)
		operations |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
			      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	return operations;
}

struct endpoint endpoint_create(struct device *device, struct options options)
{
	struct endpoint endpoint = {
		.device = device,
		.options = options,
		.sends = queue_create(device, 4 * DEPTH, options.extended_cq, NULL),
		.receives = queue_create(device, 4 * DEPTH, options.extended_cq, options.channel),
	};
	struct ibv_qp_init_attr_ex attributes = {
		.send_cq = endpoint.sends.cq,
		.recv_cq = endpoint.receives.cq,
		.srq = options.srq,
		.cap = {DEPTH, DEPTH, MAX_SGE, MAX_SGE, MAX_INLINE},
		.qp_type = options.type,
		.sq_sig_all = options.signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = device->pd,
	};
	if (options.extended_post) {
		attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attributes.send_ops_flags = operations_of(options.type);
	}
	// With only a PD in the mask, the header turns this into ibv_create_qp.
	CHECK(endpoint.qp = ibv_create_qp_ex(device->context, &attributes));
	endpoint.capacity = attributes.cap;
	return endpoint;
}

void endpoint_destroy(struct endpoint *endpoint)
{
	CHECK_EQ(ibv_destroy_qp(endpoint->qp), 0);
	CHECK_EQ(ibv_destroy_cq(endpoint->sends.cq), 0);
	CHECK_EQ(ibv_destroy_cq(endpoint->receives.cq), 0);
	if (endpoint->ah)
		CHECK_EQ(ibv_destroy_ah(endpoint->ah), 0);
}

struct address endpoint_address(const struct endpoint *endpoint)
{
	// Without an offset a connection starts just short of the 24-bit wrap, and so crosses it.
	uint32_t qpn = endpoint->qp->qp_num;
	uint32_t psn = (0xffffff - qpn % 13 + endpoint->psn_offset) & 0xffffff;
	return (struct address){.gid = endpoint->device->gid, .qpn = qpn, .psn = psn};
}

enum ibv_qp_state endpoint_state(const struct endpoint *endpoint)
{
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr initial;
	CHECK_EQ(ibv_query_qp(endpoint->qp, &attributes, IBV_QP_STATE, &initial), 0);
	return attributes.qp_state;
}

struct ibv_qp_attr endpoint_attributes(const struct endpoint *endpoint, struct address peer, enum ibv_qp_state state)
{
	return (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = FULL_ACCESS,
		.ah_attr = {.is_global = 1, .port_num = PORT, .grh = {.dgid = peer.gid, .sgid_index = GID_INDEX, .hop_limit = 64}},
		.path_mtu = endpoint->options.mtu ? endpoint->options.mtu : IBV_MTU_1024,
		.dest_qp_num = peer.qpn,
		.rq_psn = peer.psn,
		.sq_psn = endpoint_address(endpoint).psn,
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 12,
		// Under QEMU an ACK can take longer than 67 ms.
		.timeout = endpoint->options.timeout ?: ON_SOFT_ROCE ? 20 : 14,
		.retry_cnt = 7,
		.rnr_retry = endpoint->options.no_rnr_retry ? 0 : 7,
	};
}

int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	const int reliability = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	switch (state) {
	case IBV_QPS_INIT:
		return type == IBV_QPT_UD ? (INIT_MASK & ~IBV_QP_ACCESS_FLAGS) | IBV_QP_QKEY : INIT_MASK;
	case IBV_QPS_RTR:
		return type == IBV_QPT_UD ? IBV_QP_STATE : type == IBV_QPT_UC ? UC_RTR_MASK : RC_RTR_MASK;
	case IBV_QPS_RTS:
		return IBV_QP_STATE | IBV_QP_SQ_PSN | (type == IBV_QPT_RC ? reliability : 0);
	default:
		return IBV_QP_STATE;
	}
}

void endpoint_move(struct endpoint *endpoint, struct address peer, enum ibv_qp_state state)
{
	struct ibv_qp_attr attributes = endpoint_attributes(endpoint, peer, state);
	CHECK_EQ(ibv_modify_qp(endpoint->qp, &attributes, required_mask(endpoint->options.type, state)), 0);
}

void endpoint_connect(struct endpoint *endpoint, struct address peer)
{
	endpoint->peer = peer;
	endpoint_move(endpoint, peer, IBV_QPS_INIT);
	endpoint_move(endpoint, peer, IBV_QPS_RTR);
	endpoint_move(endpoint, peer, IBV_QPS_RTS);
	if (endpoint->options.type == IBV_QPT_UD) {
		struct ibv_ah_attr path = endpoint_attributes(endpoint, peer, IBV_QPS_RTS).ah_attr;
		CHECK(endpoint->ah = ibv_create_ah(endpoint->device->pd, &path));
	}
}

void endpoint_connect_over(struct endpoint *endpoint, int socket)
{
	struct address own = endpoint_address(endpoint), peer;
	write_all(socket, &own, sizeof own);
	read_all(socket, &peer, sizeof peer);
	endpoint_connect(endpoint, peer);
	char ready = 0;
	write_all(socket, &ready, 1);
	read_all(socket, &ready, 1);
}

struct pair pair_create(struct device *device, struct options options)
{
	struct pair pair = {endpoint_create(device, options), endpoint_create(device, options)};
	pair_connect(&pair);
	return pair;
}

void pair_connect(struct pair *pair)
{
	endpoint_connect(&pair->requester, endpoint_address(&pair->responder));
	endpoint_connect(&pair->responder, endpoint_address(&pair->requester));
}

void pair_destroy(struct pair *pair)
{
	endpoint_destroy(&pair->requester);
	endpoint_destroy(&pair->responder);
}
