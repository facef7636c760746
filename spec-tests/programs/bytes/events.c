// Completions announced through a completion channel.
#include <pthread.h>
#include <unistd.h>

#include "cases.h"
#include "workload.h"

static void take_event(struct endpoint *endpoint)
{
	struct ibv_cq *cq;
	void *context;
	CHECK_EQ(ibv_get_cq_event(endpoint->options.channel, &cq, &context), 0);
	CHECK(cq == endpoint->receives.cq);
	CHECK(context == endpoint->device);
	ibv_ack_cq_events(cq, 1);
}

static void check_no_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;
	CHECK(!readable_within(channel->fd, 10));
	CHECK_EQ(ibv_get_cq_event(channel, &cq, &context), -1);
	CHECK_EQ(errno, EAGAIN);
}

// Sleeps in poll() before it touches any CQ, so the device has to make progress by itself.
static void transfer_with_event(struct pair *pair, struct message message)
{
	struct batch batch = {0};
	batch_add(&batch, message);
	batch_start(&batch, pair);
	CHECK(readable_within(pair->responder.options.channel->fd, TIMEOUT_SECONDS * 1000));
	take_event(&pair->responder);
	batch_finish(&batch, pair);
}

static void check_solicited(struct pair *pair, enum ibv_wr_opcode opcode)
{
	struct ibv_comp_channel *channel = pair->responder.options.channel;
	struct message plain = {opcode, 3001, .seed = 1}, solicited = {opcode, 3002, .flags = IBV_SEND_SOLICITED};

	CHECK_EQ(ibv_req_notify_cq(pair->responder.receives.cq, 1), 0);
	transfer(pair, plain);
	check_no_event(channel);
	transfer_with_event(pair, solicited);

	// Arming gives one event.
	transfer(pair, solicited);
	check_no_event(channel);

	CHECK_EQ(ibv_req_notify_cq(pair->responder.receives.cq, 0), 0);
	transfer_with_event(pair, plain);
	check_no_event(channel);
}

void solicited_events(void)
{
	struct device device = device_open();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(device.context);
	CHECK(channel);
	set_nonblocking(channel->fd);
	for (size_t type = 0; type < COUNT(all_types); type++)
		for (int extended = 0; extended < 2; extended++) {
			struct pair pair = pair_create(&device, (struct options){all_types[type], .extended_post = extended,
										 .extended_cq = extended, .channel = channel});
			check_solicited(&pair, IBV_WR_SEND);
			if (all_types[type] != IBV_QPT_UD)
				check_solicited(&pair, IBV_WR_RDMA_WRITE_WITH_IMM);
			pair_destroy(&pair);
		}
	CHECK_EQ(ibv_destroy_comp_channel(channel), 0);
	device_close(&device);
}

static void *wait_for_event(void *endpoint)
{
	take_event(endpoint);
	return NULL;
}

// The waiter is asleep before some posts, and races the others.
void blocking_events(void)
{
	struct device device = device_open();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(device.context);
	CHECK(channel);
	struct pair pair = pair_create(&device, (struct options){IBV_QPT_RC, .channel = channel});
	for (int round = 0; round < 200; round++) {
		struct batch batch = {0};
		pthread_t waiter;
		batch_add(&batch, (struct message){IBV_WR_SEND, 997 * round, .seed = round});
		CHECK_EQ(ibv_req_notify_cq(pair.responder.receives.cq, 0), 0);
		CHECK_EQ(pthread_create(&waiter, NULL, wait_for_event, &pair.responder), 0);
		if (round % 2)
			usleep(1000);
		batch_start(&batch, &pair);
		CHECK_EQ(pthread_join(waiter, NULL), 0);
		batch_finish(&batch, &pair);
	}
	pair_destroy(&pair);
	CHECK_EQ(ibv_destroy_comp_channel(channel), 0);
	device_close(&device);
}
