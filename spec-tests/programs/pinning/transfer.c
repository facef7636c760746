#include <sched.h>
#include <string.h>

#include "cases.h"

bool transfer(struct device *device, enum ibv_wr_opcode opcode, bool is_remote, struct ibv_mr *region, void *address,
	      uint8_t *seen)
{
	struct device peer = device_open();
	struct options options = {.type = IBV_QPT_RC};
	struct pair pair = {endpoint_create(is_remote ? &peer : device, options), endpoint_create(is_remote ? device : &peer, options)};
	pair_connect(&pair);
	uint8_t *buffer = memset(map_pages(1, MAP_PRIVATE), PEERS, 8);
	struct ibv_mr *own = ibv_reg_mr(peer.pd, buffer, 8, FULL_ACCESS);
	CHECK(own);
	struct ibv_sge local = {(uintptr_t)(is_remote ? buffer : address), 8, (is_remote ? own : region)->lkey};
	struct ibv_send_wr request = {
		.sg_list = &local,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {(uintptr_t)(is_remote ? address : buffer), (is_remote ? region : own)->rkey},
	};
	post_send(&pair.requester, &request);
	struct ibv_wc completion;
	for (double start = now(); !queue_poll(&pair.requester.sends, &completion); sched_yield())
		CHECK(now() - start < TIMEOUT_SECONDS);
	*seen = *buffer;
	return completion.status == IBV_WC_SUCCESS;
}
