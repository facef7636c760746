// Two small connected QPs in one process, within every profile's limits.
#pragma once

#include <infiniband/verbs.h>

#include "../common/check.h"
#include "../common/device.h"
#include "../common/endpoint.h"

#define ROOM 16384

// Whether a case runs as its corrected twin.
extern bool fixed;

// Zero is a good default for every field.
struct plan {
	enum ibv_qp_type type;
	int gid_index, send_depth, cq_size, rnr_retry;
	enum ibv_mtu mtus[2];
	bool channel;
	// Spoils the attributes that the second side gets in each state. Returns false to stop before it.
	bool (*spoil)(struct ibv_qp_attr *attributes);
};

struct side {
	struct ibv_comp_channel *channel;
	struct queue queue; // of both sends and receives
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
};

struct scene {
	struct device device;
	struct side a, b;
};

struct scene scene_open(struct plan plan);
// Skips what a case has destroyed and set to NULL.
void scene_close(struct scene *scene);

// A signaled request for the first `length` bytes of a region. A WRITE or READ is aimed at the start of
// `remote`. Returns what ibv_post_send does.
int post(struct side *side, uint64_t wr_id, enum ibv_wr_opcode opcode, uint32_t length, const struct ibv_mr *remote);
// The same, with these flags alone.
int post_flagged(struct side *side, uint64_t wr_id, enum ibv_wr_opcode opcode, uint32_t length,
		 const struct ibv_mr *remote, int flags);
void receive(struct side *side, uint64_t wr_id);
// Waits for the next completion, whatever it is.
struct ibv_wc next(struct side *side);
// Waits for a completion with this status, or for a success in the corrected twin.
void expect_failure(struct side *side, uint64_t wr_id, enum ibv_wc_status status);
