// Each operation, at the lengths and shapes where segmentation can go wrong.
#include "cases.h"
#include "workload.h"

static void each_operation(struct pair *pair, struct message message)
{
	enum ibv_qp_type type = pair->requester.options.type;
	if (type == IBV_QPT_UD && message.length > UD_MTU)
		return;
	for (int i = 0; i < opcode_count(type); i++) {
		message.opcode = all_opcodes[i];
		transfer(pair, message);
		message.seed += 2;
	}
}

static void around_the_mtu(struct device *device, struct options options)
{
	uint32_t mtu = 128 << options.mtu;
	const uint32_t lengths[] = {1, 2, 3, 4, 61, mtu - 1, mtu, mtu + 1, 2 * mtu, 3 * mtu - 2, 70 * mtu + 3};
	struct pair pair = pair_create(device, options);
	for (size_t i = 0; i < COUNT(lengths); i++)
		each_operation(&pair, (struct message){.length = lengths[i], .seed = 101 * i});
	pair_destroy(&pair);
}

static void in_every_style(enum ibv_qp_type type)
{
	struct device device = device_open();
	for (int style = 0; style < 4; style++)
		around_the_mtu(&device, (struct options){type, IBV_MTU_4096, .extended_post = style & 1,
							 .extended_cq = style & 2});
	device_check_no_event(&device);
	device_close(&device);
}

void rc_operations(void)
{
	in_every_style(IBV_QPT_RC);
}

void uc_operations(void)
{
	in_every_style(all_types[1]);
}

void ud_operations(void)
{
	in_every_style(all_types[2]);
}

void path_mtus(void)
{
	struct device device = device_open();
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		around_the_mtu(&device, (struct options){.type = IBV_QPT_RC, .mtu = mtu});
		around_the_mtu(&device, (struct options){.type = all_types[1], .mtu = mtu});
	}
	device_close(&device);
}

static void on_every_kind_of_pair(void (*check)(struct pair *))
{
	struct device device = device_open();
	for (size_t type = 0; type < COUNT(all_types); type++)
		for (int extended = 0; extended < 2; extended++) {
			struct pair pair = pair_create(&device, (struct options){all_types[type], .extended_post = extended,
										 .extended_cq = extended});
			check(&pair);
			pair_destroy(&pair);
		}
	device_close(&device);
}

static void check_zero_length(struct pair *pair)
{
	// An even seed gives a receive with no room to spare, and an odd one a receive with some.
	each_operation(pair, (struct message){.length = 0, .seed = 0});
	each_operation(pair, (struct message){.length = 0, .seed = 1});
	each_operation(pair, (struct message){.length = 100, .seed = 2});
}

void zero_length(void)
{
	on_every_kind_of_pair(check_zero_length);
}

static void check_uneven_sges(struct pair *pair)
{
	const int counts[] = {1, 3, MAX_SGE};
	const uint32_t lengths[] = {33, 4093, 65536};
	uint64_t seed = 0;
	for (size_t local = 0; local < COUNT(counts); local++)
		for (size_t receive = 0; receive < COUNT(counts); receive++)
			for (size_t i = 0; i < COUNT(lengths); i++)
				each_operation(pair, (struct message){.length = lengths[i], .local_pieces = counts[local],
								      .receive_pieces = counts[receive], .seed = seed += 101});
}

void uneven_sges(void)
{
	on_every_kind_of_pair(check_uneven_sges);
}

// Far more than any socket buffer holds, and UC has no way to recover a packet.
void large_messages(void)
{
	struct device device = device_open();
	for (size_t type = 0; type < 2; type++) {
		struct pair pair = pair_create(&device, (struct options){.type = all_types[type], .mtu = IBV_MTU_4096});
		each_operation(&pair, (struct message){.length = (24 << 20) + 1, .local_pieces = 3, .receive_pieces = 5});
		pair_destroy(&pair);
	}
	device_close(&device);
}

static void check_mixed_batches(struct pair *pair)
{
	run_random_batches(pair, 40, pair->requester.options.extended_post);
}

void mixed_batches(void)
{
	on_every_kind_of_pair(check_mixed_batches);
}
