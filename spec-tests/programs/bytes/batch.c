#include "batch.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "grh.h"

// Receives are this much longer than their messages, which shows up padding that gets written.
#define SPARE 5

static const struct {
	const char *name;
	enum ibv_wc_opcode completion;
	bool sends, immediate, reads;
} operations[] = {
	[IBV_WR_SEND] = {"SEND", IBV_WC_SEND, .sends = true},
	[IBV_WR_SEND_WITH_IMM] = {"SEND with immediate", IBV_WC_SEND, .sends = true, .immediate = true},
	[IBV_WR_RDMA_WRITE] = {"WRITE", IBV_WC_RDMA_WRITE},
	[IBV_WR_RDMA_WRITE_WITH_IMM] = {"WRITE with immediate", IBV_WC_RDMA_WRITE, .immediate = true},
	[IBV_WR_RDMA_READ] = {"READ", IBV_WC_RDMA_READ, .reads = true},
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = {"fetch-and-add", IBV_WC_FETCH_ADD, .reads = true},
	[IBV_WR_ATOMIC_CMP_AND_SWP] = {"compare-and-swap", IBV_WC_COMP_SWAP, .reads = true},
};

static bool takes_receive(const struct message *message)
{
	return operations[message->opcode].sends || operations[message->opcode].immediate;
}

static uint32_t immediate_of(const struct message *message)
{
	return htonl(IMMEDIATE_BASE + message->seed);
}

static uint64_t original_value(const struct message *message)
{
	uint64_t value;
	uint8_t *bytes = pattern(message->seed, sizeof value);
	memcpy(&value, bytes, sizeof value);
	free(bytes);
	return value;
}

static uint64_t operand_of(const struct message *message)
{
	return 0x0102030405060708 + message->seed;
}

