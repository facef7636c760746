// A queue pair with its completion queues, and the steps that connect it.
#pragma once
#include "queue.h"

#define DEPTH 64
#define QKEY 0x11111111

#define INIT_MASK (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define UC_RTR_MASK (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RC_RTR_MASK (UC_RTR_MASK | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)

// Zero is a good default for every field but `type`.
struct options {
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	bool extended_post; // ibv_wr_* in place of ibv_post_send
	bool extended_cq;
	bool signal_all;
	bool no_rnr_retry;
	uint8_t timeout;
	struct ibv_srq *srq;
	struct ibv_comp_channel *channel; // of the receive queue's CQ
};

// What a peer needs in order to connect.
struct address {
	union ibv_gid gid;
	uint32_t qpn, psn;
};

struct endpoint {
	struct device *device;
	struct options options;
	struct ibv_qp *qp;
	struct ibv_qp_cap capacity;
	struct queue sends, receives;
	struct address peer;
	uint32_t psn_offset; // added to a connection's first PSN
	struct ibv_ah *ah; // UD only
};

// Leaves the QP in RESET.
struct endpoint endpoint_create(struct device *device, struct options options);
void endpoint_destroy(struct endpoint *endpoint);
struct address endpoint_address(const struct endpoint *endpoint);
enum ibv_qp_state endpoint_state(const struct endpoint *endpoint);

// Attributes that suit every transition towards `peer`. The caller's mask picks among them.
struct ibv_qp_attr endpoint_attributes(const struct endpoint *endpoint, struct address peer, enum ibv_qp_state state);
// The attributes that the step up to `state` must have.
int required_mask(enum ibv_qp_type type, enum ibv_qp_state state);
// Makes one transition, with exactly the attributes that it requires.
void endpoint_move(struct endpoint *endpoint, struct address peer, enum ibv_qp_state state);
void endpoint_connect(struct endpoint *endpoint, struct address peer);
// Connects to the process at the other end of `socket`, and returns once both are ready.
void endpoint_connect_over(struct endpoint *endpoint, int socket);

struct pair {
	struct endpoint requester, responder;
};

struct pair pair_create(struct device *device, struct options options);
void pair_connect(struct pair *pair);
void pair_destroy(struct pair *pair);
