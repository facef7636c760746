#include "workload.h"

enum ibv_qp_type all_types[3] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};

const enum ibv_wr_opcode all_opcodes[7] = {
	IBV_WR_SEND,	  IBV_WR_SEND_WITH_IMM,	       IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE,
	IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
};

int opcode_count(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC ? 7 : type == IBV_QPT_UC ? 4 : 2;
}

static uint64_t below(uint64_t *state, uint64_t limit)
{
	return (*state = mix(*state)) % limit;
}

void batch_randomize(struct batch *batch, enum ibv_qp_type type, uint64_t seed)
{
	batch->count = 0;
	for (int left = 1 + below(&seed, MAX_BATCH); left--;) {
		// Only a signaled SEND at the end tells both sides that everything before it is done.
		struct message message = {.opcode = all_opcodes[below(&seed, left ? opcode_count(type) : 2)]};
		message.unsignaled = left && below(&seed, 3) == 0;
		uint32_t longest = type == IBV_QPT_UD ? UD_MTU : 4u << below(&seed, 17);
		message.length = below(&seed, longest + 1);
		message.local_pieces = 1 + below(&seed, 6);
		message.receive_pieces = 1 + below(&seed, 6);
		bool carries_data = message.opcode != IBV_WR_RDMA_READ && !is_atomic(message.opcode);
		if (carries_data && message.length <= MAX_INLINE && below(&seed, 2))
			message.flags |= IBV_SEND_INLINE;
		// rxe has been seen never to complete a fenced SEND in such a batch.
		if (type == IBV_QPT_RC && below(&seed, 8) == 0 && !ON_SOFT_ROCE)
			message.flags |= IBV_SEND_FENCE;
		message.seed = below(&seed, UINT32_MAX);
		batch_add(batch, message);
	}
}

void run_random_batches(struct pair *pair, int count, uint64_t seed)
{
	struct batch batch;
	for (int i = 0; i < count; i++) {
		batch_randomize(&batch, pair->requester.options.type, mix(seed) + i);
		batch_run(&batch, pair);
	}
}
