// Builds work requests and posts them in the endpoint's style.
#pragma once
#include "area.h"
#include "endpoint.h"

// Where a WRITE, READ or atomic is aimed.
struct remote {
	uint64_t address;
	uint32_t rkey;
};

struct remote remote_of(const struct area *area);
bool is_atomic(enum ibv_wr_opcode opcode);

// A signaled request over all of `local`. A SEND ignores `remote`.
struct ibv_send_wr request_for(const struct endpoint *endpoint, uint64_t wr_id, enum ibv_wr_opcode opcode,
			       struct area *local, struct remote remote);

// Posts a chain of requests, all of which must be accepted.
void post_send(struct endpoint *endpoint, struct ibv_send_wr *chain);
// Posts to the endpoint's SRQ if it has one.
void post_receive(struct endpoint *endpoint, uint64_t wr_id, struct area *area);

// Returns a connected RC pair that has moved a message.
struct pair working_pair(struct device *device);
// Sends one message, and verifies its bytes.
void check_pair_works(struct pair *pair);
