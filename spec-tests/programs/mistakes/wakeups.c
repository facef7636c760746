// Waits on a completion channel: some that lose a wake-up, and some that only look as if they had.
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "scene.h"

// Twice as long as the check waits.
#define SLOW_MS 1000

static bool take_event(struct side *side)
{
	struct ibv_cq *cq;
	void *context;
	if (ibv_get_cq_event(side->channel, &cq, &context))
		return false;
	ibv_ack_cq_events(cq, 1);
	return true;
}

// Returns once side b's receive has completed.
static void deliver(struct scene *scene, uint64_t wr_id, int flags)
{
	receive(&scene->b, wr_id);
	CHECK_EQ(post_flagged(&scene->a, wr_id, IBV_WR_SEND, 8, NULL, IBV_SEND_SIGNALED | flags), 0);
	queue_expect(&scene->a.queue, wr_id, IBV_WC_SUCCESS);
	// A query runs after the device's turn that acknowledged the message.
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr init;
	CHECK_EQ(ibv_query_qp(scene->b.qp, &attributes, IBV_QP_STATE, &init), 0);
}

// Arms a CQ that holds a completion, and then waits: in `epoll` if that is a descriptor.
static void arm_late(struct scene *scene, int epoll)
{
	struct ibv_wc completion;
	deliver(scene, 1, 0);
	CHECK_EQ(ibv_req_notify_cq(scene->b.queue.cq, 0), 0);
	if (fixed && queue_poll(&scene->b.queue, &completion))
		return;
	CHECK(epoll < 0 || readable_within(epoll, TIMEOUT_SECONDS * 1000));
	CHECK(take_event(&scene->b));
	queue_expect(&scene->b.queue, 1, IBV_WC_SUCCESS);
}

void armed_after_the_completion(void)
{
	struct scene scene = scene_open((struct plan){.channel = true, .gid_index = 1});
	arm_late(&scene, -1);
	scene_close(&scene);
}

static void *tick_for_ever(void *unused)
{
	for (;;)
		poll(NULL, 0, 50);
	return unused;
}

void armed_after_the_completion_beside_a_timer_thread(void)
{
	pthread_t timer;
	CHECK_EQ(pthread_create(&timer, NULL, tick_for_ever, NULL), 0);
	armed_after_the_completion();
}

void armed_after_the_completion_in_nested_epoll(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	int epoll = epoll_create1(0);
	CHECK_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, scene.b.channel->fd, &(struct epoll_event){.events = EPOLLIN}), 0);
	arm_late(&scene, epoll);
	scene_close(&scene);
}

static void *wait_and_poll(void *side)
{
	CHECK(take_event(side));
	queue_expect(&((struct side *)side)->queue, 1, IBV_WC_SUCCESS);
	return NULL;
}

void never_armed(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	pthread_t waiter;
	if (fixed)
		CHECK_EQ(ibv_req_notify_cq(scene.b.queue.cq, 0), 0);
	CHECK_EQ(pthread_create(&waiter, NULL, wait_and_poll, &scene.b), 0);
	deliver(&scene, 1, 0);
	CHECK_EQ(pthread_join(waiter, NULL), 0);
	scene_close(&scene);
}

// The rest have no bug.

// A descriptor that becomes readable after a while, as a socket would.
static int slow_input(void)
{
	int timer = timerfd_create(CLOCK_MONOTONIC, 0);
	CHECK_EQ(timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = SLOW_MS / 1000}, NULL), 0);
	return timer;
}

struct dispatcher {
	struct side *side;
	bool rearms;
	int pipe[2];
};

static void *dispatch(void *argument)
{
	struct dispatcher *dispatcher = argument;
	while (take_event(dispatcher->side)) {
		if (dispatcher->rearms)
			CHECK_EQ(ibv_req_notify_cq(dispatcher->side->queue.cq, 0), 0);
		write_all(dispatcher->pipe[1], "", 1);
	}
	return NULL;
}

// One thread takes the events. This one polls, when it has finished waiting for other input.
static void work_slowly(int solicited_only, bool rearms)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	struct dispatcher dispatcher = {&scene.b, rearms, {0}};
	pthread_t thread;
	uint64_t input;
	CHECK_EQ(pipe(dispatcher.pipe), 0);
	CHECK_EQ(ibv_req_notify_cq(scene.b.queue.cq, solicited_only), 0);
	CHECK_EQ(pthread_create(&thread, NULL, dispatch, &dispatcher), 0);
	deliver(&scene, 1, 0);
	read_all(slow_input(), &input, sizeof input);
	// Every event is awaited: a thread that is cancelled as its read returns loses one, and the CQ cannot be destroyed.
	if (rearms)
		read_all(dispatcher.pipe[0], &input, 1);
	deliver(&scene, 2, IBV_SEND_SOLICITED);
	read_all(dispatcher.pipe[0], &input, 1);
	queue_expect(&scene.b.queue, 1, IBV_WC_SUCCESS);
	queue_expect(&scene.b.queue, 2, IBV_WC_SUCCESS);
	pthread_cancel(thread);
	CHECK_EQ(pthread_join(thread, NULL), 0);
	scene_close(&scene);
}

void slow_worker(void)
{
	work_slowly(0, false);
}

void slow_worker_and_rearming_dispatcher(void)
{
	work_slowly(0, true);
}

void unsolicited_completions_wait(void)
{
	work_slowly(1, false);
}

// One thread, which polls its unarmed CQ whenever anything wakes it.
void event_loop_with_other_input(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	struct pollfd sources[] = {{scene.b.channel->fd, POLLIN, 0}, {slow_input(), POLLIN, 0}};
	deliver(&scene, 1, 0);
	CHECK_EQ(poll(sources, 2, -1), 1);
	queue_expect(&scene.b.queue, 1, IBV_WC_SUCCESS);
	scene_close(&scene);
}

static void *acknowledge_slowly(void *argument)
{
	struct dispatcher *dispatcher = argument;
	struct ibv_cq *cq;
	void *context;
	CHECK_EQ(ibv_get_cq_event(dispatcher->side->channel, &cq, &context), 0);
	write_all(dispatcher->pipe[1], "", 1);
	poll(NULL, 0, SLOW_MS * 3 / 2);
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

// The destroy waits for another thread, which is slow but does acknowledge its event.
void event_acknowledged_slowly(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	struct dispatcher dispatcher = {.side = &scene.b};
	pthread_t thread;
	char byte;
	CHECK_EQ(pipe(dispatcher.pipe), 0);
	CHECK_EQ(ibv_req_notify_cq(scene.b.queue.cq, 0), 0);
	CHECK_EQ(pthread_create(&thread, NULL, acknowledge_slowly, &dispatcher), 0);
	deliver(&scene, 1, 0);
	read_all(dispatcher.pipe[0], &byte, 1);
	scene_close(&scene);
	CHECK_EQ(pthread_join(thread, NULL), 0);
}

static void *acknowledge_for_another(void *cq)
{
	usleep(1300000);
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

void event_handed_to_a_slow_worker(void)
{
	struct scene scene = scene_open((struct plan){.channel = true});
	struct ibv_cq *cq;
	void *context;
	pthread_t thread;
	CHECK_EQ(ibv_req_notify_cq(scene.b.queue.cq, 0), 0);
	deliver(&scene, 1, 0);
	CHECK_EQ(ibv_get_cq_event(scene.b.channel, &cq, &context), 0);
	CHECK_EQ(pthread_create(&thread, NULL, acknowledge_for_another, cq), 0);
	scene_close(&scene);
	CHECK_EQ(pthread_join(thread, NULL), 0);
}
