// A connected pair on which one request fails, between requests that are sound.
#pragma once
#include "../common/check.h"
#include "../common/post.h"

// Work request IDs, in the order of posting.
enum { BEFORE = 1, FAILING, BEHIND, LAST_BEHIND, LATE };

struct scene {
	// One context for each side, so that an event shows whose it is.
	struct device near, far;
	struct pair pair;
	struct area source, target;
};

void scene_open(struct scene *scene, struct options options, uint32_t length);
// Checks that neither area has changed and that no event is left, and frees everything.
void scene_close(struct scene *scene);

// A request from `source` to `target`, for the caller to spoil.
struct ibv_send_wr scene_request(struct scene *scene, enum ibv_wr_opcode opcode);
// Posts `request` unsignaled in mid-chain. It must get `status`, and all that is behind it must flush in order.
void scene_check_failure(struct scene *scene, struct ibv_send_wr request, enum ibv_wc_status status);

// Posts the receives BEHIND and LAST_BEHIND.
void post_spare_receives(struct endpoint *endpoint);
// Checks that those flush in order, that the QP is in ERR, and that a later receive flushes too.
void check_receives_flushed(struct endpoint *endpoint);
void check_qp_event(struct endpoint *endpoint, enum ibv_event_type type);
