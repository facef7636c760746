// pthread_cancel of a thread that is blocked in the library, which is how rping and libfabric stop theirs.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "../common/sleeper.h"
#include "cases.h"
#include "scene.h"

static void *wait_for_cq_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;
	CHECK_EQ(ibv_get_cq_event(channel, &cq, &context), 0);
	ibv_ack_cq_events(cq, 1);
	return cq;
}

static void *wait_for_async_event(void *context)
{
	struct ibv_async_event event;
	CHECK_EQ(ibv_get_async_event(context, &event), 0);
	ibv_ack_async_event(&event);
	return event.element.qp;
}

// The first thread is cancelled on its way in, and the later ones once they are asleep.
static void cancel_waiters(void *(*wait)(void *), void *argument)
{
	pthread_t thread;
	CHECK_EQ(pthread_create(&thread, NULL, wait, argument), 0);
	sleeper_cancel(thread);
	for (int round = 0; round < 2; round++)
		sleeper_cancel(sleeper_start(wait, argument));
}

void cancel_cq_wait(void)
{
	struct device device = device_open();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(device.context);
	CHECK(channel);
	struct pair pair = pair_create(&device, (struct options){IBV_QPT_RC, .channel = channel});
	CHECK_EQ(ibv_req_notify_cq(pair.responder.receives.cq, 0), 0);
	cancel_waiters(wait_for_cq_event, channel);

	doing("the channel after its waiters were cancelled");
	post_receive(&pair.responder, LATE, &(struct area){0});
	post_send(&pair.requester, &(struct ibv_send_wr){.opcode = IBV_WR_SEND});
	CHECK(wait_for_cq_event(channel) == pair.responder.receives.cq);
	queue_expect(&pair.responder.receives, LATE, IBV_WC_SUCCESS);
	pair_destroy(&pair);
	CHECK_EQ(ibv_destroy_comp_channel(channel), 0);
	device_close(&device);
}

void cancel_event_wait(void)
{
	struct device device = device_open();
	struct ibv_srq *srq = ibv_create_srq(device.pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
	CHECK(srq);
	struct pair pair = pair_create(&device, (struct options){IBV_QPT_RC, .srq = srq});
	cancel_waiters(wait_for_async_event, device.context);

	doing("the context after its waiters were cancelled");
	endpoint_move(&pair.responder, pair.responder.peer, IBV_QPS_ERR);
	CHECK(wait_for_async_event(device.context) == pair.responder.qp);
	pair_destroy(&pair);
	CHECK_EQ(ibv_destroy_srq(srq), 0);
	device_close(&device);
}

static _Atomic int signals;

static void count_signal(int number)
{
	(void)number;
	signals++;
}

// Stands for an event that woke the thread, which then had no core until its descriptor was closed.
static void wake_late(pthread_t thread, int copy)
{
	write_all(copy, &(uint64_t){1}, 8);
	while (readable_within(copy, 0))
		usleep(1000);
	CHECK_EQ(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART}, NULL), 0);
	for (signals = 0; signals < 20; usleep(1000))
		CHECK_EQ(pthread_kill(thread, SIGUSR1), 0);
	sleeper_cancel(thread);
	close(copy);
}

void waits_outlast_their_objects(void)
{
	struct device device = device_open();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(device.context);
	CHECK(channel);
	pthread_t thread = sleeper_start(wait_for_cq_event, channel);
	int copy = dup(channel->fd);
	CHECK_EQ(ibv_destroy_comp_channel(channel), 0);
	// The allocator gives one of these the old channel's address, and the first has its descriptor's number.
	struct ibv_comp_channel *successors[8];
	for (int i = 0; i < 8; i++)
		CHECK((successors[i] = ibv_create_comp_channel(device.context)));
	wake_late(thread, copy);
	for (int i = 0; i < 8; i++) {
		CHECK(!readable_within(successors[i]->fd, 0));
		CHECK_EQ(ibv_destroy_comp_channel(successors[i]), 0);
	}

	thread = sleeper_start(wait_for_async_event, device.context);
	copy = dup(device.context->async_fd);
	device_close(&device);
	wake_late(thread, copy);
}
