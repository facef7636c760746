// A batch of messages posted as one chain, with every byte and completion checked on both sides.
//
// A message's bytes follow from its seed, so the two sides can be in different processes.
#pragma once
#include "../common/check.h"
#include "../common/post.h"

#define MAX_BATCH 32
#define IMMEDIATE_BASE 0xcafe0000

struct message {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	int local_pieces, receive_pieces; // 0 means 1
	unsigned flags;			  // IBV_SEND_INLINE, IBV_SEND_FENCE, IBV_SEND_SOLICITED
	bool unsignaled;
	uint64_t seed; // a compare-and-swap matches when this is even
};

struct batch {
	struct message messages[MAX_BATCH];
	int count;
	struct area local[MAX_BATCH], target[MAX_BATCH];
	struct remote remotes[MAX_BATCH];
};

void batch_add(struct batch *batch, struct message message);

// The steps, in their usual order. Only `remotes` has to travel from the responder to the requester.
void batch_create_targets(struct batch *batch, struct endpoint *responder);
void batch_post_receives(struct batch *batch, struct endpoint *responder);
void batch_post_sends(struct batch *batch, struct endpoint *requester);
void batch_check_requester(struct batch *batch, struct endpoint *requester);
void batch_check_responder(struct batch *batch, struct endpoint *responder);

// The posting steps, the checking steps, and both, for a pair in one process.
void batch_start(struct batch *batch, struct pair *pair);
void batch_finish(struct batch *batch, struct pair *pair);
void batch_run(struct batch *batch, struct pair *pair);

// Runs a batch of one message.
void transfer(struct pair *pair, struct message message);