static uint64_t final_value(const struct message *message)
{
	if (message->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		return original_value(message) + operand_of(message);
	return message->seed % 2 ? original_value(message) : operand_of(message);
}

static uint32_t header_length(const struct endpoint *endpoint)
{
	return endpoint->options.type == IBV_QPT_UD ? GRH_LENGTH : 0;
}

static void describe(const char *side, const struct batch *batch, int i, const struct endpoint *endpoint)
{
	const struct message *message = &batch->messages[i];
	const struct options *options = &endpoint->options;
	doing("the %s of message %d of %d: %s %s, %u bytes, pieces %d to %d, flags %#x, seed %lu, MTU code %d, %s, %s CQ",
	      side, i, batch->count, options->type == IBV_QPT_RC ? "RC" : options->type == IBV_QPT_UC ? "UC" : "UD",
	      operations[message->opcode].name, message->length, message->local_pieces, message->receive_pieces,
	      message->flags, message->seed, options->mtu, options->extended_post ? "ibv_wr_*" : "ibv_post_send",
	      options->extended_cq ? "extended" : "plain");
}

void batch_add(struct batch *batch, struct message message)
{
	CHECK(batch->count < MAX_BATCH);
	if (is_atomic(message.opcode)) {
		message.length = 8;
		message.local_pieces = 1;
	}
	message.local_pieces += !message.local_pieces;
	message.receive_pieces += !message.receive_pieces;
	batch->messages[batch->count++] = message;
}

void batch_create_targets(struct batch *batch, struct endpoint *responder)
{
	struct ibv_pd *pd = responder->device->pd;
	for (int i = 0; i < batch->count; i++) {
		const struct message *message = &batch->messages[i];
		if (operations[message->opcode].sends)
			batch->target[i] = area_create(pd, header_length(responder) + message->length + message->seed % 2 * SPARE,
						       message->receive_pieces, mix(message->seed));
		else
			batch->target[i] = area_create(pd, message->length, 1, mix(message->seed));
		if (operations[message->opcode].reads)
			area_fill(&batch->target[i], message->seed);
		batch->remotes[i] = remote_of(&batch->target[i]);
	}
}

void batch_post_receives(struct batch *batch, struct endpoint *responder)
{
	for (int i = 0; i < batch->count; i++)
		if (takes_receive(&batch->messages[i]))
			post_receive(responder, i,
				     operations[batch->messages[i].opcode].sends ? &batch->target[i] : &(struct area){0});
}

void batch_post_sends(struct batch *batch, struct endpoint *requester)
{
	struct ibv_send_wr chain[MAX_BATCH];
	struct ibv_sge pieces[MAX_BATCH][MAX_SGE];
	for (int i = 0; i < batch->count; i++) {
		const struct message *message = &batch->messages[i];
		batch->local[i] = area_create(requester->device->pd, message->length, message->local_pieces, message->seed);
		if (!operations[message->opcode].reads)
			area_fill(&batch->local[i], message->seed);

		chain[i] = request_for(requester, i, message->opcode, &batch->local[i], batch->remotes[i]);
		chain[i].next = i + 1 < batch->count ? &chain[i + 1] : NULL;
		chain[i].sg_list = memcpy(pieces[i], batch->local[i].pieces, sizeof pieces[i]);
		chain[i].send_flags = message->flags | (message->unsignaled ? 0 : IBV_SEND_SIGNALED);
		chain[i].imm_data = immediate_of(message);
		if (message->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			chain[i].wr.atomic.compare_add = operand_of(message);
		if (message->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
			chain[i].wr.atomic.compare_add = original_value(message) + message->seed % 2;
			chain[i].wr.atomic.swap = operand_of(message);
		}
		// Inline data needs no key.
		if (message->flags & IBV_SEND_INLINE)
			for (int piece = 0; piece < MAX_SGE; piece++)
				pieces[i][piece].lkey = 0;
	}
	describe("posting", batch, 0, requester);
	post_send(requester, chain);

	// The requests, their lists and inline data all belong to the program again.
	explicit_bzero(chain, sizeof chain);
	explicit_bzero(pieces, sizeof pieces);
	for (int i = 0; i < batch->count; i++)
		if (batch->messages[i].flags & IBV_SEND_INLINE)
			area_fill(&batch->local[i], batch->messages[i].seed + 1);
}

void batch_check_requester(struct batch *batch, struct endpoint *requester)
{
	for (int i = 0; i < batch->count; i++) {
		const struct message *message = &batch->messages[i];
		if (message->unsignaled && !requester->options.signal_all)
			continue;
		describe("requester", batch, i, requester);
		struct ibv_wc completion = queue_expect(&requester->sends, i, IBV_WC_SUCCESS);
		CHECK_EQ(completion.opcode, operations[message->opcode].completion);
		CHECK_EQ(completion.qp_num, requester->qp->qp_num);
		if (operations[message->opcode].reads)
			CHECK_EQ(completion.byte_len, message->length);
	}
	queue_check_empty(&requester->sends);
	for (int i = 0; i < batch->count; i++) {
		const struct message *message = &batch->messages[i];
		describe("requester", batch, i, requester);
		if (operations[message->opcode].reads)
			area_expect_pattern(&batch->local[i], 0, message->seed, message->length);
		area_check(&batch->local[i]);
		area_destroy(&batch->local[i]);
	}
}

static void check_receive(struct batch *batch, int i, struct endpoint *responder)
{
	const struct message *message = &batch->messages[i];
	bool immediate = operations[message->opcode].immediate;
	struct ibv_wc completion = queue_expect(&responder->receives, i, IBV_WC_SUCCESS);
	CHECK_EQ(completion.opcode, operations[message->opcode].sends ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	CHECK_EQ(completion.qp_num, responder->qp->qp_num);
	CHECK_EQ(completion.byte_len, header_length(responder) + message->length);
	CHECK_EQ(!!(completion.wc_flags & IBV_WC_WITH_IMM), immediate);
	if (immediate)
		CHECK_EQ(completion.imm_data, immediate_of(message));
	if (responder->options.type == IBV_QPT_UD) {
		CHECK(completion.wc_flags & IBV_WC_GRH);
		CHECK_EQ(completion.src_qp, responder->peer.qpn);
		uint8_t grh[GRH_LENGTH];
		area_gather(&batch->target[i], grh, GRH_LENGTH);
		grh_check(grh, &responder->peer.gid, &responder->device->gid, message->length, immediate);
		area_expect(&batch->target[i], 0, grh, GRH_LENGTH);
	}
}

static void check_target(struct batch *batch, int i, struct endpoint *responder)
{
	const struct message *message = &batch->messages[i];
	describe("responder", batch, i, responder);
	if (is_atomic(message->opcode))
		area_expect(&batch->target[i], 0, &(uint64_t){final_value(message)}, 8);
	else
		area_expect_pattern(&batch->target[i], header_length(responder), message->seed, message->length);
	area_check(&batch->target[i]);
	area_destroy(&batch->target[i]);
}

void batch_check_responder(struct batch *batch, struct endpoint *responder)
{
	// A UC WRITE is known to have landed only once a later message completes a receive.
	CHECK(responder->options.type == IBV_QPT_RC || takes_receive(&batch->messages[batch->count - 1]));
	int checked = 0;
	for (int i = 0; i < batch->count; i++) {
		if (!takes_receive(&batch->messages[i]))
			continue;
		describe("responder", batch, i, responder);
		check_receive(batch, i, responder);
		while (checked <= i)
			check_target(batch, checked++, responder);
	}
	while (checked < batch->count)
		check_target(batch, checked++, responder);
	queue_check_empty(&responder->receives);
}

void batch_start(struct batch *batch, struct pair *pair)
{
	batch_create_targets(batch, &pair->responder);
	batch_post_receives(batch, &pair->responder);
	batch_post_sends(batch, &pair->requester);
}

void batch_finish(struct batch *batch, struct pair *pair)
{
	batch_check_requester(batch, &pair->requester);
	batch_check_responder(batch, &pair->responder);
}

void batch_run(struct batch *batch, struct pair *pair)
{
	batch_start(batch, pair);
	batch_finish(batch, pair);
}

void transfer(struct pair *pair, struct message message)
{
	struct batch batch = {0};
	batch_add(&batch, message);
	if (pair->requester.options.type == IBV_QPT_UC && !takes_receive(&message))
		batch_add(&batch, (struct message){.opcode = IBV_WR_SEND});
	batch_run(&batch, pair);
}
