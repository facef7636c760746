// The send flags: inline, fence and signaled.
#include <unistd.h>

#include "cases.h"
#include "workload.h"

static void in_both_styles(struct options options, void (*check)(struct pair *))
{
	struct device device = device_open();
	for (int extended = 0; extended < 2; extended++) {
		options.extended_post = extended;
		struct pair pair = pair_create(&device, options);
		check(&pair);
		pair_destroy(&pair);
	}
	device_close(&device);
}

static void check_inline(struct pair *pair)
{
	const uint32_t lengths[] = {0, 1, 7, 64, 255, 257, MAX_INLINE - 1, MAX_INLINE};
	int opcodes = pair->requester.options.type == IBV_QPT_UD ? 2 : 4;
	for (int opcode = 0; opcode < opcodes; opcode++)
		for (size_t i = 0; i < COUNT(lengths); i++)
			for (int pieces = 1; pieces <= 5; pieces += 4)
				transfer(pair, (struct message){all_opcodes[opcode], lengths[i], pieces, .flags = IBV_SEND_INLINE,
								.seed = 10 * i + opcode});
}

// The small MTU makes the longer inline messages span packets.
void inline_data(void)
{
	for (size_t type = 0; type < COUNT(all_types); type++)
		in_both_styles((struct options){.type = all_types[type], .mtu = IBV_MTU_256}, check_inline);
}

static void check_inline_resent(struct pair *pair)
{
	struct batch batch = {0};
	for (int i = 0; i < 16; i++)
		batch_add(&batch, (struct message){all_opcodes[i % 4], MAX_INLINE - 9 * i, 1 + i % 3,
						   .flags = IBV_SEND_INLINE, .seed = 2 * i});
	batch_create_targets(&batch, &pair->responder);
	batch_post_sends(&batch, &pair->requester);
	usleep(20000);
	queue_check_empty(&pair->requester.sends);
	batch_post_receives(&batch, &pair->responder);
	batch_finish(&batch, pair);
}

// A device that sends during the post could pass `inline_data` with no copy. Here the receives come late,
// so the data that arrives was sent after the program overwrote it.
void inline_resent(void)
{
	in_both_styles((struct options){.type = IBV_QPT_RC}, check_inline_resent);
}

// Reads `origin` into `relay`, and in the same post writes `relay` out to `copy`.
static void check_fence(struct pair *pair)
{
	struct ibv_pd *pd = pair->requester.device->pd;
	for (uint32_t length = 100; length <= 1000000; length *= 10) {
		doing("a fenced WRITE of the %u bytes that a READ fetches", length);
		struct area origin = area_create(pd, length, 1, 1), relay = area_create(pd, length, 3, 2),
			    copy = area_create(pd, length, 1, 3);
		area_fill(&origin, length);
		struct ibv_send_wr fetch = request_for(&pair->requester, 1, IBV_WR_RDMA_READ, &relay, remote_of(&origin));
		struct ibv_send_wr store = request_for(&pair->requester, 2, IBV_WR_RDMA_WRITE, &relay, remote_of(&copy));
		store.send_flags |= IBV_SEND_FENCE;
		fetch.next = &store;
		post_send(&pair->requester, &fetch);
		queue_expect(&pair->requester.sends, 1, IBV_WC_SUCCESS);
		queue_expect(&pair->requester.sends, 2, IBV_WC_SUCCESS);

		struct area *areas[] = {&origin, &relay, &copy};
		for (size_t i = 0; i < COUNT(areas); i++) {
			area_expect_pattern(areas[i], 0, length, length);
			area_check(areas[i]);
			area_destroy(areas[i]);
		}
	}
}

void fence(void)
{
	in_both_styles((struct options){.type = IBV_QPT_RC}, check_fence);
}

// Goes round the send queue several times, which works only if one completion frees the slots before it.
static void check_unsignaled(struct pair *pair)
{
	int opcodes = opcode_count(pair->requester.options.type);
	for (int round = 0; round < 4 * DEPTH / MAX_BATCH; round++) {
		struct batch batch = {0};
		for (int i = 0; i < MAX_BATCH - 1; i++)
			batch_add(&batch, (struct message){all_opcodes[i % opcodes], 100 * i, .unsignaled = true,
							   .seed = 100 * round + i});
		batch_add(&batch, (struct message){.opcode = IBV_WR_SEND, .length = 1});
		batch_run(&batch, pair);
	}
}

void unsignaled(void)
{
	for (size_t type = 0; type < COUNT(all_types); type++)
		in_both_styles((struct options){.type = all_types[type]}, check_unsignaled);
	in_both_styles((struct options){IBV_QPT_RC, .signal_all = true}, check_unsignaled);
}
